"""What falls short in a record, in sentences that the terminal, the pages and the header share."""

import math
import re

from difftest.records.schema import Record
from difftest.records.status import how_wrong, is_refused, unshown_bounds, why_unusable
from difftest.report.words import place, verdict


def flaws(record: Record) -> dict[str, list[str]]:
    """Why a program must not be shipped. Each key follows the words "this program"."""
    found = {
        "is not usable": why_unusable(record),
        "does not fit its budget": budgets(record, met=False),
        "is not shown to meet its bound": unshown_bounds(record),
    }
    return {flaw: lines for flaw, lines in found.items() if lines}


def notes(record: Record) -> list[str]:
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
