"""What host maps and kernels have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from copyplan.analysis.site import End
from copyplan.checks.kernels import literal_span
from copyplan.ir.steps import Local, Loop, Scoped, Steps
from copyplan.model.nodes import Array, Leaf, Map, Node, Transfer
from copyplan.model.scopes import Scope, accesses
from copyplan.passes.lower.functions import Functions
from copyplan.symbolic.ranges import Loops


def scoped(node: Map, body: Steps) -> Steps:
    """The steps of a map, under its name."""
    return (Scoped(f"map {node.name} ({node.schedule})", body),)


def sequential(loops: Loops, body: Steps) -> Steps:
    """An ordinary loop nest."""
    for name, values in reversed(loops):
        body = (Loop(name, values, body),)
    return body


def rectangular(loops: Loops) -> tuple[Loops, Loops]:
    """Split off the leading parameters whose ranges do not depend on each other."""
    for at, (_, values) in enumerate(loops):
        if not values.symbols.isdisjoint(name for name, _ in loops[:at]):
            return loops[:at], loops[at:]
    return loops, ()


def ends(functions: Functions, node: Node, scope: Scope) -> list[tuple[End, bool]]:
    """What a copy or tasklet really touches, reads first, each with whether it is written."""
    if isinstance(node, Transfer):
        site = functions.choice(node, scope).site
        return [] if site.empty else site.ends
    return [(functions.bound.end(access), written) for access, written in accesses(node)]


def body_ends(functions: Functions, body: Sequence[Node], scope: Scope) -> Iterator[tuple[End, bool]]:
    """`ends` of every node at any depth."""
    for node, inner in functions.bound.live(body, scope):
        if isinstance(node, Leaf):
            yield from ends(functions, node, inner)


def local_storage(array: Array, *, shared: bool = False) -> Local:
    """Declare an array of literal size."""
    span = literal_span(array)
    assert span is not None
    return Local(array.name, *span, shared)
