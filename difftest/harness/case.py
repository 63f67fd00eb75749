"""One model through its stages, each of them cached on its own inputs."""

import copy
import hashlib
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from difftest.errors import InputError
from difftest.frontends.sources import Data, Factory, FactoryText, Facts, Loaded, Source
from difftest.harness import fingerprint, verdict
from difftest.harness.cache import Cache, key
from difftest.harness.legs.result import LegResult, failed
from difftest.harness.settings import Settings
from difftest.harness.workers import Done, Failure, Job, Kind, Workers
from difftest.models import Pair
from difftest.numerics.samples import Batch, Samples

_TFLITE = "difftest.harness.legs.tflite:run"
_STOCK_ELSEWHERE = "difftest.harness.legs.stock_elsewhere:compile_there"
# About what a second process takes to import ExecuTorch. A stock compile that ends sooner is waited for.
_STOCK_HEAD_START_SECONDS = 15
# Such an error says more about the machine than about the model.
_PASSING = ("MemoryError", "OSError", "ImportError", "ModuleNotFoundError")


@dataclass(frozen=True)
class Timed:
    result: LegResult
    seconds: float = 0.0
    cached: bool = False


class Case:
    """Call `load`, then `legs`. Samples are read from the cache only if some leg has to be compiled."""

    def __init__(self, source: Source, settings: Settings, workers: Workers, cache: Cache) -> None:
        self.source, self.settings, self._workers, self._cache = source, settings, workers, cache
        self.facts: Facts | None = None
        self._failure: Failure | None = None
        self._loaded: Loaded | None = None
        self._sample: Batch | None = None
        # What a user's model reads cannot be known, so it is always loaded, and its legs are keyed on its content.
        self._key = None
        if isinstance(source, Pair):
            described = (source.generator, source.inputs, source.params)
            self._key = key(fingerprint.of_stage("load"), fingerprint.of_generators(), described)
        elif isinstance(source, FactoryText) and settings.data == Data():
            self._key = key(fingerprint.of_stage("load"), source.text, source.function)

    def load(self) -> None:
        """A user's model that cannot be loaded is an InputError. For a generated one, that is its legs' result."""
        if self.facts is None and self._failure is None:
            self.facts = self._cache.get(self._key) if self._key else None
            if self.facts is None:
                self._load()

    def legs(self, wanted: Collection[str] = ("stock", "tuned")) -> dict[str, Timed]:
        """The `wanted` ExecuTorch legs, and the TFLite leg if the settings have one."""
        self.load()
        names = ["tflite"] * self.settings.reference + list(wanted)
        if self._failure is not None:
            return dict.fromkeys(names, Timed(_as_result(self._failure)))
        settings, legs = self.settings, {}
        file = None if settings.tflite is None else settings.tflite.read_bytes()
        tflite_key = self._leg_key("tflite", settings.options.keep_io, file and hashlib.sha256(file).hexdigest())
        stock_key = self._leg_key("stock")
        tflite, stock = self._cached(tflite_key) if settings.reference else None, self._cached(stock_key)

        reference = None
        if settings.reference and tflite is None:
            self._workers.warm(self._tflite_job())
            reference = self._reference_job(file)
        beside = ThreadPoolExecutor(1)
        try:
            pending = None
            if "stock" in wanted:
                pending = stock or beside.submit(self._stored, stock_key, *self._stock_jobs())
            if reference is not None:
                tflite = self._stored(tflite_key, reference)
            if tflite is not None:
                legs["tflite"] = self._usable(tflite)
            tuned = self._tuned(tflite, pending) if "tuned" in wanted else None
            if pending is not None:
                legs["stock"] = pending if isinstance(pending, Timed) else pending.result()
            if tuned is not None:
                legs["tuned"] = tuned
        finally:
            beside.shutdown(wait=False)
        self._loaded = None
        return legs

    def samples(self) -> Samples | None:
        """None if the model cannot be loaded."""
        self.load()
        loaded = self._failure or self._model()
        return None if isinstance(loaded, Failure) else loaded.samples

    def on_sample(self, title: str, function: str, *arguments: Any) -> Any:
        """The cached value of a torch job that gets `arguments` and one held-out sample's inputs, or its Failure."""
        assert self.facts is not None
        name = key(function, fingerprint.of_stage("stock"), self.facts.digest, arguments)
        if (value := self._cache.get(name)) is not None:
            return value
        if self._sample is None and isinstance(failure := self._model(), Failure):
            return failure
        assert self._sample is not None
        outcome = self._run(self._job(title, "torch", function, *arguments, self._sample.inputs))
        if isinstance(outcome, Failure):
            return outcome
        self._cache.put(name, outcome.value)
        return outcome.value

    def _tuned(self, tflite: Timed | None, stock: Timed | Future[Timed] | None) -> Timed:
        settings = self.settings
        bounds = verdict.bounds(tflite.result if tflite else None, settings.sram_budget, settings.flash_budget)
        name = self._leg_key("tuned", settings.options, bounds)
        if cached := self._cached(name):
            return cached
        if isinstance(stock, Future) and settings.toolchain is None:
            wait([stock], _STOCK_HEAD_START_SECONDS)
        return self._stored(name, self._torch_job("tuned", settings.options, bounds))

    def _load(self) -> None:
        if self.settings.reference:
            self._workers.warm(self._tflite_job())
        outcome = self._run(self._job("load", "torch", "difftest.frontends.load:load", self.source, self.settings.data))
        if isinstance(outcome, Failure):
            if not self.source_is_generated:
                raise InputError(f"{self.source.name} could not be loaded: {outcome.message}")
            self._failure = outcome
            return
        self._loaded, self.facts = outcome.value, outcome.value.facts
        self._keep_sample(outcome.value)
        if self._key:
            self._cache.put(key(self._key, "samples"), self._loaded)
            self._cache.put(self._key, self.facts)

    @property
    def source_is_generated(self) -> bool:
        return isinstance(self.source, Pair) or self.source.is_generated

    def _keep_sample(self, loaded: Loaded) -> None:
        # A copy, since a view would keep all the samples alive.
        self._sample = self._sample or copy.deepcopy(loaded.samples.evaluation.first(1))

    def _with_model(self, make: Callable[[Loaded], Job | Failure]) -> Job | Failure:
        loaded = self._model()
        return loaded if isinstance(loaded, Failure) else make(loaded)

    def _model(self) -> Loaded | Failure:
        if self._loaded is None and self._key:
            self._loaded = self._cache.get(key(self._key, "samples"))
        if self._loaded is None and self._failure is None:
            self._load()
        if self._loaded is None:
            assert self._failure is not None
            return self._failure
        self._keep_sample(self._loaded)
        return self._loaded

    def _on_program(self, title: str, module: str, loaded: Loaded, *arguments: Any) -> Job:
        job = self._job(title, "torch", "difftest.frontends.load:call", f"{module}:run", loaded.handle, *arguments)
        return replace(job, imports=(module,))

    def _torch_job(self, leg: str, *arguments: Any) -> Job | Failure:
        target = self.settings.target
        return self._with_model(
            lambda loaded: self._on_program(
                leg, f"difftest.harness.legs.{leg}", loaded, loaded.samples, target, *arguments
            )
        )

    def _stock_jobs(self) -> tuple[Job | Failure, Callable[[Any], Job] | None]:
        """In another toolchain the leg takes two jobs: the second scores what the first compiled."""
        if self.settings.toolchain is None:
            return self._torch_job("stock"), None
        loaded, target = self._model(), self.settings.target
        if isinstance(loaded, Failure):
            return loaded, None
        # An older PyTorch may not read the saved program, and then the factory is called there.
        sources = [loaded.handle.source, *([self.source] if isinstance(self.source, Factory) else [])]
        first = self._job("stock", "torch", _STOCK_ELSEWHERE, sources, loaded.samples, target)
        return replace(first, toolchain=self.settings.toolchain), lambda compiled: self._job(
            "score stock", "torch", "difftest.harness.legs.stock:score_compiled", compiled, loaded.samples, target
        )

    def _tflite_job(self, *arguments: Any) -> Job:
        job = self._job("tflite", "tensorflow", _TFLITE, *arguments)
        return replace(job, toolchain=self.settings.toolchain_of("tflite"))

    def _reference_job(self, file: bytes | None) -> Job | Failure:
        def make(loaded: Loaded) -> Job | Failure:
            model: Any = file
            if file is None:
                keep_io = self.settings.options.keep_io
                lifted = self._run(self._on_program("lift", "difftest.harness.legs.twin_graph", loaded, keep_io))
                if isinstance(lifted, Failure):
                    return replace(lifted, repeatable=lifted.repeatable or lifted.message.startswith("Unliftable"))
                model = lifted.value
            return self._tflite_job(model, loaded.samples, self.settings.target)

        return self._with_model(make)

    def _usable(self, tflite: Timed) -> Timed:
        leg = tflite.result.leg
        if leg["error"] and leg["stage"] == "read":
            raise InputError(f"{self.settings.tflite} cannot be the reference: {leg['error']}")
        return tflite

    def _job(self, title: str, kind: Kind, function: str, *arguments: Any) -> Job:
        return Job(kind, function, arguments, title=f"{self.source.name}: {title}")

    def _run(self, job: Job) -> Done | Failure:
        return self._workers.run(job, self.settings.timeout)

    def _leg_key(self, leg: str, *inputs: object) -> str:
        assert self.facts is not None
        if toolchain := self.settings.toolchain_of(leg):
            inputs = (*inputs, toolchain.digest, leg == "stock" and fingerprint.of_stage("stock elsewhere"))
        return key(fingerprint.of_stage(leg), self.facts.digest, self.settings.target.fingerprint(), inputs)

    def _cached(self, name: str) -> Timed | None:
        entry = self._cache.get(name)
        return None if entry is None else Timed(*entry, cached=True)  # type: ignore[misc]

    def _stored(self, name: str, job: Job | Failure, then: Callable[[Any], Job] | None = None) -> Timed:
        outcome = job if isinstance(job, Failure) else self._run(job)
        if then and isinstance(outcome, Done) and not isinstance(outcome.value, LegResult):
            second = self._run(then(outcome.value))
            outcome = replace(second, seconds=outcome.seconds + second.seconds)
        if isinstance(outcome, Failure):
            result, repeatable = _as_result(outcome), outcome.repeatable
        else:
            result, repeatable = outcome.value, not (outcome.value.leg["error"] or "").startswith(_PASSING)
        if repeatable:
            self._cache.put(name, (result, outcome.seconds))
        return Timed(result, outcome.seconds)


def _as_result(failure: Failure) -> LegResult:
    return failed(failure.stage, failure.message, failure.symptom)
