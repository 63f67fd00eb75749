"""The cache, the record and the files, with workers that only hand back prepared results."""

import io
import json
from dataclasses import replace

import diskcache
import numpy as np
import pytest
from rich.console import Console

from difftest.backends.executorch import patches
from difftest.caching import fingerprint
from difftest.caching.cache import Cache
from difftest.errors import InputError
from difftest.frontends.sources import Facts, Handle, Loaded, Saved
from difftest.harness import output
from difftest.harness.runner import Runner
from difftest.harness.selection import select
from difftest.models import CORPUS
from difftest.numerics.samples import Batch, Samples
from difftest.records.files import as_line, read_records
from difftest.records.status import is_well
from difftest.report import terminal
from difftest.settings import Settings
from difftest.workers import Done, Failure

PAIR = CORPUS["conv_3x3"]
ALL = ["load", "stock", "tflite", "tuned"]


class Bench:
    def __init__(self, folder, leg):
        self.folder, self.ran = folder, []
        counts = {"calibration": 2, "search": 1, "evaluation": 1, "synthetic": True}
        batch = Batch([np.zeros((2, 1))], [np.zeros((2, 1))])
        loaded = Loaded(
            "graph",
            Samples(batch, batch, batch),
            Facts("digest", ["conv2d"], counts, None, []),
            Handle("program", PAIR),
        )
        self.results = {"load": loaded, "tflite": leg(), "stock": leg(cycles=30_000), "tuned": leg()}

    def run(self, job, timeout):
        step = job.title.rpartition(": ")[2]
        self.ran.append(step)
        result = self.results[step]
        return result if isinstance(result, Failure) else Done(result, 1.0)

    def warm(self, job):
        self.ran.append("warm")

    def close(self):
        pass

    def runner(self):
        self.ran.clear()
        return Runner(self, Cache(self.folder / "cache"), 2)

    def record(self, source=PAIR, **options):
        with self.runner() as runner:
            return runner.submit(source, Settings.of(**options)).result().record

    def steps(self, source=PAIR, **options):
        self.record(source, **options)
        return sorted(set(self.ran) - {"warm"})


@pytest.fixture
def bench(tmp_path, leg):
    return Bench(tmp_path, leg)


def test_each_stage_is_cached_on_its_own_inputs(bench):
    assert bench.steps() == ALL
    assert bench.record()["cached"] == ["tflite", "stock", "tuned"]
    assert bench.ran == []
    assert bench.steps(flash_budget="1M") == ["tuned"]
    assert bench.steps(keep_io=True) == ["tflite", "tuned"]
    assert bench.steps(target="ethos-u55-64") == ["stock", "tflite", "tuned"]
    assert bench.steps(replace(PAIR, params={"out": 4})) == ["load"]  # to the same digest
    assert bench.steps(Saved("mine", b"")) == ["load", "tuned"]  # which is not checked on the other runtimes
    assert bench.steps(Saved("renamed", b"")) == ["load"]


def test_a_damaged_entry_is_a_miss(bench):
    bench.record()
    with diskcache.Cache(bench.folder / "cache") as store:
        for index, name in enumerate(list(store)):
            data = store[name]
            store[name] = data[:-9] if index % 2 else data.replace(b"cycles", b"cyclez").replace(b"digest", b"digesz")
    assert bench.steps() == ALL


@pytest.mark.parametrize("repeatable", [False, True])
def test_only_a_repeatable_failure_is_cached(bench, repeatable):
    bench.results["stock"] = Failure("crash", "vela", "it ended", repeatable=repeatable)
    record = bench.record()
    assert (record["verdict"], record["legs"]["stock"]["stage"]) == ("parity", "vela")
    assert bench.steps() == ([] if repeatable else ["stock"])


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("passes/optimise/unjoin.py", ["tuned"]),
        ("search/steps/tiles.py", ["tuned"]),
        ("quantise/ranges.py", ["tuned"]),
        ("report/terminal.py", []),
        ("cli/models.py", []),
        ("backends/twin/dense.py", ["tflite"]),
        ("frontends/synthetic.py", ["load"]),
        ("execute/npu/scaling.py", ["tflite", "stock", "tuned"]),
    ],
)
def test_an_edit_reaches_only_the_stages_that_use_it(edited, stale):
    files = {
        stage: fingerprint.files_of(fingerprint.STAGES[stage][0]) for stage in ("load", "tflite", "stock", "tuned")
    }
    assert (fingerprint.PACKAGE / edited).is_file()
    assert [stage for stage in files if fingerprint.PACKAGE / edited in files[stage]] == stale


