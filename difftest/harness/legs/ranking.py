"""Choosing among compiled programs."""

from difftest.harness.legs.result import LegResult
from difftest.search.goals import Bounds


def rank(result: LegResult, bounds: Bounds) -> tuple[float, ...]:
    """Lower is better: a right answer, then fewer CPU operators, then the bounds, then fewer cycles."""
    leg = result.leg
    if leg["error"] or leg["wrong"] or result.search_score is None:
        return (2.0 if leg["error"] else 1.0,)
    cycles = leg["cycles"] or 0
    sizes = leg["sram_bytes"] or 0, leg["ram_bytes"] or 0, leg["file_bytes"] or 0
    excess = bounds.excess(result.search_score.each_db, cycles, *sizes)
    return 0.0, len(leg.get("missing_kernels", [])), len(leg["cpu_ops"]), leg["partitions"] or 0, *excess, cycles
