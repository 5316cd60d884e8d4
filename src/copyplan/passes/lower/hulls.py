"""One view that holds what an access touches in all iterations of its maps."""

from __future__ import annotations

from copyplan.analysis.site import End, Place
from copyplan.checks.requirements import too_large
from copyplan.layout import Dim, View
from copyplan.symbolic import ONE, ZERO, Expr, ExprError, Range, maximum, minimum
from copyplan.symbolic.bounds import Unbounded, bound, range_bounds

_MOST_AXES = 64
"""What `Equation` of support/handle/overlap.h has room for, in each view."""


def hull(end: End, place: Place) -> View | None:
    """A view of every element that `end` touches while it stays in bounds, free of map parameters.

    It is exact along axes whose index is affine in rectangular maps, and an interval along others.
    None if it is too large to spell.
    """
    array, offset, dims = end.array, ZERO, []
    try:
        for axis, size, stride in zip(end.access.ranges, array.shape, array.strides, strict=True):
            first, steps = _lattice(axis, place) or _interval(axis, size, place)
            unit = stride * array.dtype.itemsize
            offset += first * unit
            dims += [Dim(count, step * unit) for count, step in steps if count != 1]
    except ExprError:
        return None
    view = View(array.dtype.itemsize, offset, tuple(dims))
    return None if len(dims) > _MOST_AXES or any(map(too_large, view.expressions())) else view


def _lattice(axis: Range, place: Place) -> tuple[Expr, list[Dim]] | None:
    """The first index and the steps from it, in elements."""
    first, steps = axis.start, [Dim(axis.extent, axis.step), Dim(axis.tile, ONE)]
    for name, values in reversed(place.loops):
        if name in first.symbols:
            line = first.linear_in(name)
            if line is None:
                return None
            first = line[0] * values.start + line[1]
            steps.append(Dim(values.extent, line[0] * values.step))
    parameters = {name for name, _ in place.loops}
    return (first, steps) if all(parameters.isdisjoint(e.symbols) for dim in steps for e in dim) else None


def _interval(axis: Range, size: Expr, place: Place) -> tuple[Expr, list[Dim]]:
    low, high = range_bounds(axis, place.facts)
    try:
        low = maximum(bound(low, place.loops, place.facts, upper=False), 0)
        stop = minimum(bound(high + axis.tile, place.loops, place.facts, upper=True), size)
    except Unbounded:
        low, stop = ZERO, size
    return low, [Dim(stop - low, ONE)]
