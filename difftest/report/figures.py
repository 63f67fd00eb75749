"""Each figure of a program, made once. The summary, the tables, the charts, the header and the terminal read these."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from difftest.records import margins
from difftest.records.schema import Leg, OwnWeights, Record
from difftest.records.status import score_name
from difftest.report.words import decibels, kib, legs_of, percent, whole

LEVEL = {
    "cycles": f"{margins.CYCLES_RATIO - 1:.0%} plus {margins.CYCLES_SLACK} cycles",
    "memory": f"{margins.SRAM_RATIO - 1:.0%} plus {margins.SRAM_SLACK / 1024:g} KiB",
    "numerics": f"{margins.NUMERICS_DB:g} dB",
}


def timed_cycles(leg: Leg | OwnWeights) -> int:
    """Time goes by the stream, which is what ships. Vela's estimate misses its edits, and a small program's latency."""
    return leg.get("stream_cycles") or leg["cycles"] or 0


def seconds(record: Record, leg: Leg) -> float:
    return timed_cycles(leg) / record["system"]["clock_hz"]


def milliseconds(record: Record, leg: Leg) -> str:
    if not timed_cycles(leg):
        return "-" if leg["error"] else "0"
    figure = seconds(record, leg) * 1e3
    return f"{figure:.{max(2 - math.floor(math.log10(figure)), 0)}f}"


def time(record: Record, leg: Leg) -> str:
    return f"{milliseconds(record, leg)} ms"


def flash(leg: Leg) -> str:
    return kib(leg.get("file_bytes"))


def ram(leg: Leg) -> str:
    return kib(leg.get("ram_bytes"))


def sram(leg: Leg) -> str:
    return kib(leg["sram_bytes"])


def score(leg: Leg) -> float | None:
    """Top-1, or what stands in its place."""
    return leg.get("class_agreement", leg.get("top1"))


def float_score(record: Record) -> float | None:
    return record.get("float_class_agreement", record.get("float_top1"))


class Row(NamedTuple):
    """The legs side by side. `standing` is tuned's, where the row is an axis of parity."""

    title: str
    cells: dict[str, str]
    standing: str
    is_part: bool  # of the row above


def rows(record: Record) -> list[Row]:
    """A baseline keeps only some figures, and the rows of the others are left out."""
    legs, found = legs_of(record), []
    for title, axis, cell in [*_costs(record), *_accuracies(record)]:
        cells = {name: "failed" if leg["error"] else cell(leg) for name, leg in legs.items()}
        standing = record["axes"][axis]["status"] if axis in record["axes"] else ""
        if any(each != "-" for each in cells.values()):
            found.append(Row(title.strip(), cells, standing, title.startswith(" ")))
    return _with_judged_output(record, found)


_Line = tuple[str, str, Callable[[Leg], str]]  # a title, its axis of parity, and a leg's cell


def _costs(record: Record) -> list[_Line]:
    lines: list[_Line] = [
        ("CPU operators", "coverage", lambda leg: str(len(leg["cpu_ops"]))),
        ("  NPU partitions", "", lambda leg: str(leg["partitions"])),
        ("NPU time", "", lambda leg: _partly(leg, time(record, leg)) if "system" in record else "-"),
        ("Cycles from the stream", "", lambda leg: _partly(leg, whole(leg.get("stream_cycles")))),
        ("Vela's cycles", "cycles", lambda leg: _partly(leg, whole(leg["cycles"]))),
        ("Flash", "", flash),
        ("  for weights", "", lambda leg: kib(leg["flash_bytes"])),
        ("  for commands and container", "", lambda leg: kib(_rest(leg.get("file_bytes"), leg["flash_bytes"]))),
        ("RAM in all", "", ram),
        ("  the NPU's SRAM", "memory", sram),
        ("  planned buffers", "", lambda leg: kib(leg.get("planned_bytes") or 0) if "ram_bytes" in leg else "-"),
        ("  the runtime's own", "", lambda leg: kib(leg.get("runtime_bytes"))),
    ]
    if any(_other_ram(leg) for leg in legs_of(record).values()):
        lines.append(("  the file, or other scratch", "", lambda leg: kib(_other_ram(leg))))
    return lines


