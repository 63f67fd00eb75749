"""The advice on saving cycles, in words."""

from difftest.records.schema import Advice, Record
from difftest.records.status import why_unusable
from difftest.report import words

_UNROLLED = ("gru", "lstm", "rnn_tanh", "rnn_relu")
_LONG_SEQUENCE = 16


def offered(record: Record) -> list[Advice]:
    """None for a program that is of no use, however quick it might be made."""
    return [] if why_unusable(record) else record.get("advice", [])


def is_of_target(advice: Advice) -> bool:
    return advice["kind"] in ("macs", "memory")


def share(record: Record, advice: Advice) -> str:
    return f"{abs(advice['cycles_saved']) / max(record['legs']['tuned']['cycles'] or 0, 1):.0%}"


def over_budget(record: Record, advice: Advice) -> str:
    """The budgets that the program would break after this change."""
    savings = {"sram": ("RAM", advice["ram_bytes_saved"]), "flash": ("flash", advice["flash_bytes_saved"])}
    broken = []
    for name, budget in record["budgets"].items():
        memory, saved = savings[name]
        if (needed := (budget["used_bytes"] or 0) - saved) > budget["limit_bytes"]:
            broken.append(f"{words.kib(needed)} of {memory} against {words.kib(budget['limit_bytes'])}")
    return f"over budget: {' and '.join(broken)}" if broken else ""


def priced(record: Record, advice: Advice) -> str:
    place, saved = words.layer(advice["module"]) or advice["source"], advice["cycles_saved"]
    price = f"{'saves' if saved >= 0 else 'costs'} {abs(saved):,} cycles ({share(record, advice)})"
    ram = f", for {words.kib(-advice['ram_bytes_saved'])} more RAM" if advice["kind"] == "memory" else ""
    over = f", but is {broken}" if (broken := over_budget(record, advice)) else ""
    return (f"{place}: " if place else "") + f"{advice['change']} {price}{ram}{over}"


def streaming(record: Record) -> str:
    """Advice for a model whose cycles go on a long recurrence."""
    tuned = record["legs"]["tuned"]
    layers = [each for each in tuned.get("layers", []) if each["op"] in _UNROLLED and each.get("input_shapes")]
    long = [each for each in layers if max(each["input_shapes"][0][:-1]) >= _LONG_SEQUENCE]
    if 2 * sum(each["cycles"] for each in long) <= (tuned["cycles"] or 0):
        return ""
    return (
        f"Most cycles and commands are the unrolled steps of {long[0]['module'] or long[0]['op']}. If samples come one "
        "by one, export a single step that takes and returns its state, and call that once for each."
    )
