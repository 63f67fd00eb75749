"""Which stage a job has reached, kept where it can still be read after the job's process has died."""

from pathlib import Path

_current = "start"
_file: Path | None = None


def report_to(path: Path | None) -> None:
    """Start a job. Its stages are also written to `path`."""
    global _file
    _file = path
    enter("start")


def enter(name: str) -> None:
    global _current
    _current = name
    if _file is not None:
        _file.write_text(name, encoding="utf-8")


def note(doing: str) -> None:
    """Tell the user what a long stage is doing."""
    if _file is not None:
        _file.write_text(f"{_current}\n{doing}", encoding="utf-8")


def current() -> str:
    return _current


def read(path: Path) -> tuple[str, str]:
    """From the command's side: a job's stage, and what it is doing there."""
    name, _, doing = path.read_text(encoding="utf-8").partition("\n")
    return name, doing
