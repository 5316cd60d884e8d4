"""Picking values for unbound symbols at which a graph is legal and does something."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import suppress

from copyplan.analysis.site import BoundGraph
from copyplan.graph.graph import Graph
from copyplan.model.nodes import Leaf, Node, Transfer
from copyplan.model.scopes import Scope, walk
from copyplan.symbolic import ExprError
from copyplan.symbolic.ranges import Loops
from copyplan.verification.indexing import Values, steps, whole
from copyplan.verification.legality import IllegalError, active_nodes, check_symbols
from copyplan.verification.search import crowded_indices, descend, node_symbols

# Each round draws sizes from one of these. The first is large enough to tell axes apart.
_SIZES = (range(5, 14), range(14, 48), range(1, 6), range(48, 200), range(200, 1100))
_DRAWS = 300
_MOST_BYTES = 1 << 28
_ENOUGH_LEGAL_DRAWS = 30
_DESCENTS = 4
_MOST_MISSES = 4
_MOST_ITERATIONS = 1 << 18


def pick_values(graph: Graph, given: Values, loops: Loops = ()) -> dict[str, int] | None:
    """The first of `covering_values`; None if there are none."""
    return next(iter(covering_values(graph, given, loops)), None)


def covering_values(graph: Graph, given: Values, loops: Loops = ()) -> list[dict[str, int]]:
    """Legal completions of `given`, so that each copy and tasklet does something in one, if it can be found.

    The symbols that `loops` names stay inside their ranges. The same graph gets the same values.
    """
    working = [(node, scope) for node, scope in walk(graph.body) if isinstance(node, Leaf)]
    found: list[tuple[dict[str, int], set[int]]] = []
    for drawn in _draws(graph, given, loops):
        for values in _quick_first(graph, given, loops, drawn):
            if (active := _active_if_legal(graph, given, values)) is not None:
                found.append((values, active))
                break
        if found and (len(found[-1][1]) == len(working) or len(found) == _ENOUGH_LEGAL_DRAWS):
            break
    misses = 0
    for node, scope in working:
        if misses == _MOST_MISSES or any(id(node) in active for _, active in found):
            continue
        if not must_idle(graph, node, scope, given, seen_idle=bool(found)):
            if result := next(_searched(graph, given, loops, node), None):
                found.append(result)
            else:
                misses += 1
    chosen: list[dict[str, int]] = []
    covered: set[int] = set()
    while found:
        values, active = max(found, key=lambda each: len(each[1] - covered))
        chosen.append(values)
        covered |= active
        found = [each for each in found if each[1] - covered]
    return chosen


def must_idle(graph: Graph, node: Node, scope: Scope, given: Values, *, seen_idle: bool) -> bool:
    """Whether no values of the other symbols can give a node work. With `seen_idle`, some gave it none."""
    if seen_idle and node_symbols(graph, node, scope.loops) <= given.keys():
        return True
    bound = BoundGraph(graph, given)
    try:
        return bound.site(node, scope).empty if isinstance(node, Transfer) else not bound.runs(node, scope)
    except ExprError:
        return False


def _searched(
    graph: Graph, given: Values, loops: Loops, node: Node
) -> Iterator[tuple[dict[str, int], set[int]]]:
    draw = random.Random(0)
    for scale in _SIZES[:1] * _DESCENTS + _SIZES[1:3]:
        start = {name: draw.choice(scale) for name in sorted(graph.symbols)} | dict(given)
        values = descend(graph, loops, node, start, given)
        if values is not None and _iterations(graph, values) <= _MOST_ITERATIONS:
            active = _active_if_legal(graph, given, values)
            if active and id(node) in active:
                yield values, active


def _quick_first(graph: Graph, given: Values, loops: Loops, drawn: dict[str, int]) -> list[dict[str, int]]:
    """`drawn`; and before it, if the reference would take long, the same with its largest picks halved."""
    fixed = set(given).union(*(axis.symbols | {name} for name, axis in loops))
    values = drawn
    while _iterations(graph, values) > _MOST_ITERATIONS:
        largest = max((values[name] for name in values.keys() - fixed), default=0)
        if largest < 2:
            return [drawn]
        halved = (name for name in values.keys() - fixed if values[name] == largest)
        values = values | dict.fromkeys(halved, largest // 2)
    return [drawn] if values is drawn else [values, drawn]


def _iterations(graph: Graph, values: Values) -> int:
    """How often the reference runs its busiest node, to judge by the last iterations of the maps."""
    most = 0
    for node, scope in walk(graph.body):
        count, inside = 1, dict(values)
        with suppress(ExprError, IndexError):  # Nothing runs inside an empty range.
            for name, axis in scope.loops:
                taken = steps(axis, inside)
                count, inside[name] = count * len(taken), taken[-1]
        if isinstance(node, Leaf):
            most = max(most, count)
    return most


def _active_if_legal(graph: Graph, given: Values, values: Values) -> set[int] | None:
    try:
        check_symbols(graph, values)
        return active_nodes(graph, values) if _fits(graph, given, values) else None
    except (IllegalError, ExprError):
        return None


def _fits(graph: Graph, given: Values, values: Values) -> bool:
    """Whether the arrays whose size was picked are small enough, and leave room for indices."""
    picking = (node for node in graph.body if node_symbols(graph, node, ()) - given.keys())
    if any(crowded_indices(graph, node, values) for node in picking):
        return False
    for array in graph.arrays.values():
        picked = any(size.symbols - given.keys() for size in (*array.shape, *array.strides))
        span = whole(array, values).span
        if picked and (span.stop - span.start) * array.dtype.itemsize > _MOST_BYTES:
            return False
    return True


def _draws(graph: Graph, given: Values, loops: Loops) -> Iterator[dict[str, int]]:
    free = sorted(set(graph.symbols) - given.keys() - {name for name, _ in loops})
    arrays = graph.arrays.values()
    sizes = {name for array in arrays for extent in array.shape for name in extent.symbols}
    strides = {name for array in arrays for stride in array.strides for name in stride.symbols} - sizes
    draw = random.Random(0)
    for scale in _SIZES if free or loops else ():
        for attempt in range(_DRAWS):
            values = dict(given)
            # Sizes that differ tell axes apart, but many copies need unrelated symbols to agree.
            pool = draw.sample(scale, len(scale))
            if attempt % 3 == 2:
                pool = draw.choices(pool[:2], [4, 1], k=len(free) + 1)
            for at, name in enumerate(free):
                if name in sizes:
                    values[name] = pool[at % len(pool)] if attempt % 3 != 1 else draw.choice(pool)
                elif name in strides:
                    values[name] = draw.choice(scale) * scale.stop ** draw.randrange(3)
                else:
                    values[name] = draw.choice(draw.choice([range(1, 4), range(scale.stop), pool]))
            with suppress(ExprError, IndexError):  # An empty range has nothing to choose.
                for name, axis in loops:
                    choices = steps(axis, values)
                    # The first iteration often has no offset, and would hide a wrong one.
                    values[name] = draw.choice(choices[1:] if attempt % 2 == 0 and choices[1:] else choices)
                yield values
    if not free and not loops:
        yield dict(given)
