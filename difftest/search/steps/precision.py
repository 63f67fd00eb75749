"""Winning accuracy: evened channels, inputs and logarithms in a better form, and 16-bit tensors."""

from collections.abc import Iterator, Sequence

from difftest.adapt.even_channels import evened
from difftest.adapt.widen import Choice, choices, widened
from difftest.ir.batches import inputs_for
from difftest.quantise.batches import sensitivity_on
from difftest.quantise.ranges import EXTREMES, USUAL
from difftest.search import thresholds
from difftest.search.context import Search, Step
from difftest.search.effort import affordable, running_seconds
from difftest.search.judge import Candidate
from difftest.search.steps import rewrite
from difftest.search.wide_forms import has_narrow_form, without_narrow_forms
from difftest.support import stage

_SENSITIVITY_SAMPLES, _SENSITIVITY_SECONDS = 32, 0.5
_BISECTED_PARTS = 24  # The bisection ends when it knows the count of tensors to within one such part.
_LEAST_GAIN_DB = 1.0  # from all that can be widened, or it is the weights that set the accuracy


def _is_short(search: Search, best: Candidate) -> bool:
    return any(search.objective.shortfall(best.accuracy)) and not best.graph.came_quantised


def _evened(search: Search, best: Candidate) -> Iterator[Candidate]:
    is_wanted = _is_short(search, best) or (search.samples.are_real and not best.graph.came_quantised)
    if not is_wanted or "even_channels" in search.options.disabled:
        return
    search.effort.spend(running_seconds(best.graph, search.judge.varied))
    if (graph := evened(best.graph, inputs_for(best.graph, search.judge.varied))) is not best.graph:
        # A channel that fills its range has no room left for data unlike the samples, so this counts as a fit.
        yield search.judge.evaluate(graph, best.target, best.journal, fitted_from=best).after(best, "even_channels")


def _repaired(search: Search, best: Candidate) -> Iterator[Candidate]:
    """From the start again, with the rewrites that only a poorly served model needs, and in forms that can widen."""
    if not _is_short(search, best) and "widen" not in best.journal.kept:
        return
    graph, journal, passes = search.start, search.journal.copy(), without_narrow_forms(search.passes)
    for name in ("log_ranges", "standard_inputs") if search.options.precision == "auto" else ("log_ranges",):
        graph = rewrite.adapted(graph, name, search.samples, search.options, journal)
    near_journal = journal.copy()
    if (near := rewrite.adapted(graph, "magnitudes", search.samples, search.options, near_journal)) is not graph:
        search.judge.allow(near)
        yield search.improved(rewrite.quickly(search, near, near_journal, passes=passes), [EVEN, WIDEN])
    if graph is not search.start or has_narrow_form(best.graph.nodes):
        yield search.improved(rewrite.quickly(search, graph, journal, passes=passes), [EVEN, WIDEN])


def _ranked(search: Search, best: Candidate, ports: bool) -> list[Choice]:
    """By the noise that each takes away for its cycles and RAM."""
    batch = affordable(best.graph, search.samples.fit, _SENSITIVITY_SECONDS).first(_SENSITIVITY_SAMPLES)
    search.effort.spend(4 * running_seconds(best.graph, batch))
    noise = sensitivity_on(best.model, batch, search.samples.slices).rounding
    return sorted(choices(best.model.graph, noise, ports), key=lambda each: -each.noise / each.price)


def _with_wide(search: Search, narrow: Candidate, chosen: Sequence[Choice], ports: bool) -> Candidate:
    # As rounding falls, what counts is the clipping of values that no sample has, and bare extremes leave them no room.
    policy = USUAL if narrow.model.policy == EXTREMES else narrow.model.policy
    made = search.judge.evaluate(widened(narrow.graph, chosen, ports), narrow.target, narrow.journal, policy)
    return made.after(narrow, "widen", [node for each in chosen for node in each.nodes], len(chosen))


def _fewest_wide(search: Search, narrow: Candidate) -> Iterator[Candidate]:
    """All that can be widened shows what is within reach. Then the fewest that reach it are looked for."""
    if not _is_short(search, narrow) or "widen" in search.options.disabled:
        return
    ports, shortfall = search.options.precision != "int8", search.objective.shortfall
    with search.effort.regardless(search.rank(narrow).is_unusable):
        if not (order := _ranked(search, narrow, ports)):
            return
        widest = _with_wide(search, narrow, order, ports)
    reach, now = shortfall(widest.accuracy), shortfall(narrow.accuracy)
    gains = widest.accuracy.weakest_db >= narrow.accuracy.weakest_db + _LEAST_GAIN_DB
    if reach >= now or (reach[:2] == now[:2] and any(reach) and not gains):
        return
    yield widest

    def trial(chosen: Sequence[Choice]) -> Candidate | None:
        nonlocal reach
        stage.note(f"trying {len(chosen)} of {len(order)} tensors")
        made = _with_wide(search, narrow, chosen, ports)
        reach = min(reach, shortfall(made.accuracy))
        return made if shortfall(made.accuracy) == reach else None

    # Most often a few are enough, so the count is bisected by its logarithm.
    low, high = 0, len(order)
    while high - low > max(1, high // _BISECTED_PARTS):
        middle = min(max(round((max(low, 1) * high) ** 0.5), low + 1), high - 1)
        if made := trial(order[:middle]):
            high = middle
            yield made
        else:
            low = middle
    chosen = order[:high]
    for spare in sorted(chosen[:-1], key=lambda each: each.noise / each.price**2):
        if made := trial(others := [each for each in chosen if each is not spare]):
            chosen = others
            yield made


def cheaply_widened(search: Search, best: Candidate) -> Iterator[Candidate]:
    """Where a tensor is tiny, or its reader waits for flash anyway, 16 bits win accuracy for next to nothing."""
    if not search.samples.are_real or best.graph.came_quantised or "widen" in search.options.disabled:
        return
    old, chosen = best.evaluation.cost, _ranked(search, best, ports=False)
    while chosen:
        [new] = search.pricer.costs([widened(best.graph, chosen, ports=False)], best.target)
        is_small = new.sram_bytes <= max(old.sram_bytes * thresholds.CHEAP, old.sram_bytes + thresholds.CHEAP_BYTES)
        if not new.fault and is_small and new.time <= old.time * thresholds.CHEAP:
            yield _with_wide(search, best, chosen, ports=False)
            return
        chosen = chosen[: len(chosen) // 2]


EVEN = Step("even channels", _evened, 40, time_share=0.4)
WIDEN = Step("16-bit tensors", _fewest_wide, 60)
REPAIR = Step("inputs and logarithms", _repaired, 60)
