"""The steps of the search, in their order."""

from collections.abc import Iterator
from dataclasses import replace

from difftest.adapt.integer_inputs import with_32_bit_indices, with_bytes_converted
from difftest.ir.batches import inputs_for
from difftest.ir.feedback import has_feedback
from difftest.ir.graph import Graph
from difftest.ir.layout import cancel_transposes
from difftest.ir.text import content_key
from difftest.numerics.samples import SearchSamples
from difftest.passes import PASSES
from difftest.passes.base import Kind
from difftest.quantise.given import has_all_ranges
from difftest.quantise.open_ranges import with_open_ranges
from difftest.search import thresholds
from difftest.search.context import Search, Step
from difftest.search.effort import Effort
from difftest.search.goals import Bounds, Options
from difftest.search.journal import Journal
from difftest.search.judge import Candidate
from difftest.search.objective import Fault, Objective
from difftest.search.steps import forms, order, precision, prune, rewrite, tiles, weights
from difftest.search.wide_forms import without_narrow_forms
from difftest.targets.target import Target

REWRITES = [
    Step("careful rewrites", rewrite.carefully, 25, time_share=0.3),
    Step("leaving out a pass", rewrite.without_a_pass, 15, time_share=0.3),
    Step("other forms of an operator", rewrite.with_another_form, 15, time_share=0.3),
    Step("less SRAM for Vela", rewrite.with_less_sram, 15, time_share=0.3),
    Step("sharper rewrites", rewrite.sharpened, 15, time_share=0.3),
]
REFINEMENTS = [
    precision.EVEN,
    precision.WIDEN,
    precision.REPAIR,
    Step("another schedule", rewrite.rescheduled, 15),
    Step("tiles", tiles.tiled_to_fit, 240),
]
TRADES = [
    Step("cheap 16-bit tensors", precision.cheaply_widened, 15),
    Step("coarser weights", weights.coarser, 80),
    Step("faster forms of weights", forms.faster_forms, 80),
    Step("fewer channels", prune.fewer_channels, 80),
]


def start(
    graph: Graph,
    samples: SearchSamples,
    target: Target,
    options: Options,
    bounds: Bounds,
    time_limit: float | None = None,
) -> Search:
    effort, disabled, journal = Effort(options.effort, time_limit), set(options.disabled), Journal()
    capabilities = target.npu.capabilities
    if options.keep_io:
        disabled.add("channels_last_io")
    if graph.keeps_roundings:
        disabled.add("sums_by_convolution")  # Its two weights only come near the ratio of the model's scales.
    graph = replace(graph, states=samples.fit.loop.pairs if samples.fit.loop else ())
    if capabilities.gathers and disabled.isdisjoint(("integer_inputs", "native_operators")):
        graph = with_32_bit_indices(graph)
    graph = cancel_transposes(rewrite.adapted(graph, "integer_inputs", samples, options, journal))
    graph = with_bytes_converted(with_open_ranges(graph, inputs_for(graph, samples.fit)), target.npu)
    may_change_weights = samples.are_real and not graph.came_quantised and "coarse_weights" not in disabled
    objective = Objective(options, bounds, samples.task, samples.report_draws)
    objective = replace(objective, may_change_weights=may_change_weights, keeps_reference_ranges=has_all_ranges(graph))
    passes = [each.given(capabilities) for each in PASSES if each.name not in disabled]
    if _is_wide(graph, options):
        passes = without_narrow_forms(passes)
    return Search(graph, journal, passes, samples, target, objective, effort)


def _is_wide(graph: Graph, options: Options) -> bool:
    if graph.came_quantised:
        return any(node.request.encoding and node.request.encoding.bits == 16 for node in graph.nodes)
    return options.precision == "int16"


def candidates(search: Search) -> Iterator[Candidate]:
    """The best first. A later one is only worked out if the earlier ones did not compile to what they promised."""
    seen: set[bytes] = set()
    for rewritten in _rewritten(search):
        if rewritten.evaluation.cost.fault is not Fault.WRONG and content_key(rewritten.graph) not in seen:
            seen.add(content_key(rewritten.graph))
            if search.options.runtime == "c" and rewritten.evaluation.cost.cpu_ops:
                yield rewritten  # It will be refused, so nobody should wait for it to be refined.
                continue
            good_db = _good_db(search, rewritten)
            search.judge.objective = replace(search.objective, good_db=good_db)
            search.proposed.clear()
            search.form_trials.clear()
            refined = search.improved(order.in_best_order(search, rewritten), REFINEMENTS)
            if search.objective.may_change_weights:  # What was won beyond need may then be spent.
                search.judge.objective = replace(search.objective, good_db=min(good_db, thresholds.LEAST_SPENT_DB))
            yield search.improved(refined, TRADES)


def _rewritten(search: Search) -> Iterator[Candidate]:
    first = rewrite.quickly(search, search.start, search.journal)
    search.improved(first, REWRITES)
    yield from sorted([first, *search.proposed], key=search.rank)
    yield rewrite.quickly(search, search.start, search.journal, kinds=[Kind.FOLDS])


def _good_db(search: Search, rewritten: Candidate) -> float:
    """What each slice should have. Where int8 serves a model poorly, 16 bits are worth more than just enough."""
    poor, good = thresholds.POOR_DB, thresholds.GOOD_DB
    if has_feedback(search.start):
        poor, good = thresholds.POOR_WITH_STATE_DB, thresholds.GOOD_WITH_STATE_DB
    return good if rewritten.accuracy.weakest_db < poor else poor
