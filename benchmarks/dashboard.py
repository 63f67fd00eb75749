"""Time the dashboard on 2,000 cases and 365 runs: `python benchmarks/dashboard.py [RECORDS [PAGE.html]]`.

The data is synthetic: copies of RECORDS (by default the baseline), 1% of which change each night. It needs `chromium`,
and exits with status 1 if a step misses its target.
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import sync_playwright

from difftest.nightly import baseline, runs
from difftest.nightly.history import Entry
from difftest.records.files import RECORDS, as_line

CASES, RUNS = 2000, 365
TARGET_SECONDS = {"write": 30, "open": 2, "filter": 0.3, "sort": 0.3, "open a case": 0.3, "show all": 2}
ACTIONS = {
    "filter": "filters.q.value = 'conv'; filters.q.dispatchEvent(new Event('input', {bubbles: true}))",
    "sort": "document.querySelectorAll('#table thead button')[6].click()",
    "open a case": "document.querySelector('#table tbody a').click()",
    "show all": "document.getElementById('more').click()",
}


def synthesise(source: Path | None, folder: Path) -> None:
    real = baseline.read(source) or sys.exit("There is no baseline; name a file of records.")
    copies = (real[index % len(real)] for index in range(CASES))
    records = [{**record, "case": f"{record['case']}_{index}"} for index, record in enumerate(copies)]
    (folder / RECORDS).write_text("".join(map(as_line, records)), encoding="utf-8")
    entry, chance = Entry.of(runs.load(folder)), random.Random(0)
    for nights in range(1, RUNS):
        cases = dict(entry.cases)
        for name in chance.sample(sorted(cases), CASES // 100):
            slower = cases[name].tuned._replace(cycles=int((cases[name].tuned.cycles or 0) * 1.2))
            verdict = "gap" if chance.random() < 0.15 else cases[name].verdict
            cases[name] = cases[name]._replace(verdict=verdict, tuned=slower)
        run_id, started = runs.stamp(datetime.now(UTC) - timedelta(days=nights))
        versions = entry.versions | {"executorch": f"synthetic-{nights // 60}"} if nights >= 60 else entry.versions
        entry = replace(entry, id=run_id, started=started, cases=cases, versions=versions)
        entry.save(folder / "history")


def measure(folder: Path, file: Path) -> dict[str, float]:
    started = time.perf_counter()
    arguments = [folder, "--history", folder / "history", "--baseline", folder / RECORDS, "--out", file]
    subprocess.run([sys.executable, "-m", "difftest", "dashboard", *arguments], check=True)
    seconds = {"write": time.perf_counter() - started}
    painted = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, action in ACTIONS.items():
            page = browser.new_page()
            page.goto(file.resolve().as_uri())
            seconds["open"] = page.evaluate(f"async () => {{ {painted}; return performance.now() / 1000 }}")
            timed = f"const start = performance.now(); {action}; {painted}; return (performance.now() - start) / 1000"
            seconds[name] = page.evaluate(f"async () => {{ {timed} }}")
            page.close()
    return seconds


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        file = Path(sys.argv[2]) if sys.argv[2:] else folder / "index.html"
        synthesise(Path(sys.argv[1]) if sys.argv[1:] else None, folder)
        seconds = measure(folder, file)
        print(f"{CASES:,} cases and {RUNS} runs make a page of {file.stat().st_size / 1e6:.1f} MB")
    for name, target in TARGET_SECONDS.items():
        print(f"{name:12} {seconds[name]:6.2f} s   target {target} s")
    return any(seconds[name] > target for name, target in TARGET_SECONDS.items())


if __name__ == "__main__":
    sys.exit(main())
