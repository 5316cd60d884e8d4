"""Moving symbol values towards ones at which a graph is legal and a chosen node does something.

Random draws seldom meet many conditions at once, such as those of a subset that is given relative
to an array's origin. Each condition here measures how far values are from meeting it, and a descent
changes one symbol at a time. Its result is a candidate: `legality` has the last word.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from copyplan.graph.graph import Graph
from copyplan.model.nodes import Access, Array, Copy, Leaf, Node, Transfer
from copyplan.model.scopes import accesses, walk
from copyplan.symbolic import Expr, ExprError, Range
from copyplan.symbolic.ranges import Loops
from copyplan.verification.indexing import Strided, Values, steps, subset, whole
from copyplan.verification.legality import paired_shapes

_CHANGES = tuple(sign << power for power in range(21) for sign in (1, -1))
_MOVES_PER_SYMBOL = 8
_IDLE = 1 << 24
"""The weight of a missing step. An idle node is always legal, and must not look the better for it."""
_UNDEFINED = 1 << 62


class _Condition(NamedTuple):
    symbols: frozenset[str]
    distance: Callable[[Values], int]

    def __call__(self, values: Values) -> int:
        try:
            return self.distance(values)
        except (ExprError, OverflowError):
            return _UNDEFINED


def descend(graph: Graph, loops: Loops, target: Node, start: Values, given: Values) -> dict[str, int] | None:
    """Values near `start`, with `given` unchanged, that meet every condition; None if the descent stalls."""
    values = dict(start)
    # Longer axes and rows that do not overlap show more faults, but may be impossible.
    rows_apart = [_Condition(_sizes(array), partial(_rows_overlap, array)) for array in graph.arrays.values()]
    _descend([*_conditions(graph, loops, target, 3), *rows_apart], values, given)
    return values if _descend(list(_conditions(graph, loops, target, 1)), values, given) else None


def node_symbols(graph: Graph, node: Node, loops: Loops) -> frozenset[str]:
    """The symbols that decide whether a copy or tasklet inside `loops` does anything."""
    used = [access.symbols for access, _ in accesses(node) if isinstance(node, Transfer)]
    return frozenset(graph.symbols) & frozenset().union(*used, *(axis.symbols for _, axis in loops))


def _descend(conditions: Sequence[_Condition], values: dict[str, int], given: Values) -> bool:
    """Take the best single change until none helps. Returns whether all conditions are then met."""
    touching = {
        name: [condition for condition in conditions if name in condition.symbols]
        for name in sorted(values.keys() - given.keys())
    }
    for _ in range(_MOVES_PER_SYMBOL * len(touching)):
        unmet = frozenset().union(*(condition.symbols for condition in conditions if condition(values)))
        moves = [(*_best_change(name, touching[name], values), name) for name in touching if name in unmet]
        gain, change, name = max(moves, key=lambda move: (move[0], -abs(move[1])), default=(0, 0, ""))
        if not gain:
            break
        values[name] += change
    return not any(condition(values) for condition in conditions)


def _best_change(name: str, conditions: Sequence[_Condition], values: Values) -> tuple[int, int]:
    """By how much a change of one symbol can lower the distance, and the least such change."""
    now = least = sum(condition(values) for condition in conditions)
    best = 0
    for change in _CHANGES:
        changed = {**values, name: values[name] + change}
        if (distance := sum(condition(changed) for condition in conditions)) < least:
            least, best = distance, change
        if not least:
            break
    return now - least, best


def _conditions(graph: Graph, loops: Loops, target: Node, length: int) -> Iterator[_Condition]:
    nonnegative = [expr for fact in graph.assumptions for expr in fact.nonnegative]
    nonnegative += [
        extent for array in graph.arrays.values() if not array.transient for extent in array.shape
    ]
    for expr in nonnegative:
        yield _Condition(expr.symbols, partial(_below_zero, expr))
    for name in set(graph.symbols) - graph.signed:
        yield _Condition(frozenset({name}), partial(_negative, name))
    for name, axis in loops:
        yield _Condition(axis.symbols | {name}, partial(_outside, name, axis))
    for node, scope in walk(graph.body):
        if isinstance(node, Leaf):
            symbols = node_symbols(graph, node, scope.loops)
            used = (access.symbols | _sizes(graph.arrays[access.array]) for access, _ in accesses(node))
            yield _Condition(symbols.union(*used), partial(_illegality, graph, node, scope.loops))
            if node is target:
                yield _Condition(symbols, partial(_idleness, node, scope.loops, length))


def _sizes(array: Array) -> frozenset[str]:
    return frozenset().union(*(size.symbols for size in (*array.shape, *array.strides)))


def _below_zero(expr: Expr, values: Values) -> int:
    return max(-expr.evaluate(values), 0)


def _negative(name: str, values: Values) -> int:
    return max(-values[name], 0)


def _outside(name: str, axis: Range, values: Values) -> int:
    taken, value = steps(axis, values), values[name]
    if not taken:
        return _shortfall(taken, 1) + abs(value - taken.start)
    return 0 if value in taken else min(abs(value - taken[0]), abs(value - taken[-1]))


def _shortfall(taken: range, length: int) -> int:
    """How far a range's stop is from giving it `length` steps."""
    span = taken.stop - taken.start if taken.step > 0 else taken.start - taken.stop
    return max((length - 1) * abs(taken.step) + 1 - span, 0)


