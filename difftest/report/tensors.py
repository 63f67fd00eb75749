"""What firmware must know of a program's inputs, outputs and state."""

from typing import NamedTuple

from difftest.records.schema import Record, Tensor
from difftest.records.status import runtime_of
from difftest.report import header, words


class End(NamedTuple):
    """An input or an output that is no state."""

    title: str
    name: str
    tensor: Tensor


class State(NamedTuple):
    title: str
    name: str
    tensor: Tensor
    first_value: str
    carry: str


def _name(record: Record, side: str, index: int) -> str:
    if "names" not in record:
        return ""
    names = record["names"]["inputs"] if side == "Input" else record["names"]["outputs"]
    return names[index] if index < len(names) else ""


def ends(record: Record) -> list[End]:
    if (io := record["io"]) is None:
        return []
    pairs = io.get("state", [])
    sides = ("Input", io["inputs"], [pair[0] for pair in pairs]), ("Output", io["outputs"], [pair[1] for pair in pairs])
    return [
        End(f"{side} {index}", _name(record, side, index), tensor)
        for side, tensors, of_state in sides
        for index, tensor in enumerate(tensors)
        if index not in of_state
    ]


def states(record: Record) -> list[State]:
    if (io := record["io"]) is None:
        return []
    found, firsts = [], dict(enumerate(io.get("first_state", [])))
    for at, (index, result) in enumerate(io.get("state", [])):
        carry = "stays in the arena" if runtime_of(record) == "c" else f"output {result} is copied to input {index}"
        tensor = io["inputs"][index]
        found.append(State(f"State {at}", _name(record, "Input", index), tensor, _first(firsts.get(at), tensor), carry))
    return found


def _first(stored: list[float] | None, tensor: Tensor) -> str:
    if not stored:
        return "as the header sets it"
    if len(stored) > 1:
        return f"stored values from {min(stored):g} to {max(stored):g}, which the header sets"
    if tensor["scale"] is None:
        return f"{stored[0]:g} throughout"
    return f"{(stored[0] - (tensor['zero_point'] or 0)) * tensor['scale']:.4g} throughout, stored as {stored[0]:g}"


def state_calls(record: Record) -> list[tuple[str, str]]:
    """The header's functions for the state, each with when to call it."""
    name = header.identifier(record["case"])
    if runtime_of(record) == "c":
        return [(f"{name}_reset", "before each stream"), (f"{name}_invoke", "for each step, which carries the state")]
    return [(f"{name}_reset_state", "before each stream"), (f"{name}_carry_state", "after each step")]


def lines(record: Record) -> list[tuple[str, str]]:
    """The same for the terminal."""

    def described(each: End | State) -> str:
        return (f"{each.name}: " if each.name else "") + words.describe_tensor(each.tensor)

    found = [(each.title, described(each)) for each in ends(record)]
    found += [(each.title, f"{described(each)}; starts as {each.first_value}; {each.carry}") for each in states(record)]
    if states(record):
        found.append(("Call", ", and ".join(f"{function} {when}" for function, when in state_calls(record))))
    return found
