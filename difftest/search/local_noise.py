"""What a rewrite that rounds new weights does to the noise where it stands."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from difftest.ir import ops
from difftest.ir.batches import inputs_for
from difftest.ir.evaluate import run
from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node, Request
from difftest.ir.text import content_key
from difftest.numerics.samples import Batch
from difftest.passes.base import Pass
from difftest.passes.required import legalised
from difftest.quantise.calibrate import Calibration
from difftest.quantise.groups import given_encoding
from difftest.quantise.ranges import EXTREMES
from difftest.quantise.simulate import simulate
from difftest.search.effort import Effort, affordable, running_seconds

_SECONDS, _FEWEST_SAMPLES, _MOST_SAMPLES = 0.1, 3, 32


class NoiseMeter:
    def __init__(self, fit: Batch, passes: Sequence[Pass], effort: Effort) -> None:
        self._fit, self._passes, self._effort = replace(fit.first(_MOST_SAMPLES), loop=None), passes, effort
        self._known: dict[tuple[bytes, ...], float] = {}

    def added_db(self, graph: Graph, replacements: Mapping[Node, Node]) -> float:
        """In the worst of their results. The rounding of what they read counts on both sides."""
        fresh = ancestors(replacements.values(), stop=graph.users.__contains__)
        sources = list(dict.fromkeys(x for each in fresh for x in each.inputs if x in graph.users))

        def stored(node: Node, value: Node) -> Node:
            return user.on(value) if isinstance(user := graph.only_user(node), ops.Clamp) else value

        old, new = [stored(x, x) for x in replacements], list(itertools.starmap(stored, replacements.items()))
        sides = [_cut_out(results, sources, graph) for results in (old, new)]
        if (key := tuple(map(content_key, sides))) not in self._known:
            batch = affordable(graph, self._fit, _SECONDS, _FEWEST_SAMPLES)
            self._effort.spend(running_seconds(graph, batch))
            values = run(Graph.of(graph.inputs, sources), inputs_for(graph, batch))
            old_noise, new_noise = (self._noise(side, values) for side in sides)
            self._known[key] = float(10 * np.log10(new_noise / old_noise).max())
        return self._known[key]

    def _noise(self, site: Graph, values: list[np.ndarray]) -> np.ndarray:
        actual = simulate(Calibration(legalised(site, self._passes), values).quantise(EXTREMES), values)
        errors = map(np.subtract, actual, run(site, values))
        return np.array([np.nan_to_num(np.square(each, dtype=np.float64)).mean() + 1e-30 for each in errors])


def _cut_out(results: list[Node], sources: list[Node], graph: Graph) -> Graph:
    built: dict[Node, Node] = {}
    for x in sources:
        encoding = given_encoding(x)
        built[x] = ops.Input((), x.shape, request=Request(bits=encoding.bits if encoding else None, encoding=encoding))
    inputs = list(built.values())
    for node in ancestors(results, stop=built.__contains__):
        built[node] = replace(node, inputs=tuple(built[x] for x in node.inputs))
    return replace(Graph.of(inputs, [built[x] for x in results]), came_quantised=graph.came_quantised)
