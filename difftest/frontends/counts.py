"""How many samples a model gets: enough for a steady SQNR, as far as their cost allows."""

import math
from dataclasses import dataclass

STEADY_VALUES = 2000
_SPANNING_VALUES = 16_000  # With so many normal values, what lies beyond them costs a tenth of int8's rounding.
_FEWEST_CALIBRATION, _MOST_CALIBRATION = 48, 256
_MOST_SEARCH = 96
_MOST_SEARCH_STEPS, _MOST_CALIBRATION_STEPS = 256, 2048
_SIMULATION_SECONDS = 3.0
_HELD_OUT_SECONDS = 30.0  # for each leg, on a user's own samples
_MOST_HELD_OUT_VALUES = 64_000_000
_MOST_VALUES = 16_000_000  # in one batch, inputs and outputs together


@dataclass(frozen=True)
class Work:
    """The size of one inference."""

    boundary_values: int
    smallest_input: int
    smallest_output: int
    tensor_values: int
    operators: int
    macs: int

    @property
    def seconds(self) -> float:
        """The rates are the simulator's, roughly. They are constants so that counts are the same everywhere."""
        return max(3e-4 * self.operators + 8e-8 * self.tensor_values + 1e-9 * self.macs, 1e-4)

    @property
    def affordable(self) -> int:
        return int(min(_SIMULATION_SECONDS / self.seconds, _MOST_VALUES / self.boundary_values))


def for_synthetic(work: Work) -> tuple[int, int, int]:
    """The counts for calibration, the search and evaluation."""
    steady = math.ceil(STEADY_VALUES / work.smallest_output)
    evaluation = _within(min(max(steady, 12), work.affordable), 4, 128)
    # Calibration runs in float, which is cheap, and the fewer values it sees the more of the held-out ones clip.
    calibration = _within(min(max(steady, 16), 4 * work.affordable), 8, 64)
    spanning = math.ceil(_SPANNING_VALUES / min(work.smallest_input, work.smallest_output))
    calibration = _within(min(spanning, work.affordable // 2), calibration, _MOST_CALIBRATION)
    return calibration, _within(min(max(evaluation // 4, 8), evaluation * 2 // 3), 2, 32), evaluation


def for_given(work: Work, available: int, labelled: bool) -> tuple[int, int, int, int]:
    """The same for a user's three or more samples. All that the other two leave are held out, as time allows.

    The last count is of spare ones, which the search simulates but no leg executes.
    """
    search = _within(available // 8, 1, _within(work.affordable, for_synthetic(work)[1], _MOST_SEARCH))
    share = available // 3 if labelled else available - search - max(available // 4, 1)
    calibration = _within(min(share, 8 * work.affordable), min(share, _FEWEST_CALIBRATION), _MOST_CALIBRATION)
    most = min(_HELD_OUT_SECONDS / work.seconds, _MOST_HELD_OUT_VALUES / work.boundary_values)
    evaluation = min(available - calibration - search, max(int(most), 8))
    spare = min(available - calibration - search - evaluation, max(min(16 * work.affordable, _MOST_SEARCH) - search, 0))
    return calibration, search, evaluation, spare


def for_sequences(work: Work, available: int, steps: int) -> tuple[int, int, int]:
    """The counts of sequences, of three or more."""
    search = _within(available // 8, 1, max(_MOST_SEARCH_STEPS // steps, 2))
    evaluation = _within(available // 4, 1, max(int(_HELD_OUT_SECONDS / 4 / work.seconds) // steps, 2))
    return min(available - search - evaluation, max(_MOST_CALIBRATION_STEPS // steps, 8)), search, evaluation


def _within(count: int, least: int, most: int) -> int:
    return max(least, min(count, most))
