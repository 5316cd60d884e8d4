"""Giving the copies of a host loop a loop each. Distinct arguments are taken to be apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TypeAlias

from copyplan.analysis.dependences import carried_arrays
from copyplan.analysis.loop_nests import host_loop, nest_of
from copyplan.analysis.regions import owner_of
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Map, Node, Transfer
from copyplan.model.scopes import Scope, accesses

Wanted: TypeAlias = Callable[[Map, Sequence[Transfer | None]], Sequence[bool]]
"""Which nodes of a loop's body should get a loop of their own. It gets the copy of each that is a nest."""


def distributed(bound: BoundGraph, node: Node, scope: Scope, wanted: Wanted) -> tuple[Node, ...]:
    """Nodes that do what `node` does. A node that does not change stays the same object.

    Copies leave from the start and from the end of a body, if nothing that they touch links two trips.
    """
    if (loop := host_loop(bound, node, scope)) is None:
        return (node,)
    inside = scope.enter(loop)
    body = tuple(new for child in loop.body for new in distributed(bound, child, inside, wanted))
    if len(body) != len(loop.body) or any(a is not b for a, b in zip(body, loop.body, strict=True)):
        loop = replace(loop, body=body)
    nests = [nest_of(bound, child, scope.enter(loop)) for child in body]
    copies = [nest and nest.copy for nest in nests]
    if len(body) < 2 or not any(asked := wanted(loop, copies)):
        return (loop,)
    return _peeled(
        bound, loop, scope, [copy if leaves else None for copy, leaves in zip(copies, asked, strict=True)]
    ) or (loop,)


def _peeled(
    bound: BoundGraph, loop: Map, scope: Scope, copies: Sequence[Transfer | None]
) -> tuple[Node, ...]:
    """The new nodes, or none if nothing can leave."""
    carried, arrays, body = carried_arrays(bound, loop, scope), bound.graph.arrays, loop.body
    free = [
        copy is not None
        and carried.isdisjoint(owner_of(arrays, access.array) for access, _ in accesses(copy))
        for copy in copies
    ]
    start = len(list(takewhile(bool, free)))
    stop = max(len(body) - len(list(takewhile(bool, reversed(free)))), start)
    if start or stop < len(body):
        parts = [
            *((child,) for child in body[:start]),
            body[start:stop],
            *((child,) for child in body[stop:]),
        ]
        return tuple(replace(loop, body=part) for part in parts if part)
    first, *others = loop.ranges.items()
    if not others:
        return ()
    # The outermost parameter may be all that links the trips, as time does.
    inner = replace(loop, ranges=dict(others))
    outer = replace(loop, ranges=dict([first]), body=(inner,))
    within = _peeled(bound, inner, scope.enter(outer), copies)
    return (replace(outer, body=within),) if within else ()
