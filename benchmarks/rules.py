"""How each rule of the search is switched off, and the job that compiles a model without each in turn."""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

from difftest.legs.result import LegResult
from difftest.numerics.samples import Samples
from difftest.search.goals import Bounds
from difftest.settings import Settings

Switch = Callable[[], AbstractContextManager[Any]]


def _thresholds(**values: object) -> Switch:
    return lambda: patch.multiple("difftest.search.thresholds", **values)


def _step(name: str) -> Switch:
    def without() -> AbstractContextManager[Any]:
        from difftest.search import driver

        steps = {
            key: [x for x in getattr(driver, key) if x.name != name] for key in ("REWRITES", "REFINEMENTS", "TRADES")
        }
        return patch.multiple(driver, **steps)

    return without


def _one_policy() -> AbstractContextManager[Any]:
    from difftest.quantise.ranges import USUAL

    return patch("difftest.search.judge.POLICIES", {USUAL: 0.0})


_STEPS = (
    "careful rewrites",
    "leaving out a pass",
    "other forms of an operator",
    "less SRAM for Vela",
    "sharper rewrites",
    "another schedule",
    "even channels",
    "cheap 16-bit tensors",
    "fewer channels",
)
RULES: dict[str, Switch] = {name: _step(name) for name in _STEPS} | {
    "pool penalty": _thresholds(POOL_PENALTY=0),
    "noise of merged weights": _thresholds(SAME_NOISE_DB=1000),
    "aim above": _thresholds(AIM_ABOVE_DB=0),
    "aim near plain": _thresholds(AIM_BELOW_PLAIN_DB=1000),
    "range policies": _one_policy,
    "worth of a dB": _thresholds(WORTH_OF_A_DB=0),
    "worth of flash": _thresholds(WORTH_OF_FLASH=0),
    "shifted check": _thresholds(SHIFTED_SLACK_DB=1000),
    "least spent": _thresholds(LEAST_SPENT_DB=-1000),
}


def without_each(
    graph: Any, rules: Sequence[str], samples: Samples, settings: Settings, bounds: Bounds
) -> dict[str, LegResult]:
    """By the rule that is off, or "" for none. Most rules change nothing in most models, so each result is kept."""
    from difftest.ir.text import as_text
    from difftest.legs import tuned

    compile_candidate, compiled, results = tuned._with_own_quantiser, {}, {}

    def once(candidate: Any, *rest: Any) -> LegResult:
        model = candidate.model
        weights = [each.weight for each in model.filters.values()]
        key = hashlib.sha256(pickle.dumps((as_text(model.graph, model.encodings), weights))).digest(), candidate.target
        if key not in compiled:
            compiled[key] = compile_candidate(candidate, *rest)
        return compiled[key]

    with patch.object(tuned, "_with_own_quantiser", once):
        for rule in ("", *rules):
            with RULES[rule]() if rule else nullcontext():
                results[rule] = tuned.run(graph, samples, settings.target, settings.options, bounds)
    return results
