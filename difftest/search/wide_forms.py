"""Some forms of an operator can read only 8 bits. They are quick, but a model that needs 16 must not get them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from difftest.ir.graph import Graph, ancestors
from difftest.ir.node import Node
from difftest.passes.base import Candidate, Kind, Pass


def has_narrow_form(nodes: Iterable[Node]) -> bool:
    return any(node.request.narrow for node in nodes)


def without_narrow_forms(passes: Sequence[Pass]) -> list[Pass]:
    """Such a form stays where its pass has no other."""
    return [_widenable(each) if each.kind is Kind.LEGALISES else each for each in passes]


def _widenable(each: Pass) -> Pass:
    def rule(node: Node, graph: Graph) -> Sequence[Candidate]:
        def is_narrow(form: Candidate) -> bool:
            return isinstance(form, Node) and has_narrow_form(ancestors([form], stop=graph.users.__contains__))

        forms = each.rule(node, graph)
        return [form for form in forms if not is_narrow(form)] or forms

    return replace(each, rule=rule)
