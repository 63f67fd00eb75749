import pytest

from difftest.harness.runner import Runner
from difftest.models.fuzzing.example import is_valid

_WINDOW = {"kernel": [3, 3], "stride": [1, 1], "padding": [1, 1], "dilation": [1, 1], "bias": True}
_PARAMS = {
    "conv": {**_WINDOW, "channels": 4, "groups": 1},
    "depthwise": {**_WINDOW, "kernel": [4, 4], "stride": [4, 4], "padding": [0, 0], "multiplier": 1},
    "cat": {"axis": -3},
    "slice": {"axes": [-1], "head": [3], "tail": [0], "step": [1]},
    **{kind: {"axes": [-1], "keep": True} for kind in ("amax", "mean")},
}


@pytest.fixture(scope="session")
def graph():
    """Makes an example from steps such as "conv 0, relu 1, cat 2 0". Tensor 0 is the input; the last is the output."""

    def make(text, shape=(1, 4, 8, 8)):
        steps = [
            {"kind": kind, "params": _PARAMS.get(kind, {}), "operands": list(map(int, operands)), "spelling": 0}
            for kind, *operands in map(str.split, text.split(","))
        ]
        example = {
            "inputs": [{"shape": list(shape), "low": -1.0, "high": 1.0}],
            "steps": steps,
            "outputs": [len(steps)],
        }
        assert is_valid(example)
        return example

    return make


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with Runner.local(tmp_path_factory.mktemp("fuzz") / "difftest.log") as runner:
        yield runner