def test_the_cache_lets_go_of_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, most_bytes=4_000_000)
    for index in range(60):
        cache.put(str(index), bytes(100_000))
        assert cache.get("0") is not None
    assert (cache.get("1"), len(cache.get("59"))) == (None, 100_000)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) <= 4_000_000


def test_a_better_stock_program_becomes_tuned(bench, leg):
    bench.results |= {"stock": leg(cycles=5_000), "tuned": leg(passes=["some"])}
    record = bench.record()
    assert (record["legs"]["tuned"]["cycles"], record["legs"]["tuned"]["passes"]) == (5_000, [])
    assert "stock's program" in record["notes"][0]


@pytest.mark.parametrize("stock_db", [11, 25])
def test_stock_does_not_take_tuned_s_place_to_save_a_cycle_at_the_cost_of_accuracy(bench, leg, stock_db):
    bench.results |= {"stock": leg([stock_db], cycles=9_999), "tuned": leg([35])}
    assert bench.record(reference=False)["legs"]["tuned"]["cycles"] == 10_000


def test_a_search_that_the_clock_cut_short_is_not_cached(bench, leg):
    bench.results["tuned"] = replace(leg(), is_repeatable=False)
    bench.record(time_limit=60)
    assert bench.steps(time_limit=60) == ["tuned"]


def test_the_program_is_on_disk_before_stock_is_waited_for_and_stock_can_be_left_out(bench, leg, tmp_path):
    run, found = bench.run, []

    def watching(job, timeout):
        if job.title.endswith("stock"):
            found.append((tmp_path / "mine/model.pte").read_bytes())
        return run(job, timeout)

    bench.run = watching
    [record] = written(bench, tmp_path, leg(files={"model.pte": b"early"}))
    assert (found, list(record["legs"]), record["notes"]) == ([b"early"], ["tflite", "stock", "tuned"], [])
    assert bench.steps(stock=False) == ["load", "tflite", "tuned"]


def test_stock_is_left_out_with_a_note_once_the_time_limit_has_passed(bench):
    record = bench.record(time_limit=1e-9)
    assert (list(record["legs"]), record["notes"]) == (["tflite", "tuned"], ["The time limit left no time for stock."])
    terminal.show_model(Console(file=io.StringIO()), record)


def test_a_case_that_cannot_be_loaded_is_a_record_but_a_users_model_is_bad_input(bench):
    bench.results["load"] = Failure("crash", "export", "it ended")
    assert bench.record()["verdict"] == "error"
    with pytest.raises(InputError, match="mine could not be loaded"):
        bench.record(Saved("mine", b""))


def test_compile_touches_no_tensorflow_and_minds_budgets(bench):
    record = bench.record(reference=False, sram_budget="10K")
    assert sorted(bench.ran) == ["load", "stock", "tuned"]
    assert (record["verdict"], list(record["legs"]), is_well(record)) == ("no-reference", ["stock", "tuned"], True)
    assert not is_well(bench.record(reference=False, sram_budget=9_999))


@pytest.mark.parametrize("size", ["256K", "256KiB", "256 kb", "0.25M", "262144", 262144])
def test_sizes_as_people_write_them(size):
    settings = Settings.of(sram_budget=size)
    assert (settings.sram_budget, settings.target.extra_flags) == (262144, ("--arena-cache-size=262144",))


@pytest.mark.parametrize("size", ["", "0", "-1K", "1.5", "lots", "1T"])
def test_other_sizes_are_refused(size):
    with pytest.raises(InputError, match="--flash-budget"):
        Settings.of(flash_budget=size)


def test_shards_share_out_the_selection():
    shards = [select(["conv*"], f"{index}/3") for index in (1, 2, 3)]
    assert sorted(pair.name for shard in shards for pair in shard) == sorted(pair.name for pair in select(["conv*"]))


