"""One test for each corpus case. The selected cases all start at once, on one set of workers."""

import pytest

from difftest.harness.runner import Runner
from difftest.judging.gaps import known_gaps
from difftest.models import CORPUS
from difftest.settings import Settings
from difftest.targets.target import DEFAULT_TARGET

SKETCH_ERROR = 0.02  # The search ranks sketches, so their cycles must be those of the real lowering.


class ListedGap(AssertionError):
    """The case falls short only as `results/known-gaps.toml` says. Any other shortfall is a plain failure."""


def target_of(config):
    return config.getoption("difftest_target") or DEFAULT_TARGET


def case(pair, gaps):
    marks = [pytest.mark.nightly] if pair.tier == "nightly" else []
    if pair.name in gaps:
        marks.append(pytest.mark.xfail(reason=gaps[pair.name].cause, raises=ListedGap, strict=True))
    return pytest.param(pair.name, marks=marks, id=pair.name)


def pytest_generate_tests(metafunc):
    gaps = known_gaps(target_of(metafunc.config))
    metafunc.parametrize("name", [case(pair, gaps) for pair in CORPUS.values()])


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    names = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    settings = Settings.of(target=target_of(request.config))
    with Runner.local(tmp_path_factory.mktemp("parity") / "difftest.log") as runner:
        yield {name: runner.submit(CORPUS[name], settings) for name in names}


@pytest.mark.parity
def test_parity(name, outcomes):
    outcome = outcomes[name].result()
    assert outcome.results["tuned"].errors == ()
    record = outcome.record
    if record["verdict"] != "parity":
        message = f"{name}: {record['verdict']}: {record['reason']}\nReproduce with: {record['command']}"
        if (gap := known_gaps(record["target"]).get(name)) and gap.covers(record):
            raise ListedGap(message)
        pytest.fail(message, pytrace=False)
    tuned = record["legs"]["tuned"]
    assert tuned.get("sketch_cycles", tuned["cycles"]) == pytest.approx(tuned["cycles"], rel=SKETCH_ERROR)
