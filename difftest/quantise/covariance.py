"""How the values under a convolution's window vary together."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from difftest.ir import ops
from difftest.ir.evaluate import apply_to_each, run
from difftest.ir.graph import Graph
from difftest.ir.node import Node

LARGEST_WINDOW = 5000  # Of a larger one only the variances are kept.
_LEAST_ROWS, _ROWS_A_VALUE = 16384, 4
_VALUES_AT_ONCE = 1 << 23


@dataclass
class Windows:
    """Sums over `rows` windows, for each group, about the first ones' mean, which keeps them exact in float32."""

    centre: torch.Tensor
    first: torch.Tensor
    second: torch.Tensor
    rows: int = 0

    @property
    def mean(self) -> torch.Tensor:
        return self.centre + self.first / self.rows

    @property
    def covariance(self) -> torch.Tensor:
        """[groups, values, values], or [groups, values] for variances alone."""
        shift = self.first / self.rows
        return self.second / self.rows - (shift**2 if self.second.dim() == 2 else shift[:, :, None] * shift[:, None])


def windows_of(graph: Graph, convs: Collection[Node], inputs: Sequence[np.ndarray]) -> dict[Node, Windows]:
    count, generator = len(inputs[0]), torch.Generator().manual_seed(0)

    def rows(node: Node, x: torch.Tensor) -> torch.Tensor:
        assert isinstance(node, ops.Conv)
        return _drawn(node, x, max(_LEAST_ROWS, _ROWS_A_VALUE * node.weight[0].size) * len(x) // count + 1, generator)

    return _gathered(graph, convs, inputs, rows)


def channels_of(graph: Graph, depths: Mapping[Node, int], inputs: Sequence[np.ndarray]) -> dict[Node, Windows]:
    """The same for single pixels of what each node reads, which has so many channels."""
    return _gathered(graph, depths, inputs, lambda node, x: x.reshape(1, -1, depths[node]).nan_to_num(0, 0, 0))


def _gathered(
    graph: Graph,
    nodes: Collection[Node],
    inputs: Sequence[np.ndarray],
    rows_of: Callable[[Node, torch.Tensor], torch.Tensor],
) -> dict[Node, Windows]:
    found: dict[Node, Windows] = {}

    def observe(node: Node, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        if node in nodes:
            rows = rows_of(node, operands[0])
            centre = found[node].centre if node in found else rows.mean(1)
            rows = rows - centre[:, None]
            second = rows.mT @ rows if rows.shape[2] <= LARGEST_WINDOW else rows.square().sum(1)
            sums = found.setdefault(node, Windows(centre, torch.zeros_like(centre), torch.zeros_like(second)))
            sums.first += rows.sum(1)
            sums.second += second
            sums.rows += rows.shape[1]
        return apply_to_each(node, operands)

    step = max(_VALUES_AT_ONCE // max(node.size for node in graph.nodes), 1)
    for at in range(0, len(inputs[0]) if nodes else 0, step):
        run(graph, [array[at : at + step] for array in inputs], observe)
    return found


def _drawn(node: ops.Conv, x: torch.Tensor, wanted: int, generator: torch.Generator) -> torch.Tensor:
    """[groups, windows, values], with the values in the order of a filter's weights."""
    top, bottom, left, right = node.padding
    views = F.pad(x.flatten(0, 1).nan_to_num(0, 0, 0), (0, 0, left, right, top, bottom))
    for axis in range(2):
        views = views.unfold(1 + axis, node.reach[axis], node.stride[axis])
    views = views[..., :: node.dilation[0], :: node.dilation[1]].permute(0, 1, 2, 4, 5, 3)
    places = torch.randperm(views.shape[:3].numel(), generator=generator)[:wanted]
    rows = views[torch.unravel_index(places, views.shape[:3])]
    return rows.reshape(len(rows), -1, node.groups, node.weight.shape[3]).permute(2, 0, 1, 3).flatten(2)
