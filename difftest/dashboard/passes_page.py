"""`python -m difftest.dashboard.passes_page` writes docs/passes.md from the passes' docstrings and the baseline."""

import re
import sys
from pathlib import Path

from difftest import adapt
from difftest.backends import streams
from difftest.nightly import baseline, files
from difftest.passes import PASSES
from difftest.records.schema import Leg, Record
from difftest.report import words
from difftest.support.docstrings import docstrings
from difftest.targets.target import DEFAULT_TARGET, TARGETS

PAGE = Path(__file__).parents[2] / "docs" / "passes.md"
_OTHERS = {"Changes that depend on samples or a budget": adapt, "Edits to the command stream": streams}
_HEAD = """# Passes

The search tries these in order. One that the NPU needs, or that steers round a compiler's fault, is applied wherever
it matches, and so is one that only takes work away. Any other is kept only where Vela and the
[timing model](timing.md) price the graph better with it. [Some more](#changes-that-depend-on-samples-or-a-budget)
depend on the samples or on a budget, and the [last three](#edits-to-the-command-stream) edit what Vela has compiled.
`--disable-pass NAME` leaves any of them out.

The figures are from `results/baseline.jsonl`: {count} cases on `{target}`. A pass that only another target keeps
has the figures of that target's baseline.

A pass's best case is the one where it saved the most cycles itself, or else where `stock` does worst. The `tuned`
figures are those of all the passes that the case keeps. Cycles leave out CPU operators.

`python -m difftest.dashboard.passes_page` writes this page.

| Pass | Cases that keep it | Best case |
| --- | ---: | --- |"""


def keeping(name: str, records: list[Record]) -> list[Record]:
    """The cases that keep a pass, the best first."""

    def merit(record: Record) -> tuple[float, ...]:
        stock, tuned = record["legs"][_other_leg(record)], record["legs"]["tuned"]
        saved = sum(each["cycles_saved"] or 0 for each in tuned["kept"] if each["name"] == name)
        mended = bool(stock["error"]) or stock["wrong"]
        moved = len(stock["cpu_ops"]) > len(tuned["cpu_ops"])
        return saved, mended, moved, -len(tuned["kept"]), (stock["cycles"] or 0) - (tuned["cycles"] or 0)

    records = [each for each in records if _other_leg(each) in each["legs"]]
    kept = [each for each in records if any(p["name"] == name for p in each["legs"]["tuned"].get("kept", []))]
    return sorted(kept, key=merit, reverse=True)


def _other_leg(record: Record) -> str:
    return "stock" if record.get("format", "pytorch") == "pytorch" else "tflite"


def committed() -> list[list[Record]]:
    """The baseline of each target that has one, the default's first."""
    return [records for target in dict.fromkeys([DEFAULT_TARGET, *TARGETS]) if (records := baseline.read(None, target))]


def render(records: list[Record], *of_other_targets: list[Record]) -> str:
    """A pass that none of the `records` keeps is shown on another target."""

    def kept_by(name: str) -> list[Record]:
        return next(filter(None, (keeping(name, each) for each in (records, *of_other_targets))), [])

    cases = {each.name: kept_by(each.name) for each in PASSES}
    lines = [_HEAD.format(count=len(records), target=records[0]["target"])]
    for name, kept in cases.items():
        lines.append(f"| [`{name}`](#{name}) | {len(kept)} | {_case(kept[0]) if kept else 'none'} |")
    for each in PASSES:
        lines += _section(each.name, each.doc, cases[each.name])
    for heading, package in _OTHERS.items():
        lines += ["", f"# {heading}"]
        for name, doc in docstrings(package.__name__, package.NAMES).items():
            lines += _section(name, doc, kept_by(name))
    return "\n".join(lines) + "\n"


def _section(name: str, text: str, kept: list[Record]) -> list[str]:
    # Outside code spans, a docstring's asterisks and angle brackets are arithmetic.
    doc = re.sub(r"(`[^`]*`)|([*<])", lambda found: found[1] or f"\\{found[2]}", text.strip())
    lines = ["", f"## {name}", "", re.sub(r"^(Identity|Cause):", r"**\1:**", doc, flags=re.MULTILINE)]
    if not kept:
        return lines
    best = kept[0]
    gain = next(each["gain"] for each in best["legs"]["tuned"]["kept"] if each["name"] == name)
    lines += ["", f"On {_case(best)}: {gain}.", "", "| Leg | CPU operators | Cycles | SRAM | SQNR |"]
    lines.append("| --- | ---: | ---: | ---: | ---: |")
    return lines + [f"| `{leg}` | {_cells(best['legs'][leg])} |" for leg in (_other_leg(best), "tuned")]


def _case(record: Record) -> str:
    return f"`{record['case']}`" + ("" if record["target"] == DEFAULT_TARGET else f" for `{record['target']}`")


def _cells(leg: Leg) -> str:
    if leg["error"]:
        return f"fails at {leg['stage']} | - | - | -"
    sqnr = words.decibels(leg["sqnr_db"]) + (" (wrong)" if leg["wrong"] else "")
    return f"{len(leg['cpu_ops'])} | {leg['cycles'] or 0:,} | {words.kib(leg['sram_bytes'])} | {sqnr}"


if __name__ == "__main__":
    files.write(PAGE, render(*committed() or sys.exit("There is no baseline yet; `difftest accept` makes one.")))
    print(f"Wrote {PAGE}")
