"""What the search kept, declined and left undone, as facts. `report/decisions.py` words them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from difftest.ir.node import Node
from difftest.records.schema import Change
from difftest.search.objective import Cost


class Kept(NamedTuple):
    places: tuple[str, ...] = ()
    cycles_saved: int = 0
    gain: str = ""  # as the pass itself puts it
    change: Change | None = None
    tensors: int = 0  # that were widened


class Dearer(NamedTuple):
    """Why a rewrite lost: the cost without it, and the least with it."""

    old: Cost
    new: Cost


class Blunt(NamedTuple):
    """A rewrite that was to win accuracy did not rank better."""


class FormTrial(NamedTuple):
    """What one form of the weights came to, against the best program without any."""

    form: str
    faster_layers: int  # that run faster in it
    layers: int = 0  # that can have it within the bounds on accuracy
    cycles_saved: int = 0


class Undone(NamedTuple):
    step: str
    cause: Literal["effort", "time limit", "interrupt", "few samples", "inexact", "error"]
    detail: str = ""


def place(node: Node) -> str:
    return node.origin.module or node.origin.source or node.origin.op


@dataclass
class Journal:
    kept: dict[str, Kept] = field(default_factory=dict)
    declined: dict[tuple[str, str], str | Dearer | Blunt] = field(default_factory=dict)  # by pass and place

    def copy(self) -> "Journal":
        return Journal(dict(self.kept), dict(self.declined))

    def keep(
        self,
        name: str,
        nodes: Iterable[Node],
        cycles_saved: int = 0,
        gain: str = "",
        change: Change | None = None,
        tensors: int = 0,
    ) -> None:
        old = self.kept.get(name, Kept())
        places = tuple(dict.fromkeys([*old.places, *filter(None, map(place, nodes))]))
        if change and old.change:
            change = {key: figure + old.change[key] for key, figure in change.items()}  # type: ignore[assignment, literal-required]
        saved = old.cycles_saved + max(cycles_saved, 0)
        self.kept[name] = Kept(places, saved, gain or old.gain, change or old.change, old.tensors + tensors)

    def decline(self, name: str, node: Node, reason: str | Dearer | Blunt) -> None:
        self.declined.setdefault((name, place(node)), reason)
