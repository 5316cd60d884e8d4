"""Batching: independent copies of a route, and the independent trips of a loop, go as one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from copyplan.analysis.dependences import ArgumentsApart, assumed_apart, carried_arrays
from copyplan.analysis.grouping import Group, Sibling, grouped
from copyplan.analysis.loop_nests import host_loop, may_have_independent_trips, nest_of, ordered_loops
from copyplan.cost.estimate import route_of
from copyplan.diagnostics import quoted
from copyplan.implementations.record import Declined
from copyplan.implementations.together import batch_kind, is_large, table_way
from copyplan.model.nodes import Map, Node, Transfer
from copyplan.model.scopes import Scope, accesses
from copyplan.passes.optimize.versions import with_graph
from copyplan.plan import Batch, CopyChoice, Plan
from copyplan.totals import batch_pays


@dataclass(frozen=True)
class BatchCopies:
    """Moves independent copies of a route next to each other, and marks them as a batch."""

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Plan:
        """The plan with batches wherever the cost model favours them."""
        running = plan.running
        batcher = _Batcher(running)
        body = batcher.body(running.graph.body, Scope())
        if batcher.batches:
            graph = replace(running.graph, body=body)
            plan = with_graph(plan, graph, batcher.apart, {}, running.collapsed, batcher.batches)
        return replace(plan, unbatched=batcher.unbatched)


class _Batcher:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.bound = plan, plan.bound
        self.batches: list[Batch] = []
        self.apart: list[ArgumentsApart | None] = []
        self.unbatched: dict[Transfer, str] = {}
        self.choices: dict[Node, CopyChoice] = {}
        self.doubtful: set[Node] = set()
        self._kept: dict[Map, dict[Transfer, str]] = {}

    def body(self, body: tuple[Node, ...], scope: Scope) -> tuple[Node, ...]:
        """`body` in its new order. A node stays the same object unless something moves within it."""
        siblings = [self._sibling(node, scope) for node in body]
        ordered, chosen = body, []
        if any(sibling.kind for sibling in siblings):
            groups, obstacles = grouped(self.bound, scope, siblings, doubts=True)
            chosen = [
                batch for group in groups if group.kind and (batch := self._batch(group, scope, obstacles))
            ]
            if chosen:
                ordered = tuple(node for group in groups for node in group.nodes)
        batched = {node for batch in chosen for node in batch.members}
        if moved := [at for at, node in enumerate(body) if node is not ordered[at] or node in batched]:
            self.apart.append(assumed_apart(self.bound.graph, body[moved[0] : moved[-1] + 1]))
        return tuple(node if node in self.choices else self._within(node, scope) for node in ordered)

    def _within(self, node: Node, scope: Scope) -> Node:
        if (loop := host_loop(self.bound, node, scope)) is None or loop in self.plan.collapsed:
            return node
        body = self.body(loop.body, scope.enter(loop))
        return loop if all(a is b for a, b in zip(body, loop.body, strict=True)) else replace(loop, body=body)

    def _sibling(self, node: Node, scope: Scope) -> Sibling:
        if (nest := nest_of(self.bound, node, scope)) is None:
            return Sibling(node)
        choice = self.plan.choice_of[nest.copy]
        assert choice.lowering is not None
        way = table_way(choice.site, choice.lowering, self.plan.options)
        if isinstance(way, Declined):
            self.unbatched[nest.copy] = way.reason
            return Sibling(node)
        if node not in self.plan.collapsed and (ordered := ordered_loops(self.bound, nest, scope)):
            if not may_have_independent_trips(nest, choice.site):
                name = quoted(nest.loops[ordered - 1][0])
                self.unbatched.setdefault(nest.copy, f"its trips over {name} may depend on each other")
                return Sibling(node)
            self.doubtful.add(node)
        self.choices[node] = choice
        return Sibling(
            node, batch_kind(choice.site), self.plan.options.streams != 1 and is_large(choice.site)
        )

    def _batch(self, group: Group, scope: Scope, obstacles: Mapping[Node, Node]) -> Batch | None:
        choices = [self.choices[node] for node in group.nodes]
        copies, first = tuple(choice.site.node for choice in choices), choices[0].site
        repeats = (values.extent for _, values in first.place.loops[len(scope.loops) :])
        if len(choices) == 1 and all(first.place.facts.proves(1 - trips) for trips in repeats):
            obstacle = obstacles.get(group.nodes[0])
            alone = "no other copy of its route is near enough"
            reason = f"it must keep its order with {quoted(obstacle.name)}" if obstacle else alone
            if kept := self._kept_in_loop(scope).get(first.node):
                reason += f", and {kept}"
        elif not batch_pays(self.bound, choices, scope):
            reason = "a batch is predicted to be no faster"
        else:
            route, tested = route_of(first), group.doubtful or not self.doubtful.isdisjoint(group.nodes)
            assert route is not None
            self.batches.append(
                Batch(len(self.batches), route, group.nodes, copies, len(scope.parents), tested)
            )
            for copy in copies:
                self.unbatched.pop(copy, None)
            return self.batches[-1]
        for copy in copies:
            self.unbatched.setdefault(copy, reason)
        return None

    def _kept_in_loop(self, scope: Scope) -> Mapping[Transfer, str]:
        """Why the copies of a loop's body did not get a loop each, whose trips could go as one."""
        if not scope.parents or not isinstance(loop := scope.parents[-1], Map):
            return {}
        if loop not in self._kept:
            kept = self._kept[loop] = {}
            carried = carried_arrays(self.bound, loop, Scope(scope.parents[:-1]))
            copies = [(nest := nest_of(self.bound, node, scope)) and nest.copy for node in loop.body]
            trips = f"the trips of map {quoted(loop.name)}"
            for copy, gains in zip(copies, self.plan.worth_lifting(loop, copies), strict=True):
                if copy and (links := carried.intersection(access.array for access, _ in accesses(copy))):
                    kept[copy] = f"{trips} may depend on each other through {quoted(min(links))}"
                elif copy and not gains:
                    kept[copy] = f"{trips} stay apart, so that it can overlap with other work"
        return self._kept[loop]
