"""report.html: one model's record, explained."""

from collections.abc import Sequence

from difftest.records.schema import Record
from difftest.records.status import runtime_of
from difftest.report import advice, charts, explain, problems, remedies, runtimes, savings, summary, tensors
from difftest.report.templating import environment
from difftest.targets.runtimes import RUNTIMES

_OWN_FIRST = ("tuned", "tflite", "stock")  # A narrow screen shows only the first columns.


def model_page(record: Record, files: Sequence[str] = ()) -> str:
    """`files` are the names of those that lie beside the page."""
    legs = {name: record["legs"][name] for name in _OWN_FIRST if name in record["legs"]}
    rows = explain.layer_rows(record)
    return (
        environment()
        .get_template("model.html.jinja")
        .render(
            record=record,
            files=files,
            legs=legs,
            tuned=legs["tuned"],
            compiled=[name for name, leg in legs.items() if not leg["error"]],
            headline=_headline(record),
            fallbacks={name: advice.fallbacks(record, name) for name in legs},
            rows=rows,
            full_bar=_full_bar(rows),
            explain=explain,
            charts=charts,
            summary=summary,
            savings=savings,
            tensors=tensors,
            troubles=remedies.troubles(record),
            runtimes=runtimes,
            runtime=runtime_of(record),
            program_file=RUNTIMES[runtime_of(record)].file,
            summaries=explain.pass_summaries(),
        )
    )


def _full_bar(rows: list[explain.LayerRow]) -> int:
    """One very slow layer in another leg would flatten the chart, so such a bar is cut."""
    longest = max([1, *(cycles for row in rows for cycles in row.cycles.values())])
    tuned = max([0, *(row.cycles.get("tuned", 0) for row in rows)])
    return 2 * tuned if longest > 5 * tuned > 0 else longest


def _headline(record: Record) -> str:
    tuned = record["legs"]["tuned"]
    if tuned["error"]:
        return "The model did not compile."
    if tuned["wrong"]:
        return "The compiled program gives wrong answers. Do not ship it."
    flaw = next(iter(problems.flaws(record)), None)
    return f"The program compiled, but it {flaw}. Do not ship it." if flaw else ""
