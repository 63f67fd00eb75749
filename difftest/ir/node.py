"""What every operator has. A node has one result and is never edited; a rewrite builds new ones."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from difftest.ir.encoding import Encoding

Shape = tuple[int, ...]
_INFERRED: Shape = (-1,)
T = TypeVar("T")


class Malformed(Exception):
    """A node breaks its operator's rules, so whatever built it is at fault."""


@dataclass(frozen=True)
class Origin:
    """Where a node came from, in the user's terms."""

    module: str = ""
    source: str = ""
    op: str = ""
    call: int = 0  # how often this module, or this line of it, was called before


@dataclass(frozen=True)
class Request:
    """What a node asks of the quantiser. None of it changes the float function."""

    bits: int | None = None  # of the result
    narrow: bool = False  # the operands must have 8 bits
    scale: Hashable | None = None  # nodes with the same value here share one encoding
    selects: bool = False  # a convolution that only moves values, and so keeps its input's encoding
    mirrors: bool = False  # a negation, in the mirror image of its input's encoding
    bounds: tuple[float, float] | None = None  # what the result cannot exceed
    encoding: Encoding | None = None  # one that the model brought with it
    depth: float | None = None  # a difference, whose first operand may saturate so far below its second
    by_convolution: bool = False  # a sum that the MAC array is to compute
    unshared: bool = False  # a concatenation whose parts keep their own encodings
    native: bool = False  # an operator that the target has, though not every NPU does

    def __bool__(self) -> bool:
        return self != NO_REQUEST

    def __or__(self, other: Request) -> Request:
        """Where both ask, `other` decides."""
        return replace(self, **other.asked)

    @property
    def asked(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}


NO_REQUEST = Request()


@dataclass_transform(kw_only_default=True, eq_default=False)
def operator(kind: type[T]) -> type[T]:
    """Declares an operator or a trait, whose fields are its attributes."""
    return dataclass(eq=False, repr=False, kw_only=True)(kind)


@dataclass(eq=False, repr=False)
class Node:
    """The shape and the type follow from the operator's rules, unless they are given."""

    op: ClassVar[str]  # its name in text
    arity: ClassVar[int | None] = 1

    inputs: tuple[Node, ...] = ()
    shape: Shape = _INFERRED
    _: KW_ONLY
    dtype: str = ""
    origin: Origin = Origin()
    request: Request = NO_REQUEST
    # Stays the same when a substitution upstream makes a copy of the node.
    identity: object = field(default_factory=object)

    def __post_init__(self) -> None:
        # Sizes are often worked out with NumPy, whose integers PyTorch cannot trace.
        self.shape = tuple(map(int, self.shape_rule() if self.shape is _INFERRED else self.shape))
        self.dtype = self.dtype or self.dtype_rule()

    def shape_rule(self) -> Sequence[int]:
        """The result's shape. Raises Malformed where the operands and the attributes do not fit."""
        return self.inputs[0].shape

    def dtype_rule(self) -> str:
        return self.inputs[0].dtype if self.inputs else "float32"

    def require(self, holds: object, what: str) -> None:
        if not holds:
            raise Malformed(f"{self.op} of {list(self.inputs)} needs {what}")

    def __repr__(self) -> str:
        return f"{self.op}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def attributes(self) -> dict[str, Any]:
        """For what treats all operators alike, such as printing."""
        return {name: getattr(self, name) for name in _attribute_names(type(self))}  # type: ignore[arg-type]

    def on(self, *inputs: Node) -> Self:
        """The same operator on other inputs of the same shapes."""
        return replace(self, inputs=inputs, identity=object())

    def resized(self, shape: Sequence[int], *inputs: Node) -> Self:
        """The same operator on inputs that give it another shape."""
        return replace(self, inputs=inputs, shape=tuple(shape), identity=object())

    def having(self, **attributes: Any) -> Self:
        """The same operator with attributes changed in a way that keeps its shape."""
        return replace(self, **attributes, identity=object())

    def asking(self, request: Request) -> Self:
        return self.having(request=self.request | request)


@cache
def _attribute_names(kind: type) -> list[str]:
    return [each.name for each in fields(kind)[len(fields(Node)) :]]
