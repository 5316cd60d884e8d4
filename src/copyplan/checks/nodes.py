"""Which rules apply to which part of a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from copyplan.analysis.site import BoundGraph, CopySite, Place, inside
from copyplan.checks.dtypes import dtype_requirements
from copyplan.checks.kernels import MAX_BLOCK_THREADS, carries_registers, literal_span
from copyplan.checks.requirements import INT64_MAX, Representable, Requirement, defined, overflow
from copyplan.checks.sides import copy_sides, tasklet_sides
from copyplan.checks.subsets import copy_requirements, in_bounds, well_formed
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Copy, Map, Schedule, Tasklet
from copyplan.model.scopes import accesses
from copyplan.readers.dace.lowering import Hint
from copyplan.suggest import did_you_mean
from copyplan.symbolic import Expr, Facts, maximum, product
from copyplan.symbolic.conditions import all_of, at_least
from copyplan.symbolic.ranges import Loops, iterations

_MOST_LISTED = 6


def binding_requirements(bound: BoundGraph) -> Iterator[Requirement]:
    """Rules for the symbols bound at planning time."""
    graph = bound.graph
    for name, value in sorted(bound.symbols.items()):
        if name not in graph.symbols:
            known = f"its symbols are {', '.join(graph.symbols)}" if graph.symbols else "it has no symbols"
            message = f"cannot bind {quoted(name)}: the graph has no such symbol"
            yield Requirement(
                "invalid-graph", False, (message,), did_you_mean(name, graph.symbols).rstrip() or known
            )
        elif not (-INT64_MAX if name in graph.signed else 0) <= value <= INT64_MAX:
            message = f"symbol {quoted(name)} cannot be {value}"
            yield Requirement("invalid-graph", False, (message,), "bind it to a value from 0 to 2**63 - 1")


def assumption_requirements(bound: BoundGraph, among: Set[str] | None = None) -> Iterator[Requirement]:
    """The graph's `assume` list holds, and can hold. With `among`, only the comparisons of those symbols."""
    facts = Facts(bound.graph.signed)
    open_ones: list[tuple[str, list[Expr]]] = []
    for assumption in bound.graph.assumptions:
        subject = f"the assumption {quoted(assumption.text)}"
        exprs = [expr.subs(bound.symbols) for expr in assumption.nonnegative]
        exprs = [expr for expr in exprs if among is None or expr.symbols <= among]
        yield from defined(subject, exprs, facts)
        test = all_of(at_least(expr, 0, facts) for expr in exprs)
        help = "pass symbol values that satisfy it, or remove the assumption"
        yield Requirement("invalid-graph", test, (f"{subject} does not hold",), help)
        if test is not False:
            open_ones.append((assumption.text, exprs))
    if conflict := set(facts.assuming(expr for _, exprs in open_ones for expr in exprs).conflict):
        texts = [quoted(text) for text, exprs in open_ones if not conflict.isdisjoint(exprs)]
        yield _contradiction(texts, bool(bound.symbols))


def _contradiction(texts: Sequence[str], with_bindings: bool) -> Requirement:
    listed = ", ".join(texts[:_MOST_LISTED])
    if len(texts) > _MOST_LISTED:
        listed += f" and {len(texts) - _MOST_LISTED} more"
    subject = f"the assumptions {listed} cannot all" if len(texts) > 1 else f"the assumption {listed} cannot"
    message = f"{subject} hold" + " with the values bound to the symbols" * with_bindings
    help = "no call could succeed: correct or remove an assumption" + ", or bind other values" * with_bindings
    return Requirement("invalid-graph", False, (message,), help)


def array_requirements(bound: BoundGraph, name: str) -> Iterator[Requirement]:
    """An array's size is defined."""
    array, facts = bound.array(name), Facts(bound.graph.signed)
    subject = f"array {quoted(array.name)}"
    in_bytes = (stride * array.dtype.itemsize for stride in array.strides)
    yield from defined(subject, (*array.shape, *in_bytes), facts)
    span = literal_span(array)
    if span is not None and span[1] - span[0] > INT64_MAX:
        yield overflow(subject, False)


