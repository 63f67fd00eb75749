"""Changes to a model that would need retraining, each priced by searching and compiling the changed graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from difftest.ir import build, ops
from difftest.ir.graph import Graph
from difftest.ir.node import Malformed, Node, Origin
from difftest.ir.resize import cycled, resized
from difftest.passes import PASSES
from difftest.passes.base import Kind
from difftest.quantise.nominal import nominal
from difftest.records.schema import Advice, Layer
from difftest.search.goals import Bounds, Options
from difftest.search.greedy import Greedy
from difftest.search.objective import Cost, Objective
from difftest.search.pricing import Pricer
from difftest.support import stage
from difftest.targets.npu import DOT_PRODUCT
from difftest.targets.target import Target

_COSTLIEST = 3
_MOST_PRICED, _FEWEST_PRICED = 7, 2
_WORK = 1.5e7  # weights that may be priced in all, where a node counts as the next figure's worth
_WEIGHTS_A_NODE = 20_000
_LEAST_SAVING = 0.01
_SMALLER = 0.75


class Change(NamedTuple):
    kind: Any
    node: Node
    words: str
    to: list[int]
    make: Callable[[Any], Node]


class Program(NamedTuple):
    """What is known of the model as it was compiled."""

    layers: Sequence[Layer]
    passes: Sequence[str]
    peaks: Mapping[Origin, int]  # the largest code of each layer's weights


def priced_changes(graph: Graph, program: Program, target: Target, bounds: Bounds) -> list[Advice]:
    """`graph` is channels last. Only the passes that the model kept are tried again."""
    kept = [each for each in PASSES if each.name in program.passes or each.kind in (Kind.LEGALISES, Kind.AVOIDS)]
    passes = [each.given(target.npu.capabilities) for each in kept]
    pricer, objective = Pricer(passes), Objective(Options(), bounds)

    # A retrained model may have no accuracy to spare for coarser weights, so the smaller of both savings is quoted.
    packings = [program.peaks, {}] if "coarse_weights" in program.passes else [program.peaks]

    def costs(graph: Graph) -> list[Cost]:
        rewritten = Greedy(passes, pricer, target, objective).run(graph)
        return [pricer.start_quantised(nominal(rewritten, peaks), target)() for peaks in packings]

    work = sum(_WEIGHTS_A_NODE + (node.weight.size if isinstance(node, ops.Weighted) else 0) for node in graph.nodes)
    found: list[Advice] = []
    befores: list[Cost] = []
    for change, changed in islice(
        _changed(graph, program.layers), int(np.clip(_WORK / work, _FEWEST_PRICED, _MOST_PRICED))
    ):
        stage.note(f"pricing a change: {change.words}")
        befores = befores or costs(graph)
        before, after = min(zip(befores, costs(changed), strict=True), key=lambda pair: pair[0].cycles - pair[1].cycles)
        saved = before.cycles - after.cycles, before.stream_cycles - after.stream_cycles
        if not after.fault and after.cpu_ops <= before.cpu_ops and min(saved) >= _LEAST_SAVING * before.cycles:
            found.append(
                {
                    "kind": change.kind,
                    "module": change.node.origin.module,
                    "source": change.node.origin.source,
                    "change": change.words,
                    "to": change.to,
                    "cycles_saved": saved[0],
                    "stream_cycles_saved": saved[1],
                    "flash_bytes_saved": before.file_bytes - after.file_bytes,
                    "ram_bytes_saved": before.ram_bytes - after.ram_bytes,
                }
            )
    return found


def _changed(graph: Graph, layers: Sequence[Layer]) -> Iterator[tuple[Change, Graph]]:
    """The costliest layers take turns, so that a few trials are not all spent on one."""
    cycles = {
        Origin(each["module"], each["source"], each["op"], each.get("call", 0)): each["cycles"] for each in layers
    }
    weighted = [node for node in graph.nodes if isinstance(node, ops.Weighted) and node.origin in cycles]
    costliest = sorted(weighted, key=lambda node: -cycles[node.origin])[:_COSTLIEST]
    turns = zip_longest(*(_of_layer(node, graph) for node in costliest))
    seen = set()
    for change in chain(_of_input(graph), filter(None, chain.from_iterable(turns))):
        if (change.kind, change.node) not in seen:
            seen.add((change.kind, change.node))
            try:
                changed = resized(graph, change.node, change.make)
            except Malformed:
                continue
            # A classifier must still give as many scores.
            if change.kind != "channels" or [x.shape for x in changed.outputs] == [x.shape for x in graph.outputs]:
                yield change, changed


def _times(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes[sizes[0] == 1 :]))


def _of_input(graph: Graph) -> Iterator[Change]:
    x = max(graph.inputs, key=lambda node: node.size)
    if x.rank > 2 and max(old := x.shape[1:-1]) >= 16 and any(isinstance(node, ops.Conv) for node in graph.nodes):
        new = [round(_SMALLER * size / 4) * 4 if size >= 16 else size for size in old]
        words = f"an input of {_times(new)} in place of {_times(old)}"
        yield Change("input", x, words, new, lambda node: replace(node, shape=(x.shape[0], *new, x.shape[-1])))


def _of_layer(node: ops.Weighted, graph: Graph) -> Iterator[Change]:
    maker: Node = node
    while not isinstance(maker, ops.Weighted) or (isinstance(maker, ops.Conv) and maker.is_depthwise):
        if not maker.inputs:
            break
        maker = maker.inputs[0]
    if isinstance(maker, ops.Weighted) and (old := len(maker.weight)) > DOT_PRODUCT:
        count = max(int(_SMALLER * old) // DOT_PRODUCT, 1) * DOT_PRODUCT
        yield Change(
            "channels", maker, f"{count} channels out in place of {old}", [count], partial(_with_rows, count=count)
        )
    after = graph.only_user(node)
    after = graph.only_user(after) if isinstance(after, ops.Affine) else after
    if (
        after is not None
        and isinstance(after, ops.Unary | ops.Prelu)
        and not isinstance(after, ops.Clamp)
        and graph.users[after]
    ):
        yield Change(
            "activation", after, f"ReLU in place of {after.op}", [], lambda each: build.clamp(each.inputs[0], 0)
        )
    if isinstance(node, ops.Conv) and max(node.taps) > 2:
        taps = [size - 2 if size > 2 else size for size in node.taps]
        yield Change(
            "kernel",
            node,
            f"a kernel of {_times(taps)} in place of {_times(node.taps)}",
            taps,
            partial(_with_taps, taps=taps),
        )
    if isinstance(node, ops.Conv) and node.stride == (1, 1) and max(node.shape[1:3]) >= 8:
        stride = tuple(1 + (size > 1) for size in node.shape[1:3])
        yield Change(
            "stride", node, "a stride of 2 in place of 1", list(stride), lambda each: each.having(stride=stride)
        )


def _with_rows(node: ops.Weighted, count: int) -> Node:
    return node.having(weight=cycled(node.weight, 0, count), bias=np.ones(count, np.float32))


def _with_taps(node: ops.Conv, taps: list[int]) -> Node:
    cuts = [(old - new) // 2 * step for old, new, step in zip(node.taps, taps, node.dilation, strict=True)]
    padding = tuple(max(side - cuts[index // 2], 0) for index, side in enumerate(node.padding))
    return node.having(weight=np.ascontiguousarray(node.weight[:, : taps[0], : taps[1]]), padding=padding)
