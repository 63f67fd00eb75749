"""One fault, one finding: sorting what the examples showed by its cause."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from difftest.fuzz.known import Known, look_up
from difftest.fuzz.patterns import Pattern, pattern_of
from difftest.fuzz.reducer import Reduction, size
from difftest.fuzz.signs import Sign
from difftest.models.fuzzing import Example

UNREDUCED = "unreduced"
_TELLING_WORDS = 5  # An error of fewer words, such as a bare assertion, could have any cause.
_LONGEST_SIGNATURE = 56


@dataclass
class Sighting:
    """One sign in one example. Once it is reduced, `sign` is that of the reduced example."""

    case: str
    command: str
    drawn: Example
    sign: Sign
    reduction: Reduction | None = None
    resembles: Pattern | None = None  # of a bucket that another example was reduced to

    @property
    def example(self) -> Example:
        return self.reduction.example if self.reduction else self.drawn

    @property
    def pattern(self) -> Pattern | None:
        is_least = len(self.example["steps"]) == 1 or (self.reduction and self.reduction.fewest_operators)
        return pattern_of(self.example) if is_least else self.resembles

    @property
    def bucket(self) -> str:
        sign, pattern = self.sign, None if names_its_cause(self.sign) else self.pattern
        operators = sign.operator if names_its_cause(sign) else pattern.name if pattern else UNREDUCED
        words = sign.signature
        if len(words) > _LONGEST_SIGNATURE:
            words = f"{words[:_LONGEST_SIGNATURE].rpartition(' ')[0]} {hashlib.sha256(words.encode()).hexdigest()[:4]}"
        return re.sub(r"[^a-z\d_+]+", "-", f"{sign.leg} {sign.stage} {sign.symptom} {operators} {words}").strip("-")


@dataclass(frozen=True)
class Finding:
    """`best` is the sighting with the smallest model."""

    bucket: str
    best: Sighting
    cases: list[str]
    known: Known | None


def names_its_cause(sign: Sign) -> bool:
    """Otherwise only the reduced graph can tell one fault from another."""
    return bool(sign.operator) or (sign.symptom == "exception" and len(sign.signature.split()) >= _TELLING_WORDS)


def is_fault(sign: Sign) -> bool:
    """As against a limit or a cost of another flow."""
    return sign.leg == "tuned" or sign.symptom not in ("fallback", "behind")


def urgency(sign: Sign) -> tuple[bool, int]:
    """Lower is first."""
    return sign.leg != "tuned", ("wrong", "crash", "exception", "hang", "fallback", "behind").index(sign.symptom)


def findings(sightings: Iterable[Sighting]) -> list[Finding]:
    """The most urgent first."""
    buckets = defaultdict(list)
    for sighting in sightings:
        buckets[sighting.bucket].append(sighting)
    found = [
        Finding(
            name,
            min(members, key=lambda each: (len(each.example["steps"]), each.reduction is None, size(each.example))),
            [each.case for each in members],
            look_up(name),
        )
        for name, members in buckets.items()
    ]
    return sorted(found, key=lambda finding: (urgency(finding.best.sign), -len(finding.cases), finding.bucket))
