"""A native graph without the waste that one finder reported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import assert_never

from copyplan.model.data import GraphData
from copyplan.model.nodes import Copy, Map, Node, Region, Schedule, Tasklet
from copyplan.model.scopes import walk
from copyplan.symbolic import Range, minimum, symbol
from copyplan.waste.kinds import Bypassed, Repeated, Unchanging, Unused, Waste


class Edit:
    """A graph's body, rewritten.

    Attributes:
        body: A node that does not change is the same object in it.
        successors: What became of each copy and tasklet that changed; None if it is gone.
    """

    def __init__(self, graph: GraphData, found: Sequence[Waste]) -> None:
        self._graph = graph
        self.successors: dict[Node, Copy | Tasklet | None] = {}
        self._repeated: dict[Node, Repeated] = {}
        for waste in found:
            match waste:
                case Unused() | Unchanging():
                    self.successors[waste.copy] = None
                case Bypassed():
                    self.successors[waste.copy] = None
                    for each in waste.redirects:
                        if now := self.successors.get(each.node, each.node):
                            self.successors[each.node] = each.applied_to(now)
                case Repeated():
                    self._repeated[waste.node] = waste
                case _:
                    assert_never(waste)
        self.body = tuple(new for node in graph.body for new in self._nodes(node))

    def _nodes(self, node: Node) -> Iterator[Node]:
        if isinstance(node, Region):
            inside = tuple(new for child in node.body for new in self._nodes(child))
            yield node if list(map(id, inside)) == list(map(id, node.body)) else replace(node, body=inside)
            return
        if not isinstance(node, Map):
            if successor := self.successors.get(node, node):
                yield successor
            return
        body: list[Node] = []
        outside: dict[str, list[Node]] = {"first": [], "last": []}
        certain: frozenset[str] = frozenset()
        for child in node.body:
            nodes = list(self._nodes(child))
            if (once := self._repeated.get(child)) is None:
                body += nodes
            elif once.leaves:
                outside[once.trip] += (
                    self._in_last_trip(n, node) if once.trip == "last" else n for n in nodes
                )
                certain = once.certain
            else:
                body.append(self._in_one_trip(nodes, once))
        yield from _if_it_runs(node, certain, outside["first"], "before")
        if list(map(id, body)) == list(map(id, node.body)):
            yield node
        elif body:
            yield replace(node, body=tuple(body))
        yield from _if_it_runs(node, certain, outside["last"], "after")

    def _in_last_trip(self, node: Node, loop: Map) -> Node:
        """Only the source of a copy that stands in the loop itself may depend on the trip."""
        if not isinstance(node, Copy) or node.src.symbols.isdisjoint(loop.ranges):
            return node
        last = {name: values.last for name, values in loop.ranges.items()}
        moved = self.successors[node] = replace(node, src=node.src.subs(last))
        return moved

    def _in_one_trip(self, nodes: Sequence[Node], once: Repeated) -> Map:
        """A map with one trip in the loop's first or last, and none in the others."""
        distances = []
        for name, values in once.loop.ranges.items():
            distance = symbol(name) - values.start if once.trip == "first" else values.last - symbol(name)
            distances.append(distance if values.step.constant > 0 else -distance)
        name = f"{once.trip}_{next(iter(once.loop.ranges))}"
        while name in self._names:
            name += "_"
        ranges = {name: Range.of(0, minimum(1, *(1 - distance for distance in distances)))}
        label = f"{once.trip} trip of {once.loop.name}"
        return Map(label, Schedule.Sequential, ranges, tuple(nodes), once.loop.origin)

    @cached_property
    def _names(self) -> set[str]:
        graph = self._graph
        parameters = (name for node, _ in walk(graph.body) if isinstance(node, Map) for name in node.ranges)
        return {*graph.symbols, *graph.arrays, *parameters}


def _if_it_runs(loop: Map, certain: frozenset[str], nodes: Sequence[Node], where: str) -> Sequence[Node]:
    """`nodes`, in a map of one trip if `loop` has any, and of none otherwise."""
    ranges = {
        name: Range.of(0, minimum(1, r.extent)) for name, r in loop.ranges.items() if name not in certain
    }
    if not (nodes and ranges):
        return nodes
    return [Map(f"{where} {loop.name}", Schedule.Sequential, ranges, tuple(nodes), loop.origin)]
