"""Records in the terminal. Every cell is a `Text`, so names and errors are never read as markup."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from difftest.record import Leg, Record, Tensor
from difftest.verdict import how_wrong

LEGS = ("tflite", "stock", "tuned")
_STYLES = {"parity": "green", "gap": "yellow", "known gap": "yellow", "wrong": "red", "error": "red"}
_STYLES |= {"ahead": "green", "behind": "red", "not judged": "dim"}
_MOST_CPU_OPS = 8
_WIDE = 110


def show_run(console: Console, records: Sequence[Record]) -> None:
    """One row a case, then why any case is short of parity."""
    wide = console.width >= _WIDE
    groups: list[tuple[str, Callable[[Record, Leg], Text]]] = [("cycles", _cycles_cell), ("dB", _sqnr_cell)]
    if wide:
        groups.insert(1, ("KiB", lambda _, leg: Text(_kib(leg["sram_bytes"], ""))))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.add_column("case", overflow="fold")
    for unit, _ in groups:
        for name in LEGS:
            table.add_column(f"{name}\n{unit}", justify="right", no_wrap=True)
        if wide and unit == "cycles":
            table.add_column("tuned\nms", justify="right", no_wrap=True)
    table.add_column(" verdict", no_wrap=True)
    for record in records:
        cells = [cell(record, record["legs"][name]) for _, cell in groups for name in LEGS]
        if wide:
            cells.insert(3, Text(_milliseconds(record, record["legs"]["tuned"])))
        table.add_row(_text(record["case"]), *cells, Text(" ") + _styled(_verdict(record)))
    console.print(table)
    legs = [leg for record in records for leg in record["legs"].values()]
    legend = ["* leaves out CPU operators"] * any(leg["cpu_ops"] for leg in legs)
    legend += ["! wrong: a compiler broke it"] * any(leg["wrong"] for leg in legs)
    console.print(Text("   ".join(["dB is SQNR against the float model", *legend]), "dim"))
    console.print()
    remarks = [(record["case"], line) for record in records for line in _problems(record)]
    _pairs(console, remarks)
    counts = Counter(map(_verdict, records))
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    console.print(Text(f"{len(records)} case{'s' * (len(records) != 1)} on {records[0]['target']}: {tally}", "bold"))


def show_model(console: Console, record: Record) -> None:
    """The legs side by side, then what firmware must know."""
    legs = {name: record["legs"][name] for name in LEGS if name in record["legs"]}
    clock = f"  on {record['target']} at {record['system']['clock_hz'] / 1e6:g} MHz"
    compiled = "tflite" not in legs and record["verdict"] == "no-reference"
    heading = Text("compiled", "green") if compiled else _styled(_verdict(record))
    console.print(Text.assemble(_text(record["case"], "bold"), ": ", heading, (clock, "dim")))
    rows: list[tuple[str, str, Callable[[Leg], Text | str]]] = [
        ("CPU operators", "coverage", lambda leg: str(len(leg["cpu_ops"]))),
        ("NPU partitions", "", lambda leg: str(leg["partitions"])),
        ("NPU cycles", "cycles", lambda leg: f"{leg['cycles']:,}"),
        ("NPU time", "", lambda leg: f"{_milliseconds(record, leg)} ms"),
        ("SRAM", "memory", lambda leg: _kib(leg["sram_bytes"])),
        ("Flash", "", lambda leg: _kib(leg["flash_bytes"])),
        ("Planned memory", "", lambda leg: _kib(leg.get("planned_bytes"))),
        ("SQNR", "numerics", _sqnr_in_full),
    ]
    if any(leg.get("agreement") is not None for leg in legs.values()):
        rows.append(("Agreement", "", lambda leg: _percent(leg.get("agreement"))))
    if record["float_top1"] is not None:
        rows.append((f"Top-1 (float {record['float_top1']:.1%})", "", lambda leg: _percent(leg.get("top1"))))
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in legs:
        table.add_column(name, justify="right")
    if record["axes"]:
        table.add_column("tuned is")
    for title, axis, cell in rows:
        cells = [Text("failed", "red") if leg["error"] else cell(leg) for leg in legs.values()]
        standing = [_styled(record["axes"][axis]["status"])] if axis in record["axes"] else []
        table.add_row(title, *cells, *standing)
    console.print(table)
    console.print()
    _pairs(console, _details(record))


def _details(record: Record) -> list[tuple[str, str]]:
    tuned, io, samples = record["legs"]["tuned"], record["io"], record["samples"]
    lines = [("Note", line) for line in _problems(record)]
    lines += [("Budget", _budget(name, record)) for name, budget in record["budgets"].items() if budget["met"]]
    for op in tuned["cpu_ops"][:_MOST_CPU_OPS]:
        where = " ".join(filter(None, [op["op"], op["module"] and f"in {op['module']}", op.get("source")]))
        lines.append(("On the CPU", f"{where}: {op['reason']}"))
    if len(tuned["cpu_ops"]) > _MOST_CPU_OPS:
        lines.append(("On the CPU", f"and {len(tuned['cpu_ops']) - _MOST_CPU_OPS} more, in report.json"))
    if not tuned["error"]:
        lines.append(("Passes", ", ".join(tuned["passes"]) or "none"))
    if io is not None:
        lines += [(f"Input {index}", describe_tensor(tensor)) for index, tensor in enumerate(io["inputs"])]
        lines += [(f"Output {index}", describe_tensor(tensor)) for index, tensor in enumerate(io["outputs"])]
    if samples is not None:
        counts = "{calibration} for calibration, {search} for the search, {evaluation} held out".format(**samples)
        lines.append(("Samples", counts))
    return lines + [("Warning", warning) for warning in record["warnings"]]


def describe_tensor(tensor: Tensor) -> str:
    order = tensor["permutation"]
    layout = "in the model's own layout"
    if order != sorted(order):
        name = "CHANNELS LAST" if order == [0, *range(2, len(order)), 1] else "TRANSPOSED"
        layout = f"{name}: the model's tensor after permute{tuple(order)}"
    scale = "" if tensor["scale"] is None else f"; scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return f"{tensor['dtype']} {tensor['shape']}, {layout}{scale}"


def _problems(record: Record) -> list[str]:
    stock = record["legs"]["stock"]
    asked = "tflite" in record["legs"] or record["verdict"] != "no-reference"
    lines = [record["reason"]] if record["reason"] and asked else []
    if "known_gap" in record:
        lines.append(f"known gap: {record['known_gap']}")
    lines += [_budget(name, record) for name, budget in record["budgets"].items() if not budget["met"]]
    if stock["error"]:
        lines.append(f"stock failed at {stock['stage']}: {stock['error']}")
    elif stock["wrong"]:
        lines.append(f"stock is wrong: {how_wrong(stock)}")
    return lines + record["notes"]


def _budget(name: str, record: Record) -> str:
    budget = record["budgets"][name]
    state = "met" if budget["met"] else "out of reach"
    used = "no program" if budget["used_bytes"] is None else f"{budget['used_bytes']:,} bytes used"
    return f"the {'SRAM' if name == 'sram' else name} budget of {budget['limit_bytes']:,} bytes is {state}: {used}"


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


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def printable(words: str) -> str:
    """One line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in words)


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, ""))


