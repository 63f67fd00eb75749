"""Records in the terminal. Every cell is a `Text`, so names and errors are never read as markup."""

from collections import Counter
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from difftest.records.schema import Leg, Record
from difftest.records.status import WEIGHT_CHANGES, runtime_of, why_unusable
from difftest.report import advice, explain, figures, problems, remedies, runtimes, savings, summary, tensors, words
from difftest.report.words import printable
from difftest.targets.runtimes import RUNTIMES

__all__ = ["printable", "show_model", "show_run"]

_STYLES = {"parity": "green", "compiled": "green", "gap": "yellow", "known gap": "yellow", "wrong": "red"}
_STYLES |= {"error": "red", "failed": "red", "ahead": "green", "behind": "red", "not judged": "dim"}
_MOST_CPU_OPS = 4
_MOST_LAYERS = 3
_MOST_PASSES = 2
_MOST_ADVICE = 2
_WIDE = 110
_LEAST_SAVING = 0.03
_TRADES = (*WEIGHT_CHANGES, "widen")  # These cost something, so they come first.


def show_run(console: Console, records: Sequence[Record]) -> None:
    """One row a case, then why any case is short of parity."""
    wide = console.width >= _WIDE
    groups: list[tuple[str, Callable[[Record, Leg], Text]]] = [("cycles", _cycles_cell), ("dB", _sqnr_cell)]
    if wide:
        groups.insert(1, ("KiB", lambda _, leg: Text(words.kib(leg["sram_bytes"], ""))))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.add_column("case", overflow="fold")
    for unit, _ in groups:
        for name in words.LEGS:
            table.add_column(f"{name}\n{unit}", justify="right", no_wrap=True)
        if wide and unit == "cycles":
            table.add_column("tuned\nms", justify="right", no_wrap=True)
    table.add_column(" verdict", no_wrap=True)
    for record in records:
        cells = [cell(record, record["legs"][name]) for _, cell in groups for name in words.LEGS]
        if wide:
            cells.insert(3, Text(figures.milliseconds(record, record["legs"]["tuned"])))
        table.add_row(_text(record["case"]), *cells, Text(" ") + _styled(words.verdict(record)))
    console.print(table)
    legs = [leg for record in records for leg in record["legs"].values()]
    legend = ["* leaves out CPU operators"] if any(leg["cpu_ops"] for leg in legs) else []
    if any(leg["wrong"] for leg in legs):
        legend.append("! wrong: a compiler broke it")
    console.print(Text("   ".join(["cycles are Vela's; dB is SQNR against the float model", *legend]), "dim"))
    console.print()
    remarks = [(record["case"], line) for record in records for line in problems.notes(record)]
    _pairs(console, remarks)
    counts = Counter(map(words.verdict, records))
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    console.print(Text(f"{words.counted(len(records), 'case')} on {records[0]['target']}: {tally}", "bold"))


def show_model(console: Console, record: Record) -> None:
    """What matters most, the legs side by side, then the heart of each part of report.html."""
    standing = words.standing(record)
    heading = Text(standing.upper(), "bold red") if standing else _styled(words.verdict(record))
    console.print(Text.assemble(_text(record["case"], "bold"), ": ", heading, (f" on {words.board(record)}", "dim")))
    lines = _troubles(record)
    points = summary.points(record)[standing == "not usable" :]
    lines += [(point.title, f"{point.figure}: {point.detail}") for point in points]
    _pairs(console, [*lines, *_hand_off(record), *(("Note", line) for line in problems.notes(record))])
    _show_figures(console, record)
    _show_runtimes(console, record)
    _show_layers(console, record)
    warnings = [("Warning", warning) for warning in record["warnings"]]
    _pairs(console, [*_advice(record), *_fallbacks(record), *_accuracy(record), *_passes(record), *warnings])


def _troubles(record: Record) -> list[tuple[str, str]]:
    return [
        (title, line)
        for each in remedies.troubles(record)
        for title, lines in (("Cause", each.reasons), ("Where", each.places), ("Remedy", each.remedies))
        for line in lines
    ]


