"""A compiled program as a callable, for a user's own evaluation."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from difftest.errors import InputError
from difftest.execute.load import load_result
from difftest.execute.program import Program
from difftest.formats.errors import reading
from difftest.legs import device
from difftest.records.files import REPORT, read_records
from difftest.records.schema import Io, Tensor
from difftest.records.status import runtime_of
from difftest.support.arrays import as_array
from difftest.targets.runtimes import RUNTIMES


def load(folder: str | PathLike[str]) -> "Deployed":
    """The program in a folder that `compare` or `compile` wrote, or in a compiled .tflite. Raises InputError."""
    return Deployed(Path(folder).expanduser())


class _Opened(NamedTuple):
    io: Io
    start: Callable[[], Program]
    takes_codes: bool


def _of_folder(folder: Path) -> _Opened:
    records = read_records(folder / REPORT)
    if not records or (io := records[0].get("io")) is None:
        raise InputError(f"the run that wrote {folder} made no program")
    record, runtime = records[0], runtime_of(records[0])
    files = {
        file.name: file.read_bytes() for file in (folder / RUNTIMES[runtime].file, *folder.glob("delegate-*.tosa"))
    }
    counts = record["samples"]
    is_quantised_file = record.get("format", "pytorch") != "pytorch" and counts and counts.get("came_quantised")
    return _Opened(io, partial(load_result, files, record["legs"]["tuned"], runtime), bool(is_quantised_file))


def _of_tflite(path: Path) -> _Opened:
    """Our own have their state among their inputs and outputs, and only their folder says which those are."""
    from difftest.execute.tflite import load_compiled  # Vela's package is slow to import.
    from difftest.formats.tflite import TfliteFile, is_tflite
    from difftest.legs.own_tflite import Binding

    if not is_tflite(content := path.read_bytes()):
        raise InputError(f"{path} is neither a result's folder nor a .tflite")
    file = TfliteFile(content)
    if not any(operator.on_npu for operator in file.operators):
        raise InputError(f"{path} has not been compiled for the NPU; `difftest compile` takes it as it is")
    with reading(".tflite"):
        binding = Binding.as_stored(*file.io(), keeps_variables=file.has_variables)
    return _Opened(binding.io, lambda: binding.around(load_compiled(content)), True)


class Deployed:
    """Called as the model is, it runs the program's own bytes on the simulator.

    It takes PyTorch tensors or NumPy arrays in the model's layout, and gives the same kind. The first axis may hold
    any number of the model's batches. State is neither given nor returned: each row of the batch carries its own from
    call to call, until `reset()`. A call that does give the state gets it back, and leaves the carried one alone.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self._io, self._start, self._takes_codes = _of_tflite(folder) if folder.is_file() else _of_folder(folder)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        self._programs = [self._start()]
        self._feeds = {state: result for state, result in self._io.get("state", [])}  # noqa: C416  They are lists.
        self.reset()

    def reset(self) -> None:
        """Start every stream again from its first state."""
        self._states: list[dict[int, np.ndarray]] = []
        for program in self._programs:
            program.reset()

    def _program(self, row: int) -> Program:
        """One that keeps its variables inside can serve only one stream."""
        if not self._programs[0].keeps_variables:
            return self._programs[0]
        if row == len(self._programs):
            self._programs.append(self._start())
        return self._programs[row]

    def __call__(self, *inputs: Any) -> Any:
        ports = self._io["inputs"]
        feeds = {} if len(inputs) == len(ports) else self._feeds
        own = [index for index in range(len(ports)) if index not in feeds]
        if len(inputs) != len(own):
            raise InputError(f"the program takes {len(own)} input(s), but got {len(inputs)}")
        given = {
            index: _stored(x, ports[index], index, self._takes_codes) for index, x in zip(own, inputs, strict=True)
        }
        if len(counts := {len(array) for array in given.values()}) > 1:
            raise InputError("the inputs have batches of different sizes")
        [count] = counts
        if feeds and len(self._states) not in (0, count):
            raise InputError(f"the state is of {len(self._states)} stream(s), not {count}; call reset() first")
        states = (self._states or [device.first_states(self._io)] * count) if feeds else [{}] * count
        results = [
            self._program(row).run([states[row][i] if i in feeds else given[i][row] for i in range(len(ports))])
            for row in range(count)
        ]
        if feeds:
            self._states = [{state: outputs[result] for state, result in feeds.items()} for outputs in results]
        dtypes = dict(enumerate(self._io.get("output_dtypes", [])))
        outputs = [
            _real(np.stack([each[index] for each in results]), tensor, dtypes.get(index), hasattr(inputs[0], "detach"))
            for index, tensor in enumerate(self._io["outputs"])
            if index not in feeds.values()
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _model_shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor["shape"][axis] for axis in np.argsort(tensor["permutation"]))


def _stored(x: Any, tensor: Tensor, index: int, takes_codes: bool) -> np.ndarray:
    array, shape = as_array(x), _model_shape(tensor)
    if array.shape[1:] != shape[1:] or array.ndim != len(shape) or array.size % np.prod(shape) or not array.size:
        raise InputError(f"input {index} must have the shape {list(shape)}, or a larger batch, not {list(array.shape)}")
    if not np.isfinite(array).all():
        raise InputError(f"input {index} holds NaN or infinite values, which have no quantised form")
    if takes_codes and array.dtype == tensor["dtype"]:
        tensor = {**tensor, "scale": None}
    _check_whole_numbers(array, tensor, index)
    return device.to_device(array.reshape(-1, *shape), tensor)


def _check_whole_numbers(array: np.ndarray, tensor: Tensor, index: int) -> None:
    """An input of pixels or indices would round shares of 0 to 1 away, and give an answer as if nothing were amiss."""
    if np.dtype(tensor["dtype"]).kind not in "iu" or tensor["scale"] not in (None, 1):
        return
    codes, zero = np.iinfo(tensor["dtype"]), (tensor["zero_point"] or 0) if tensor["scale"] else 0
    low, high, is_whole = array.min(), array.max(), (array % 1 == 0).all() if array.dtype.kind == "f" else True
    if tensor["scale"] is None:
        is_amiss = not is_whole or low < codes.min or high > codes.max
    else:  # Such an input may take real values too, as those of a resized image.
        is_amiss = not is_whole and max(-low, high) <= 1
    if is_amiss:
        raise InputError(
            f"input {index} takes whole numbers from {codes.min - zero} to {codes.max - zero}, but got {array.dtype} "
            f"values from {low:.3g} to {high:.3g}; scale them as the model expects"
        )


def _real(stored: np.ndarray, tensor: Tensor, dtype: str | None, as_torch: bool) -> Any:
    array = device.from_device(stored, tensor, _model_shape(tensor))
    array = array.reshape(-1, *array.shape[2:]) if array.ndim > 1 or len(array) > 1 else array.reshape(())
    array = array.astype(dtype or array.dtype)
    if not as_torch:
        return array
    import torch

    return torch.from_numpy(array.astype(np.int64) if array.dtype == np.int32 else array)
