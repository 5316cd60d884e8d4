"""The plan of an SDFG's whole reading, on which advice is worked out."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.site import BoundGraph
from copyplan.graph.graph import Graph
from copyplan.implementations.policies import choose
from copyplan.implementations.record import Lowering
from copyplan.model.nodes import Transfer
from copyplan.model.scopes import walk
from copyplan.plan import CopyChoice, Plan


def whole_plan(plan: Plan) -> Plan:
    """The same choices on `whole_program`. Only the copies that `plan` lowers get one."""
    graph = plan.graph.whole_program
    assert isinstance(graph, Graph)
    bound = BoundGraph(graph, {name: value for name, value in plan.symbols.items() if name in graph.symbols})
    lowered, choices = {choice.pointer for choice in plan.copies if choice.lowering}, []
    for node, scope in walk(graph.body):
        if isinstance(node, Transfer):
            site = bound.site(node, scope)
            # An indexed copy is one trip of a loop, which reads its entries itself and calls memcpy.
            options = replace(plan.options, policy="rules") if site.indexed else plan.options
            found = choose(site, options) if node.origin.pointer in lowered else None
            way = found if isinstance(found, Lowering) else None
            choices.append(CopyChoice(site, options, way, way.reason if way else "", way is not None))
    return Plan(graph, plan.policy, bound.symbols, tuple(choices), (), bound, plan.options)
