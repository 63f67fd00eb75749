"""The commands end to end, on a runner that replays a stored record."""

import json
import re
import shutil
from pathlib import Path

import pytest

from difftest.fuzz import campaign
from difftest.harness.selection import select
from difftest.models import CORPUS
from difftest.nightly import night
from difftest.records.files import read_records

pytestmark = pytest.mark.usefixtures("replay")
NIGHTLY = "nightly --fuzz-minutes 0"
CONVS = [pair.name for pair in select(["conv_*"])]
FINDING = json.loads((Path(__file__).parents[1] / "released/v1/finding.json").read_text())


def shown(page="out/index.html"):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text())[1])


def history(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder, "history").iterdir()}


@pytest.fixture
def fuzzer(monkeypatch):
    """Each campaign finds one stored finding, with the test's edits."""
    edits, plans = {"bucket": "unheard-of"}, []

    def run(runner, settings, plan, out, tell):
        plans.append(plan)
        shutil.rmtree(out / "findings", ignore_errors=True)
        (out / "findings" / edits["bucket"]).mkdir(parents=True)
        (out / "findings" / edits["bucket"] / "finding.json").write_text(json.dumps(FINDING | edits))
        return campaign.Campaign()

    monkeypatch.setattr(campaign, "run", run)
    return edits, plans


def test_a_regression_fails_every_night_until_it_is_accepted(difftest, replay, results):
    assert difftest(f"{NIGHTLY} conv_*")[0] == difftest("accept out")[0] == 0
    committed = history(results)
    replay.edits["conv_rgb"] = {"cycles": 12_000}
    for _ in range(2):
        status, printed = difftest(f"{NIGHTLY} conv_*")
        assert status == 1
        assert "conv_rgb: cycles 10,688 → 12,000" in printed
    assert Path("out/summary.md").read_text().startswith("# Failed: 1 regression")
    assert history(results) == committed
    difftest(f"{NIGHTLY} conv_rgb")
    difftest("accept out")
    assert [record["case"] for record in read_records(results / "baseline.jsonl")] == sorted(CONVS)
    assert difftest(f"{NIGHTLY} conv_* --out elsewhere")[0] == 0
    assert len(shown("elsewhere/index.html")["trend"]) == 2, "the committed history comes first"


def test_each_target_has_a_baseline_of_its_own(difftest, replay, results):
    on_u85 = f"{NIGHTLY} conv_* --target ethos-u85-256 --out u85"
    assert difftest(f"{NIGHTLY} conv_*")[0] == difftest("accept out")[0] == 0
    replay.edits["conv_rgb"] = {"cycles": 12_000}
    assert difftest(on_u85)[0] == difftest("accept u85")[0] == 0
    assert sorted(path.name for path in results.glob("*.jsonl")) == ["baseline-ethos-u85-256.jsonl", "baseline.jsonl"]
    assert (difftest(on_u85)[0], difftest(f"{NIGHTLY} conv_*")[0]) == (0, 1)
    replay.edits["conv_rgb"] = {"cycles": 15_000}
    assert "conv_rgb: cycles 12,000 → 15,000" in difftest(on_u85)[1]


def test_an_unlisted_gap_fails_with_no_baseline(difftest, replay):
    replay.verdicts["conv_rgb"] = "gap"
    status, printed = difftest(f"{NIGHTLY} conv_rgb")
    assert (status, "1 new gap" in printed, "There is no baseline" in printed) == (1, True, True)


def test_a_killed_run_resumes_and_a_finished_one_starts_anew(difftest, replay):
    difftest(f"{NIGHTLY} conv_*")
    before, replay.ran, replay.stop_after = history(), [], 2
    assert difftest(f"{NIGHTLY} conv_*")[0] == 130
    assert history() == before
    assert "not finished" in difftest("accept out")[1]
    with Path("out/records.jsonl").open("a") as file:
        file.write('{"schema":1,"case":"cut sh')
    replay.stop_after = None
    assert difftest(f"{NIGHTLY} conv_*")[0] == 0
    assert replay.ran == [record["case"] for record in read_records(Path("out"))] == CONVS
    assert len(history()) == 2
    assert before.items() <= history().items()


