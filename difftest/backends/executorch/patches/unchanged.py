"""Lowering for a graph whose layout and operators were chosen by measurement, and so must reach Vela as they are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from executorch.backends.arm import _passes as arm_passes
from executorch.backends.arm.operator_support import convolution_support, pool_2d_support
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.transforms.fuse_view_copy import FuseViewCopyTransform
from executorch.exir.dialects._ops import ops as edge_ops
from executorch.exir.pass_base import PassResult
from torch import fx

from difftest.backends.executorch.custom_ops import GATHER, STANDARDISE, TABLE
from difftest.backends.executorch.patches.checked import replacing
from difftest.targets.legality import fits_padding

# Each of these moves or merges operators across a 32-bit rescale, which Vela can then no longer fuse.
_SKIPPED = (
    arm_passes.PropagateViewCopyPermuteUpPass,
    arm_passes.FuseDuplicateUsersPass,
    arm_passes.FuseConsecutiveRescalesPass,
    arm_passes.FuseIdenticalInputTransformsPass,
    arm_passes.MoveDataMovementOpsToSmallerDtypePass,
    arm_passes.DecomposeLargeStrideMaxPool2dForU55Pass,
    # These respell a transpose, and Vela may take twice as long over the new spelling.
    arm_passes.CanonicalizeViewCopyPermutePass,
    arm_passes.RewriteHighRankSingletonPermutePass,
)
# Their limits on strides, kernels and batches are tighter than Vela's, which `targets.legality` keeps to.
_TRUSTED = (
    convolution_support.ConvolutionSupported,
    pool_2d_support.AvgPool2dSupported,
    pool_2d_support.MaxPool2dSupported,
)
_PERMUTE = edge_ops.edge.aten.permute_copy.default
_KERNEL_AXES = {
    edge_ops.backend.tosa.CONV2D.default: slice(1, 3),
    edge_ops.backend.tosa.DEPTHWISE_CONV2D.default: slice(0, 2),
}
_SUMS = (edge_ops.edge.aten.add.Tensor, edge_ops.edge.aten.sub.Tensor)
_ARITHMETIC = (*_SUMS, edge_ops.edge.aten.mul.Tensor)
_MOVING = (
    edge_ops.edge.aten.view_copy.default,
    edge_ops.edge.aten.alias_copy.default,
    edge_ops.edge.aten.clone.default,
    edge_ops.edge.dim_order_ops._clone_dim_order.default,
    edge_ops.edge.quantized_decomposed.quantize_per_tensor.default,
    edge_ops.edge.quantized_decomposed.dequantize_per_tensor.default,
)
_widen_operands = arm_passes.InsertRescaleInt32Pass._get_inputs_rescaled_qparams
_list_supported = TOSAPartitioner._create_operator_support
_call_operator = arm_passes.ArmPass.call_operator
_key_of_constant = arm_passes.FuseEqualPlaceholdersPass._get_param_key


def _tidy(_: Any, module: fx.GraphModule) -> PassResult:
    _cancel_permutes(module)
    _fold_pads(module)
    _lower_custom(module.graph)
    return PassResult(module, True)


def _lower_custom(graph: fx.Graph) -> None:
    tosa, own = edge_ops.backend.tosa, edge_ops.edge.difftest

    def call(like: fx.Node, dtype: torch.dtype, target: Any, *arguments: Any) -> fx.Node:
        with graph.inserting_before(like):
            made = graph.call_function(target, arguments)
        made.meta = {**like.meta, "val": like.meta["val"].to(dtype)}
        return made

    custom = own.table.default, own.standardise.default, own.gather.default
    for node in [node for node in graph.nodes if node.target in custom]:
        dtype = node.meta["val"].dtype
        if node.target == own.gather.default:
            lowered = call(node, dtype, tosa.GATHER.default, *node.args)
        elif node.target == own.standardise.default:
            centred = call(node, torch.int32, edge_ops.edge.aten.sub.Tensor, *node.args[:2])
            lowered = call(node, dtype, tosa.RESCALE.default, centred, dtype, node.args[2], 0, node.args[3])
        elif dtype == torch.int16:  # The result has 7 bits of fraction.
            exact = call(node, torch.int32, tosa.TABLE.default, *node.args)
            lowered = call(node, dtype, tosa.RESCALE.default, exact, dtype, [2.0**-7], 0, 0)
        else:
            lowered = call(node, dtype, tosa.TABLE.default, *node.args)
        node.replace_all_uses_with(lowered)
        graph.erase_node(node)


def _fold_pads(module: fx.GraphModule) -> None:
    """PyTorch's convolution pads evenly, and Vela takes a TOSA pad into one only where the zero point is 0."""
    for pad in module.graph.find_nodes(op="call_function", target=edge_ops.edge.aten.constant_pad_nd.default):
        conv, (x, amounts, value) = next(iter(pad.users)), pad.args
        if len(pad.users) > 1 or conv.target not in _KERNEL_AXES or value or any([*amounts[:2], *amounts[6:]]):
            continue
        _, weight, _, stride, padding, dilation = conv.args
        taps = weight.meta["val"].shape[_KERNEL_AXES[conv.target]]
        sides = [*amounts[4:6], *amounts[2:4]]
        fits = all(side <= (taps[index // 2] - 1) * dilation[index // 2] for index, side in enumerate(sides))
        if fits and fits_padding(sides) and not any(padding) and max(stride) <= 3:
            conv.update_arg(0, x)
            conv.update_arg(4, sides)
            module.graph.erase_node(pad)


def _cancel_permutes(module: fx.GraphModule) -> None:
    """Remove the permutes that the emitter and ExecuTorch both put around each channels-first operator."""
    for node in module.graph.find_nodes(op="call_function", target=_PERMUTE):
        inner = node.args[0]
        if inner.target == _PERMUTE and [inner.args[1][axis] for axis in node.args[1]] == sorted(node.args[1]):
            node.replace_all_uses_with(inner.args[0])
            module.graph.erase_node(node)
    module.graph.eliminate_dead_code()


def _keep_width(self: Any, op: Any, args: Any, kwargs: Any, meta: Any, updated: bool = False) -> Any:
    """Retracing gives an operator the type of its input, which is wrong where it changes the width."""
    results = [each.dtype for each in meta.data.get("output_qparams", {}).values()]
    widens = op in _ARITHMETIC and results == [torch.int16] and args[0].data.dtype == torch.int8
    if widens or (results and op == edge_ops.edge.aten.convolution.default):
        return self._call_quantized_op_without_fake_kernel(op, args, kwargs, meta)
    return _call_operator(self, op, args, kwargs, meta, updated)


def _fusable_sum(self: Any, target: Any, operands: dict[int, Any]) -> dict[int, Any]:
    """Vela fuses a sum of tensors with equal scales only if their multiplier fits 16 bits, and ExecuTorch's has 20.

    With unequal scales it wants the NPU's own shift, which for 16 bits is 15, where ExecuTorch has 12.
    """
    scales = {operand.get_scale_per_tensor() for operand in operands.values()}
    if target in _SUMS and len(scales) == 1:
        return dict.fromkeys(operands, self._int32_qargs(scales.pop() / 2**11))
    if target in _SUMS and all(operand.dtype == torch.int16 for operand in operands.values()):
        return dict.fromkeys(operands, self._int32_qargs(2 * max(scales) / 2**15))
    return _widen_operands(self, target, operands)


def _key_by_kind(self: Any, node: fx.Node, include_data_hash: bool) -> Any:
    """Vela rearranges a depthwise filter with a multiplier in place, so no other kind of layer may share it.

    Nor may anything share the bias of a transposed convolution, which `fused_rescales` changes.
    """
    if (found := _key_of_constant(self, node, include_data_hash)) is None:
        return None
    is_transposed = any(user.target == edge_ops.backend.tosa.TRANSPOSE_CONV2D.default for user in node.users)
    return (
        *found[0],
        is_transposed and node.meta["val"].ndim == 1 and node.name,
        any(user.target == edge_ops.backend.tosa.DEPTHWISE_CONV2D.default for user in node.users),
    ), found[1]


def _only_moves(_: Any, first: fx.Node, last: fx.Node) -> bool:
    """To merge two views across an operator would give it the second's shape, which may be slow or wrong in Vela."""
    while last is not first and last.target in _MOVING:
        last = last.all_input_nodes[0]
    return last is first


def _with_tables(partitioner: Any, *arguments: Any) -> Any:
    for own in (TABLE, STANDARDISE, GATHER):
        partitioner.register_custom_partition_op(own)
    return _list_supported(partitioner, *arguments)


@contextmanager
def unchanged() -> Iterator[None]:
    with ExitStack() as stack:
        for skipped in _SKIPPED:
            stack.enter_context(replacing(skipped, "__call__", lambda _, module: PassResult(module, False)))
        for check in _TRUSTED:
            stack.enter_context(replacing(check, "is_node_tosa_supported", lambda *_: True))
        stack.enter_context(replacing(arm_passes.PropagateViewCopyPermuteDownPass, "__call__", _tidy))
        stack.enter_context(replacing(FuseViewCopyTransform, "_passes_target_filters", _only_moves))
        # These reroute a 16-bit convolution's readers through 32 bits, and fail where its result is int8.
        for step in ("_insert_a16w8_output_branches", "_separate_u55_a16w8_output_rescales"):
            stack.enter_context(replacing(arm_passes.RewriteConvPass, step, lambda *_: None))
        stack.enter_context(replacing(arm_passes.InsertRescaleInt32Pass, "_get_inputs_rescaled_qparams", _fusable_sum))
        stack.enter_context(replacing(TOSAPartitioner, "_create_operator_support", _with_tables))
        stack.enter_context(replacing(arm_passes.ArmPass, "call_operator", _keep_width))
        stack.enter_context(replacing(arm_passes.FuseEqualPlaceholdersPass, "_get_param_key", _key_by_kind))
        yield
