import pytest

from difftest.errors import InputError
from difftest.frontends.sources import Facts
from difftest.judging import gaps, verdict
from difftest.legs.result import failed
from difftest.models import CORPUS
from difftest.search.goals import Bounds, Options


def bounds_of(tflite, **budgets):
    return verdict.bounds(tflite, Facts("", [], {}, None, []), Options(), Bounds(**budgets))


@pytest.mark.parametrize(
    ("tuned", "tflite", "axis", "status"),
    [
        ({"cpu_ops": 1}, {}, "coverage", "behind"),
        ({"partitions": 2}, {}, "coverage", "behind"),
        ({"partitions": 3}, {"cpu_ops": 1}, "coverage", "ahead"),
        ({"cpu_ops": 2}, {"cpu_ops": 2}, "coverage", "level"),
        ({"cycles": 11_000}, {}, "cycles", "level"),
        ({"cycles": 11_001}, {}, "cycles", "behind"),
        ({"cycles": 9_000}, {}, "cycles", "ahead"),
        ({"cycles": 99_000}, {"cpu_ops": 1}, "cycles", "not judged"),
        ({"sram_bytes": 12_024}, {}, "memory", "level"),
        ({"sram_bytes": 12_025}, {}, "memory", "behind"),
        ({"sram_bytes": 5_000}, {}, "memory", "ahead"),
        ({"sram_bytes": 99_000}, {"cpu_ops": 1}, "memory", "not judged"),
        ({"db": [29.1]}, {}, "numerics", "level"),
        ({"db": [28.9]}, {}, "numerics", "behind"),
        ({"db": [32]}, {}, "numerics", "ahead"),
        ({"db": [25, 40]}, {"db": [20, 45]}, "numerics", "behind"),  # not the worst output
        ({"db": [[10] + [30] * 15]}, {}, "numerics", "level"),  # one unlucky sample
        ({"db": [[10] * 8 + [30] * 8]}, {}, "numerics", "behind"),
        ({"db": [10], "integer": True}, {"db": [20], "integer": True}, "numerics", "behind"),
    ],
)
def test_each_axis_can_take_each_status(leg, tuned, tflite, axis, status):
    judged = verdict.judge(leg(**tuned), leg(**tflite))
    assert judged.axes[axis]["status"] == status
    assert judged.verdict == ("gap" if status == "behind" else "parity")


def test_a_gap_names_the_axis_and_both_figures(leg):
    assert verdict.judge(leg(cycles=20_000), leg()).reason.startswith(
        "cycles behind: 20,000 cycles against TFLite's 10,0"
    )
    assert "90.0% agreement" in verdict.judge(leg([10], integer=True), leg([20], integer=True)).reason


def test_accuracy_that_the_user_allowed_to_be_spent_is_no_gap_but_other_outputs_are_still_judged(leg):
    spent = verdict.judge(leg([20, 30]), leg([30, 30]), bounded=[0])
    assert (spent.verdict, spent.axes["numerics"]["status"]) == ("parity", "not judged")
    assert "on output 1" in verdict.judge(leg([10, 20]), leg([30, 30]), bounded=[0]).reason


def test_the_other_verdicts(leg):
    broken = failed("vela", "it died", "crash")
    assert verdict.judge(broken, leg()).verdict == verdict.judge(broken, None).verdict == "error"
    assert verdict.judge(leg(wrong=True), leg()).verdict == verdict.judge(leg(wrong=True), None).verdict == "wrong"
    assert verdict.judge(leg(), None).verdict == verdict.judge(leg(), broken).verdict == "no-reference"
    assert "it died" in verdict.judge(leg(), broken).reason


def test_a_wrong_tflite_leg_is_judged_from_before_vela(leg):
    tflite = leg([3], wrong=True, fault="vela", sound_db=[40])
    judged = verdict.judge(leg([30]), tflite)
    assert (judged.verdict, judged.axes["numerics"]["tflite"]) == ("gap", 40)
    assert "TFLite program is wrong" in judged.notes[0]
    assert bounds_of(tflite).sqnr_db == pytest.approx([39])


def test_the_search_is_bound_where_the_verdict_is(leg):
    bounds = bounds_of(leg())
    assert (bounds.cycles, bounds.sram_bytes) == (11_000, 12_024)
    unpriced = bounds_of(leg(cpu_ops=1), sram_budget=7)
    assert (unpriced.cycles, unpriced.sram_bytes, unpriced.sram_budget) == (None, None, 7)


def test_a_known_gap_covers_only_its_own_axes(leg):
    gap = gaps.parse('[[gap]]\ncase = "a"\naxes = ["cycles"]\ncause = "c"\ntried = "t"')["a"]

    def covers(**figures):
        return gap.covers(vars(verdict.judge(leg(**figures), leg())))

    assert covers(cycles=20_000)
    assert not covers()
    assert not covers(cycles=20_000, db=[10])
    assert not covers(cycles=20_000, wrong=True)
    with pytest.raises(InputError, match="cause and tried"):
        gaps.parse('[[gap]]\ncase = "a"')


def test_a_gap_counts_only_on_its_own_target():
    text = '[[gap]]\ncase = "a"\naxes = ["cycles"]\ncause = ""\ntried = ""\n'
    on_u85 = text + 'target = "ethos-u85-256"'
    assert [list(gaps.parse(each, "ethos-u85-256")) for each in (text, on_u85)] == [[], ["a"]]
    assert [list(gaps.parse(each)) for each in (text, on_u85)] == [["a"], []]
    with pytest.raises(InputError, match="the target of a"):
        gaps.parse(text + 'target = "u85"')


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_the_listed_gaps_are_corpus_cases(target):
    assert set(gaps.known_gaps(target)) <= set(CORPUS)