def _accuracies(record: Record) -> list[_Line]:
    tuned, name = record["legs"]["tuned"], score_name(record.get("samples")).capitalize()
    lines: list[_Line] = [
        ("SQNR", "numerics", lambda leg: ("WRONG " if leg["wrong"] else "") + decibels(leg["sqnr_db"]))
    ]
    if any(leg.get("agreement") is not None for leg in legs_of(record).values()):
        lines.append(("Agreement", "", lambda leg: percent(leg.get("agreement"))))
    if (exact := float_score(record)) is not None:
        lines.append((f"{name} (float {percent(exact)})", "", lambda leg: percent(score(leg))))
        lines.append(("  95% interval", "", lambda leg: _interval(leg.get("top1_interval"))))
    if (metric := tuned.get("metric")) is not None and (loss := tuned.get("loss")) is not None:
        lines.append((f"Your metric (float {metric + loss:.4g})", "", _metric))
    return lines


def _with_judged_output(record: Record, found: list[Row]) -> list[Row]:
    """The standing is of the output that is furthest behind TFLite's, which need not be either leg's lowest."""
    axis, titles = record["axes"].get("numerics"), [row.title for row in found]
    if not axis or "SQNR" not in titles or not (output := re.search(r"on (output \d+)", axis.get("message", ""))):
        return found
    at, as_text = titles.index("SQNR"), percent if "agreement" in axis["message"] else decibels
    cells = dict.fromkeys(found[at].cells, "-") | {"tuned": as_text(axis["tuned"]), "tflite": as_text(axis["tflite"])}
    judged = Row(f"{output[1]}, which is judged", cells, found[at].standing, is_part=True)
    return [*found[:at], found[at]._replace(title="SQNR, lowest output", standing=""), judged, *found[at + 1 :]]


def remarks(record: Record) -> list[str]:
    """Why a row has its standing, where the figures beside it would not show that."""
    found, axes = [], record["axes"]
    costs = (
        ("cycles", "Vela's cycles are", margins.CYCLES_RATIO, lambda leg: leg["cycles"]),
        ("memory", "The NPU's SRAM is", margins.SRAM_RATIO, lambda leg: leg["sram_bytes"]),
    )
    for name, subject, most, figure in costs:
        if name in axes and axes[name]["status"] == "level":
            ours, theirs = figure(record["legs"]["tuned"]), figure(record["legs"]["tflite"])
            if ours and theirs and max(ours / theirs, theirs / ours) > most:
                found.append(
                    f"{subject} level at {ours / theirs:.2f} times TFLite's, since the rule allows {LEVEL[name]}."
                )
    message = axes["numerics"].get("message", "") if "numerics" in axes else ""
    if re.search("sampling error|agreement|no sound|own bound", message):
        found.append(f"SQNR is {message.removeprefix('numerics ')}.")
    return found


def _rest(total: int | None, part: int | None) -> int | None:
    return None if total is None or part is None else max(total - part, 0)


def _other_ram(leg: Leg) -> int | None:
    parts = leg["sram_bytes"], leg.get("planned_bytes"), leg.get("runtime_bytes")
    return _rest(leg.get("ram_bytes"), sum(filter(None, parts)))


def _metric(leg: Leg) -> str:
    return "-" if leg.get("metric") is None else f"{leg['metric']:.4g}"


def _interval(ends: list[float] | None) -> str:
    return "-" if ends is None else f"{ends[0] * 100:.1f}-{ends[1]:.1%}"


def _partly(leg: Leg, figure: str) -> str:
    return f"*{figure}" if leg["cpu_ops"] and figure != "-" else figure
