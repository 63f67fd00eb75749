"""The sums of a convolution."""

from collections.abc import Callable

import numpy as np
from ethosu import mlw_codec

from difftest.execute.npu.window import Window

Compute = Callable[[], np.ndarray]
Function = Callable[[np.ndarray], np.ndarray]
RECORD_BYTES = 10  # for each output channel's bias and scale


def decoded(encoded: bytes) -> np.ndarray:
    """A standard stream's weights, in its own order. Arm's codec ends the process if the stream runs out."""
    return np.array(mlw_codec.decode(bytearray(encoded)), np.int16)


class Kernel:
    """Decoded weights, in the narrowest float type whose sums are exact, so that BLAS can do the work."""

    def __init__(self, weights: np.ndarray, input_peak: int) -> None:
        self.peak = input_peak * int(np.abs(weights).sum(axis=(0, 1, 2), dtype=np.int64).max())
        self.dtype = np.float32 if self.peak < 2**24 else np.float64
        self.weights: np.ndarray = weights.astype(self.dtype)

    def sums(self, window: Window, is_depthwise: bool) -> Compute:
        read = window.reader(self.dtype)
        if is_depthwise:
            taps = self.weights[:, :, 0]
            return lambda: np.einsum("yxijc,ijc->yxc", read(), taps).astype(np.int64)
        matrix = self.weights.reshape(-1, self.weights.shape[-1])

        def product() -> np.ndarray:
            windows = read()
            return (windows.reshape(-1, len(matrix)) @ matrix).astype(np.int64).reshape(*windows.shape[:2], -1)

        return product
