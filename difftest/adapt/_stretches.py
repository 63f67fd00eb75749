"""Choosing the stretches of a graph to tile, and their grids: the least work that stays within so many bytes."""

import itertools
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from difftest.adapt._memory import Memory, operands_in_order, run_order
from difftest.adapt.tiles import Stretch
from difftest.ir import ops
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node
from difftest.passes._crop import plans_for, whole
from difftest.targets.legality import LANES, is_primitive
from difftest.targets.target import Target

_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 16)  # of patches along an axis
_LONGEST = 80  # nodes of a stretch
_MOST_COPIES = 1200  # of nodes, in one stretch. Vela and ExecuTorch take minutes over more.
_CYCLES_AN_OPERATION = 400
_STRIPES = (1, 3, 8)  # rows that a cascade within a patch may make at a time
_BYTES_A_CHANNEL = 10  # its bias and scale
_MOST_RECOMPUTED = 3  # skips
_STEP = 0.96  # from one tiling's peak to the limit of the next


class Tiling(NamedTuple):
    """The figures are rough, and only say which tilings are worth pricing."""

    graph: Graph
    stretches: list[Stretch]
    peak_bytes: float
    cycles: float


class _Choices(NamedTuple):
    """The grids for the stretch that begins at `start`, in the order of their added work."""

    start: int
    grids: np.ndarray
    peaks: np.ndarray
    work: np.ndarray


def tilings(graph: Graph, target: Target) -> list[Tiling]:
    """The quickest first, each with a lower peak than the one before."""
    found = list(_Planner(graph, target).tilings())
    for skips in itertools.accumulate([x] for x in _long_skips(graph)[:_MOST_RECOMPUTED]):
        changed, copies = _recomputing(graph, skips)
        found += _Planner(changed, target, {join for x in copies if (join := _join_after(x, changed))}).tilings()
    front: list[Tiling] = []
    for tiling in sorted(found, key=lambda each: (each.cycles, each.peak_bytes)):
        if tiling.stretches and (not front or tiling.peak_bytes <= _STEP * front[-1].peak_bytes):
            front.append(tiling)
    return front


