"""The head of the page, in the words that the summary and the terminal share."""

from typing import NamedTuple

from difftest.nightly.review import Review, when
from difftest.records.schema import Record
from difftest.records.status import missed_bounds
from difftest.report.words import counted

MARKS = {"regression": "▼", "fix": "▲", "upstream": "◆", "added": "+", "removed": "-", "new gap": "✕", "finding": "!"}


class Item(NamedTuple):
    kind: str
    name: str
    moves: str
    causes: str = ""
    command: str = ""


class Section(NamedTuple):
    """`versions` is None where nothing is compared."""

    title: str
    items: list[Item]
    versions: list[tuple[str, str, str]] | None


def headline(review: Review) -> str:
    counts = {"regression": len(review.regressions), "new gap": len(review.new_gaps)}
    counts["fuzzing fault"] = len(review.faults)
    if review.passed:
        return "No regressions and no new gaps" if review.baseline else "No new gaps"
    return ", ".join(counted(count, name) for name, count in counts.items() if count)


def scope(review: Review) -> str:
    manifest, sizes = review.run.manifest, [counted(len(each), noun) for noun, each in _groups(review).items()]
    parts = [when(manifest.started), review.run.target, "a whole run" if manifest.whole else "", " and ".join(sizes)]
    if manifest.shard:
        parts.append("shard {}/{}".format(*manifest.shard))
    if manifest.fuzz_minutes:
        parts.append(f"{manifest.fuzz_minutes:g} min of fuzzing with seed {manifest.seed}")
    return " · ".join(filter(None, parts))


def sections(review: Review) -> list[Section]:
    """Since the last run, then against the baseline. Where those say the same, they are one section."""
    commands = {record["case"]: record["command"] or "" for record in review.run.records}
    found = [each for each in (review.last, review.baseline) if each]
    if len(found) == 2 and found[0].changes == found[1].changes and set(found[1].versions) <= set(found[0].versions):
        found = [found[0]._replace(title=f"{found[0].title} and the baseline")]
    made = [
        Section(
            f"Since {each.title}",
            [
                Item(c.kind, c.case, "; ".join(c.moves), "; ".join(c.causes), commands.get(c.case, ""))
                for c in each.changes
            ],
            each.versions,
        )
        for each in found
    ]
    gaps = [
        Item("new gap", r["case"], "; ".join(missed_bounds(r)) or r["reason"] or r["verdict"], "", commands[r["case"]])
        for r in review.new_gaps
    ]
    fresh = review.faults + [each for each in review.new_findings if each not in review.faults]
    findings = [Item("finding", each["bucket"], each["message"], "", each["command"]) for each in fresh]
    more = [
        Section("Short of parity or of a bound, and not a known gap", gaps, None),
        Section("New findings", findings, None),
    ]
    return made + [section for section in more if section.items]


def _groups(review: Review) -> dict[str, list[Record]]:
    """Random weights and trained ones are never counted together."""
    groups: dict[str, list[Record]] = {"corpus case": [], "trained model": []}
    for record in review.run.records:
        groups["trained model" if "suite" in record else "corpus case"].append(record)
    return {noun: records for noun, records in groups.items() if records}


def at_parity(review: Review) -> str:
    shares = []
    for noun, records in _groups(review).items():
        verdicts = [record["verdict"] for record in records if record["verdict"] != "no-reference"]
        which = " with a reference" if len(verdicts) < len(records) else ""
        shares += [f"{verdicts.count('parity'):,} of {counted(len(verdicts), noun)}{which}"] if verdicts else []
    return f"At parity: {', and '.join(shares)}." if shares else ""


def standing(review: Review) -> str:
    totals = review.trend[-1].totals
    ratios = {"tuned": totals.tuned_ratio, "stock": totals.stock_ratio}
    cycles = ", ".join(f"{leg} {ratio:.2f}x" for leg, ratio in ratios.items() if ratio)
    return at_parity(review) + (f" The corpus's cycles over TFLite's: {cycles}." if cycles else "")
