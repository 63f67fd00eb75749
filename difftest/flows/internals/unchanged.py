"""Lowering for a graph whose layout and operators were chosen by measurement, and so must reach Vela as they are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from executorch.backends.arm import _passes as arm_passes
from executorch.backends.arm.operator_support import convolution_support, pool_2d_support
from executorch.exir.dialects._ops import ops as edge_ops
from executorch.exir.pass_base import PassResult
from torch import fx

# Each of these moves or merges operators across a 32-bit rescale, which Vela can then no longer fuse.
_SKIPPED = (
    arm_passes.PropagateViewCopyPermuteUpPass,
    arm_passes.FuseDuplicateUsersPass,
    arm_passes.FuseIdenticalInputTransformsPass,
    arm_passes.MoveDataMovementOpsToSmallerDtypePass,
    arm_passes.DecomposeLargeStrideMaxPool2dForU55Pass,
)
# Their limits on strides, kernels and batches are tighter than Vela's, which `quantise.primitives` keeps to.
_TRUSTED = (
    convolution_support.ConvolutionSupported,
    pool_2d_support.AvgPool2dSupported,
    pool_2d_support.MaxPool2dSupported,
)
_PERMUTE = edge_ops.edge.aten.permute_copy.default
_call_operator = arm_passes.ArmPass.call_operator


def _cancel_permutes(_: Any, module: fx.GraphModule) -> PassResult:
    """Remove the permutes that the emitter and ExecuTorch both put around each channels-first operator."""
    for node in module.graph.find_nodes(op="call_function", target=_PERMUTE):
        inner = node.args[0]
        if inner.target == _PERMUTE and [inner.args[1][axis] for axis in node.args[1]] == sorted(node.args[1]):
            node.replace_all_uses_with(inner.args[0])
            module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    return PassResult(module, True)


def _keep_width(self: Any, op: Any, args: Any, kwargs: Any, meta: Any, updated: bool = False) -> Any:
    """Retracing gives a convolution the type of its input, which is wrong where it changes the width."""
    if op == edge_ops.edge.aten.convolution.default and meta.data.get("output_qparams"):
        return self._call_quantized_op_without_fake_kernel(op, args, kwargs, meta)
    return _call_operator(self, op, args, kwargs, meta, updated)


@contextmanager
def unchanged() -> Iterator[None]:
    with ExitStack() as stack:
        for skipped in _SKIPPED:
            stack.enter_context(patch.object(skipped, "__call__", lambda _, module: PassResult(module, False)))
        for check in _TRUSTED:
            stack.enter_context(patch.object(check, "is_node_tosa_supported", lambda *_: True))
        stack.enter_context(patch.object(arm_passes.PropagateViewCopyPermuteDownPass, "__call__", _cancel_permutes))
        stack.enter_context(patch.object(arm_passes.ArmPass, "call_operator", _keep_width))
        yield
