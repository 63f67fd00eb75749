"""The operators that a fault needs, with spellings and incidental operators left out."""

from dataclasses import dataclass

from difftest.models.fuzzing import Example

_FAMILIES = {
    "relu": ("relu6",),
    "clamp": ("clamp_min",),
    "slice": ("select",),
    "cat": ("stack",),
    "matmul": ("mm", "bmm", "addmm"),
    "argmax": ("argmin",),
    "amax": ("amin",),
    "add": ("sub",),
    "maximum": ("minimum",),
    "reshape": ("flatten", "squeeze", "unsqueeze"),
}
_FAMILY = {kind: name for name, kinds in _FAMILIES.items() for kind in kinds}
# Alone, each of these is lowered in its own way. To a neighbour they are all the same.
_AMONG_OTHERS = dict.fromkeys(("mean", "sum", "amax"), "reduce") | dict.fromkeys(("add", "mul", "maximum"), "binary")
_VIEWS = ("reshape", "permute")
# These are folded into a neighbour, so they need something before them, and nearly anything will do.
_FOLDED = ("relu", "slice")


def family(kind: str) -> str:
    return _FAMILY.get(kind, kind)


@dataclass(frozen=True)
class Pattern:
    """`links` are the pairs of which the first feeds the second."""

    kinds: tuple[str, ...]
    links: frozenset[tuple[str, str]]

    @property
    def name(self) -> str:
        return "+".join(self.kinds)

    def is_in(self, example: Example) -> bool:
        kinds = _kinds(example, among_others=len(self.kinds) > 1)
        kept = {step: kind for step, kind in kinds.items() if kind not in _VIEWS or kind in self.kinds}
        return set(self.kinds) <= set(kept.values()) and self.links <= _links(example, kept)


def pattern_of(reduced: Example) -> Pattern:
    kinds = _kinds(reduced, among_others=len(reduced["steps"]) > 1)
    operands = _operands(reduced)
    read = {operand for each in operands.values() for operand in each}
    feeding = {operand for step in read if kinds.get(step) in _FOLDED for operand in operands[step]}
    kept = {step: kind for step, kind in kinds.items() if step not in feeding or kind in _FOLDED}
    solid = {step: kind for step, kind in kept.items() if kind not in _VIEWS}
    kept = solid if len(set(solid.values())) > 1 else kept
    return Pattern(tuple(dict.fromkeys(kept.values())), _links(reduced, kept))


def _kinds(example: Example, among_others: bool) -> dict[int, str]:
    kinds = {i: family(step["kind"]) for i, step in enumerate(example["steps"], len(example["inputs"]))}
    return {i: _AMONG_OTHERS.get(kind, kind) if among_others else kind for i, kind in kinds.items()}


def _operands(example: Example) -> dict[int, list[int]]:
    return {i: step["operands"] for i, step in enumerate(example["steps"], len(example["inputs"]))}


def _links(example: Example, kept: dict[int, str]) -> frozenset[tuple[str, str]]:
    """A link passes through the steps that are not kept."""
    operands = _operands(example)

    def feeders(step: int) -> set[str]:
        return {
            kind
            for operand in operands.get(step, ())
            for kind in ([kept[operand]] if operand in kept else feeders(operand))
        }

    return frozenset((feeder, kind) for step, kind in kept.items() for feeder in feeders(step))
