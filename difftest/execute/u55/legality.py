"""Register values that the NPU does not allow. Run in order, such a stream could still give the right answer here."""

from difftest.execute.npu.legality import ALIGNMENT, check_aligned, check_shared, check_window
from difftest.execute.npu.memory import SHRAM
from difftest.execute.npu.operation import round_up
from difftest.execute.u55.dma import transfer_of
from difftest.execute.u55.geometry import Geometry
from difftest.formats.commands import Command, bits
from difftest.formats.errors import Illegal, Unsupported
from difftest.targets.legality import LARGEST_KERNEL, LONGEST_POOL, TALLEST_KERNEL
from difftest.targets.npu import BANK_BYTES, LARGEST_BLOCK, LARGEST_SUB_KERNEL, OUTPUT_BANKS, TABLE_BANKS, U55


def check_operation(operation: Geometry, npu: U55) -> None:
    _check_block(operation, npu)
    check_window(operation)
    _check_kernel(operation)
    _check_shram(operation, npu)
    for name in (*operation.inputs, "OFM"):
        if operation.item_bytes(name) > 4:
            raise Unsupported(f"a 64-bit {name} is not modelled")
    check_shared(operation, npu)


def check_dma(command: Command, npu: U55) -> None:
    transfer = transfer_of(command)
    if npu.name.startswith("ethos-u55"):
        if bits(command["DMA0_DST_REGION"], 9, 2):
            raise Illegal("DMA0_DST_REGION asks for strides, which the Ethos-U55 does not have")
        check_aligned(command, ["DMA0_SRC", "DMA0_DST", "DMA0_LEN"], ALIGNMENT)
    elif transfer.target.region == SHRAM:
        check_aligned(command, ["DMA0_DST", "DMA0_LEN"], ALIGNMENT)


def _check_block(operation: Geometry, npu: U55) -> None:
    axes = zip(("HEIGHT", "WIDTH", "DEPTH"), operation.block, npu.micro_block, LARGEST_BLOCK, strict=True)
    for name, size, step, most in axes:
        if size % step or size > most:
            raise Illegal(f"OFM_BLK_{name}_M1 gives a block size of {size}, not a multiple of {step} up to {most}")


def _check_kernel(operation: Geometry) -> None:
    (height, width), weighted = operation.reach, operation.has_weights
    tallest, largest = (TALLEST_KERNEL, LARGEST_KERNEL) if weighted else (LONGEST_POOL, LONGEST_POOL**2)
    if height > tallest or height * width > largest:
        raise Illegal(f"KERNEL_HEIGHT_M1 and _WIDTH_M1 give {height} x {width}, over {tallest} rows or {largest} taps")


def _check_shram(operation: Geometry, npu: U55) -> None:
    command = operation.command
    end = npu.banks - (TABLE_BANKS if operation.table or npu.reserves_tables else 0)
    input_end, sums_start = command["IFM_IB_END"], command["AB_START"]
    if not OUTPUT_BANKS < input_end <= sums_start <= end:
        raise Illegal(f"IFM_IB_END is {input_end} and AB_START {sums_start}, not in order within SHRAM's {end} banks")
    needed = _input_banks(operation, npu)
    limit, register = input_end, "IFM_IB_END"
    if "IFM2" in operation.inputs and operation.inputs["IFM2"] != (1, 1, 1):
        limit, register = command["IFM2_IB_START"], "IFM2_IB_START"
        if limit + needed > input_end:
            raise Illegal(
                f"IFM2_IB_START is {limit}, which leaves IFM2 fewer than the {needed} banks of SHRAM that it needs"
            )
    if OUTPUT_BANKS + needed > limit:
        raise Illegal(
            f"{register} is {limit}, which leaves the IFM fewer than the {needed} banks of SHRAM that it needs"
        )
    if operation.kind != "elementwise" and sums_start + (needed := _sum_banks(operation, npu)) > end:
        raise Illegal(
            f"AB_START is {sums_start}, which leaves the sums fewer than the {needed} banks of SHRAM that they need"
        )


def _input_banks(operation: Geometry, npu: U55) -> int:
    """For what one block reads with one sub-kernel, in whole micro-blocks."""
    pixels, size = 1, operation.item_bytes("IFM")
    for axis in (0, 1):
        taps = min(operation.kernel[axis], LARGEST_SUB_KERNEL // operation.dilation[axis])
        pixels *= round_up(operation.input_extent(axis, operation.block[axis], taps), npu.micro_block[axis])
    depth = -(-operation.block[2] // npu.cores)
    if operation.mixes_channels:
        depth = min(operation.inputs["IFM"][2], operation.input_group)
    return _banks(pixels * round_up(depth * size, 8), npu.granules.inputs_32 if size == 4 else npu.granules.inputs)


def _sum_banks(operation: Geometry, npu: U55) -> int:
    rows, columns, depth = operation.block
    if npu.micro_block[0] == 2 and operation.ofm[0] == operation.kernel[0] == 1:
        rows = 1  # On a single row, the array's two rows lie side by side.
    sums = rows * columns * round_up(-(-depth // npu.cores), 8)
    if operation.command["ACC_FORMAT"] == 1:
        return _banks(5 * sums, npu.granules.sums_40)
    return _banks(4 * sums, npu.granules.sums)


def _banks(size: int, granule: int) -> int:
    """Each buffer is held twice, so that one half can be filled while the other is used."""
    return round_up(2 * -(-size // BANK_BYTES), granule)
