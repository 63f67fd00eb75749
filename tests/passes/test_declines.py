"""A pass that cannot take a node of its kind says why."""

import numpy as np
import pytest

from difftest.ir import build, ops
from difftest.ir.graph import Graph, ancestors
from difftest.passes import PASSES
from difftest.passes.base import Decline
from difftest.passes.required import legalised

from .sites import tensor, values

X = tensor(1, 8, 8, 4)
FILTERS = values(4, 3, 3, 4)
INDICES = ops.Input((), (5,), dtype="int64")
DECLINED = [
    ("fold_scales", build.conv(build.affine(X, 1, 1), FILTERS, padding=(1, 1, 1, 1)), "pads with zeros"),
    ("fold_scales", build.conv(build.affine(X, [1, 1, 1, 100]), FILTERS), "16-fold"),
    ("fold_pads", build.conv(build.pad_image(X, (3, 0, 0, 0)), FILTERS), "as wide as the kernel"),
    ("argmax_on_npu", build.reduce(ops.Argmax, tensor(1, 1000), [1]), "there are 1000"),
    ("arithmetic_select", build.where(ops.Input((), X.shape, dtype="bool"), X, build.const(1.0)), "neither a constant"),
    ("arithmetic_select", build.where(build.binary(ops.Gt, X, 0.0), X, build.const(-np.inf)), "infinite"),
    ("slices_and_joins", ops.Gather((X, INDICES), axis=1), "cannot gather"),
]


@pytest.mark.parametrize(("name", "node", "reason"), DECLINED, ids=[reason for _, _, reason in DECLINED])
def test_the_reason(name, node, reason):
    [each] = [each for each in PASSES if each.name == name]
    graph = Graph.of([x for x in ancestors([node]) if isinstance(x, ops.Input)], [node])
    with pytest.raises(Decline, match=reason):
        each.rule(node, graph)


def test_an_operator_that_no_pass_can_move_is_not_reshaped_for_ever():
    x, mask = tensor(1, 17, 12, 6), ops.Input((), (1, 17, 12, 6), dtype="bool")
    graph = legalised(Graph.of([x, mask], [build.where(mask, x, build.const(1.0, np.float32))]), PASSES)
    assert isinstance(graph.outputs[0], ops.Where)