def _long_skips(graph: Graph) -> list[Node]:
    """The tensors that are held while the graph passes through a much smaller one, the largest first."""
    order = run_order(graph)
    place = {node: at for at, node in enumerate(order)}

    def is_long(node: Node) -> bool:
        between = order[place[node] : max(place[user] for user in graph.users[node])]
        return any(x.rank == 4 and 1 < x.shape[1] <= node.shape[1] // 2 for x in between)

    forks = [node for node in order if node.inputs and node.rank == 4 and len(graph.users[node]) > 1]
    return sorted(filter(is_long, forks), key=lambda node: -node.size)


def _recomputing(graph: Graph, skips: list[Node]) -> tuple[Graph, set[Node]]:
    """The last reader of each skip makes it again from smaller tensors. It gives the copies too."""
    order, readers, made = run_order(graph), dict[Node, Node](), set[object]()
    for skip in skips:
        copies: dict[Node, Node] = {}
        for node in ancestors([skip], stop=lambda x: not x.inputs or 2 * x.size <= skip.size):  # noqa: B023
            copies[node] = node.on(*(copies.get(x, x) for x in node.inputs))
        reader = max(graph.users[skip], key=order.index)
        readers[reader] = reader.on(*(copies[x] if x is skip else x for x in readers.get(reader, reader).inputs))
        made.add(copies[skip].identity)
    changed = graph.substitute(readers)
    return changed, {node for node in changed.nodes if node.identity in made}


def _join_after(copy: Node, graph: Graph) -> Node | None:
    """If that makes the copy first. In patches it would hold little meanwhile, so the plan has the copy last."""
    while (user := graph.only_user(copy)) and sum(bool(x.inputs) for x in user.inputs) == 1:
        copy = user
    return user if user and operands_in_order(user, graph)[0] is copy else None


class _Planner:
    """Each stretch is a run of the order in which the graph is computed, so the best set is a shortest path."""

    def __init__(self, graph: Graph, target: Target, swapped: Container[Node] = ()) -> None:
        self._graph, self._memory = graph, Memory(graph)
        self._order = run_order(graph, swapped)
        self._place = {node: at for at, node in enumerate(self._order)}
        self._held = self._memory.held(self._order, cascaded=True)
        self._lives = [self._memory.lives(self._order, cascaded) for cascaded in (False, True)]
        self._rolling = [self._memory.rolling(stripe) for stripe in _STRIPES]
        self._cascaded_rows = np.array([self._rows_in_cascade(node) for node in self._order])
        self._rates = np.array([_rates(node, target) for node in self._order])
        self._work = float(self._rates.max(1).sum())
        self._choices = [list(self._ending_at(end)) for end in range(len(self._order))]

    def tilings(self) -> Iterator[Tiling]:
        """From no tiles at all, each with a lower peak than the one before."""
        limit = math.inf
        while tiling := self._within(limit):
            yield tiling
            limit = _STEP * tiling.peak_bytes

    def _within(self, limit: float) -> Tiling | None:
        # For each count of nodes: the least added work, its peak, and its stretches.
        best: list[tuple[float, float, list[Stretch]]] = [(0, 0, [])]
        for end, held in enumerate(self._held):
            work, peak, stretches = best[-1]
            best.append((work if held <= limit else math.inf, max(peak, held), stretches))
            for start, grids, peaks, added in self._choices[end]:
                work, peak, stretches = best[start]
                if peaks[at := int(np.argmax(peaks <= limit))] <= limit and work + added[at] < best[-1][0]:
                    stretch = Stretch(self._order[start : end + 1], tuple(grids[at].tolist()))
                    best[-1] = work + added[at], max(peak, peaks[at]), [*stretches, stretch]
        work, peak, stretches = best[-1]
        return Tiling(self._graph, stretches, peak, self._work + work) if work < math.inf else None

    def _starts(self, end: int) -> Iterator[int]:
        """Of the runs in which only the last node is read elsewhere, the shortest first."""
        graph, home = self._graph, self._memory.home
        for start in range(end, max(end - _LONGEST, 0), -1):
            node, before = self._order[start], self._order[start - 1]
            is_read_later = node in graph.outputs or any(self._place[user] > end for user in graph.users[node])
            if not node.inputs or not is_primitive(node) or (start < end and is_read_later):
                return
            if start < end and home[before] is not home[node] and not self._memory.rolls(before):
                yield start

    def _ending_at(self, end: int) -> Iterator[_Choices]:
        last, memory = self._order[end], self._memory
        is_image = last.rank == 4 and last.shape[0] == 1 and last.dtype == "float32"
        if not is_image or memory.home[last] is not last or not (starts := list(self._starts(end))):
            return
        nodes = self._order[starts[-1] : end + 1]
        pairs = [(a, b) for a in _COUNTS for b in _COUNTS if a * b > 1 and a <= last.shape[1] and b <= last.shape[2]]
        if not pairs:
            return
        grids = np.array(pairs)
        rows, columns = (_shares(nodes, axis)[:, np.searchsorted(_COUNTS, grids[:, axis - 1])] for axis in (1, 2))
        added = np.array([self._added_work(nodes, rows, columns, grids, stripe) for stripe in (None, *_STRIPES)])
        is_buffer = [node in memory.index and node is not last for node in nodes]
        buffers = np.array([memory.index[node] for node in itertools.compress(nodes, is_buffer)], int)
        heights, row_bytes = rows[is_buffer], memory.bytes[buffers, None] * columns[is_buffer]
        # A row of patches is joined apart, and then copied into the result.
        joined = memory.bytes[memory.index[last]] * (1 + (grids.min(1) > 1) / grids[:, 0])
        born, dies = self._lives[0]
        for start in starts:
            places = np.arange(start, end + 1)[:, None]
            plain, cascaded = (
                (born[buffers] >= start) & (first[buffers] <= places) & (places <= final[buffers])
                for first, final in self._lives
            )
            held = plain @ (row_bytes * heights)
            less = [cascaded @ (row_bytes * np.minimum(heights, each[buffers, None])) for each in self._rolling]
            kept = memory.bytes[(born < start) & (dies >= start)].sum()
            peaks = kept + joined + np.minimum(held, [held, *less]).max(1)
            work = added[:, start - starts[-1] :].sum(1)
            work[:, grids.prod(1) * len(places) > _MOST_COPIES] = math.inf
            order = np.argsort(work.ravel(), kind="stable")
            if peaks.min() < self._held[start : end + 1].max():
                yield _Choices(start, grids[order % len(grids)], peaks.ravel()[order], work.ravel()[order])

    def _added_work(
        self, nodes: list[Node], rows: np.ndarray, columns: np.ndarray, grids: np.ndarray, stripe: int | None
    ) -> np.ndarray:
        """For each node and grid. The patches at an edge overlap on one side only."""
        down, across = (
            np.where(count > 2, (count - 1) * shares + 1 / count, count * shares)
            for shares, count in zip((rows, columns), grids.T, strict=True)
        )
        places = [self._place[node] for node in nodes]
        computing, fetching, fixed = self._rates[places].T[:, :, None]
        patches = grids.prod(1)
        stripes = patches * np.maximum(rows * self._cascaded_rows[places, None] / stripe, 1) if stripe else patches
        # With room for no more than a row, there is none to keep the weights in either.
        fetches = stripes if stripe == 1 else patches
        total = np.maximum(computing * down * across, fetching * fetches) + fixed * stripes
        return np.maximum(total - np.maximum(computing, fetching) - fixed, 0)

    def _rows_in_cascade(self, node: Node) -> int:
        is_cascaded = any(x.inputs and self._memory.rolls(x) for x in (node, *node.inputs))
        return node.shape[1] if is_cascaded and node.rank == 4 else 0


def _shares(nodes: list[Node], axis: int) -> np.ndarray:
    """Of each node that the middle patch needs, for each count of patches along one axis of the last."""
    last, shares = nodes[-1], np.zeros((len(nodes), len(_COUNTS)))
    size = last.shape[axis]
    for column, count in enumerate(count for count in _COUNTS if count <= size):
        start = min(size * (count // 2) // count, size - (length := -(-size // count)))
        box = tuple(range(start, start + length) if at == axis else span for at, span in enumerate(whole(last)))
        plans = plans_for(nodes, {last: box})
        shares[:, column] = [math.prod(map(len, plans[x][0])) / x.size if x in plans else 0 for x in nodes]
    return shares


def _rates(node: Node, target: Target) -> tuple[float, float, float]:
    """About the cycles that a node takes to compute, to fetch its weights, and to start."""
    if isinstance(node, ops.Conv):
        steps = max(node.weight[0].size, 128 if node.is_depthwise else LANES * 4)
        stored = node.weight.size + _BYTES_A_CHANNEL * len(node.weight)
        return node.size * steps / target.macs, stored / target.weight_bytes_a_cycle, _CYCLES_AN_OPERATION
    if isinstance(node, ops.Binary | ops.Pool | ops.Resize | ops.Pad | ops.Permute):
        return node.size * 128 / target.macs, 0, _CYCLES_AN_OPERATION
    return 0, 0, 0