def _verdict(record: Record) -> str:
    return "known gap" if "known_gap" in record else record["verdict"]


def _cycles_cell(_: Record, leg: Leg) -> Text:
    if leg["error"]:
        return Text("failed", "red")
    cycles = leg["cycles"] or 0
    figure = f"{cycles:,}" if cycles < 1e6 else f"{cycles / 1e6:.2f}M"
    return Text(f"*{figure}", "yellow") if leg["cpu_ops"] else Text(figure)


def _sqnr_cell(_: Record, leg: Leg) -> Text:
    figure = "-" if leg["sqnr_db"] is None else f"{leg['sqnr_db']:.1f}"
    return Text(f"!{figure}", "red") if leg["wrong"] else Text(figure)


def _sqnr_in_full(leg: Leg) -> Text:
    figure = "-" if leg["sqnr_db"] is None else f"{leg['sqnr_db']:.1f} dB"
    return Text(f"WRONG {figure}", "red") if leg["wrong"] else Text(figure)


def _milliseconds(record: Record, leg: Leg) -> str:
    if not leg["cycles"]:
        return "-" if leg["error"] else "0"
    time = leg["cycles"] / record["system"]["clock_hz"] * 1e3
    return f"{time:.{min(max(2 - math.floor(math.log10(time)), 0), 4)}f}"


def _kib(count: int | None, unit: str = " KiB") -> str:
    return "-" if count is None else f"{count / 1024:,.1f}{unit}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
