"""Arrays as users give them."""

import tokenize
import zipfile
import zlib
from typing import Any

import numpy as np

# What NumPy raises for a damaged .npy or .npz. A header is parsed as Python, so it fails as source code does.
DAMAGED_ARRAY = (
    *(ValueError, EOFError, TypeError, LookupError, OverflowError, SyntaxError, tokenize.TokenError),
    *(RuntimeError, zipfile.BadZipFile, zlib.error),
)


def as_array(values: Any) -> np.ndarray:
    """Of a PyTorch tensor too, wherever it lies. NumPy has no bfloat16, so that becomes float32."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
