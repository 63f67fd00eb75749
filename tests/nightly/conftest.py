import copy
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from difftest.cli import main
from difftest.harness.runner import Runner
from difftest.nightly import files
from difftest.records.files import read_records


@pytest.fixture
def results(tmp_path, monkeypatch):
    """An empty stand-in for the committed `results/`."""
    monkeypatch.setattr(files, "committed", lambda name: tmp_path / "results" / name)
    return tmp_path / "results"


@pytest.fixture
def difftest(results, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["difftest", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return call


class Replay:
    """A runner that compiles nothing: each case gets one stored record, with `edits` to its tuned leg."""

    jobs = 1

    def __init__(self):
        [self.record] = read_records(Path(__file__).parents[1] / "released/v1/records.jsonl")
        self.edits, self.verdicts, self.ran, self.stop_after = {}, {}, [], None

    def each(self, pairs, settings):
        for count, pair in enumerate(pairs):
            if count == self.stop_after:
                raise KeyboardInterrupt
            record = copy.deepcopy(self.record) | {"case": pair.name, "target": settings.target.name}
            record["verdict"] = self.verdicts.get(pair.name, "parity")
            record["legs"]["tuned"] |= self.edits.get(pair.name, {})
            self.ran.append(pair.name)
            yield SimpleNamespace(record=record)


@pytest.fixture
def replay(monkeypatch):
    runner = Replay()
    monkeypatch.setattr(Runner, "start", lambda *_: nullcontext(runner))
    return runner
