"""What NumPy raises for a damaged .npy or .npz. A header is parsed as Python, so it fails as source code does."""

import tokenize
import zipfile
import zlib

DAMAGED_ARRAY = (
    *(ValueError, EOFError, TypeError, LookupError, OverflowError, SyntaxError, tokenize.TokenError),
    *(RuntimeError, zipfile.BadZipFile, zlib.error),
)
