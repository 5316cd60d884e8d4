"""Collapsing loops: the independent trips of a copy whose ends move by fixed strides are one copy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from copyplan.analysis.dependences import assumed_apart
from copyplan.analysis.distribution import distributed
from copyplan.analysis.loop_nests import Nest, affine_loops, host_loop, nest_of, ordered_loops
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Map, Node, Transfer
from copyplan.model.scopes import Scope
from copyplan.passes.optimize.versions import Replacement, with_graph
from copyplan.plan import Plan


@dataclass(frozen=True)
class CollapseLoops:
    """Gives the copies of a host loop a loop each, and makes axes of the loops that can be.

    Independent trips that are left stand in a map of their own, which `BatchCopies` takes.
    """

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Plan:
        """The plan with its loops collapsed."""
        running, top = plan.running, Scope()
        collapser, body, apart = _Collapser(running), list[Node](), []
        for node in running.graph.body:
            parts = distributed(running.bound, node, top, running.worth_lifting, running.strips_of)
            new = [collapser.node(part, top) for part in parts]
            if new[0] is not node:
                apart.append(assumed_apart(running.graph, [node]))
            body += new
        if not apart:
            return plan
        graph = replace(running.graph, body=tuple(body))
        return with_graph(plan, graph, apart, collapser.replaced, frozenset(collapser.collapsed))


class _Collapser:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.bound = plan, plan.bound
        self.collapsed: list[Map] = []
        self.replaced: dict[Transfer, Replacement] = {}

    def node(self, node: Node, scope: Scope) -> Node:
        """It stays the same object unless something in it changes."""
        if (loop := host_loop(self.bound, node, scope)) is None:
            return node
        nest = nest_of(self.bound, loop, scope)
        if nest and all(self.plan.worth_lifting(each, [nest.copy])[0] for each in nest.maps):
            return self._nest(nest, scope)
        body = tuple(self.node(child, scope.enter(loop)) for child in loop.body)
        return loop if all(a is b for a, b in zip(body, loop.body, strict=True)) else replace(loop, body=body)

    def _nest(self, nest: Nest, scope: Scope) -> Node:
        loops, ordered = nest.loops, ordered_loops(self.bound, nest, scope)
        axes = affine_loops(self.bound, nest, scope, ordered)
        if not axes and ordered in (0, len(loops)):
            return nest.maps[0]
        node: Node = nest.copy
        if axes:
            self.collapsed.append(node := nest.over(axes))
            names = ", ".join(quoted(name) for name, _ in axes)
            written = self.plan.choice_of[nest.copy].site.scope.loops
            whole = all(loop in written for loop in axes)
            trips = f"all trips over {names}" if whole else f"the trips over {names} that make up 1 MiB"
            self.replaced[nest.copy] = Replacement(nest.copy, f"{trips} go as one copy")
        for around in ([loop for loop in loops[ordered:] if loop not in axes], loops[:ordered]):
            node = nest.over(around, node) if around else node
        return node
