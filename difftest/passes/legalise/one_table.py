"""Any function of one tensor, however many operators spell it, as one lookup table.

Identity: a chain of elementwise operators with scalar constants is a function of one int8 value, which has 256 cases.

Cause: both flows run and round each step apart, and leave on the CPU the ones that need a comparison, such as sign or
`where(x > 0, x, 0.1 * x)`.
"""

from difftest.ir import build
from difftest.ir.graph import BINARY, COMPARISONS, UNARY, Graph, Node, ancestors
from difftest.passes.base import Kind, rewrite
from difftest.passes.optimise.fold_scales import as_affine
from difftest.targets.legality import ARITHMETIC, SELECTING, TABLES

_ELEMENTWISE = UNARY | BINARY | COMPARISONS | {"where", "cast"}


@rewrite(Kind.LOWERS, "makes a function of one tensor a single lookup table")
def PASS(node: Node, graph: Graph) -> list[Node]:
    if node.dtype != "float32" or (source := _source(node, graph)) is None:
        return []
    if (
        (user := graph.only_user(node)) is not None
        and user.dtype == "float32"
        and _source(user, graph) not in (None, node)
    ):
        return []  # It is part of a longer function.
    steps = [step for step in ancestors([node], stop=lambda each: each is source) if step.op != "const"]
    if all(map(as_affine, steps)) or (len(steps) == 1 and node.op in ARITHMETIC | TABLES | SELECTING):
        return []
    scalars = {source: Node("input", (), ())}
    for step in ancestors([node], stop=lambda each: each is source):
        scalars[step] = (
            build.reshape(step, ()) if step.op == "const" else step.resized((), *(scalars[x] for x in step.inputs))
        )
    return [build.unary("table", source, steps=tuple(scalars.values()))]


def _source(node: Node, graph: Graph) -> Node | None:
    """The earliest tensor of which `node` is a function, with no step in between that is needed elsewhere."""
    inside: set[Node] = set()
    edge, source = {node}, None

    def joins(step: Node) -> bool:
        private = step is node or (step not in graph.outputs and inside.issuperset(graph.users[step]))
        uniform = all(x.size == 1 if x.op == "const" else x.shape == node.shape for x in step.inputs)
        # A hint marks a step that another pass made for its encoding; the same goes for a plain copy.
        is_copy = step.op in ("maximum", "minimum") and any(
            x.op == "const" and abs(x["value"]).max() == float("inf") for x in step.inputs
        )
        return step.op in _ELEMENTWISE and private and uniform and not is_copy and set(step.hints) <= {"explicit"}

    while (step := next(filter(joins, edge), None)) is not None:
        inside.add(step)
        edge = edge - {step} | {x for x in step.inputs if x.op != "const"}
        if len(edge) == 1 and (only := next(iter(edge))).dtype == "float32":
            source = only
    return source
