"""Figures and sentences that the terminal and the pages share."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from difftest.records.schema import Leg, Record, Tensor
from difftest.records.status import how_wrong, is_refused, unshown_bounds, why_unusable

LEGS = ("tflite", "stock", "tuned")
LIMITS = {"macs": "MACs", "flash": "flash", "sram": "SRAM", "overhead": "overhead"}
EXECUTORS = {
    "u55": "the Ethos-U55 simulator",
    "u85": "the Ethos-U85 simulator",
    "tosa": "the TOSA reference model, before Vela",
    "tflite": "TFLite's kernels, before Vela",
}


class Figure(NamedTuple):
    """One row of the legs side by side. `standing` is tuned's, where the row is an axis of parity."""

    title: str
    cells: list[str]
    standing: str


def legs_of(record: Record) -> dict[str, Leg]:
    return {name: record["legs"][name] for name in LEGS if name in record["legs"]}


def verdict(record: Record) -> str:
    """With no TFLite leg asked for, its absence is no news."""
    if "known_gap" in record:
        return "known gap"
    return "compiled" if record["verdict"] == "no-reference" and "tflite" not in record["legs"] else record["verdict"]


def standing(record: Record) -> str:
    """What a heading says of a user's model, before its verdict."""
    if record["verdict"] in ("error", "wrong") and not is_refused(record):
        return ""
    return "not usable" if why_unusable(record) else "bound not shown" if unshown_bounds(record) else ""


def board(record: Record) -> str:
    npu = f"{record['target']} at {record['system']['clock_hz'] / 1e6:g} MHz"
    return f"{record['board']}, {npu}" if record.get("board") else npu


def figures(record: Record) -> list[Figure]:
    legs = legs_of(record).values()
    rows: list[tuple[str, str, Callable[[Leg], str]]] = [
        ("CPU operators", "coverage", lambda leg: str(len(leg["cpu_ops"]))),
        ("  NPU partitions", "", lambda leg: str(leg["partitions"])),
        ("NPU time", "", lambda leg: f"{_partly(leg)}{milliseconds(record, leg)} ms"),
        ("NPU cycles", "cycles", lambda leg: f"{_partly(leg)}{leg['cycles']:,}"),
        ("Cycles from the stream", "", lambda leg: _partly(leg) + _whole(leg.get("stream_cycles"))),
        ("File, in flash", "", lambda leg: kib(leg.get("file_bytes"))),
        ("  weights", "", lambda leg: kib(leg["flash_bytes"])),
        ("  commands and container", "", lambda leg: kib(_rest(leg.get("file_bytes"), leg["flash_bytes"]))),
        ("RAM in all", "", lambda leg: kib(leg.get("ram_bytes"))),
        ("  the NPU's SRAM", "memory", lambda leg: kib(leg["sram_bytes"])),
        ("  planned buffers", "", lambda leg: kib(leg.get("planned_bytes") or 0)),
        ("  the runtime's own", "", lambda leg: kib(leg.get("runtime_bytes"))),
    ]
    if any(_other_ram(leg) for leg in legs):
        rows.append(("  the file, or other scratch", "", lambda leg: kib(_other_ram(leg))))
    rows += [
        ("SQNR", "numerics", lambda leg: ("WRONG " if leg["wrong"] else "") + decibels(leg["sqnr_db"])),
    ]
    if any(leg.get("agreement") is not None for leg in legs):
        rows.append(("Agreement", "", lambda leg: percent(leg.get("agreement"))))
    if record["float_top1"] is not None:
        rows.append((f"Top-1 (float {record['float_top1']:.1%})", "", lambda leg: percent(leg.get("top1"))))
        rows.append(("  95% interval", "", lambda leg: _interval(leg.get("top1_interval"))))
    if (tuned := record["legs"]["tuned"]).get("metric") is not None and tuned.get("loss") is not None:
        exact = (tuned["metric"] or 0) + (tuned.get("loss") or 0)
        rows.append(
            (
                f"Your metric (float {exact:.4g})",
                "",
                lambda leg: "-" if leg.get("metric") is None else f"{leg['metric']:.4g}",
            )
        )
    return [
        Figure(
            title,
            ["failed" if leg["error"] else cell(leg) for leg in legs],
            record["axes"][axis]["status"] if axis in record["axes"] else "",
        )
        for title, axis, cell in rows
    ]


def _rest(whole: int | None, part: int | None) -> int | None:
    return None if whole is None or part is None else max(whole - part, 0)


def _other_ram(leg: Leg) -> int | None:
    parts = leg["sram_bytes"], leg.get("planned_bytes"), leg.get("runtime_bytes")
    return _rest(leg.get("ram_bytes"), sum(filter(None, parts)))


def numerics(record: Record) -> str:
    """The figures behind the label, where the lowest SQNRs that stand beside it do not show why."""
    axis = record["axes"].get("numerics")
    message = axis.get("message", "") if axis else ""
    outputs = " The row has each leg's lowest output." if "on output" in message else ""
    is_plain = not re.search("on output|sampling error|agreement|no sound|own bound", message)
    return "" if is_plain else f"SQNR is {message.removeprefix('numerics ')}." + outputs


def _whole(figure: int | None) -> str:
    return "-" if figure is None else f"{figure:,}"


def _interval(ends: list[float] | None) -> str:
    return "-" if ends is None else f"{ends[0] * 100:.1f}-{ends[1]:.1%}"


def _partly(leg: Leg) -> str:
    return "*" if leg["cpu_ops"] else ""


