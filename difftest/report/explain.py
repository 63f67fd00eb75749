"""A record's cycles, accuracy and passes, arranged by the user's modules and source lines."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from difftest import adapt
from difftest.backends import streams
from difftest.records.schema import DeclinedPass, Layer, Leg, Record, SliceAccuracy
from difftest.report import advice, words
from difftest.support.docstrings import docstrings

ADDED = "(no module)"
_FEWEST_BLOCKS, _DEEPEST = 4, 4
_LIMITS = {"flash": "flash", "sram": "SRAM", "overhead": "overhead"}
_BUSY_SHARE = 0.5  # of the MACs. Below it, fewer MACs would not make a layer quicker in step.
STAGES = {
    "fake_quantised": "fake-quantised",
    "tosa": "TOSA reference model",
    "tflite": "TFLite's kernels",
    "command_stream": "command stream",
}


@dataclass(eq=False)
class LayerRow:
    """One call of a module or a source line. Legs fuse and name operators differently, so those are not the key."""

    module: str
    source: str
    call: int = 0
    ops: list[str] = field(default_factory=list)
    cycles: dict[str, int] = field(default_factory=dict)
    macs: dict[str, int] = field(default_factory=dict)
    on_cpu: set[str] = field(default_factory=set)  # the legs that run some of it on the CPU
    layers: list[Layer] = field(default_factory=list)  # those of the first leg that has any, which is tuned if it does

    @property
    def name(self) -> str:
        return (self.module or self.source or ADDED) + (f" #{self.call + 1}" if self.call else "")

    def bound_by(self, macs_per_cycle: int) -> str:
        """The timing model has one name for a busy MAC array or output unit, however few MACs are of use."""
        if not (known := [each for each in self.layers if "bound_by" in each and "tuned" in self.cycles]):
            return ""
        longest = max(known, key=lambda each: each["cycles"])
        if longest["bound_by"] != "macs":
            return _LIMITS[longest["bound_by"]]
        if (self.mac_share("tuned", macs_per_cycle) or 0) >= _BUSY_SHARE:
            return "MACs"
        return "depthwise rate" if is_depthwise(longest) else "shape" if longest["macs"] else "output rate"

    @property
    def shapes(self) -> str:
        known = [each for each in self.layers if each.get("input_shapes")]
        sides = (known[0]["input_shapes"], known[-1]["output_shapes"]) if known else ()
        return " → ".join(", ".join(dict.fromkeys(map(words.sizes, side))) for side in sides)

    def cell(self, leg: str) -> str:
        cycles = [f"{self.cycles[leg]:,}"] if leg in self.cycles else []
        return "+".join(cycles + (["CPU"] if leg in self.on_cpu else [])) or "-"

    def mac_share(self, leg: str, macs_per_cycle: int) -> float | None:
        """Rewrites and Vela both pad with zeros, so the useful MACs are the fewest with which a leg does it all."""
        if not self.cycles.get(leg) or not self.macs[leg]:
            return None
        whole = [macs for name, macs in self.macs.items() if macs and name not in self.on_cpu]
        return min([self.macs[leg], *whole]) / (self.cycles[leg] * macs_per_cycle)


def is_depthwise(layer: Layer) -> bool:
    return layer.get("depthwise", False) or "depthwise" in layer["op"]


def _kind(layer: Layer) -> str:
    op = layer["op"] or "other"
    return f"depthwise {op}" if is_depthwise(layer) and "depthwise" not in op else op


def layer_rows(record: Record) -> list[LayerRow]:
    """In tuned's order. Each leg's column sums to its cycles."""
    rows: dict[tuple[str, str, int, str], LayerRow] = {}
    legs, ordered = words.legs_of(record), list[LayerRow]()
    for name, leg in reversed(legs.items()):
        fresh: list[LayerRow] = []
        for layer in _all_layers(leg):
            module, source, op = layer["module"], layer["source"], _kind(layer)
            call = layer.get("call", 0) if module or source else 0
            if (key := (module, source, call, "" if module or source else op)) not in rows:
                rows[key] = LayerRow(module, source, call)
                fresh.append(rows[key])
            row = rows[key]
            if row.cycles.keys() <= {name}:
                if op not in row.ops:
                    row.ops.append(op)
                row.layers.append(layer)
            elif fresh:  # A row that an earlier leg lacks goes before the next one that they share.
                at = ordered.index(row)
                ordered[at:at], fresh = fresh, []
            row.cycles[name] = row.cycles.get(name, 0) + layer["cycles"]
            row.macs[name] = row.macs.get(name, 0) + layer["macs"]
        ordered += fresh
    for name, leg in legs.items():
        for each in leg["cpu_ops"]:
            key = each["module"], each.get("source", ""), 0, ""
            if key in rows and not advice.is_conversion(each["op"]):
                rows[key].on_cpu.add(name)
    return sorted(ordered, key=lambda row: row.name == ADDED)


class Block(NamedTuple):
    """Neighbouring rows of one module. `total` has their cycles together."""

    total: LayerRow
    rows: list[LayerRow]


def blocks(rows: list[LayerRow]) -> list[Block]:
    """By the shortest start of their paths that parts them into a few."""
    depth = next((d for d in range(1, _DEEPEST) if len(_grouped(rows, d)) >= min(_FEWEST_BLOCKS, len(rows))), _DEEPEST)
    found = []
    for path, members in _grouped(rows, depth):
        total = LayerRow(path, "", on_cpu=set().union(*(row.on_cpu for row in members)))
        for row in members:
            total.cycles = dict(Counter(total.cycles) + Counter(row.cycles))
        found += [Block(total, members)] if path and len(members) > 1 else [Block(row, [row]) for row in members]
    return found


def _grouped(rows: list[LayerRow], depth: int) -> list[tuple[str, list[LayerRow]]]:
    return [(path, list(run)) for path, run in groupby(rows, lambda row: ".".join(row.module.split(".")[:depth]))]


def limits(record: Record) -> str:
    """What most of tuned's cycles wait for, as a sentence."""
    macs = record["system"]["macs"]
    rows = sorted((row for row in layer_rows(record) if row.bound_by(macs)), key=lambda row: -row.cycles["tuned"])
    cycles = Counter[str]()
    for row in rows:
        cycles[row.bound_by(macs)] += row.cycles["tuned"]
    if not cycles.total():
        return ""
    [(limit, count)] = cycles.most_common(1)
    named = (words.layer(row.module) or row.source or row.ops[0] for row in rows if row.bound_by(macs) == limit)
    share, names = count / cycles.total(), words.some(list(dict.fromkeys(named)))
    return f"{share:.0%} of the cycles are in layers bound by {limit}: {names}."


