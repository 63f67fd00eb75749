"""The job that prices changes to a model, and to its target."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from difftest.adapt.integer_inputs import with_bytes_converted
from difftest.advice.model_changes import Program, priced_changes
from difftest.backends.vela_pool import VELA, Priced
from difftest.ir.graph import Graph
from difftest.ir.layout import cancel_transposes, channels_last
from difftest.legs.result import LegResult
from difftest.records.schema import Advice, Runtime
from difftest.search.goals import Bounds
from difftest.support import stage
from difftest.targets.runtimes import RUNTIMES
from difftest.targets.target import TARGETS, Target

_ALL_IN_SRAM = "Sram_Only"


def run(
    graph: Graph | None, keeps_layout: bool, tuned: LegResult, target: Target, bounds: Bounds, runtime: Runtime
) -> list[Advice]:
    stage.enter("advice")
    known, of_model = Program(tuned.leg["layers"], tuned.leg["passes"], tuned.weight_peaks), []
    if graph is not None:
        graph = with_bytes_converted((cancel_transposes if keeps_layout else channels_last)(graph), target.npu)
        of_model = priced_changes(graph, known, target, bounds)
    tosa = [data for name, data in tuned.files.items() if name.endswith(".tosa")]
    return [*_best_first(of_model), *_best_first(list(_of_targets(tosa, target, runtime)))]


def _best_first(found: list[Advice]) -> list[Advice]:
    return sorted(found, key=lambda each: -each["cycles_saved"])


def _others(target: Target) -> Iterator[tuple[Any, str, list[int], Target]]:
    for macs in (2 * target.macs, target.macs // 2):
        if (name := f"{target.name.rpartition('-')[0]}-{macs}") in TARGETS:
            yield "macs", f"an {name}", [macs], replace(target, name=name)
    if not target.has_constants_in_ram and f"[Memory_Mode.{_ALL_IN_SRAM}]" in target.config_text:
        yield (
            "memory",
            f"the weights in SRAM (--memory-mode {_ALL_IN_SRAM})",
            [],
            replace(target, memory_mode=_ALL_IN_SRAM),
        )


def _of_targets(tosa: list[bytes], target: Target, runtime: Runtime) -> Iterator[Advice]:
    """The very same program, through Vela for another board."""

    def totals(board: Target) -> tuple[int, int, int] | None:
        parts = [price for price in VELA.prices([(each, board) for each in tosa]) if isinstance(price, Priced)]
        if not parts or len(parts) < len(tosa):
            return None
        scratch, sram = max(each.scratch_bytes for each in parts), max(each.sram_bytes for each in parts)
        file = sum(each.npu_bytes for each in parts) + RUNTIMES[runtime].container_bytes
        cycles, stream = sum(each.cycles for each in parts), sum(each.stream_cycles for each in parts)
        return cycles, stream, board.ram_bytes(scratch, sram, file)

    before = totals(target)
    for kind, words, to, other in _others(target):
        stage.note(f"pricing {words}")
        if before and (after := totals(other)):
            cycles, stream, ram = (old - new for old, new in zip(before, after, strict=True))
            yield {
                "kind": kind,
                "module": "",
                "source": "",
                "change": words,
                "to": to,
                "cycles_saved": cycles,
                "stream_cycles_saved": stream,
                "flash_bytes_saved": 0,
                "ram_bytes_saved": ram,
            }
