"""Giving the copies of a host loop a loop each. Distinct arguments are taken to be apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from copyplan.analysis.dependences import carried_arrays
from copyplan.analysis.loop_nests import host_loop, nest_of
from copyplan.analysis.regions import owner_of
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Map, Node, Transfer
from copyplan.model.scopes import Scope, accesses, walk
from copyplan.symbolic import Expr, ExprError, Range, minimum, symbol

Wanted: TypeAlias = Callable[[Map, Sequence[Transfer | None]], Sequence[bool]]
"""Which nodes of a loop's body should get a loop of their own. It gets the copy of each that is a nest."""


class Strips(NamedTuple):
    """How to cut a loop's last parameter into strips, within each of which the copies get a loop each.

    Attributes:
        length: The trips of a strip. It is at least 1.
        copies: For each node of the body, its copy if that may leave.
        sized_for: The copies that the strips are for.
    """

    length: Expr
    copies: Sequence[Transfer | None]
    sized_for: frozenset[Transfer]


WantedStrips: TypeAlias = Callable[[Map, Sequence[Transfer | None]], Strips | None]


def distributed(
    bound: BoundGraph, node: Node, scope: Scope, wanted: Wanted, strips: WantedStrips | None = None
) -> tuple[Node, ...]:
    """Nodes that do what `node` does. A node that does not change stays the same object.

    Copies leave from the start and from the end of a body, if nothing that they touch links two trips.
    """
    if (loop := host_loop(bound, node, scope)) is None:
        return (node,)
    inside = scope.enter(loop)
    body = tuple(new for child in loop.body for new in distributed(bound, child, inside, wanted, strips))
    if len(body) != len(loop.body) or any(a is not b for a, b in zip(body, loop.body, strict=True)):
        loop = replace(loop, body=body)
    nests = [nest_of(bound, child, scope.enter(loop)) for child in body]
    copies = [nest and nest.copy for nest in nests]
    with suppress(ExprError):
        cut = strips(loop, copies) if strips and len(body) > 1 else None
        if cut and (whole := _in_strips(bound, loop, scope, cut)):
            return (whole,)
    if len(body) < 2 or not any(asked := wanted(loop, copies)):
        return (loop,)
    return _peeled(
        bound, loop, scope, [copy if leaves else None for copy, leaves in zip(copies, asked, strict=True)]
    ) or (loop,)


def _in_strips(bound: BoundGraph, loop: Map, scope: Scope, strips: Strips) -> Map | None:
    """A loop over the strips; None if no copy that they are for can leave."""
    *others, (name, values) = loop.ranges.items()
    if (values.step.value or 0) < 1:
        return None
    graph, prefix = bound.graph, "strip_"
    parameters = [name for node, _ in walk(graph.body) if isinstance(node, Map) for name in node.ranges]
    while any(taken.startswith(prefix) for taken in (*graph.symbols, *graph.arrays, *parameters)):
        prefix += "s_"
    start, stride = symbol(prefix + name), strips.length * values.step
    inner = replace(loop, ranges={name: Range(start, minimum(start + stride, values.stop), values.step)})
    ranges = dict([*others, (prefix + name, Range(values.start, values.stop, stride))])
    outer = replace(loop, name=f"strips of {loop.name}", ranges=ranges, body=(inner,))
    parts = _peeled(bound, inner, scope.enter(outer), strips.copies)
    nests = (nest_of(bound, part, scope.enter(outer)) for part in parts)
    gains = any(nest and nest.copy in strips.sized_for for nest in nests)
    return replace(outer, body=parts) if gains else None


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
