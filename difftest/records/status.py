"""What a record comes to: where it falls short, and whether that fails a command."""

from difftest.records.schema import Bound, Leg, Record, Runtime, SampleCounts

REFUSED = "runtime"  # the stage at which a program is found to have operators that its runtime cannot run
WEIGHT_CHANGES = ("coarse_weights", "weight_forms", "prune_channels")  # the passes that change what a model computes


def runtime_of(record: Record) -> Runtime:
    return record.get("runtime", "executorch")


def score_name(samples: SampleCounts | None) -> str:
    """Of the share of samples whose label is the answer."""
    return "class agreement" if samples and samples.get("labels_follow_model") else "top-1"


def is_refused(record: Record) -> bool:
    return record["legs"].get("tuned", {}).get("stage") == REFUSED


def how_wrong(leg: Leg) -> str:
    if others := leg.get("other_bytes_on"):
        return f"the same plan gives other bytes under --runtime {' and '.join(others)}"
    stage = {"vela": "Vela", "lowering": "the lowering"}.get(leg.get("fault") or "", "a compiler")
    if leg["sqnr_db"] is None:
        return f"{stage} broke it: {leg.get('fault_detail')}"
    before = leg.get("stage_sqnr_db", {}).get("fake_quantised")
    return f"{stage} broke it, {leg['sqnr_db']:.1f} dB" + ("" if before is None else f" from {before:.1f} dB")


def shortfalls(record: Record) -> list[str]:
    """The axes that are behind, or the verdict where it is neither parity nor a gap."""
    if record["verdict"] not in ("parity", "gap"):
        return [record["verdict"]]
    return [name for name, axis in record.get("axes", {}).items() if axis["status"] == "behind"]


def is_well(record: Record) -> bool:
    """Whether the record leaves the exit status of a corpus run at 0. A user's model must also be fit to ship."""
    accepted = record["verdict"] in ("parity", "no-reference") or record.get("known_gap") is not None
    return accepted and not missed_bounds(record)


def missed_bounds(record: Record) -> list[str]:
    """Budgets, and for a model of a suite also its cycles and whether it is usable."""
    missed = [
        f"{budget['used_bytes'] or 0:,} bytes is over the {name} budget of {budget['limit_bytes']:,}"
        for name, budget in record.get("budgets", {}).items()
        if not budget["met"]
    ]
    if (cycles := record["legs"].get("tuned", {}).get("cycles") or 0) > record.get("max_cycles", cycles):
        missed.append(f"{cycles:,} cycles is over max_cycles, {record['max_cycles']:,}")
    return [*missed, *why_unusable(record), *unshown_bounds(record)] if "suite" in record else missed


def unshown_bounds(record: Record) -> list[str]:
    """A sentence for each bound on accuracy that the samples neither show to be met nor to be missed."""
    if record["legs"].get("tuned", {}).get("sqnr_db") is None:
        return []
    unit = "sequence" if "steps" in (record.get("samples") or {}) else "sample"
    sentences = []
    for name, bound in record.get("bounds", {}).items():
        if bound["state"] == "not shown":
            count = f"{bound['samples']:,} held-out {unit if bound['samples'] == 1 else f'{unit}s'}"
            sentences.append(f"{flag_of(name, bound)} is not shown by {count}: {_what_would(bound)}.")
    return sentences


def flag_of(name: str, bound: Bound) -> str:
    return f"--{name.replace('_', '-')} {bound['limit']:g}"


def _what_would(bound: Bound) -> str:
    if bound["measured"] is None:
        return "the metric is no number on them, so they need more of what it counts"
    span = (
        f"they leave it between {bound['interval'][0]:.3g} and {bound['interval'][1]:.3g}" if bound["interval"] else ""
    )
    if bound["samples_needed"] is None:
        return ", and ".join(filter(None, [span, "no number of them would settle it at this limit"]))
    return ", and ".join(filter(None, [span, f"about {bound['samples_needed']:,} would settle it"]))


def why_unusable(record: Record) -> list[str]:
    return record["usable"]["reasons"] if "usable" in record else []


def can_ship(record: Record) -> bool:
    """Whether the program works, fits, loads and meets its bounds, however it compares with TFLite's."""
    sound = record["verdict"] not in ("error", "wrong") and not why_unusable(record)
    sound &= all(bound["state"] == "met" for bound in record.get("bounds", {}).values())
    return sound and all(budget["met"] for budget in record.get("budgets", {}).values())
