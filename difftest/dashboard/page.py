"""The dashboard: one file that fetches nothing. Its script draws the charts and the cases from inlined JSON."""

import json
from collections import Counter, defaultdict
from typing import Any

from jinja2 import ChoiceLoader, PackageLoader

from difftest.dashboard import news, trained
from difftest.nightly import changes
from difftest.nightly.figures import Figures
from difftest.nightly.review import OPEN_FOR_RUNS, Review
from difftest.records.schema import Leg, Record
from difftest.records.status import how_wrong, why_unusable
from difftest.report import explain, figures, words
from difftest.report.templating import environment

_LEG_KEYS = ("error", "stage", "wrong", "partitions", "cycles", "sram_bytes", "sqnr_db")


def render(review: Review) -> str:
    moved = {each.case: each for found in (review.last, review.baseline) if found for each in found.changes}
    data: dict[str, Any] = {
        "cases": [_case(record, review, moved.get(record["case"])) for record in review.run.records],
        "dates": review.dates,
        "trend": [
            {
                "started": each.started,
                "versions": [[row[0], changes.in_words(*row)] for row in each.versions],
                **each.totals._asdict(),
            }
            for each in review.trend
        ],
        "marks": news.MARKS,
    }
    loader = ChoiceLoader([PackageLoader("difftest.dashboard"), PackageLoader("difftest.report")])
    template = environment().overlay(loader=loader).get_template("dashboard.html.jinja")
    return template.render(
        review=review,
        news=news,
        in_words=changes.in_words,
        trained=trained,
        troubles=Counter(trouble for case in data["cases"] for trouble in case["troubles"]),
        totals=review.trend[-1].totals,
        operators=_operators(review.run.records),
        open_for=OPEN_FOR_RUNS,
        data=json.loads(json.dumps(data), parse_constant=lambda _: None),  # A browser's JSON has no NaN.
    )


def _case(record: Record, review: Review, change: changes.Change | None) -> dict[str, Any]:
    compared, tuned = Figures.of(record), record["legs"].get("tuned", {})
    kept = [[each["name"], ", ".join(each["modules"]), each["gain"]] for each in tuned.get("kept", [])]
    remarks = [record["reason"], "known_gap" in record and f"Known gap: {record['known_gap']}", *record["notes"]]
    legs = words.legs_of(record)
    remarks += [f"{name} is wrong: {how_wrong(leg)}" for name, leg in legs.items() if leg["wrong"] and name != "tuned"]
    remarks += [f"Not usable: {reason}" for reason in why_unusable(record) if words.standing(record)]
    return {
        "name": record["case"],
        "family": record["family"] or "",
        "verdict": words.verdict(record),
        "remarks": [each for each in remarks if each],
        "troubles": _troubles(record),
        "weights": "trained" if "suite" in record else "random",
        "figures": [[row.title, *row.cells.values(), row.standing] for row in _main_rows(record)],
        "about_figures": " ".join(figures.remarks(record)),
        "change": change and {"kind": change.kind, "words": "; ".join((*change.moves, *change.causes))},
        "ratios": {leg: compared.ratio(leg) for leg in ("stock", "tuned")},
        "legs": {name: _leg(leg) for name, leg in words.legs_of(record).items()},
        "layers": [
            [row.name, ", ".join(row.ops), *(row.cell(leg) for leg in words.legs_of(record))]
            for row in explain.layer_rows(record)
        ],
        "kept": kept or [[name, "", ""] for name in tuned.get("passes", [])],
        "declined": [[each["name"], each["module"], each["reason"]] for each in tuned.get("declined", [])],
        "operators": record["operators"],
        "command": record["command"],
        "steps": [[position, *step] for position, step in review.steps.get(record["case"], [])],
    }


def _main_rows(record: Record) -> list[figures.Row]:
    """The report's own rows. Of the parts, only those that are judged or that the trained table has."""
    titles = {"for weights": "Flash for weights", "the NPU's SRAM": "The NPU's SRAM"}
    rows = [row for row in figures.rows(record) if not row.is_part or row.standing or row.title in titles]
    return [row._replace(title=titles.get(row.title, row.title)) for row in rows]


def _troubles(record: Record) -> list[str]:
    found = ["tuned is not usable"] if words.standing(record) == "not usable" else []
    for name, leg in words.legs_of(record).items():
        signs = {"is wrong": leg["wrong"], "fails": leg["error"], "uses the CPU": leg["cpu_ops"]}
        found += [f"{name} {what}" for what, sign in signs.items() if sign]
    return found


def _leg(leg: Leg) -> dict[str, Any]:
    ops = Counter((each["op"], each["module"], each["reason"]) for each in leg["cpu_ops"])
    cpu = {"cpu": len(leg["cpu_ops"]), "cpu_ops": [[*op, count] for op, count in ops.items()]}
    return {key: leg.get(key) for key in _LEG_KEYS} | cpu


def _operators(records: list[Record]) -> list[tuple[str, Counter[str]]]:
    """For each operator, counts of the cases that use it. The least covered is first."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        compared = Figures.of(record)
        held = [leg for leg in words.LEGS if getattr(compared, leg).priced_cycles is not None]
        for operator in set(record["operators"]):
            counts[operator].update(["cases", *held, *(["parity"] if record["verdict"] == "parity" else [])])
    return sorted(
        counts.items(), key=lambda row: (*(row[1][key] / row[1]["cases"] for key in ("tuned", "stock")), row[0])
    )