def _all_layers(leg: Leg) -> list[Layer]:
    layers = leg.get("layers", [])
    rest = (leg["cycles"] or 0) - sum(layer["cycles"] for layer in layers)
    return [*layers, {"module": "", "source": "", "op": "other", "cycles": rest, "macs": 0}] if rest else layers


def limiters(record: Record) -> list[tuple[str, float]]:
    """What stands in the way of accuracy, with the dB that the outputs would gain if it were exact."""
    return [
        (
            f"the {each['bits']}-bit {each['part']} of {words.place(each['module'], each['source']) or each['op']}",
            each["gain_db"],
        )
        for each in record["legs"]["tuned"].get("limiters", [])
    ]


def if_exact(gain_db: float) -> str:
    return f"if that were exact, the outputs would gain {words.decibels(gain_db)}"


def weak_states(record: Record) -> list[SliceAccuracy]:
    """Those that are less accurate than the outputs, and so may explain them. The weakest comes first."""
    tuned = record["legs"]["tuned"]
    least_db = min((each["sqnr_db"] for each in tuned.get("slices", [])), default=0)
    return sorted((each for each in tuned.get("states", []) if each["sqnr_db"] < least_db), key=lambda x: x["sqnr_db"])


def stages(leg: Leg) -> str:
    """The output's SQNR after each stage that was run."""
    found = leg.get("stage_sqnr_db", {})
    line = ", then ".join(f"{title} {found[stage]:.1f} dB" for stage, title in STAGES.items() if stage in found)
    culprit = {"quantiser": "the quantiser", "lowering": "the lowering", "vela": "Vela"}.get(leg.get("fault") or "")
    return ". ".join(filter(None, [line, culprit and f"The loss is from {culprit}", leg.get("fault_detail")]))


def declined(record: Record) -> dict[str, list[DeclinedPass]]:
    by_pass: dict[str, list[DeclinedPass]] = {}
    for entry in record["legs"]["tuned"].get("declined", []):
        by_pass.setdefault(entry["name"], []).append(entry)
    return by_pass


def pass_summaries() -> dict[str, str]:
    from difftest.passes import PASSES

    docs = {each.name: each.doc for each in PASSES}
    for package in (adapt, streams):
        docs |= docstrings(package.__name__, package.NAMES)
    return {name: doc.strip().partition("\n")[0].replace("`", "") for name, doc in docs.items()}
