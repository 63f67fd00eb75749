"""What differs between two runs of a case, and whether that is a regression."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from difftest.nightly.figures import Figures, LegFigures

COST_SHARE = 0.02
CYCLES_SLACK, SRAM_SLACK = 50, 64
SQNR_DB = 0.5
AGREEMENT = 0.01

KINDS = ("regression", "fix", "upstream", "added", "removed")
_RANK = {"parity": 0, "gap": 1, "no-reference": 1, "error": 2, "wrong": 3}
_STATES = {"ok": "right", "wrong": "wrong", "failed": "failing"}

# Positive for worse and negative for better, and the words.
Move = tuple[int, str]


@dataclass(frozen=True)
class Change:
    """`upstream` is a move in `stock` or `tflite` alone. `causes` are what else moved in the same case."""

    case: str
    kind: str
    moves: tuple[str, ...]
    causes: tuple[str, ...] = ()


def between(before: Mapping[str, Figures], after: Mapping[str, Figures], whole: bool) -> list[Change]:
    """The worst first. Only a `whole` run can show that a case is gone."""
    found = [change for name, now in after.items() if (change := _change(name, before.get(name), now))]
    suites = {now.suite for now in after.values() if whole}
    found += [
        Change(name, "removed", ("no longer run",))
        for name, old in before.items()
        if name not in after and (old.suite in suites if old.suite else whole)
    ]
    return sorted(found, key=lambda change: (KINDS.index(change.kind), change.case))


def differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each version that differs: its name, then both values. Records alone do not say their commit."""

    # A leg's own version, such as "executorch (stock)", is the plain one where it is not given.
    def of(side: Mapping[str, str], name: str) -> str:
        return side.get(name, side.get(name.partition(" (")[0], "none"))

    names = [name for name in {**before, **after} if name != "commit" or (name in before and name in after)]
    rows = [(name, of(before, name), of(after, name)) for name in names]
    return [row for row in rows if row[1] != row[2]]


def _change(name: str, old: Figures | None, new: Figures) -> Change | None:
    if old is None:
        return Change(name, "added", (f"a new case: {new.verdict}",))
    moves = list(_leg_moves(old.tuned, new.tuned))
    moves += _trained_moves(old, new) if new.suite else ()
    if old.verdict != new.verdict:
        moves.insert(0, (_RANK[new.verdict] - _RANK[old.verdict], f"{old.verdict} → {new.verdict}"))
    upstream = [
        f"{leg}: {words}"
        for leg in ("stock", "tflite")
        for _, words in _leg_moves(getattr(old, leg), getattr(new, leg))
    ]
    said = tuple(words for _, words in moves)
    if not any(sign for sign, _ in moves):
        return Change(name, "upstream", (*said, *upstream)) if moves or upstream else None
    causes = [f"no longer keeps {each}" for each in old.passes if each not in new.passes]
    causes += [f"now keeps {each}" for each in new.passes if each not in old.passes]
    return Change(name, "regression" if any(sign > 0 for sign, _ in moves) else "fix", said, (*causes, *upstream))


def _leg_moves(old: LegFigures, new: LegFigures) -> Iterator[Move]:
    if old.state != new.state and "absent" not in (old.state, new.state):
        yield -1 if new.state == "ok" else int(old.state == "ok"), f"was {_STATES[old.state]}, is {_STATES[new.state]}"
    if old.state != "ok" or new.state != "ok":
        return
    arrived, left = Counter(new.cpu_ops) - Counter(old.cpu_ops), Counter(old.cpu_ops) - Counter(new.cpu_ops)
    if arrived:
        yield 1, f"now on the CPU: {', '.join(arrived)}"
    if left:
        yield -1, f"off the CPU: {', '.join(left)}"
    if not arrived and not left:  # Work that moves to the NPU raises its costs.
        yield from _cost("cycles", old.cycles, new.cycles, CYCLES_SLACK)
        yield from _cost("SRAM bytes", old.sram_bytes, new.sram_bytes, SRAM_SLACK)
    if old.sqnr_db is not None and new.sqnr_db is not None and abs(old.sqnr_db - new.sqnr_db) > SQNR_DB:
        yield 1 if new.sqnr_db < old.sqnr_db else -1, f"SQNR {old.sqnr_db:.1f} → {new.sqnr_db:.1f} dB"
    if old.agreement is not None and new.agreement is not None and abs(old.agreement - new.agreement) > AGREEMENT:
        yield 1 if new.agreement < old.agreement else -1, f"agreement {old.agreement:.1%} → {new.agreement:.1%}"


def _trained_moves(before: Figures, after: Figures) -> Iterator[Move]:
    old, new = before.tuned, after.tuned
    if before.is_usable != after.is_usable:
        yield (-1, "usable again") if after.is_usable else (1, "no longer usable")
    yield from _cost("flash bytes", old.flash_bytes, new.flash_bytes, SRAM_SLACK)
    if old.top1 is not None and new.top1 is not None and abs(old.top1 - new.top1) > AGREEMENT:
        yield 1 if new.top1 < old.top1 else -1, f"top-1 {old.top1:.1%} → {new.top1:.1%}"
    if (
        old.metric is not None
        and new.metric is not None
        and abs(old.metric - new.metric) > COST_SHARE * abs(old.metric)
    ):
        yield 1 if new.metric < old.metric else -1, f"metric {old.metric:.4g} → {new.metric:.4g}"


def in_words(name: str, old: str, new: str) -> str:
    """One of the versions that differ."""
    return (
        f"{name}: {new}, new"
        if old == "none"
        else f"{name}: no longer {old}"
        if new == "none"
        else f"{name}: {old} → {new}"
    )


def _cost(name: str, old: int | None, new: int | None, slack: int) -> Iterator[Move]:
    if old is not None and new is not None and abs(new - old) > old * COST_SHARE + slack:
        yield 1 if new > old else -1, f"{name} {old:,} → {new:,}" + (f" ({new / old - 1:+,.0%})" if old else "")
