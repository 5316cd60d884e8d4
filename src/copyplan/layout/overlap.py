"""Whether views share bytes. The generated code decides what is left open here (support/handle/overlap.h)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import gcd

from copyplan.layout.view import View
from copyplan.symbolic import Expr, Facts, Range, Truth, as_expr
from copyplan.symbolic.facts import typical_value

_SEARCH_STEPS = 20_000

_Term = tuple[int, int, int]
"""A coefficient, and the least and greatest value of its variable."""


def _reachable(terms: Sequence[_Term], target: int) -> Truth:
    """Whether some choice of the variables sums to `target`; `DEPENDS` if the search is too long."""
    most: dict[int, int] = {}
    for coefficient, low, high in terms:
        target -= coefficient * (low if coefficient > 0 else high)
        if coefficient and high > low:
            most[abs(coefficient)] = most.get(abs(coefficient), 0) + high - low
    levels = sorted(most.items())
    reach = [0, *accumulate(coefficient * count for coefficient, count in levels)]
    divisor = [0, *accumulate((coefficient for coefficient, _ in levels), gcd)]
    pending, steps = [(len(levels), target)], 0
    while pending:
        depth, rest = pending.pop()
        if rest == 0 or rest == reach[depth]:
            return Truth.YES
        if not 0 < rest < reach[depth] or rest % divisor[depth]:
            continue
        coefficient, count = levels[depth - 1]
        first, last = max(0, -((reach[depth - 1] - rest) // coefficient)), min(count, rest // coefficient)
        steps += 1 + max(0, last - first)
        if steps > _SEARCH_STEPS:
            return Truth.DEPENDS
        pending += [(depth - 1, rest - coefficient * value) for value in range(first, last + 1)]
    return Truth.NO


def _literal_dims(view: View) -> list[tuple[int, int]] | None:
    dims = [(e.value, s.value) for e, s in view.dims if e.value is not None and s.value is not None]
    return dims if len(dims) == len(view.dims) else None


def views_overlap(first: View, second: View) -> Truth:
    """Decide for two non-empty views of one array, if their sizes and distance are numbers."""
    ones, others, distance = _literal_dims(first), _literal_dims(second), (second.offset - first.offset).value
    if ones is None or others is None or distance is None:
        return Truth.DEPENDS
    terms = [(stride, 0, extent - 1) for extent, stride in ones]
    return _reachable(terms + [(-stride, 0, extent - 1) for extent, stride in others], distance)


def repeats_address(view: View, facts: Facts) -> Truth:
    """Decide whether two elements of a non-empty view have one address."""
    dims = _literal_dims(view)
    if dims is not None:
        # The first index that differs can be taken to differ upwards.
        found = [
            _reachable([(stride, 1, extent - 1), *((s, 1 - e, e - 1) for e, s in dims[at + 1 :])], 0)
            for at, (extent, stride) in enumerate(dims)
            if extent > 1
        ]
        return next((truth for truth in (Truth.YES, Truth.DEPENDS) if truth in found), Truth.NO)
    long_strides = [stride for extent, stride in view.dims if facts.proves(extent - 2)]
    if 0 in long_strides or len(set(long_strides)) < len(long_strides):
        return Truth.YES
    covered = as_expr(view.itemsize)
    for extent, stride in sorted(view.dims, key=lambda dim: abs(typical_value(dim.stride))):
        size = -stride if typical_value(stride) < 0 else stride
        if not facts.proves(size - covered):
            return Truth.DEPENDS
        covered += (extent - 1) * size
    return Truth.NO


def ranges_meet(first: Range, second: Range, facts: Facts) -> Truth:
    """Decide whether two non-empty ranges hold a common index."""
    exact = views_overlap(*(View.of(1, [as_expr(1)], [axis]) for axis in (first, second)))
    if exact is not Truth.DEPENDS:
        return exact
    if first.start == second.start or first.last == second.last:
        return Truth.YES
    if first.tile != 1 or second.tile != 1:
        return Truth.DEPENDS
    distance = second.start - first.start
    lattice = gcd(first.step.content, second.step.content, (distance - distance.constant).content)
    if lattice and distance.constant % lattice:
        return Truth.NO
    for one, other in ((first, second), (second, first)):
        if all(facts.proves(b - a - 1) for a in _ends(one) for b in _ends(other)):
            return Truth.NO
        if one.step.value in (1, -1):
            low, high = _ends(one)[:: one.step.value]
            if any(facts.proves(end - low) and facts.proves(high - end) for end in _ends(other)):
                return Truth.YES
    return Truth.DEPENDS


def _ends(axis: Range) -> tuple[Expr, Expr]:
    return axis.start, axis.last
