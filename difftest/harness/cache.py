"""Results on disk, by a key made of all that they depend on."""

import contextlib
import hashlib
import os
import pickle
import tempfile
import zlib
from pathlib import Path
from typing import Any

import platformdirs


def default_folder() -> Path:
    return Path(os.environ.get("DIFFTEST_CACHE_DIR") or platformdirs.user_cache_dir("ethos-difftest")).expanduser()


def key(*parts: object) -> str:
    """Each part must have a `repr` that says all about it."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Cache:
    """With no folder it keeps nothing. An entry that is damaged is a miss, and one that cannot be written is lost."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def get(self, name: str) -> Any:
        if self._folder is None:
            return None
        try:
            data = memoryview((self._folder / name[:2] / name).read_bytes())
            return pickle.loads(data[4:]) if data[:4] == _checksum(data[4:]) else None
        except (OSError, EOFError, ImportError, AttributeError, pickle.UnpicklingError):
            return None

    def put(self, name: str, value: object) -> None:
        if self._folder is None:
            return
        data, folder = pickle.dumps(value, pickle.HIGHEST_PROTOCOL), self._folder / name[:2]
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                draft = Path(drafts, name)
                draft.write_bytes(_checksum(data) + data)
                draft.replace(folder / name)


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)
