"""What graphs cost on the NPU, by Vela's figures for their sketches."""

from collections.abc import Callable, Sequence

from difftest.backends.sketch import sketch
from difftest.backends.vela_pool import VELA, Crashed, Priced, Ticket
from difftest.ir import ops
from difftest.ir.graph import Graph
from difftest.ir.text import content_key
from difftest.passes.base import Pass
from difftest.passes.required import legalised
from difftest.quantise.calibrate import Quantised
from difftest.quantise.nominal import nominal
from difftest.quantise.widths import bits_of
from difftest.search.effort import Effort, pricing_seconds
from difftest.search.goals import Options
from difftest.search.objective import Cost, Fault
from difftest.targets.legality import is_primitive
from difftest.targets.runtimes import Ends, estimate
from difftest.targets.target import Target

Pending = Callable[[], Cost]  # waits for Vela
_LARGE_NODES = 600  # From about here, Vela may take longer to choose addresses than to do all the rest.


class Pricer:
    def __init__(self, passes: Sequence[Pass], options: Options | None = None, effort: Effort | None = None) -> None:
        self._passes, self._options, self.effort = passes, options or Options(), effort or Effort()
        self._known: dict[tuple[bytes, Target], Pending] = {}
        self.crashes: list[Crashed] = []

    def costs(self, graphs: Sequence[Graph], target: Target, key: Callable[[Graph], bytes] = content_key) -> list[Cost]:
        """All at once. Graphs with the same `key` cost one call of Vela between them."""
        return [pending() for pending in [self.start(graph, target, key) for graph in graphs]]

    def start(self, graph: Graph, target: Target, key: Callable[[Graph], bytes] = content_key) -> Pending:
        if (name := (key(graph), target)) not in self._known:
            self._known[name] = self.start_quantised(nominal(legalised(graph, self._passes)), target)
        return self._known[name]

    def start_quantised(self, model: Quantised, target: Target) -> Pending:
        graph = model.graph
        self.effort.spend(pricing_seconds(graph))
        cpu_ops = sum(not is_primitive(node) and not isinstance(node, ops.Reshape) for node in graph.nodes)
        if (tosa := sketch(model)) is None:
            return lambda: Cost(cpu_ops)
        pooled = sum(node.inputs[0].size for node in graph.nodes if isinstance(node, ops.AvgPool))
        ticket, ends = VELA.submit(tosa, target, len(graph.nodes) > _LARGE_NODES), self._ends(graph)
        return lambda: self._cost(ticket, target, cpu_ops, ends)._replace(pooled_values=pooled)

    def _cost(self, ticket: Ticket, target: Target, cpu_ops: int, ends: Ends) -> Cost:
        price = VELA.result(ticket)
        if isinstance(price, Crashed) and price not in self.crashes:
            self.crashes.append(price)
        if not isinstance(price, Priced):
            return Cost(cpu_ops, fault=Fault.NO_PROGRAM)
        footprint = estimate(self._options.runtime, price.npu_bytes, price.scratch_bytes, ends)
        sizes = price.sram_bytes, footprint.ram_bytes(target, price.sram_bytes), footprint.file_bytes
        cost = Cost(cpu_ops, price.cycles, *sizes, price.stream_cycles, npu_bytes=price.npu_bytes)
        if price.edited_cycles is None or "drop_copies" in self._options.disabled:
            return cost
        return cost._replace(dropped_cycles=max(price.stream_cycles - price.edited_cycles, 0))

    def ram_beside_npu(self, graph: Graph) -> int:
        """What the runtime needs for the graph, whatever Vela makes of it."""
        footprint = estimate(self._options.runtime, 0, 0, self._ends(graph))
        return footprint.scratch_bytes + footprint.planned_bytes + footprint.runtime_bytes

    def _ends(self, graph: Graph) -> Ends:
        bits = bits_of(graph)
        sizes = [node.size * bits[node] // 8 for node in (*graph.inputs, *graph.outputs)]
        return Ends(sizes, [sizes[state] for state, _ in graph.states], not self._options.unplanned_io)
