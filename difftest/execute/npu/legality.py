"""The limits on registers that all the NPUs have."""

from difftest.execute.npu.operation import Operation
from difftest.formats.commands import Command, bits, sign_extend
from difftest.formats.errors import Illegal
from difftest.targets.legality import LONGEST_STRIDE, MOST_PADDING
from difftest.targets.npu import Npu

ALIGNMENT = 16


def check_window(operation: Operation) -> None:
    for index, (side, amount) in enumerate(zip(("TOP", "LEFT", "BOTTOM", "RIGHT"), operation.padding, strict=True)):
        if amount > MOST_PADDING[index // 2]:
            raise Illegal(f"IFM_PAD_{side} is {amount}, and holds at most {MOST_PADDING[index // 2]}")
    if max(operation.stride) > LONGEST_STRIDE:
        raise Illegal(f"KERNEL_STRIDE gives strides of {operation.stride}, and the most is {LONGEST_STRIDE}")


def check_shared(operation: Operation, npu: Npu) -> None:
    """Alignments, and the clamp."""
    command = operation.command
    for name in [*operation.inputs, "OFM"] if operation.is_stored else operation.inputs:
        shape = operation.shape_of(name)
        step = ALIGNMENT if operation.is_bricked(name) else operation.item_bytes(name)
        strides = ["Y"] if shape[0] > 1 else []
        if operation.is_bricked(name):
            strides.append("C")
        elif shape[1] > 1:
            strides.append("X")
        check_aligned(command, [f"{name}_BASE0", *(f"{name}_STRIDE_{axis}" for axis in strides)], step)
    for name in operation.constants(npu.cores):
        check_aligned(command, [f"{name}_BASE", f"{name}_LENGTH"], ALIGNMENT)
    signed = bits(command["OFM_PRECISION"], 0)
    low, high = (
        sign_extend(command[name], 16) if signed else command[name] for name in ("ACTIVATION_MIN", "ACTIVATION_MAX")
    )
    if low > high and operation.item_bytes("OFM") < 4:
        raise Illegal(f"ACTIVATION_MIN is {low}, above ACTIVATION_MAX, which is {high}")


def check_aligned(command: Command, registers: list[str], step: int) -> None:
    for register in registers:
        if command[register] % step:
            raise Illegal(f"{register} is {command[register]}, and must be aligned to {step} bytes")