def _show_figures(console: Console, record: Record) -> None:
    legs = words.legs_of(record)
    if all(leg["error"] for leg in legs.values()):
        return
    table = Table("", box=None, pad_edge=False, show_edge=False)
    for name in legs:
        table.add_column(name, justify="right")
    if record["axes"]:
        table.add_column("tuned is")
    for title, cells, standing, is_part in figures.rows(record):
        if is_part and not standing:  # The parts are on the page.
            continue
        shown = [Text(cell, "red") if cell.startswith("WRONG") else _styled(cell) for cell in cells.values()]
        table.add_row(f"  {title}" if is_part else title, *shown, *([_styled(standing)] if standing else []))
    console.print(table)
    if any(leg["cpu_ops"] for leg in legs.values()):
        console.print(Text("* leaves out CPU operators, which Vela does not price", "dim"))
    for remark in figures.remarks(record):
        console.print(_text(remark, "dim"))
    console.print()


def _show_runtimes(console: Console, record: Record) -> None:
    if not record.get("runtimes") or why_unusable(record):
        return
    table = Table("tuned, by --runtime", box=None, pad_edge=False, show_edge=False)
    for name in runtimes.titles(record):
        table.add_column(name, justify="right")
    for title, cells in runtimes.rows(record):
        table.add_row(title, *cells)
    console.print(table)
    console.print(Text(f"~ estimated; the rest is measured from {RUNTIMES[runtime_of(record)].file}", "dim"))
    console.print()


def _show_layers(console: Console, record: Record) -> None:
    legs = [name for name, leg in words.legs_of(record).items() if not leg["error"]]
    rows = explain.layer_rows(record)
    if "tflite" in legs and all(row.name == explain.ADDED for row in rows if "tflite" in row.cycles):
        legs.remove("tflite")  # A user's own .tflite has no modules to line up.
    rows = [row for row in rows if row.cycles.keys() & legs]
    if not rows or "tuned" not in legs or why_unusable(record):
        return
    rows.sort(key=lambda row: [-row.cycles.get(name, 0) for name in reversed(legs)])
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("Vela's cycles by layer", overflow="fold")
    for name in legs:
        table.add_column(f" {name}", justify="right", no_wrap=True)
    table.add_column(" bound by", no_wrap=True)
    table.add_column("MAC use", justify="right", no_wrap=True)
    for row in rows[:_MOST_LAYERS]:
        detail = [words.some(row.ops, 2), *([row.source] if row.module and console.width >= _WIDE else [])]
        cells = [row.cell(name) for name in legs]
        title, macs = Text.assemble(_text(row.name), " ", _text(" ".join(detail), "dim")), record["system"]["macs"]
        table.add_row(title, *cells, f" {row.bound_by(macs)}", words.percent(row.mac_share("tuned", macs)))
    if rest := rows[_MOST_LAYERS:]:
        table.add_row(f"{len(rest)} more", *(f"{sum(row.cycles.get(name, 0) for row in rest):,}" for name in legs))
    console.print(table)
    console.print()


def _fallbacks(record: Record) -> list[tuple[str, str]]:
    def named(each: advice.Fallback) -> str:
        return each.op + (f" x{each.count}" if each.count > 1 else "") + (f" in {each.place}" if each.place else "")

    def causes(leg: str) -> list[advice.Fallback]:
        found = advice.fallbacks(record, leg)
        return [each for each in found if not advice.is_conversion(each.op)] or found

    lines, tuned = [], causes("tuned")
    for each in tuned[:_MOST_CPU_OPS]:
        lines += [f"{named(each)}: {each.reason}", f"To move it: {each.advice}"]
    if rest := len(record["legs"]["tuned"]["cpu_ops"]) - sum(each.count for each in tuned[:_MOST_CPU_OPS]):
        lines.append(f"and {rest} more, counting conversions to and from float")
    if not tuned and not record["legs"]["tuned"]["error"] and "stock" in record["legs"] and (stock := causes("stock")):
        lines.append(f"nothing; stock leaves {words.some(list(map(named, stock)), 2)}")
    return [("On the CPU", line) for line in lines]


