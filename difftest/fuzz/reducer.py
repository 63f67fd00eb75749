"""Making an example smaller for as long as it keeps its fault."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass

from difftest.models.fuzzing import Example, smaller


def size(example: Example) -> tuple[int, int]:
    return len(example["steps"]), sum(math.prod(each["shape"]) for each in example["inputs"])


@dataclass
class Reduction:
    """`example` is the smallest so far, and can be read at any time."""

    example: Example
    trials: int = 0
    fewest_operators: bool = False  # no step could be taken out
    finished: bool = False  # nor anything else made smaller

    def run(self, still_fails: Callable[[Example], bool], has_time: Callable[[], bool]) -> None:
        """Operators go first, since they name the bucket and make every later trial quicker."""
        passed: set[str] = set()

        def candidates(cuts: bool) -> list[Example]:
            steps = len(self.example["steps"])
            return [each for each in smaller(self.example) if (len(each["steps"]) < steps) == cuts]

        def sweep(cuts: bool) -> bool:
            """Shapes and parameters go on from the same place after a success: what failed before it would again."""
            progress, position, pending = False, 0, candidates(cuts)
            while position < len(pending):
                candidate, text = pending[position], json.dumps(pending[position])
                if text in passed:
                    position += 1
                    continue
                if not has_time():
                    raise TimeoutError
                self.trials += 1
                if still_fails(candidate):
                    self.example, progress = candidate, True
                    position, pending = 0 if cuts else position, candidates(cuts)
                else:
                    passed.add(text)
            return progress

        try:
            sweep(cuts=True)
            self.fewest_operators = True
            while sweep(cuts=False):
                sweep(cuts=True)
            self.finished = True
        except TimeoutError:
            pass
