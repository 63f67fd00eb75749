"""What the search kept, declined and left undone, in the record's sentences."""

from collections.abc import Sequence

from difftest.backends.vela_pool import Crashed
from difftest.records.schema import Change, DeclinedPass, KeptPass, Leg
from difftest.report.words import counted
from difftest.search.journal import Blunt, Dearer, FormTrial, Journal, Kept, Undone

_DOES = {
    "integer_inputs": "takes integers to the NPU as they are",
    "log_ranges": "keeps the quiet values under a logarithm",
    "standard_inputs": "takes an input of unlike quantities in 32 bits",
    "even_channels": "evens out the channels' ranges",
    "run_order": "runs branches in an order that needs less SRAM",
    "tiles": "runs the layers at the peak in patches",
    "prune_channels": "takes out channels and refits the weights",
    "coarse_weights": "changes the weights",
}
_EDITS = {
    "state_in_place": "leaves the state where it lies, so the CPU does not copy it",
    "drop_copies": "drops copies from the command stream",
    "early_weights": "fetches weights while earlier layers run",
}
_CUT_SHORT = {
    "effort": "For a model of this size the search cut these steps short: {}. A --time-limit over 300 allows more.",
    "time limit": "The time limit cut these steps of the search short: {}.",
    "interrupt": "The search was interrupted, so these steps were cut short: {}.",
    "few samples": "There are too few validation samples to try this step of the search: {}.",
    "inexact": "These steps of the search changed the float function, so their results were left out: {}.",
}
_LEAST_DB, _LEAST_BYTES = 0.1, 64  # that are worth a word


def of_journal(journal: Journal) -> Leg:
    """A place where a pass was kept after all is not among those where it declined."""
    return {
        "passes": list(journal.kept),
        "kept": [_kept(name, kept) for name, kept in journal.kept.items()],
        "declined": [
            {"name": name, "module": place, "reason": _why(reason)}
            for (name, place), reason in journal.declined.items()
            if place not in journal.kept.get(name, Kept()).places
        ],
    }


def of_weight_forms(trials: Sequence[FormTrial], kept: Sequence[KeptPass]) -> list[DeclinedPass]:
    """What each form that the program does not have came to."""
    used = next((each["gain"] for each in kept if each["name"] == "weight_forms"), "")
    return [
        {"name": "weight_forms", "module": each.form, "reason": _why_not(each)}
        for each in trials
        if each.form not in used
    ]


def _why_not(trial: FormTrial) -> str:
    if not trial.faster_layers:
        return "no layer runs faster in this form"
    if not trial.layers:
        return f"{counted(trial.faster_layers, 'layer')} would run faster, but accuracy would be out of bounds"
    fits = f"accuracy allows it in {counted(trial.layers, 'layer')}"
    if trial.cycles_saved > 0:
        return f"{fits}, where it saves {trial.cycles_saved:,} cycles, but another use of that accuracy gains more"
    return f"{fits}, which leaves the program {-trial.cycles_saved:,} cycles slower than coarser weights do"


def of_edit(name: str, cycles: int) -> str:
    """Vela's estimate is of the stream that it wrote, so only the other count shows the gain."""
    return _EDITS[name] + (f"; saves {cycles:,} of the stream's cycles" if cycles > 0 else "")


def _kept(name: str, kept: Kept) -> KeptPass:
    does = kept.gain or _DOES.get(name, "")
    if kept.tensors:
        does = f"gives {counted(kept.tensors, 'tensor')} 16 bits"
    if kept.change:
        gain = ", which ".join(filter(None, [does, _effects(kept.change)]))
    else:
        gain = "; ".join(filter(None, [does, f"saves {kept.cycles_saved:,} cycles" if kept.cycles_saved else ""]))
    entry: KeptPass = {
        "name": name,
        "modules": list(kept.places),
        "cycles_saved": kept.cycles_saved or None,
        "gain": gain or "leaves fewer operators to lower",
    }
    return {**entry, "change": kept.change} if kept.change else entry


def _effects(change: Change) -> str:
    added = {
        "cycles": (change["cycles"], 1),
        "bytes of RAM": (change["ram_bytes"], _LEAST_BYTES),
        "bytes of flash": (change["file_bytes"], _LEAST_BYTES),
    }
    db = change["sqnr_db"]
    gains = [f"{db:.1f} dB"] if db >= _LEAST_DB else []
    savings = [f"{-count:,} {unit}" for unit, (count, least) in added.items() if count <= -least]
    costs = [f"{-db:.1f} dB"] if db <= -_LEAST_DB else []
    costs += [f"{count:,} {unit}" for unit, (count, least) in added.items() if count >= least]
    parts = {"gains": gains, "saves": savings, "costs": costs}
    return "; ".join(f"{verb} {' and '.join(what)}" for verb, what in parts.items() if what) or "steadies the accuracy"


def _why(reason: str | Dearer | Blunt) -> str:
    if isinstance(reason, str):
        return reason
    if isinstance(reason, Blunt):
        return "it does not bring accuracy closer to the bound within the cycles and memory allowed"
    old, new = reason
    if new.fault > old.fault:
        return "Vela does not compile the rewritten form"
    if new.cpu_ops > old.cpu_ops:
        return "it would leave more operators on the CPU"
    if new.cycles >= old.cycles:
        return f"no gain: Vela counts {new.cycles:,} cycles here with it and {old.cycles:,} without"
    if new.stream_cycles > old.stream_cycles:
        return f"only Vela's estimate gains: the stream takes {new.stream_cycles:,} cycles, not {old.stream_cycles:,}"
    if new.sram_bytes > old.sram_bytes:
        return (
            f"it would take the model out of bounds, with {new.sram_bytes:,} bytes of SRAM against {old.sram_bytes:,}"
        )
    return "it would take accuracy or flash out of bounds"


def left_undone(undone: Sequence[Undone], crashes: Sequence[Crashed]) -> Leg:
    sentences = [
        sentence.format(", ".join(steps))
        for cause, sentence in _CUT_SHORT.items()
        if (steps := [each.step for each in undone if each.cause == cause])
    ]
    sentences += [
        f"The search went on without {each.step}, which failed with {each.detail}."
        for each in undone
        if each.cause == "error"
    ]
    sentences += [f"An alternative could not be priced, and was left out: {each.message}." for each in crashes]
    return {"search_limits": sentences, "untried": list(dict.fromkeys(each.step for each in undone))}
