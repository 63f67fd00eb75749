"""The input of a convolution or a pool: upscaled, padded and cut into windows."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from difftest.execute.npu.feature_map import MAX_ELEMENTS, FeatureMap
from difftest.execute.npu.memory import Memory
from difftest.execute.npu.operation import Operation
from difftest.formats.errors import Unsupported

_NO_UPSCALE, _REPEAT, _ZEROS = 0, 1, 2


class Window:
    """Geometry, with each pair as (rows, columns)."""

    def __init__(self, operation: Operation, memory: Memory) -> None:
        command, ofm, depth = operation.command, operation.ofm, operation.window_input[2]
        self.stride, self.dilation = operation.stride, operation.dilation
        self._reach, self.kernel = operation.reach, operation.kernel
        self._upscale = command["IFM_UPSCALE"]
        if self._upscale > _ZEROS:
            raise Unsupported(f"upscale mode {self._upscale} is not modelled")

        top, left, bottom, right = operation.padding
        self.padded = any((top, left, bottom, right))
        self._area = tuple((ofm[axis] - 1) * self.stride[axis] + self._reach[axis] for axis in (0, 1))
        if self._area[0] * self._area[1] * depth > MAX_ELEMENTS:
            raise Unsupported(f"an IFM of shape {[*self._area, depth]} is not modelled")
        self._inside = (slice(top, self._area[0] - bottom), slice(left, self._area[1] - right))
        self._factor = 1 if self._upscale == _NO_UPSCALE else 2
        height, width = (-(-(axis.stop - axis.start) // self._factor) for axis in self._inside)
        self.ifm = FeatureMap(command, memory, "IFM", (height, width, depth))
        self.ifm.require_written(np.outer(*(self._used(axis, ofm[axis]) for axis in (0, 1))))
        # A later block would read what an earlier one has overwritten.
        rereads = self._reach != (1, 1) or (operation.mixes_channels and operation.block[2] < ofm[2])
        self.allows_in_place = not rereads or operation.blocks == 1

    def _used(self, axis: int, outputs: int) -> np.ndarray:
        """Which IFM rows or columns some tap falls on: a stride can step over ones that were never computed."""
        taps = np.zeros(self._area[axis], bool)
        offsets = np.arange(0, self._reach[axis], self.dilation[axis])
        taps[np.add.outer(np.arange(outputs) * self.stride[axis], offsets)] = True
        used = np.zeros(self.ifm.shape[axis], bool)
        used[np.flatnonzero(taps[self._inside[axis]]) // self._factor] = True
        return used

    def _cut(self, canvas: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(canvas, self._reach, axis=(0, 1))  # type: ignore[call-overload]
        windows = windows[:: self.stride[0], :: self.stride[1], :, :: self.dilation[0], :: self.dilation[1]]
        return np.moveaxis(windows, 2, -1)

    def real_pixels(self) -> np.ndarray:
        """How many taps of each window are not padding, as [y, x, 1]."""
        canvas = np.zeros((*self._area, 1), np.int64)
        canvas[self._inside] = 1
        return self._cut(canvas).sum(axis=(2, 3))

    def averager(self) -> Callable[[], np.ndarray]:
        """Of the pixels that are not padding, with ties rounded away from zero."""
        read, count = self.reader(np.int64), np.maximum(self.real_pixels(), 1)

        def average() -> np.ndarray:
            sums = read().sum(axis=(2, 3))
            return np.sign(sums) * ((np.abs(sums) + count // 2) // count)

        return average

    def reader(self, dtype: type, padding: int = 0) -> "WindowReader":
        canvas: np.ndarray = np.full((*self._area, self.ifm.shape[2]), padding, dtype)
        inside = canvas[self._inside]
        inside[...] = 0
        phases = ((0, 1), (1, 0), (1, 1)) if self._upscale == _REPEAT else ()
        repeats = [inside[y::2, x::2] for y, x in phases]
        return WindowReader(self.ifm, inside[:: self._factor, :: self._factor], repeats, self._cut(canvas))


class WindowReader:
    """Copies the IFM onto a padded canvas, of which the windows [y, x, row, column, channel] are a view."""

    def __init__(self, ifm: FeatureMap, pixels: np.ndarray, repeats: list[np.ndarray], windows: np.ndarray) -> None:
        self._ifm, self._pixels, self._repeats, self._windows = ifm, pixels, repeats, windows

    def __call__(self) -> np.ndarray:
        self._ifm.read_into(self._pixels)
        for repeat in self._repeats:
            repeat[...] = self._pixels[: repeat.shape[0], : repeat.shape[1]]
        return self._windows
