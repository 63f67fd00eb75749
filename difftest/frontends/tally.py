"""Counting the files that were not taken just as they are, so that the report can say so."""

from dataclasses import dataclass, field

_MOST_NAMED = 3


def some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")


@dataclass
class Tally:
    """Hidden files are only counted, since nobody meant them as samples. The others get a warning."""

    hidden: int = 0
    warnings: list[str] = field(default_factory=list)
    _files: dict[str, list[str]] = field(default_factory=dict)

    def add(self, fate: str, name: str) -> None:
        """`fate` ends a sentence that begins "3 files are" or "1 file is"."""
        self._files.setdefault(fate, []).append(name)

    def sentences(self) -> list[str]:
        counted = [
            f"{len(names):,} {'file is' if len(names) == 1 else 'files are'} {fate} ({some(names)})."
            for fate, names in self._files.items()
        ]
        return counted + self.warnings
