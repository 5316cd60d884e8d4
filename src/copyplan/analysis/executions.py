"""How often a scope runs, and sums over those executions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Map, Region
from copyplan.model.scopes import Scope
from copyplan.symbolic import ONE, Expr, Facts, Range, as_expr, maximum, minimum, product, symbol
from copyplan.symbolic.expr import atom
from copyplan.symbolic.ranges import Loops

_MOST_EXACT_TRIPS = 100_000


def loops_around(bound: BoundGraph, scope: Scope) -> Loops | None:
    """The loops whose trips are the executions of a scope in one call; None if one has no known range.

    A branch counts as taken.
    """
    if not any(isinstance(parent, Region) and parent.kind == "loop" for parent in scope.parents):
        return bound.place(scope).loops
    loops: list[tuple[str, Range]] = []
    for parent in scope.parents:
        if isinstance(parent, Map):
            loops += bound.ranges(parent)
        elif parent.trips:
            loops.append((parent.trips[0], parent.trips[1].subs(bound.symbols)))
        elif parent.kind == "loop":
            return None
    return loops


def executions(bound: BoundGraph, scope: Scope) -> Expr | None:
    """How often a scope runs in one call; None if no expression says."""
    return summed(bound, scope, ONE)


def summed(bound: BoundGraph, scope: Scope, each: Expr) -> Expr | None:
    """The sum of `each` over the executions of a scope; None if no expression gives it."""
    if bound.place(scope).dead:
        return as_expr(0)
    if (loops := loops_around(bound, scope)) is None:
        return None
    facts, left = bound.place(Scope()).facts, list(loops)
    facts = Facts(facts.signed.union(dict(loops)), facts.known)
    while left and (total := _closed_sum(each, *left[-1], facts)) is not None:
        each = total
        left.pop()
    if not left:
        return each
    if not is_countable(left, each.symbols):
        return None
    visited = trips(left, each.symbols, {}, _MOST_EXACT_TRIPS)
    return as_expr(sum(each.evaluate(values) * count for values, count in visited))


def _closed_sum(each: Expr, name: str, values: Range, facts: Facts) -> Expr | None:
    """The sum over one loop, of a term that is fixed or grows with the length of the trip's strip."""
    if name not in each.symbols:
        return each * at_least_zero(values.extent, facts)
    start = symbol(name)
    length = minimum(start + values.step, values.stop) - start
    lines = (each.linear_in(call) for call in length.calls() if name in atom(call).symbols)
    line = next(lines, None)
    if line and name not in line[0].symbols and each == line[0] * length and facts.proves(values.step - 1):
        return line[0] * at_least_zero(values.stop - values.start, facts)
    return None


def at_least_zero(extent: Expr, facts: Facts) -> Expr:
    """The number of steps of a range, as an expression no longer than it must be."""
    return extent if facts.proves(extent) else maximum(extent, 0)


def element_count(extents: Iterable[Expr], facts: Facts) -> Expr:
    """The elements of a box, which has none if an extent is negative."""
    return product(at_least_zero(extent, facts) for extent in extents)


def figure(count: Expr) -> str:
    """A count for people: a number in groups of three digits, or else its formula."""
    return str(count) if count.value is None else f"{count.value:,}"


def is_countable(loops: Loops, names: Collection[str]) -> bool:
    """Whether `names` and the ranges hold no symbol but the loops' variables."""
    return set(names).union(*(values.symbols for _, values in loops)) <= {name for name, _ in loops}


def trips(
    loops: Loops, names: Collection[str], outer: Mapping[str, int], most: int
) -> Iterator[tuple[Mapping[str, int], int]]:
    """Values of the variables in `names`, each with the number of trips that it stands for.

    Beyond `most` different values, the middle trip of a run stands for the run.
    """
    varying = set(names).union(*(values.symbols for _, values in loops)).intersection(dict(loops))
    if not loops:
        yield outer, 1
        return
    (name, values), inner = loops[0], loops[1:]
    start, step, extent = (part.evaluate(outer) for part in (values.start, values.step, values.extent))
    runs = min(extent, max(round(most ** (1 / len(varying))), 1) if name in varying else 1)
    for run in range(runs):
        first, stop = extent * run // runs, extent * (run + 1) // runs
        own = {**outer, name: start + (first + stop) // 2 * step}
        for found, count in trips(inner, names, own, max(most // runs, 1)):
            yield found, count * (stop - first)
