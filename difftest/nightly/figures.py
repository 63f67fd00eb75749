"""The few figures of a case that runs are compared on, and their sums over a run."""

from collections.abc import Collection, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from difftest.records.schema import Leg, Record
from difftest.records.status import why_unusable


class LegFigures(NamedTuple):
    """The history stores these as a list, so a new field goes last and has a default."""

    state: str  # ok, wrong, failed or absent
    cycles: int | None = None
    sram_bytes: int | None = None
    sqnr_db: float | None = None
    agreement: float | None = None
    cpu_ops: Sequence[str] = ()
    stream_cycles: int | None = None
    flash_bytes: int | None = None
    top1: float | None = None
    metric: float | None = None

    @property
    def priced_cycles(self) -> int | None:
        """Only for a right program with no CPU operators, since Vela does not price those."""
        return self.cycles if self.state == "ok" and not self.cpu_ops else None


class Figures(NamedTuple):
    verdict: str
    tflite: LegFigures
    stock: LegFigures
    tuned: LegFigures
    passes: Sequence[str]
    suite: str | None = None
    is_usable: bool = True

    @classmethod
    def of(cls, record: Record) -> "Figures":
        tflite, stock, tuned = (_leg(record["legs"].get(name)) for name in ("tflite", "stock", "tuned"))
        return cls(
            record["verdict"],
            tflite,
            stock,
            tuned,
            record["legs"].get("tuned", {}).get("passes", []),
            record.get("suite"),
            not why_unusable(record),
        )

    @classmethod
    def stored(cls, row: list[Any]) -> "Figures":
        return cls(row[0], LegFigures(*row[1]), LegFigures(*row[2]), LegFigures(*row[3]), *row[4:])

    def ratio(self, leg: str) -> float | None:
        ours, theirs = getattr(self, leg).priced_cycles, self.tflite.priced_cycles
        return ours / theirs if ours and theirs else None

    def stream_ratio(self, leg: str) -> float | None:
        ours, theirs = getattr(self, leg).stream_cycles, self.tflite.stream_cycles
        return ours / theirs if self.ratio(leg) and ours and theirs else None


class Totals(NamedTuple):
    """A ratio is the geometric mean of a leg's cycles over TFLite's, in the cases where both are priced."""

    cases: int
    referenced: int
    at_parity: int
    stock_ratio: float | None
    stock_priced: int
    tuned_ratio: float | None
    tuned_priced: int
    stock_stream_ratio: float | None = None
    tuned_stream_ratio: float | None = None

    @classmethod
    def of(cls, cases: Collection[Figures]) -> "Totals":
        """Of the corpus alone: random weights and trained ones are never averaged together."""
        cases = [case for case in cases if not case.suite]
        stock, tuned = ([ratio for case in cases if (ratio := case.ratio(leg))] for leg in ("stock", "tuned"))
        referenced = sum(case.verdict != "no-reference" for case in cases)
        at_parity = sum(case.verdict == "parity" for case in cases)
        streams = (_mean([ratio for case in cases if (ratio := case.stream_ratio(leg))]) for leg in ("stock", "tuned"))
        return cls(len(cases), referenced, at_parity, _mean(stock), len(stock), _mean(tuned), len(tuned), *streams)


def _mean(ratios: list[float]) -> float | None:
    return round(geometric_mean(ratios), 4) if ratios else None


def _leg(leg: Leg | None) -> LegFigures:
    if leg is None or leg["error"]:
        return LegFigures("absent" if leg is None else "failed")
    state, ops = "wrong" if leg["wrong"] else "ok", sorted(each["op"] for each in leg["cpu_ops"])
    return LegFigures(
        state,
        leg["cycles"],
        leg["sram_bytes"],
        leg["sqnr_db"],
        leg.get("agreement"),
        ops,
        leg.get("stream_cycles"),
        leg["flash_bytes"],
        leg.get("top1"),
        leg.get("metric"),
    )