@pytest.mark.parametrize(
    "tuned", [Failure("crash", "search", "it was killed"), {"wrong": True}], ids=["killed", "wrong"]
)
def test_stock_never_covers_for_a_failure_of_tuned(bench, leg, tuned):
    bench.results["tuned"] = leg(**tuned) if isinstance(tuned, dict) else tuned
    record = bench.record()
    assert (record["verdict"] in ("error", "wrong"), record["usable"]["ok"], is_well(record)) == (True, False, False)


def test_patches_that_are_off_are_named(bench, monkeypatch):
    monkeypatch.setitem(patches.CHECKED, "torchao", "0.1.0")
    monkeypatch.setattr(patches, "why_off", patches.why_off.__wrapped__)
    assert "Install torchao==0.1.0" in bench.record()["warnings"][0]


def written(bench, out, result, names=("mine",), **options):
    bench.results["tuned"] = result
    with Runner(bench, Cache(None), 2) as runner:
        return list(output.run_models(runner, [Saved(name, b"") for name in names], Settings.of(), out, **options))


@pytest.mark.parametrize("name", ["notes.txt", "report.json"])
def test_a_strangers_folder_is_left_alone_and_stops_no_other_model(bench, leg, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("{}")
    refusals = []
    records = written(bench, tmp_path, leg(), ["mine", "other"], refuse=refusals.append)
    assert ([record["case"] for record in records], "not an earlier result" in str(refusals)) == (["other"], True)
    assert [(file.name, file.read_text()) for file in (tmp_path / "mine").iterdir()] == [(name, "{}")]


def test_a_rerun_replaces_only_its_own_files(bench, leg, tmp_path):
    written(bench, tmp_path, leg(files={"delegate-0.tosa": b"old", "delegate-1.tosa": b"old"}))
    (tmp_path / "mine/board").mkdir()
    (tmp_path / "mine/main.c").touch()
    records = written(bench, tmp_path, leg(files={"delegate-0.tosa": b"new"}))
    names = sorted(file.name for file in (tmp_path / "mine").iterdir())
    assert names == ["board", "delegate-0.tosa", "main.c", "report.html", "report.json"]
    assert read_records(tmp_path / "mine") == records


def test_the_last_good_program_outlasts_failures(bench, leg, tmp_path):
    good, program = written(bench, tmp_path, leg(files={"model.pte": b"good"})), tmp_path / "mine/model.pte"
    [failure] = written(bench, tmp_path, Failure("crash", "search", "it ended"))
    assert (program.read_bytes(), "model.pte here" in failure["notes"][-1]) == (b"good", True)
    written(bench, tmp_path, leg(wrong=True, files={"model.pte": b"bad"}))
    assert (program.read_bytes(), (tmp_path / "mine/last-good/model.pte").read_bytes()) == (b"bad", b"good")
    assert read_records(tmp_path / "mine/last-good") == good
    written(bench, tmp_path, leg(files={"model.pte": b"better"}))
    assert not (tmp_path / "mine/last-good").exists()


def test_records_are_read_as_they_get_saved(bench, tmp_path):
    record, path = bench.record(), tmp_path / "records.jsonl"
    line = as_line(record)
    path.write_bytes(f"\ufeff{line}\n{line}{line[:50]}".replace("\n", "\r\n").encode())
    assert read_records(path) == [record, record]
    for text, cause in [
        (f"{line}{line[:50]}\n{line}", "line 2: not a JSON record"),
        (json.dumps({**record, "schema": 2}), "schema 2"),
        ("[1]", "not a difftest record"),
        (json.dumps({**record, "legs": None}), "'legs'"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_records(path)


@pytest.mark.parametrize("width", [80, 120])
def test_the_tables_fit_and_keep_names_as_text(bench, leg, width):
    bench.results |= {"tuned": leg(cpu_ops=1, cycles=987_654), "stock": leg(wrong=True, cycles=123_456_789)}
    record = bench.record(Saved("[/x]\x1b[2J", b""))
    console = Console(file=io.StringIO(), width=width)
    terminal.show_run(console, [record])
    terminal.show_model(console, record)
    shown = console.file.getvalue()
    assert all(part in shown for part in ("[/x]", "[red]act", "*987,654", "123.46M", "1.98 ms", "WRONG"))
    assert not {"\x1b", "…"} & set(shown)
