import platform
import signal
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import psutil
import pytest

from difftest.errors import InputError
from difftest.workers import Job, health, local

IN_VELA = "import os, time; from difftest.support import stage; stage.enter('vela'); "


def script(text):
    return Job("torch", "builtins:exec", (text, {}))


def pid(workers, kind="torch"):
    return workers.run(Job(kind, "os:getpid"), 60).value


@pytest.fixture
def workers(tmp_path):
    workers = local.LocalWorkers(2, tmp_path / "log")
    yield workers
    workers.close()


@pytest.mark.parametrize(
    ("ending", "symptom", "repeatable"),
    [
        ("os.abort()", "crash", True),
        (f"os.kill(os.getpid(), {signal.SIGKILL.value})", "crash", False),
        ("os._exit(0)", "crash", False),
        ("time.sleep(600)", "timeout", False),
        ("raise SystemExit(2)", "exception", False),
    ],
)
def test_a_failure_is_a_result_with_its_stage_and_the_next_job_runs(workers, ending, symptom, repeatable):
    failure = workers.run(script(IN_VELA + ending), 1 if symptom == "timeout" else 60)
    assert (failure.symptom, failure.stage, failure.repeatable) == (symptom, "vela", repeatable)
    assert workers.run(Job("torch", "operator:add", (1, 2)), 60).value == 3


def test_workers_stay_warm_and_apart_until_recycled(workers, monkeypatch):
    monkeypatch.setattr(health, "JOBS_PER_WORKER", 2)
    first = pid(workers)
    assert pid(workers) == first != pid(workers, "tensorflow")
    assert pid(workers) != first
    assert not psutil.pid_exists(first)


def test_noise_goes_to_the_log_and_bad_input_comes_back(workers, tmp_path, capfd):
    with pytest.raises(InputError, match="no good"):
        workers.run(script("import os, difftest; os.write(1, b'noise'); raise difftest.InputError('no good')"), 60)
    assert "noise" in (tmp_path / "log").read_text()
    assert capfd.readouterr() == ("", "")


def test_no_more_jobs_run_at_once_than_allowed(tmp_path):
    workers = local.LocalWorkers(1, tmp_path / "log")
    lock = str(tmp_path / "held")
    text = f"import os, time; os.mkdir({lock!r}); time.sleep(0.5); os.rmdir({lock!r})"
    jobs = [Job(kind, "builtins:exec", (text, {})) for kind in ("torch", "tensorflow", "torch")]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda job: workers.run(job, 60), jobs))
    workers.close()
    assert [result.value for result in results] == [None] * 3


def test_closing_ends_a_running_job(workers, tmp_path):
    process, started = pid(workers), tmp_path / "started"
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(workers.run, script(f"{IN_VELA}os.mkdir({str(started)!r}); time.sleep(600)"), 600)
        while not started.exists() and not running.done():
            time.sleep(0.05)
        workers.close()
        with pytest.raises(CancelledError):
            running.result()
    assert not psutil.pid_exists(process)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can be told to return free memory")
def test_an_idle_worker_does_not_keep_the_memory_that_its_job_freed(workers):
    process = psutil.Process(pid(workers))
    before = process.memory_info().rss
    # The last block stays, so the heap cannot simply shrink.
    workers.run(script("import sys; sys.last_block = [b'x' * (50_000 + n) for n in range(4_000)][-1]"), 60)
    assert process.memory_info().rss < before + 20_000_000
