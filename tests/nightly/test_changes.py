import pytest

from difftest.nightly.changes import between, differing
from difftest.nightly.figures import Figures, LegFigures, Totals

LEG = LegFigures("ok", 10_000, 10_000, 30.0, 0.9, [])
CASE = Figures("parity", LEG, LEG, LEG, ["fold_width"])


def tuned(**figures):
    return CASE._replace(tuned=LEG._replace(**figures))


def kind(old, new):
    return next((change.kind for change in between({"a": old}, {"a": new}, True)), None)


@pytest.mark.parametrize(
    "worse",
    [
        tuned(cycles=10_300),
        tuned(sram_bytes=10_300),
        tuned(sqnr_db=29.4),
        tuned(agreement=0.88),
        tuned(cpu_ops=["erf"], cycles=10),
        tuned(state="wrong"),
        *(CASE._replace(verdict=verdict) for verdict in ("gap", "no-reference", "error", "wrong")),
    ],
)
def test_a_worse_case_is_a_regression_and_its_undoing_a_fix(worse):
    assert (kind(CASE, worse), kind(worse, CASE)) == ("regression", "fix")


def test_moves_within_the_tolerances_are_no_change():
    assert kind(CASE, tuned(cycles=10_250, sram_bytes=10_264, sqnr_db=29.5, agreement=0.895)) is None


def test_a_gain_does_not_hide_a_loss():
    assert kind(CASE, tuned(cycles=5_000, sqnr_db=28)) == "regression"
    assert kind(tuned(cpu_ops=["erf"]), tuned(cpu_ops=["sin"])) == "regression"


def test_other_legs_are_reported_apart():
    [change] = between({"a": CASE}, {"a": CASE._replace(stock=LegFigures("failed"))}, True)
    assert (change.kind, change.moves) == ("upstream", ("stock: was right, is failing",))


def test_only_a_whole_run_shows_a_case_as_removed():
    assert [change.kind for change in between({"a": CASE}, {"b": CASE}, True)] == ["added", "removed"]
    assert [change.kind for change in between({"a": CASE}, {"b": CASE}, False)] == ["added"]


def test_ratios_leave_out_programs_that_are_wrong_or_partly_on_the_cpu():
    cases = [tuned(cycles=2_500), CASE, tuned(cycles=1, cpu_ops=["erf"]), tuned(cycles=1, state="wrong")]
    assert Totals.of([*cases, tuned(cycles=1)._replace(suite="team")])[:7] == (4, 4, 4, 1.0, 4, 0.5, 2)


def test_a_commit_that_one_side_does_not_know_is_no_change():
    assert differing({"commit": "abc", "torch": "1"}, {"torch": "2"}) == [("torch", "1", "2")]
    assert differing({"commit": "abc"}, {"commit": "def"}) == [("commit", "abc", "def")]
