"""How many samples a model gets: enough for a steady SQNR, as far as their cost allows."""

import math
from dataclasses import dataclass

from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.numerics.estimate import FEWEST_DRAWS

STEADY_VALUES = 2000
_SPANNING_VALUES = 16_000  # With so many normal values, what lies beyond them costs a tenth of int8's rounding.
_FEWEST_FIT, _MOST_FIT = 48, 256
_FEWEST_VALIDATE, _MOST_VALIDATE = 24, 256
_MOST_VALIDATE_STEPS, _MOST_FIT_STEPS = 384, 2048
_OPERATORS_A_STEP = 32  # of a recurrent layer, on the simulator
_SIMULATION_SECONDS = 3.0
_REPORT_SECONDS = 30.0  # for each leg, on a user's own samples
_LONG_REPORT_SECONDS = 120.0  # To show a bound, or a point of top-1, takes many more samples than a steady SQNR.
_MOST_REPORT_VALUES = 64_000_000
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


def work_of(graph: Graph) -> Work:
    computed = [node for node in graph.nodes if node.inputs and not isinstance(node, ops.Reshape | ops.Permute)]
    operators = len(computed) + _OPERATORS_A_STEP * recurrent_steps(graph)
    macs = sum(node.macs for node in computed if isinstance(node, ops.Weighted))
    inputs, outputs = ([node.size for node in ends] for ends in (graph.inputs, graph.outputs))
    boundary = sum(inputs) + sum(outputs)
    values = boundary + sum(node.size for node in computed)
    return Work(boundary, max(min(inputs), 1), max(min(outputs), 1), values, operators, macs)


def recurrent_steps(graph: Graph) -> int:
    return sum(x.shape[1] for x in graph.nodes if isinstance(x, ops.Recurrent) and x.result == "sequence")


def for_synthetic(work: Work, is_bounded: bool = False, is_final: bool = False) -> tuple[int, int, int]:
    """The counts to fit, validate and report on. A bound on accuracy needs enough to be shown.

    The result `is_final` where the model needs no samples, so neither its verdict nor the search may rest on
    a handful.
    """
    steady = math.ceil(STEADY_VALUES / work.smallest_output)
    report = _within(min(max(steady, 12), work.affordable), 4, 128)
    # Calibration runs in float, which is cheap, and the fewer values it sees the more of the held-out ones clip.
    fit = _within(min(max(steady, 16), 4 * work.affordable), 8, 64)
    spanning = math.ceil(_SPANNING_VALUES / min(work.smallest_input, work.smallest_output))
    fit = _within(min(spanning, work.affordable // 2), fit, _MOST_FIT)
    validate = _within(min(max(report // 4, 8), report * 2 // 3), 2, 32)
    if is_final:
        report = max(report, _within(int(_REPORT_SECONDS / work.seconds), FEWEST_DRAWS, 2 * FEWEST_DRAWS))
        validate = max(validate, min(steady, report // 2, 4 * work.affordable))
    if is_bounded:
        enough = _within(work.affordable, 2 * FEWEST_DRAWS, 128)
        return max(fit, enough), max(validate, enough // 2), max(report, enough)
    return fit, validate, report


def for_given(work: Work, available: int, is_labelled: bool, is_bounded: bool) -> tuple[int, int, int]:
    """The same for a user's three or more samples. The report gets all that the others leave, as time allows."""
    validate = _within(available // 6, 1, _within(4 * work.affordable, _FEWEST_VALIDATE, _MOST_VALIDATE))
    share = available // 3 if is_labelled else available - validate - max(available // 4, 1)
    fit = _within(min(share, 8 * work.affordable), min(share, _FEWEST_FIT), _MOST_FIT)
    most = min(_report_seconds(is_bounded or is_labelled) / work.seconds, _MOST_REPORT_VALUES / work.boundary_values)
    return fit, validate, min(available - fit - validate, max(int(most), FEWEST_DRAWS))


def for_sequences(work: Work, available: int, steps: int, is_bounded: bool) -> tuple[int, int, int]:
    """The counts of sequences, of three or more."""
    validate = _within(available // 6, 1, max(_MOST_VALIDATE_STEPS // steps, 2))
    most = int(_report_seconds(is_bounded) / 4 / work.seconds) // steps
    report = _within(available // 4, 1, max(most, FEWEST_DRAWS if is_bounded else 2))
    return min(available - validate - report, max(_MOST_FIT_STEPS // steps, 8)), validate, report


def _report_seconds(is_long: bool) -> float:
    return _LONG_REPORT_SECONDS if is_long else _REPORT_SECONDS


def _within(count: int, least: int, most: int) -> int:
    return max(least, min(count, most))
