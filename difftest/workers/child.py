"""What runs inside a worker process. It imports no numerical library until the thread counts are set."""

import contextlib
import faulthandler
import gc
import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from difftest.errors import InputError, describe
from difftest.support import cores, stage
from difftest.support.garbage import no_collection, return_free_memory
from difftest.workers import Done, Failure, Job

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "KERAS_BACKEND": "tensorflow",
}


def start(log: Path, scratch: Path, wait_for_parent: Callable[[], object] | None = None) -> None:
    """Temporary files go under `scratch`, which the parent removes even if this process is killed."""
    os.setpgid(0, 0)  # so that whatever a job starts can be ended with it
    os.environ.update(_ENVIRONMENT)
    tempfile.tempdir = str(scratch)
    # Under "spawn", a lock that a library makes would be reported as leaked when this process is killed.
    multiprocessing.set_start_method("fork", force=True)
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    faulthandler.enable(2)
    # A Python handler would have to wait for native code to return.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_after, args=(wait_for_parent or _join_parent,), daemon=True).start()


def _join_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()


def _end_after(wait: Callable[[], object]) -> None:
    wait()
    os.killpg(0, signal.SIGKILL)


def load(modules: tuple[str, ...]) -> None:
    """Import, and spare the collector the millions of objects that the frameworks keep for ever."""
    with no_collection():
        for module in modules:
            with contextlib.suppress(Exception):  # The job meets the same error, and reports it.
                importlib.import_module(module)
        gc.freeze()


def call(job: Job, stage_file: Path) -> Done | Failure | InputError:
    print(f"--- {job.title or job.function}", file=sys.stderr, flush=True)
    stage.report_to(stage_file)
    cores.use(job.cores)
    started = time.perf_counter()
    try:
        return Done(pkgutil.resolve_name(job.function)(*job.arguments), time.perf_counter() - started)
    except InputError as error:
        traceback.print_exc()
        return InputError(str(error))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Failure("exception", stage.current(), describe(error), time.perf_counter() - started)
    finally:
        sys.stdout.flush()
        return_free_memory()
