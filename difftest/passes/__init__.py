"""Rewrites that keep a model's function, one in each module, in the order in which the search tries them."""

from importlib import import_module
from pkgutil import walk_packages

from difftest.passes.base import Pass

_ORDER = """
    join_recurrent channels_last_io
    share_repeats keep_activations fold_pads unjoin crop_unread shallow_masks rank_four strided_slices
    unroll_recurrent softmax_of_two wide_softmax wide_norms fold_scales dead_channels swap_axes
    sum_phases merge_skips merge_layers one_table divide_by_table arithmetic_select prelu_as_maximum
    join_convolutions shuffle_as_convolution polyphase_deconvolution native_operators
    resize_as_convolution sampling_as_product argmax_on_npu
    split_pools staged_reductions pad_operands products_as_convolutions scales_as_depthwise
    gather_taps fold_width unfold_width fold_rows fold_dilation chain_folds legal_convolutions split_long_axes
    borders_at_source
    slices_and_joins split_heavy_heads isolate_windows fuse_activations sums_by_convolution pack_lanes share_views
    fast_copies work_in_place unpadded_storage separate_scales wide_intermediates
"""
RETIRED = ("stage_constants",)  # It gained in Vela's estimate alone. Scripts may still switch it off.
_MODULES = {module.name.rpartition(".")[2]: module.name for module in walk_packages(__path__, f"{__name__}.")}
PASSES: list[Pass] = [import_module(_MODULES[name]).PASS for name in _ORDER.split()]
