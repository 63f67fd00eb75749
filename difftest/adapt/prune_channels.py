"""Take out the channels that the others can stand in for, eight at a time.

Identity: none; this spends accuracy, down to the bound. A channel between two layers is replaced by its best linear
estimate from those that stay, which folds into the second layer's weights.

Cause: trained layers hold channels that nearly repeat others, or on which the outputs hardly depend. The MAC array
works on eight at once, so it is whole eights that save cycles.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.node import Node
from difftest.passes._channels import chain_before, with_channels, with_rows
from difftest.quantise.covariance import channels_of
from difftest.targets.npu import DOT_PRODUCT

_DAMPING = 0.003  # the variance, of the layer's mean one, that any channel may have on data unlike the samples
_LEAST_SHARE = 0.25  # of the channels stay
_MOST_CHANNELS = 1536


@dataclass
class Chain:
    """`noise` is, for each count of channels that may stay, what that adds at the outputs."""

    first: ops.Weighted
    steps: list[Node]
    last: ops.Weighted
    mean: np.ndarray
    covariance: np.ndarray
    order: list[int] = field(default_factory=list)  # in which the channels go
    noise: dict[int, float] = field(default_factory=dict)

    @property
    def channels(self) -> int:
        return len(self.mean)


def chains(graph: Graph, inputs: Sequence[np.ndarray], matters: Mapping[Node, np.ndarray]) -> Iterator[Chain]:
    """`matters` is the noise at the outputs for unit noise in each channel of a layer."""
    found = {
        node: chain
        for node in matters
        if (chain := chain_before(node, graph)) and DOT_PRODUCT < chain[0].shape[-1] <= _MOST_CHANNELS
    }
    moments = channels_of(graph, {node: first.shape[-1] for node, (first, _) in found.items()}, inputs)
    for node, (first, steps) in found.items():
        assert isinstance(node, ops.Conv)
        sums = moments[node]
        mean, covariance = sums.mean[0].double().numpy(), sums.covariance[0].double().numpy()
        if any(node.padding):  # A bias is also added where the layer reads its own padding.
            mean, covariance = 0 * mean, covariance + np.outer(mean, mean)
        own = covariance.diagonal().clip(0)
        # The fewer the samples, the more of their correlation is chance.
        covariance = covariance * (sums.rows / (sums.rows + len(mean) / 8))
        np.fill_diagonal(covariance, own + _DAMPING * own.mean() + 1e-20)
        yield _ordered(Chain(first, steps, node, mean, covariance), matters[node])


def _ordered(chain: Chain, matters: np.ndarray) -> Chain:
    """The cheapest channel goes first, and its part passes to the others (optimal brain surgeon)."""
    rows = (chain.last.weight * np.sqrt(matters).reshape(-1, 1, 1, 1)).reshape(-1, chain.channels)
    effect, precision, total = rows.T @ rows, np.linalg.inv(chain.covariance), 0.0
    for count in range(chain.channels - 1, max(int(_LEAST_SHARE * chain.channels), DOT_PRODUCT) - 1, -1):
        costs = effect.diagonal() / np.maximum(precision.diagonal(), 1e-300)
        costs[chain.order] = np.inf
        chain.order.append(at := int(costs.argmin()))
        total += max(costs[at], 0)
        shares = precision[at] / precision[at, at]
        passed = effect[at] - effect[at, at] / 2 * shares
        effect -= np.outer(shares, passed) + np.outer(passed, shares)
        precision -= np.outer(shares, precision[at])
        if count % DOT_PRODUCT == 0:
            chain.noise[count] = total
    return chain


def pruned(graph: Graph, counts: Sequence[tuple[Chain, int]]) -> Graph:
    """With so many channels left in each chain."""
    kept = {
        id(chain): np.setdiff1d(np.arange(chain.channels), chain.order[: chain.channels - n]) for chain, n in counts
    }
    lasts = {chain.last.identity: chain for chain, _ in counts}
    members = {node.identity: chain for chain, _ in counts for node in (chain.first, *chain.steps)}

    def narrowed(node: Node) -> Node:
        reads, makes = lasts.get(node.identity), members.get(node.identity)
        if makes and node.identity is not makes.first.identity:
            return with_channels(node, node.inputs[0], kept[id(makes)], makes.channels)
        node = _refitted(node, reads, kept[id(reads)]) if reads else node
        return with_rows(node, kept[id(makes)]) if makes and isinstance(node, ops.Weighted) else node

    return graph.rebuilt(narrowed)


def _refitted(node: Node, chain: Chain, kept: np.ndarray) -> Node:
    shares = np.linalg.solve(chain.covariance[np.ix_(kept, kept)], chain.covariance[kept]).T
    old, bias = chain.last.weight, 0 if chain.last.bias is None else chain.last.bias
    weight = old.reshape(len(old), -1, chain.channels).astype(np.float64)
    bias = bias + (weight @ (chain.mean - shares @ chain.mean[kept])).sum(1)
    return node.having(
        weight=(weight @ shares).reshape(*old.shape[:-1], -1).astype(np.float32), bias=bias.astype(np.float32)
    )
