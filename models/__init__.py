"""The corpus of paired models. Importing it loads neither PyTorch nor TensorFlow."""

from .corpus import CORPUS
from .pair import Pair

__all__ = ["CORPUS", "Pair"]
