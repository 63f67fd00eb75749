"""The fuzzer's distributions as Hypothesis strategies. Hypothesis makes every choice, so it can shrink them."""

from collections.abc import Callable
from random import Random

from hypothesis import strategies as st

from .drawing import draw_example, draw_graph, draw_length
from .example import Example


def examples() -> st.SearchStrategy[Example]:
    """The campaign's own mixture of single operators, graphs and large tensors."""
    return _drawn_by(draw_example)


def single_operators(kind: str | None = None) -> st.SearchStrategy[Example]:
    return _drawn_by(lambda rng: draw_graph(rng, 1, kind))


def graphs() -> st.SearchStrategy[Example]:
    """From 2 to 12 operators."""
    return _drawn_by(lambda rng: draw_graph(rng, draw_length(rng)))


def _drawn_by(draw: Callable[[Random], Example | None]) -> st.SearchStrategy[Example]:
    return st.randoms(use_true_random=False).map(draw).filter(bool)  # type: ignore[return-value]
