"""Which sightings are worth reducing, and reducing them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from difftest.fuzz.buckets import Sighting, is_fault, names_its_cause, urgency
from difftest.fuzz.known import look_up
from difftest.fuzz.patterns import Pattern, pattern_of
from difftest.fuzz.reducer import Reduction, size
from difftest.fuzz.signs import Sign
from difftest.models.fuzzing import Example, smaller

# Reductions for one kind of cost in another flow, which can be seen in a tenth of all examples.
_MOST_COSTS = 8

# Runs an example, and gives its sign that has the same key as the one given, if it has one.
Oracle = Callable[[Example, Sign], Sign | None]


def groups(sightings: Iterable[Sighting]) -> list[list[Sighting]]:
    """Sightings that look alike before reduction. The most urgent group is first, and in each the smallest example."""
    alike = defaultdict(list)
    for sighting in sorted(sightings, key=lambda each: size(each.drawn)):
        alike[sighting.sign.key].append(sighting)
    return sorted(alike.values(), key=lambda group: (urgency(group[0].sign), -len(group)))


@dataclass
class Triage:
    """`seconds` is for one reduction. No trial starts after `deadline`, a time on the monotonic clock."""

    oracle: Oracle
    seconds: float
    deadline: float = math.inf

    def settle(self, group: list[Sighting]) -> None:
        """Reduce one sighting for each cause in the group, and put the others with it."""
        if names_its_cause(group[0].sign):
            self._reduce(group[0])
            return
        patterns: list[Pattern] = []
        left = math.inf if is_fault(group[0].sign) else _MOST_COSTS
        for sighting in group:
            sighting.resembles = next((each for each in patterns if self._explains(each, sighting)), None)
            if sighting.resembles is None and left:
                left -= len(sighting.drawn["steps"]) > 1
                self._reduce(sighting, patterns)
                if sighting.pattern and sighting.pattern not in patterns:
                    patterns.append(sighting.pattern)

    def _explains(self, pattern: Pattern, sighting: Sighting) -> bool:
        if not pattern.is_in(sighting.drawn):
            return False
        if len(pattern.kinds) > 1 or len(sighting.drawn["steps"]) == 1 or not is_fault(sighting.sign):
            return True
        # One operator is in too many graphs for its presence to prove anything, so it is tried alone.
        alone = (each for each in smaller(sighting.drawn) if len(each["steps"]) == 1 and pattern_of(each) == pattern)
        return any(time.monotonic() < self.deadline and self.oracle(each, sighting.sign) for each in alone)

    def _reduce(self, sighting: Sighting, met: Iterable[Pattern] = ()) -> None:
        end = time.monotonic() + self.seconds

        def has_time() -> bool:
            return time.monotonic() < min(end, self.deadline) and is_worthwhile()

        def is_worthwhile() -> bool:
            """Once its bucket is certain, an example goes on only if the bucket needs a small model."""
            if not names_its_cause(sighting.sign) and sighting.pattern is None:
                return True
            is_first = sighting.pattern is None or sighting.pattern.name not in {each.name for each in met}
            return is_first and (is_fault(sighting.sign) or look_up(sighting.bucket) is None)

        def still_fails(example: Example) -> bool:
            found = self.oracle(example, sighting.sign)
            sighting.sign = found or sighting.sign
            return found is not None

        if has_time():
            sighting.reduction = Reduction(sighting.drawn)
            sighting.reduction.run(still_fails, has_time)
