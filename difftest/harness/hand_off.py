"""The C header of a model's folder. Its self-test runs in a worker, since CPU operators need torch's kernels."""

from difftest.harness.outcome import Outcome
from difftest.harness.workers import Failure
from difftest.report import header
from difftest.report.header import SelfTest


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
    test = outcome.case.on_sample("self-test", "difftest.harness.self_test:run", files["model.pte"], tosa, io)
    if isinstance(test, Failure):
        record["notes"].append(f"There is no {header.FILE}, since its self-test could not be made: {test.message}")
        return {}
    return {header.FILE: header.render(record, files["model.pte"], SelfTest(*test)).encode()}
