"""Files as the first release wrote them. They are never edited, and every later release must open them."""

import shutil
from pathlib import Path

from difftest.dashboard import page
from difftest.nightly import baseline, runs
from difftest.nightly.history import Entry
from difftest.nightly.review import review

V1 = Path(__file__).parent / "v1"


def test_a_run_its_baseline_history_and_finding_still_open_and_agree(tmp_path):
    folder = shutil.copytree(V1, tmp_path / "run")
    (folder / "fuzz/findings/one").mkdir(parents=True)
    shutil.copy(V1 / "finding.json", folder / "fuzz/findings/one")
    run, entry = runs.load(folder), Entry.read(V1 / "history.json")
    run.check_finished()
    assert entry.cases["conv_rgb"].tuned[:5] == ("ok", 10_688, 29_408, 37.05, None)
    reviewed = review(run, baseline.read(V1 / "baseline.jsonl"), [entry], [])
    assert reviewed.last.changes == reviewed.baseline.changes == []
    assert run.findings[0]["bucket"] in page.render(reviewed)