def map_requirements(bound: BoundGraph, node: Map, place: Place) -> Iterator[tuple[Place, Requirement]]:
    """Rules for a map, each with the loops that it is tested in."""
    subject = f"map {quoted(node.name)}"
    if node.schedule is Schedule.GPU_ThreadBlock and not place.scope.kernel:
        message = f"{subject} is scheduled GPU_ThreadBlock outside any kernel"
        yield place, Requirement("invalid-graph", False, (message,), "put it inside a GPU_Device map")
    extents = []
    for name, values in bound.ranges(node):
        yield from ((place, found) for found in well_formed(subject, [values], place.facts))
        if values.extent.symbols.isdisjoint(loop for loop, _ in place.loops):
            extents.append(maximum(values.extent, 0))
            count = product(extents)
            yield (
                place,
                overflow(subject, Representable((count,)) if count.symbols else count.constant <= INT64_MAX),
            )
        place = inside(place, name, values)
    kernel = place.scope.kernel
    if kernel and node.schedule is Schedule.GPU_ThreadBlock and carries_registers(bound, kernel):
        yield place, _thread_for_each(subject, bound.ranges(node), place)


def _thread_for_each(subject: str, loops: Loops, place: Place) -> Requirement:
    subject += " keeps Register values between thread-block maps, so each iteration needs a thread"
    help = (
        f"use flat, rectangular thread-block maps of at most {MAX_BLOCK_THREADS} iterations, "
        "or keep the values in a GPU_Shared array"
    )
    names = {name for name, _ in loops}
    if place.scope.in_thread_block or any(not names.isdisjoint(values.symbols) for _, values in loops):
        return Requirement("invalid-graph", False, (f"{subject}, but it is nested or not rectangular",), help)
    count = iterations(loops)
    enough = at_least(MAX_BLOCK_THREADS, count, place.facts)
    return Requirement("invalid-graph", enough, (f"{subject}, but it has ", count), help)


def tasklet_requirements(bound: BoundGraph, node: Tasklet, place: Place) -> Iterator[Requirement]:
    """Rules for a tasklet."""
    if bound.graph.complete:
        return
    subject = f"tasklet {quoted(node.name)}"
    for access, written in accesses(node):
        end = bound.end(access)
        yield from tasklet_sides(
            node, end, place.scope, written=written, fixable=not bound.graph.separate_copies
        )
        if node.code is not None:
            yield from well_formed(subject, end.access.ranges, place.facts)
            yield from defined(subject, [end.view.offset], place.facts)
            verb = f"{subject} {'writes' if written else 'reads'}"
            yield from in_bounds(verb, end, place, place.facts, True)


def site_requirements(bound: BoundGraph, site: CopySite) -> Iterator[Requirement]:
    """Rules for a copy or fill."""
    node = site.node
    if site.place.dead:
        return
    left_alone = node.left_alone is not None
    if not site.empty and (not left_alone or site.scope.kernel):
        yield from copy_sides(site, fixable=not bound.graph.separate_copies)
    if left_alone:
        return
    if not site.empty:
        yield from dtype_requirements(site, bound.graph)
    cause = _help_for_omitted(node) if isinstance(node, Copy) else None
    for found in copy_requirements(site, bound.graph):
        yield found._replace(help=cause) if cause and found.broken else found


def _help_for_omitted(node: Copy) -> str | None:
    """The likely cause of any fault in a DaCe memlet whose one subset does not fit the other array."""
    for hint, end, access in (
        (Hint.GUESSED_SOURCE, "source", node.src),
        (Hint.GUESSED_DESTINATION, "destination", node.dst),
    ):
        if hint in node.hints:
            return (
                f"the memlet omits the {end}'s subset, which then stands for {quoted(str(access))}: "
                "state it as `other_subset`"
            )
    return None