def problems(record: Record) -> list[str]:
    stock = record["legs"].get("stock")
    lines = [record["reason"]] if record["reason"] and verdict(record) != "compiled" and not is_refused(record) else []
    if "known_gap" in record:
        lines.append(f"known gap: {record['known_gap']}")
    lines += budgets(record, met=False)
    lines += [*unshown_bounds(record), *growing_states(record)]
    if stock and stock["error"]:
        lines.append(f"stock failed at {stock['stage']}: {stock['error']}")
    elif stock and stock["wrong"]:
        lines.append(f"stock is wrong: {how_wrong(stock)}")
    return lines + record["notes"]


def growing_states(record: Record) -> list[str]:
    if not (counts := record.get("samples")):
        return []
    return [
        f"The state in input {index} is still growing when the samples end, after {counts['steps']:,} steps. In a "
        "longer run it may leave its range, so reset it by then, or calibrate on recordings as long as the device's."
        for index in counts.get("growing_states", [])
    ]


def budgets(record: Record, met: bool) -> list[str]:
    lines = []
    for name, budget in record["budgets"].items():
        if budget["met"] == met:
            state, memory = "met" if met else "out of reach", "SRAM" if name == "sram" else name
            used = "no program" if budget["used_bytes"] is None else f"{budget['used_bytes']:,} bytes used"
            lines.append(
                f"the {memory} budget of {budget['limit_bytes']:,} bytes is {state}: {used}{_made_of(record, name)}"
            )
    if not met and not record["budgets"].get("sram", {"met": True})["met"]:
        lines += _ram_advice(record)
    return lines


def _made_of(record: Record, budget: str) -> str:
    leg = record["legs"]["tuned"]
    if (total := leg.get("ram_bytes") if budget == "sram" else leg.get("file_bytes")) is None:
        return ""
    if budget == "sram":
        parts = {"of scratch": leg.get("scratch_bytes") or 0, "of planned buffers": leg.get("planned_bytes") or 0}
        parts["for the runtime"] = leg.get("runtime_bytes", 0)
        rest = "of the file" if total - sum(parts.values()) == leg["file_bytes"] else "of fast scratch"
    else:
        parts, rest = {"of weights": leg["flash_bytes"] or 0}, "of commands and container"
    parts[rest] = total - sum(parts.values())
    return f" ({', '.join(f'{size:,} {what}' for what, size in parts.items() if size > 0)})"


def _least_ram(record: Record) -> int:
    """The scratch holds all the inputs at the start, and all the outputs at the end."""
    leg, io = record["legs"]["tuned"], record["io"]
    if not io or leg["cpu_ops"]:
        return 0
    sides = [[math.prod(x["shape"]) * _bytes_of(x["dtype"]) for x in each] for each in (io["inputs"], io["outputs"])]
    return max(map(sum, sides)) + (leg.get("planned_bytes") or 0) + leg.get("runtime_bytes", 0)


def _bytes_of(dtype: str) -> int:
    return int(re.sub(r"\D", "", dtype) or 8) // 8


def _ram_advice(record: Record) -> list[str]:
    leg = record["legs"]["tuned"]
    tensors = [
        f"{place(each['module'], each['source']) or each['op']} {each['shape']}, {each['bytes']:,} bytes"
        for each in leg.get("peak_tensors", [])
    ]
    lines = [f"at the peak, the scratch holds the results of: {'; '.join(tensors)}"] if tensors else []
    if (least := _least_ram(record)) > record["budgets"]["sram"]["limit_bytes"]:
        lines.insert(0, f"no tiling can meet it: the inputs and outputs alone need {least:,} bytes under this runtime")
    if (io := record["io"]) and not io.get("unplanned") and (planned := leg.get("planned_bytes")):
        lines.append(f"if firmware has input and output buffers, --unplanned-io saves up to {planned:,} bytes")
    plain, budget = record.get("runtimes", {}).get("c"), record["budgets"]["sram"]["limit_bytes"]
    if plain and plain["ram_bytes"] <= budget and not plain["is_built"]:
        lines.append(f"under --runtime c it would need about {plain['ram_bytes']:,} bytes, and fit")
    return lines


def samples(record: Record) -> str:
    if (counts := record["samples"]) is None:
        return ""
    shares = "{calibration} for calibration, {search} for the search, {evaluation} held out".format(**counts)
    shares += f", as steps of sequences of {counts['steps']}" if "steps" in counts else ""
    shares += f"; from {counts['preparation']}" if "preparation" in counts else ""
    return f"{shares} (synthetic)" if counts["synthetic"] else shares


def sizes(shape: list[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"  # noqa: RUF001


def layout(tensor: Tensor) -> str:
    order = tensor["permutation"]
    if order == sorted(order):
        return "in the model's own layout"
    name = "CHANNELS LAST" if order == [0, *range(2, len(order)), 1] else "TRANSPOSED"
    return f"{name}: the model's tensor after permute{tuple(order)}"


def describe_tensor(tensor: Tensor) -> str:
    scale = "" if tensor["scale"] is None else f"; scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return f"{tensor['dtype']} {tensor['shape']}, {layout(tensor)}{scale}"


def place(module: str, source: str) -> str:
    return f"{module} ({source})" if module and source else layer(module) or source


def layer(name: str) -> str:
    """A path in an nn.Sequential is only numbers, which a sentence would hide."""
    return f"layer {name}" if re.fullmatch(r"[\d.]+", name) else name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def milliseconds(record: Record, leg: Leg) -> str:
    if not leg["cycles"]:
        return "-" if leg["error"] else "0"
    time = leg["cycles"] / record["system"]["clock_hz"] * 1e3
    return f"{time:.{min(max(2 - math.floor(math.log10(time)), 0), 4)}f}"


def kib(count: int | None, unit: str = " KiB") -> str:
    if unit and count is not None and count < 1024:
        return f"{count} B"
    return "-" if count is None else f"{count / 1024:,.1f}{unit}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def decibels(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.1f} dB"


def printable(words: str) -> str:
    """One line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in words)
