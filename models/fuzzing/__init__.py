"""Random graphs for the fuzzer, as plain data. Nothing here loads PyTorch; `strategies` alone loads Hypothesis."""

from .drawing import draw_examples
from .example import Example, operators
from .shrinking import smaller
from .writing import source

__all__ = ["Example", "draw_examples", "operators", "smaller", "source"]
