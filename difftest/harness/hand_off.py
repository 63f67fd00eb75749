"""The C header of a model's folder. Its self-test runs in a worker, since CPU operators need torch's kernels."""

import hashlib

from difftest.cache import key
from difftest.harness import fingerprint
from difftest.harness.case import Case
from difftest.harness.outcome import Outcome
from difftest.intake.sources import Loaded
from difftest.record import Io
from difftest.report import header
from difftest.report.header import SelfTest
from difftest.workers import Failure, Job


def header_for(outcome: Outcome) -> dict[str, bytes]:
    """The header by its file name. Where a program gets none, a note in the record says why."""
    record, files = outcome.record, outcome.files
    tuned, io = record["legs"]["tuned"], record["io"]
    if outcome.case is None or io is None or "model.pte" not in files:
        return {}
    if tuned["wrong"]:
        record["notes"].append(f"There is no {header.FILE}, since its self-test would pass a wrong program.")
        return {}
    tosa = None
    if tuned["executed_by"] != "u55":
        tosa = [files[f"delegate-{index}.tosa"] for index in range(tuned["partitions"] or 0)]
    test = _self_test(outcome.case, files["model.pte"], tosa, io)
    if isinstance(test, Failure):
        record["notes"].append(f"There is no {header.FILE}, since its self-test could not be made: {test.message}")
        return {}
    return {header.FILE: header.render(record, files["model.pte"], test).encode()}


def _self_test(case: Case, pte: bytes, tosa: list[bytes] | None, io: Io) -> SelfTest | Failure:
    def job(loaded: Loaded) -> Job:
        sample = loaded.samples.evaluation.first(1).inputs
        return case._job("self-test", "torch", "difftest.harness.self_test:run", pte, tosa, io, sample)

    assert case.facts is not None
    program = hashlib.sha256(pte).hexdigest()
    name = key("self-test", fingerprint.of_stage("stock"), case.facts.digest, program, repr(io), tosa is None)
    if (made := case._cache.get(name)) is None:
        prepared = case._with_model(job)
        outcome = prepared if isinstance(prepared, Failure) else case._run(prepared)
        if isinstance(outcome, Failure):
            return outcome
        made = outcome.value
        case._cache.put(name, made)
    return SelfTest(*made)
