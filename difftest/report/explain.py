"""A record's cycles, accuracy and passes, arranged by the user's modules and source lines."""

from dataclasses import dataclass, field
from typing import NamedTuple

from difftest.records.schema import DeclinedPass, Layer, LayerAccuracy, Leg, Record
from difftest.report import advice, words

ADDED = "(no module)"
STAGES = {
    "fake_quantised": "fake-quantised",
    "tosa": "TOSA reference model",
    "tflite": "TFLite's kernels",
    "command_stream": "command stream",
}


@dataclass
class LayerRow:
    """One module or source line in every leg. Legs fuse and name operators differently, so those are not the key."""

    module: str
    source: str
    ops: list[str] = field(default_factory=list)
    cycles: dict[str, int] = field(default_factory=dict)
    macs: dict[str, int] = field(default_factory=dict)
    on_cpu: set[str] = field(default_factory=set)  # the legs that run some of it on the CPU

    @property
    def name(self) -> str:
        return self.module or self.source or ADDED

    def cell(self, leg: str) -> str:
        cycles = [f"{self.cycles[leg]:,}"] if leg in self.cycles else []
        return "+".join(cycles + ["CPU"] * (leg in self.on_cpu)) or "-"

    def mac_share(self, leg: str, macs_per_cycle: int) -> float | None:
        """Rewrites and Vela both pad with zeros, so the useful MACs are the fewest with which a leg does it all."""
        if not self.cycles.get(leg) or not self.macs[leg]:
            return None
        whole = [macs for name, macs in self.macs.items() if macs and name not in self.on_cpu]
        return min([self.macs[leg], *whole]) / (self.cycles[leg] * macs_per_cycle)


def layer_rows(record: Record) -> list[LayerRow]:
    """In tuned's order. Each leg's column sums to its cycles."""
    rows: dict[tuple[str, str, str], LayerRow] = {}
    legs = words.legs_of(record)
    for name, leg in reversed(legs.items()):
        for layer in _all_layers(leg):
            module, source, op = layer["module"], layer["source"], layer["op"] or "other"
            row = rows.setdefault((module, source, "" if module or source else op), LayerRow(module, source))
            if op not in row.ops and row.cycles.keys() <= {name}:
                row.ops.append(op)
            row.cycles[name] = row.cycles.get(name, 0) + layer["cycles"]
            row.macs[name] = row.macs.get(name, 0) + layer["macs"]
    for name, leg in legs.items():
        for each in leg["cpu_ops"]:
            key = each["module"], each.get("source", ""), ""
            if key in rows and not advice.is_conversion(each["op"]):
                rows[key].on_cpu.add(name)
    return sorted(rows.values(), key=lambda row: row.name == ADDED)


def _all_layers(leg: Leg) -> list[Layer]:
    layers = leg.get("layers", [])
    rest = (leg["cycles"] or 0) - sum(layer["cycles"] for layer in layers)
    return [*layers, {"module": "", "source": "", "op": "other", "cycles": rest, "macs": 0}] if rest else layers


class Loss(NamedTuple):
    """`own_db` is the SQNR that the tensor's encoding alone would leave, for the worse of its two causes."""

    layer: LayerAccuracy
    cause: str
    own_db: float

    @property
    def name(self) -> str:
        return f"{words.place(self.layer['module'], self.layer['source'])} {self.layer['op']}".strip()


def losses(record: Record) -> list[Loss]:
    """In the model's order."""
    return [
        Loss(layer, "clipping", layer["clipping_db"])
        if layer["clipping_db"] is not None and layer["clipping_db"] < layer["rounding_db"]
        else Loss(layer, "rounding", layer["rounding_db"])
        for layer in record["legs"]["tuned"].get("accuracy", [])
    ]


def worst_losses(record: Record, count: int = 3) -> list[Loss]:
    return sorted(losses(record), key=lambda loss: loss.own_db)[:count]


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

    return {each.name: each.doc.strip().partition("\n")[0].replace("`", "") for each in PASSES}