def test_a_kill_after_the_history_is_written_adds_no_second_entry(difftest, monkeypatch):
    def killed(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("difftest.dashboard.page.render", killed)
        difftest(f"{NIGHTLY} conv_rgb")
    assert difftest(f"{NIGHTLY} conv_rgb")[0] == 0
    assert len(history()) == len(shown()["trend"]) == 1


def test_records_of_other_settings_are_not_resumed(difftest, replay):
    replay.stop_after = 2
    difftest(f"{NIGHTLY} conv_* --disable-pass fold_width")
    replay.ran, replay.stop_after = [], None
    difftest(f"{NIGHTLY} conv_*")
    assert replay.ran == CONVS


def test_partial_runs_and_experiments_stay_out_of_the_trend(difftest):
    for more in ("", "conv_rgb", "--shard 1/2", "--disable-pass fold_width", "--target ethos-u55-64", ""):
        difftest(f"{NIGHTLY} {more}")
    assert [point["cases"] for point in shown()["trend"]] == [len(CORPUS)] * 2
    difftest(f"{NIGHTLY} conv_rgb")
    assert [point["cases"] for point in shown()["trend"]] == [1] * 4


def test_a_damaged_history_file_is_named_and_left_alone(difftest):
    Path("out/history").mkdir(parents=True)
    Path("out/history/2020.json").write_text("{")
    status, printed = difftest(f"{NIGHTLY} conv_rgb")
    assert (status, "2020.json is not JSON" in printed, history()["2020.json"]) == (0, True, b"{")


def test_a_finding_is_new_once_and_fails_only_as_a_fault_of_tuned(difftest, fuzzer):
    edits, plans = fuzzer
    status, printed = difftest("nightly conv_rgb --fuzz-minutes 2")
    assert (status, "New findings" in printed) == (0, True)
    started = json.loads(Path("out/run.json").read_text())["started"]
    assert (plans[0].minutes, str(plans[0].seed)) == (2, started[:10].replace("-", ""))
    assert "New findings" not in difftest("nightly conv_rgb")[1]
    edits |= {"bucket": "ours", "leg": "tuned", "symptom": "wrong"}
    assert difftest("nightly conv_rgb")[0] == 1
    assert difftest(f"{NIGHTLY} conv_rgb")[0] == 0
    assert "unheard-of" in Path("out/index.html").read_text()


def test_shards_merge_into_one_run(difftest, fuzzer):
    for index in (1, 2, 3):
        difftest(f"nightly --shard {index}/3 --out s{index}")
    assert [plan.shard for plan in fuzzer[1]] == ["1/3", "2/3", "3/3"]
    difftest(f"{NIGHTLY} conv_* --shard 3/3 --out other")
    refused = {
        "merge s1 s3": "missing shards: 2/3",
        "merge s1 s2 s2 s3": "2/3 is given more than once",
        "merge s1 s2 other": "different patterns",
        "merge s1 s2 s3 --out s2": "would overwrite",
        "accept s1": "one shard",
    }
    for line, words in refused.items():
        status, printed = difftest(line)
        assert (status, words in printed) == (2, True), printed
    assert difftest("merge s3 s1 s2")[0] == difftest("merge s1 s2 s3")[0] == 0
    assert sorted(record["case"] for record in read_records(Path("out"))) == sorted(CORPUS)
    assert [json.loads(entry)["whole"] for entry in history().values()] == [True]
    merged = json.loads(Path("out/fuzz/findings/unheard-of/finding.json").read_text())
    assert merged["cases"] == FINDING["cases"] * 3


def test_two_runs_cannot_share_a_folder(difftest):
    Path("out").mkdir()
    with night.only_writer(Path("out")):
        assert difftest(f"{NIGHTLY} conv_rgb") == (2, "difftest: another run is writing to out\n")


def test_dashboard_joins_parts_and_takes_a_repeat_as_the_next_run(difftest, replay):
    difftest(f"{NIGHTLY} conv_rgb raw_audio --out a")
    replay.edits["conv_rgb"] = {"cycles": 20_000}
    difftest(f"{NIGHTLY} conv_rgb --out b")
    difftest(f"{NIGHTLY} raw_audio --out c")
    assert difftest("dashboard a b/records.jsonl c --out page.html")[0] == 0
    changes = {case["name"]: case["change"] and case["change"]["kind"] for case in shown("page.html")["cases"]}
    assert changes == {"conv_rgb": "regression", "raw_audio": None}


def test_diff_shows_versions_placement_and_errors(difftest, replay, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    difftest(f"{NIGHTLY} conv_* --out a")
    replay.record["versions"]["executorch"] = "0.0.1"
    replay.edits["conv_rgb"] = {"cpu_ops": [{"op": "mean"}], "cycles": 777}
    replay.edits["conv_reflect"] = {"error": "[/bold] \x1b[2J broke", "stage": "vela"}
    difftest(f"{NIGHTLY} conv_* raw_audio --out b")
    status, printed = difftest("diff a b")
    assert status == 0
    assert re.search(r"executorch +1\.6\.0 +0\.0\.1", printed)
    for words in ("CPU: mean", "777 cycles", "failed at vela: [/bold]", "Only in B: raw_audio", "2 with differences"):
        assert words in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("nightly --fuzz-minutes -1", "0 or more"),
        ("nightly --baseline absent.jsonl", "cannot read absent.jsonl"),
        ("dashboard empty.jsonl", "no records"),
        ("dashboard empty.jsonl --out empty.jsonl", "ends in .html"),
        ("diff damaged.jsonl damaged.jsonl", "legs.tuned.cycles"),
    ],
)
def test_bad_input_is_one_line(difftest, replay, line, words):
    Path("empty.jsonl").touch()
    Path("damaged.jsonl").write_text(json.dumps(replay.record | {"legs": {"tuned": {"cycles": "many"}}}))
    status, printed = difftest(line)
    assert (status, words in printed, printed.count("\n"), replay.ran) == (2, True, 1, [])
