"""Many cases on one set of workers."""

import os
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import psutil

from difftest.errors import InputError
from difftest.frontends.sources import Source
from difftest.harness import fingerprint
from difftest.harness.cache import Cache, default_folder
from difftest.harness.case import Case
from difftest.harness.legs.result import LegResult
from difftest.harness.outcome import Outcome, assemble
from difftest.harness.settings import Settings
from difftest.harness.workers import Workers
from difftest.harness.workers.local import LocalWorkers
from difftest.numerics.samples import Samples

_BYTES_PER_JOB = 2 << 30


def default_jobs() -> int:
    """One for each core that may be used, as far as memory goes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, psutil.virtual_memory().available // _BYTES_PER_JOB))


class Runner:
    """Leaving its `with` block, for any reason, ends all work and all processes."""

    def __init__(self, workers: Workers, cache: Cache, jobs: int) -> None:
        self._workers, self._cache, self._threads = workers, cache, ThreadPoolExecutor(jobs)
        self.jobs = jobs

    @classmethod
    def local(cls, log: Path, jobs: int | None = None, cache: bool = True) -> Self:
        return cls.start(log, jobs, cache, None)

    @classmethod
    def start(cls, log: Path, jobs: int | None, cache: bool, scheduler: str | None) -> Self:
        """On the Dask cluster of `scheduler`, or else on this machine."""
        if jobs is not None and jobs < 1:
            raise InputError("--jobs must be at least 1")
        store = Cache(default_folder() if cache else None)
        if scheduler is None:
            jobs = jobs or default_jobs()
            return cls(LocalWorkers(jobs, log), store, jobs)
        if find_spec("distributed") is None:
            raise InputError("--scheduler needs Dask: install ethos-difftest with its `dask` extra")
        from difftest.harness.workers.cluster import ClusterWorkers

        cluster = ClusterWorkers(scheduler, log, fingerprint.of_everything)
        return cls(cluster, store, jobs or cluster.threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._workers.close()
        self._threads.shutdown()

    def submit(self, source: Source, settings: Settings) -> Future[Outcome]:
        return self._threads.submit(_finish, Case(source, settings, self._workers, self._cache))

    def some_legs(self, source: Source, settings: Settings, wanted: Collection[str]) -> dict[str, LegResult]:
        """Only the `wanted` legs, unjudged. The calling thread waits for them."""
        case = Case(source, replace(settings, reference="tflite" in wanted), self._workers, self._cache)
        return {name: timed.result for name, timed in case.legs([leg for leg in wanted if leg != "tflite"]).items()}

    def samples(self, source: Source, settings: Settings) -> Samples | None:
        return Case(source, replace(settings, reference=False), self._workers, self._cache).samples()

    def each(self, sources: Sequence[Source], settings: Settings) -> Iterator[Outcome]:
        """Outcomes as they finish. Users' models are all loaded first, so bad input is found before any result."""
        cases = [Case(source, settings, self._workers, self._cache) for source in sources]
        for loading in as_completed(self._threads.submit(case.load) for case in cases if not case.source_is_generated):
            loading.result()
        for finished in as_completed(self._threads.submit(_finish, case) for case in cases):
            yield finished.result()


def _finish(case: Case) -> Outcome:
    return assemble(case, case.legs())
