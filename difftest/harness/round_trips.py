"""Testing the importers: a generated model goes into each format, and is read back."""

import zlib
from collections.abc import Collection

from difftest.caching import fingerprint
from difftest.caching.cache import key
from difftest.frontends.sources import FactoryText, Loaded
from difftest.harness.intake import Model
from difftest.harness.jobs import Jobs
from difftest.legs.result import LegResult, blank_leg
from difftest.records.schema import Format
from difftest.workers import Done, Failure, Job

IMPORTS: dict[str, Format] = {"onnx_import": "onnx", "tflite_import": "tflite"}
_OPSETS = range(9, 21)
_SAMPLES = 4


def round_trips(model: Model, source: FactoryText, jobs: Jobs, wanted: Collection[str]) -> dict[str, LegResult]:
    """A model that cannot be written in a format has nothing to show about its importer."""

    def trip(kind: Format, loaded: Loaded) -> Done | Failure:
        batch = loaded.samples.fit.first(_SAMPLES)
        if kind == "onnx":
            opset = _OPSETS[zlib.crc32(source.text.encode()) % len(_OPSETS)]
            written = jobs.run(Job("torch", "difftest.legs.round_trip:as_onnx", (source, opset), title="export"))
        else:
            job = Job("tensorflow", "difftest.legs.twin:as_float_file", (loaded.graph, batch), title="convert")
            written = jobs.run(job)
        if isinstance(written, Failure) or written.value is None or loaded.unlifted:
            return Done(LegResult(blank_leg()), 0.0)
        arguments = written.value, kind, loaded.graph, batch
        read = jobs.run(Job("torch", "difftest.legs.round_trip:read_back", arguments, title="import"))
        if isinstance(read, Done):
            read.value.files[f"model.{kind}"] = written.value
        return read

    def result(kind: Format) -> LegResult:
        name = key(fingerprint.of_stage("round trip"), model.facts.digest, kind)
        return jobs.leg(name, model.then(lambda loaded: trip(kind, loaded))).result

    return {name: result(kind) for name, kind in IMPORTS.items() if name in wanted}