def _corners(loops: Loops, values: Values) -> Iterator[Values]:
    """The first and last iterations of each loop, where affine indices have their extremes."""
    if not loops:
        yield values
        return
    (name, axis), *inner = loops
    taken = steps(axis, values)
    for value in {*taken[:1], *taken[-1:]}:
        yield from _corners(inner, {**values, name: value})


def _idleness(node: Node, loops: Loops, length: int, values: Values) -> int:
    if loops:
        (name, axis), *inner = loops
        taken = steps(axis, values)
        ends = {*taken[:1], *taken[-1:]} or {taken.start}
        inside = min(_idleness(node, inner, length, {**values, name: value}) for value in ends)
        return _IDLE * _shortfall(taken, length) + inside
    axes = [axis for end, _ in accesses(node) for axis in end.ranges] if isinstance(node, Transfer) else []
    return _IDLE * sum(
        _shortfall(steps(axis, values), length) + _below_zero(axis.tile - 1, values) for axis in axes
    )


def _illegality(graph: Graph, node: Node, loops: Loops, values: Values) -> int:
    distance = 0
    for inside in _corners(loops, values):
        if isinstance(node, Transfer):
            shapes, dst = paired_shapes(node, inside), subset(graph.arrays[node.dst.array], node.dst, inside)
            if not any(map(prod, shapes)):
                continue
            distance += _mismatch(node, *shapes) + _crowding(dst) + crowded_indices(graph, node, inside)
        distance += sum(_overhang(graph.arrays[end.array], end, inside) for end, _ in accesses(node))
    return distance


def crowded_indices(graph: Graph, node: Node, values: Values) -> int:
    """By how much an indexed axis is too short for writes that neither repeat nor meet the reads."""
    if not (isinstance(node, Transfer) and node.dst.indices):
        return 0
    axis, entries = node.dst.indices
    count = subset(graph.arrays[entries.array], entries, values).size
    within = isinstance(node, Copy) and node.src.array == node.dst.array
    return max(count * (1 + within) - len(steps(node.dst.ranges[axis], values)), 0)


def _mismatch(node: Transfer, src: list[int], dst: list[int]) -> int:
    if isinstance(node, Copy) and node.reshape is None and len(src) == len(dst):
        return sum(abs(ours - theirs) for ours, theirs in zip(src, dst, strict=True))
    return abs(prod(src) - prod(dst))


def _overhang(array: Array, access: Access, values: Values) -> int:
    distance = 0
    for axis, extent in zip(access.ranges, array.shape, strict=True):
        if taken := steps(axis, values):
            low, high = sorted((taken[0], taken[-1]))
            distance += max(-low, 0) + max(high + axis.tile.evaluate(values) - extent.evaluate(values), 0)
    return distance


def _rows_overlap(array: Array, values: Values) -> int:
    return _crowding(whole(array, values))


def _crowding(elements: Strided) -> int:
    """By how much strides fall short of stepping over the faster axes."""
    distance = reach = 0
    for stride, extent in sorted(zip(map(abs, elements.strides), elements.shape, strict=True)):
        if extent > 1:
            distance += max(reach + 1 - stride, 0)
            reach += (extent - 1) * stride
    return distance
