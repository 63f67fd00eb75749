"""Running a compiled program on the float model's tensors."""

import numpy as np

from difftest.execute.program import Program
from difftest.numerics.samples import Batch, transposed
from difftest.records.schema import Io, Tensor


def to_device(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The samples along the first axis of `array`, as the program takes them."""
    [moved] = transposed([array], [tensor["permutation"]])
    if tensor["scale"] is not None:
        limits = np.iinfo(tensor["dtype"])
        moved = np.clip(np.rint(moved / tensor["scale"]) + (tensor["zero_point"] or 0), limits.min, limits.max)
    return moved.astype(tensor["dtype"]).reshape(len(array), *tensor["shape"])


def from_device(array: np.ndarray, tensor: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """The samples along the first axis of `array`, as the float model would give them with `shape`."""
    order = tensor["permutation"]
    stored = array.reshape(len(array), *(shape[axis] for axis in order))
    [moved] = transposed([stored], [np.argsort(order).tolist()])
    if tensor["scale"] is None:
        return moved
    return (moved.astype(np.float32) - (tensor["zero_point"] or 0)) * np.float32(tensor["scale"])


def limits_of(tensor: Tensor) -> tuple[float, float] | None:
    """The real values that round into a quantised tensor."""
    if tensor["scale"] is None:
        return None
    codes, zero = np.iinfo(tensor["dtype"]), tensor["zero_point"] or 0
    return (codes.min - zero - 0.5) * tensor["scale"], (codes.max - zero + 0.5) * tensor["scale"]


def run(program: Program, io: Io, batch: Batch) -> list[np.ndarray]:
    inputs = [to_device(array, tensor) for array, tensor in zip(batch.inputs, io["inputs"], strict=True)]
    results = [program.run([array[index] for array in inputs]) for index in range(len(batch))]
    return [
        from_device(np.stack(arrays), tensor, expected.shape[1:])
        for arrays, tensor, expected in zip(zip(*results, strict=True), io["outputs"], batch.outputs, strict=True)
    ]