def _advice(record: Record) -> list[tuple[str, str]]:
    if why_unusable(record):
        return []
    least = _LEAST_SAVING * (record["legs"]["tuned"]["cycles"] or 0)
    found = [each for each in record.get("advice", []) if each["cycles_saved"] > least]
    of_model = [each for each in found if not savings.is_of_target(each)][:_MOST_ADVICE]
    lines = [("Bottleneck", explain.limits(record)), ("Retrained", savings.streaming(record))]
    lines += [("Retrained", savings.priced(record, each)) for each in of_model]
    lines += [("Board", savings.priced(record, each)) for each in found if savings.is_of_target(each)]
    return [line for line in lines if line[1]]


def _accuracy(record: Record) -> list[tuple[str, str]]:
    tuned = record["legs"]["tuned"]
    lines = [explain.stages(tuned)] if tuned.get("fault") or tuned.get("fault_detail") else []
    if not why_unusable(record):  # It then stands at the top.
        lines += [f"most is from {name}; {explain.if_exact(gain)}" for name, gain in explain.limiters(record)[:1]]
    lines += [f"the state in {each['name']} has {each['sqnr_db']:.1f} dB" for each in explain.weak_states(record)[:1]]
    return [("Noise", line) for line in lines]


def _passes(record: Record) -> list[tuple[str, str]]:
    tuned, declined = record["legs"]["tuned"], explain.declined(record)
    if tuned["error"]:
        return []
    best_first = sorted(
        tuned.get("kept", []), key=lambda each: (each["name"] not in _TRADES, -(each["cycles_saved"] or 0))
    )
    kept = [f"{each['name']}: {each['gain']}" for each in best_first]
    if len(kept) > _MOST_PASSES + 1:
        kept[_MOST_PASSES:] = [f"and {words.some([each['name'] for each in best_first[_MOST_PASSES:]])}"]
    lines = [("Kept", line) for line in kept or [", ".join(tuned["passes"]) or "no passes"]]
    if whole := declined.pop("all", None):
        lines.append(("Declined", f"every pass: {whole[0]['reason']}"))
    names = [name + (" elsewhere" if name in tuned["passes"] else "") for name in declined]
    if names:
        lines.append(("Declined", f"{words.some(names, 2)} (report.html says why)"))
    return lines


def _hand_off(record: Record) -> list[tuple[str, str]]:
    lines = tensors.lines(record)
    if record["io"] and record["io"].get("unplanned"):
        lines.append(("Buffers", "firmware supplies one for each input and output; RAM in all leaves them out"))
    if record["samples"]:
        lines.append(("Samples", words.samples(record)))
    return lines


def _pairs(console: Console, lines: Sequence[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for index, (title, line) in enumerate(lines):
        repeated = index and lines[index - 1][0] == title
        grid.add_row(_text("" if repeated else title, "yellow" if title == "Warning" else "bold"), _text(line))
    if lines:
        console.print(grid)
        console.print()


def _text(line: str, style: str = "") -> Text:
    return Text(printable(line), style)


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, ""))


def _cycles_cell(_: Record, leg: Leg) -> Text:
    if leg["error"]:
        return Text("failed", "red")
    cycles = leg["cycles"] or 0
    figure = f"{cycles:,}" if cycles < 1e6 else f"{cycles / 1e6:.2f}M"
    return Text(f"*{figure}", "yellow") if leg["cpu_ops"] else Text(figure)


def _sqnr_cell(_: Record, leg: Leg) -> Text:
    figure = "-" if leg["sqnr_db"] is None else f"{leg['sqnr_db']:.1f}"
    return Text(f"!{figure}", "red") if leg["wrong"] else Text(figure)
