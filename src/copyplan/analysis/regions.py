"""Boxes around the elements that an access may touch while loops run. A box may hold more, never fewer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd
from typing import NamedTuple, TypeAlias

from copyplan.layout import View
from copyplan.layout.overlap import repeats_address
from copyplan.model.nodes import Access, Array, packed_strides
from copyplan.symbolic import ZERO, Expr, ExprError, Facts, Range, Truth, ceil_div, symbol
from copyplan.symbolic.bounds import Unbounded, bound, range_bounds
from copyplan.symbolic.ranges import Loops


class Span(NamedTuple):
    """The indices from `low` to `high` that differ from `base` by a multiple of `step`.

    A step of 0 stands for `base` alone. The bounds are not clamped to the array.
    """

    low: Expr
    high: Expr
    base: Expr = ZERO
    step: int = 1

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        return self.low.symbols | self.high.symbols | self.base.symbols

    def subs(self, values: Mapping[str, Expr]) -> Span:
        """Replace symbols."""
        return Span(self.low.subs(values), self.high.subs(values), self.base.subs(values), self.step)

    def positions(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """The first and the last `k` for which `base + k*step` lies between two indices."""
        step = self.step or 1
        return ceil_div(low - self.base, step), (high - self.base) // step

    @property
    def length(self) -> Expr:
        """The number of indices."""
        first, last = self.positions(self.low, self.high)
        return last - first + 1


Box: TypeAlias = tuple[Span, ...]


def span_of(axis: Range, size: Expr, loops: Loops, facts: Facts) -> Span:
    """What `axis` reaches of `size` indices in all iterations of `loops`. `facts` are those inside them."""
    try:
        base, step = lattice(axis, loops)
    except ExprError:
        base, step = ZERO, 1
    if step == 0:
        return Span(base, base, base, 0)
    return Span(*ends_of(axis, size, loops, facts), base, step)


def ends_of(axis: Range, size: Expr, loops: Loops, facts: Facts) -> tuple[Expr, Expr]:
    """A least and a greatest index in all iterations of `loops`; the array's own where none is evident."""
    ends = [ZERO, size - 1]
    for upper in (False, True):
        try:
            end = range_bounds(axis, facts)[upper] + (axis.tile - 1 if upper else ZERO)
            ends[upper] = bound(end, loops, facts, upper=upper)
        except (Unbounded, ExprError):
            continue
    return ends[0], ends[1]


def lattice(axis: Range, loops: Loops) -> tuple[Expr, int]:
    """A `base` without the variables of `loops`, and a `step`: each index is `base` plus a multiple of it."""
    own = 1 if axis.tile != 1 else 0 if axis.extent == 1 else axis.step.content
    if own == 1:
        return ZERO, 1
    index = base = axis.start
    if loops and index.symbols:
        for name, values in reversed(loops):
            # From here on `name` counts the loop's iterations.
            trips = ZERO if values.extent == 1 else values.step * symbol(name)
            index = index.subs({name: values.start + trips})
        names = [name for name, _ in loops]
        base = Expr({term: c for term, c in index.terms if Expr({term: c}).symbols.isdisjoint(names)})
    step = gcd((index - base).content, own)
    return (ZERO if step == 1 else base), step


def boxes_apart(one: Box, other: Box, facts: Facts) -> bool:
    """Whether two boxes of one array provably share no index."""
    return any(_spans_apart(a, b, facts) for a, b in zip(one, other, strict=True))


def _spans_apart(one: Span, other: Span, facts: Facts) -> bool:
    if facts.proves(other.low - one.high - 1) or facts.proves(one.low - other.high - 1):
        return True
    step = gcd(one.step, other.step)
    if step < 2:
        return False
    shift = one.base - other.base
    return bool(shift.constant % gcd(step, (shift - shift.constant).content)) or any(
        facts.proves(distance - 1) and facts.proves(step - 1 - distance) for distance in (shift, -shift)
    )


def has_distinct_addresses(array: Array, facts: Facts) -> bool:
    """Whether provably no two elements share an address, so that different indices are different memory."""
    if any(array.strides == packed_strides(array.shape, order) for order in ("C", "F")):
        return True
    return repeats_in(array, Access.whole(array).ranges, facts) is Truth.NO


def repeats_in(array: Array, ranges: Sequence[Range], facts: Facts) -> Truth:
    """Decide whether two elements of a subset have one address."""
    view = View.of(array.dtype.itemsize, array.strides, ranges)
    return repeats_address(view, facts.assuming(extent - 1 for extent in view.extents))


def owner_of(arrays: Mapping[str, Array], name: str) -> str:
    """The array that owns the memory: `name`, unless that is a view."""
    seen = {name}
    while (viewed := arrays[name].view_of) is not None and viewed not in seen:
        name = viewed
        if name not in arrays:
            break
        seen.add(name)
    return name
