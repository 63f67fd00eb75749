"""What the search kept and declined, in the user's terms."""

from copy import deepcopy
from dataclasses import dataclass, field

from difftest.ir.node import Node
from difftest.passes.base import Pass
from difftest.records.schema import DeclinedPass, KeptPass, Leg


def place(node: Node) -> str:
    return node.origin.module or node.origin.source or node.origin.op


@dataclass
class Journal:
    kept: dict[str, KeptPass] = field(default_factory=dict)
    declined: dict[tuple[str, str], DeclinedPass] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)
    figures: Leg = field(default_factory=Leg)

    def copy(self) -> "Journal":
        return deepcopy(self)

    def ran_out(self, sentence: str) -> None:
        self.limits += [sentence] * (sentence not in self.limits)

    def keep(self, name: str, nodes: list[Node], cycles_saved: int = 0, gain: str = "") -> None:
        entry = self.kept.setdefault(name, {"name": name, "modules": [], "cycles_saved": None, "gain": ""})
        entry["modules"] = list(dict.fromkeys([*entry["modules"], *filter(None, map(place, nodes))]))
        if cycles_saved > 0:
            entry["cycles_saved"] = (entry["cycles_saved"] or 0) + cycles_saved
        entry["gain"] = gain or entry["gain"]

    def decline(self, each: Pass, node: Node, reason: str) -> None:
        self.declined.setdefault((each.name, place(node)), {"name": each.name, "module": place(node), "reason": reason})

    def kept_passes(self) -> list[KeptPass]:
        def worded(entry: KeptPass) -> KeptPass:
            saved = f"saves {entry['cycles_saved']:,} cycles" if entry["cycles_saved"] else ""
            return {
                **entry,
                "gain": "; ".join(filter(None, [entry["gain"], saved])) or "leaves fewer operators to lower",
            }

        return list(map(worded, self.kept.values()))

    def declined_passes(self) -> list[DeclinedPass]:
        """Without the places where the same pass was kept after all."""
        return [
            entry
            for (name, module), entry in self.declined.items()
            if name not in self.kept or module not in self.kept[name]["modules"]
        ]
