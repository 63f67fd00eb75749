"""Register values that the Ethos-U85 does not allow. Run in order, such a stream could still give the right answer."""

import math

from difftest.execute.npu.dma import Transfer
from difftest.execute.npu.feature_map import BRICK
from difftest.execute.npu.legality import ALIGNMENT, check_aligned, check_shared, check_window
from difftest.execute.npu.memory import SHRAM
from difftest.execute.npu.operation import round_up
from difftest.execute.u85.geometry import AS_IT_IS, IN_MEMORY, U85Geometry
from difftest.formats.commands import Command
from difftest.formats.errors import Illegal
from difftest.targets.legality import LONGEST_PADDED_AVERAGE
from difftest.targets.npu import LARGEST_SUB_KERNEL, U85

_AVERAGE = 1
_ELEMENTWISE_ORDERS = (AS_IT_IS, (0, 2, 1), (2, 0, 1))  # The rows cannot come after the columns.


def check_operation(operation: U85Geometry, npu: U85) -> None:
    check_window(operation)
    check_shared(operation, npu)
    _check_order(operation)
    for name in operation.inputs:
        if operation.storage(name) != IN_MEMORY:
            raise Illegal(f"{name}_PRECISION puts it outside memory, and only an elementwise operation reads a chain")
    if operation.kind == "resize":
        _check_resize(operation)
    elif operation.uses_array:
        _check_buffers(operation, npu)
    is_average = operation.kind == "pool" and operation.command.parameter == _AVERAGE
    if is_average and max(operation.kernel) > LONGEST_PADDED_AVERAGE:
        raise Illegal(f"KERNEL_HEIGHT_M1 and _WIDTH_M1 give an average of {operation.kernel}, and the most is 8 x 8")
    if operation.is_binary and operation.item_bytes("IFM") != operation.item_bytes("IFM2"):
        raise Illegal("IFM_PRECISION and IFM2_PRECISION give operands of two widths")


def check_dma(command: Command, transfer: Transfer) -> None:
    if transfer.target.region == SHRAM:
        check_aligned(command, ["DMA0_DST", "DMA0_LEN"], ALIGNMENT)
    if transfer.indices:
        check_aligned(command, ["DMA0_IDX"], 4)


def _check_order(operation: U85Geometry) -> None:
    transposes, reverses = operation.order != AS_IT_IS, operation.reversed_axis >= 0
    if transposes + reverses + operation.is_chained > 1:
        raise Illegal("OFM_PRECISION asks for more than one of a transpose, a reverse and a chain")
    is_refused = reverses or operation.order not in _ELEMENTWISE_ORDERS
    if (operation.kind == "elementwise" and is_refused) or (operation.kind == "resize" and transposes):
        raise Illegal(f"OFM_PRECISION asks for an order of the axes that no {operation.kind} operation can write")
    if transposes and operation.is_bricked("OFM") and (size := operation.block[operation.order[2]]) % BRICK:
        raise Illegal(f"its block has {size} along the axis that becomes the channels, and a brick has {BRICK}")
    if operation.reversed_axis == 2 and operation.block[2] > BRICK:
        raise Illegal(f"OFM_BLK_DEPTH_M1 gives {operation.block[2]} channels, and at most {BRICK} can be reversed")


def _check_resize(operation: U85Geometry) -> None:
    if operation.block[0] > 1 or operation.block[2] > BRICK:
        raise Illegal(f"its block is {list(operation.block)}, and a resize takes one row of up to {BRICK} channels")
    for axis, name in enumerate("YX"):
        if not -(steps := operation.steps(axis)).unit <= steps.offset < steps.unit:
            raise Illegal(f"RESIZE_{name}_OFFSET is {steps.offset}, which is more than a pixel of {steps.unit}")


def _check_buffers(operation: U85Geometry, npu: U85) -> None:
    for name, size, step in zip(("HEIGHT", "WIDTH", "DEPTH"), operation.block, operation.micro_block, strict=True):
        if size % step:
            raise Illegal(f"OFM_BLK_{name}_M1 gives a block size of {size}, which is not a multiple of {step}")
    rows, columns, depth = operation.block
    if (size := rows * columns * round_up(depth, BRICK) * (4 if operation.sum_bits == 32 else 8)) > npu.sum_bytes:
        raise Illegal(f"OFM_BLK gives a block whose sums take {size} bytes, and the accumulators have {npu.sum_bytes}")
    if operation.has_window:
        whole, taps = operation.window_input, [LARGEST_SUB_KERNEL // step for step in operation.dilation]
        area = [operation.input_extent(a, operation.block[a], min(operation.kernel[a], taps[a])) for a in (0, 1)]
        part = map(min, (*area, operation.input_group if operation.mixes_channels else depth), whole)
        if (size := math.prod(part) * operation.item_bytes("IFM")) > npu.input_bytes:
            raise Illegal(f"OFM_BLK gives a block that reads {size} bytes, and the input buffer has {npu.input_bytes}")
