"""The part of an array that accesses touch, and the window of it that a mirror holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple, TypeAlias

from copyplan.analysis.site import Place
from copyplan.model.nodes import Access
from copyplan.symbolic import ZERO, Expr, Facts, Range, Truth, as_expr, ceil_div, symbol
from copyplan.symbolic.bounds import Unbounded, always_defined, bound, greatest, least, range_bounds
from copyplan.symbolic.facts import typical_value


class Span(NamedTuple):
    """The indices from `low` to `high` that differ from `base` by a multiple of `step`.

    A step of 0 stands for `base` alone. The bounds are not clamped to the array.
    """

    low: Expr
    high: Expr
    base: Expr
    step: int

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


class Window(NamedTuple):
    """One axis of a mirror. Its element `k` is the array's element `base + (offset + k)*step`."""

    base: Expr
    step: int
    offset: Expr
    length: Expr

    @property
    def in_array(self) -> Range:
        """The window, in the array's indices."""
        first = self.base + self.offset * self.step
        return (
            Range.at(first)
            if self.length == 1
            else Range.of(first, first + self.length * self.step, self.step)
        )

    def translate(self, axis: Range) -> Range:
        """A range of the array's indices inside the window, in the mirror's. Its extent stays as written."""
        start = (axis.start - self.base) // self.step - self.offset
        if axis.extent == 1:
            return Range.at(start)
        step = axis.step // self.step
        if step.value is not None and step.value < 0:
            # The nearest stop, since a file has no spelling for one below -1.
            return Range(start, start + (axis.extent - 1) * step - 1, step)
        return Range(start, start + (axis.stop - axis.start if self.step == 1 else axis.extent * step), step)


@dataclass(frozen=True)
class Regions:
    """Regions of an array of `shape`, as copies that stand at `place` can name them.

    `anywhere` holds the facts outside all maps, where a mirror's shape is evaluated.
    """

    shape: tuple[Expr, ...]
    place: Place
    anywhere: Facts

    def touched(self, access: Access, inner: Place) -> Box:
        """A box around all that `access` touches in the maps between `place` and `inner`."""
        return tuple(
            self._span(axis, size, inner) for axis, size in zip(access.ranges, self.shape, strict=True)
        )

    def _span(self, axis: Range, size: Expr, inner: Place) -> Span:
        base, step = _lattice(axis, inner)
        try:
            base = always_defined(base, self.anywhere)
        except Unbounded:
            base, step = ZERO, 1
        if step == 0:
            return Span(base, base, base, 0)
        ends, loops = [ZERO, size - 1], inner.loops[len(self.place.loops) :]
        for upper, end in enumerate(range_bounds(axis, inner.facts)):
            try:
                ends[upper] = always_defined(bound(end, loops, inner.facts, upper=bool(upper)), self.anywhere)
            except Unbounded:
                continue
        return Span(ends[0], ends[1], base, step)

    def union(self, one: Box, other: Box) -> Box:
        """A box around two."""
        facts = self.place.facts
        return tuple(
            Span(
                least(facts, a.low, b.low),
                greatest(facts, a.high, b.high),
                a.base,
                gcd(a.step, b.step, (a.base - b.base).content),
            )
            for a, b in zip(one, other, strict=True)
        )

    def apart(self, one: Box, other: Box) -> bool:
        """Whether two boxes provably share no index."""
        proves = self.place.facts.proves
        return any(
            proves(b.low - a.high - 1) or proves(a.low - b.high - 1) for a, b in zip(one, other, strict=True)
        )

    def close(self, one: Box, other: Box) -> bool:
        """Whether one box around both is hardly larger than the two, whatever the symbols are."""
        both = self.union(one, other)
        if _volume(both) > 2 * (_volume(one) + _volume(other)):
            return False
        return any(
            all(
                not (a.length - b.length).symbols or not b.length.symbols
                for a, b in zip(box, both, strict=True)
            )
            for box in (one, other)
        )

    def clamped(self, span: Span, size: Expr) -> Window:
        """The indices of a span that lie in the array. Their number may depend on enclosing maps."""
        facts = self.place.facts
        first, last = span.positions(greatest(facts, ZERO, span.low), least(facts, size - 1, span.high))
        return Window(span.base, span.step or 1, first, last - first + 1)

    def windows(self, box: Box) -> tuple[Window, ...]:
        """The mirror of a box. It lies within the array, so an index outside the array is outside it too."""
        return tuple(self._window(span, size) for span, size in zip(box, self.shape, strict=True))

    def _window(self, span: Span, size: Expr) -> Window:
        window, loops, facts = self.clamped(span, size), self.place.loops, self.place.facts
        if window.length.symbols.isdisjoint(name for name, _ in loops):
            return window
        # An array has one size in all iterations: take the largest, and slide it to stay in bounds.
        first, last = span.positions(ZERO, size - 1)
        length = last - first + 1
        try:
            length = least(
                facts, always_defined(bound(span.length, loops, facts, upper=True), self.anywhere), length
            )
        except Unbounded:
            return window._replace(offset=first, length=length)
        return window._replace(offset=least(facts, window.offset, last + 1 - length), length=length)

    def fills(self, access: Access, inner: Place, windows: Sequence[Window]) -> bool:
        """Whether `access` provably reaches every element of the windows, for all symbol values."""
        loops = dict(inner.loops[len(self.place.loops) :])
        facts = self.place.facts.assuming(window.length - 1 for window in windows)
        fixed = [*(part for values in loops.values() for part in values), *(a.extent for a in access.ranges)]
        if any(not expr.symbols.isdisjoint(loops) for expr in fixed):
            return False
        if not all(facts.proves(values.extent - 1) for values in (*loops.values(), *access.ranges)):
            return False
        if any(sum(name in axis.symbols for axis in access.ranges) > 1 for name in loops):
            return False
        return all(_fills_axis(*both, loops, facts) for both in zip(access.ranges, windows, strict=True))


def _volume(box: Box) -> int:
    return prod(max(1, typical_value(span.length)) for span in box)


def _lattice(axis: Range, inner: Place) -> tuple[Expr, int]:
    """A `base` and a `step` such that every index is `base` plus a multiple of `step`."""
    index = axis.start
    for name, values in reversed(inner.loops):
        # From here on `name` counts the loop's iterations.
        index = index.subs(
            {name: values.start + (ZERO if values.extent == 1 else values.step * symbol(name))}
        )
    names = [name for name, _ in inner.loops]
    base = Expr({factors: c for factors, c in index.terms if Expr({factors: c}).symbols.isdisjoint(names)})
    step = gcd((index - base).content, 0 if axis.extent == 1 else axis.step.content)
    return (ZERO if step == 1 else base), step


def _fills_axis(axis: Range, window: Window, loops: dict[str, Range], facts: Facts) -> bool:
    """Whether the loops and the range count through the window, as the digits of a number do."""
    first, digits = axis.start, [(axis.step, axis.extent)]
    for name, values in loops.items():
        line = first.linear_in(name)
        if line is None or not line[0].symbols.isdisjoint(loops):
            return False
        if line[0] != 0:
            first = first.subs({name: values.start})
            digits.append((line[0] * values.step, values.extent))
    digits = [(stride, extent) for stride, extent in digits if extent != 1]
    reach = as_expr(window.step)
    while digits:
        digit = next((digit for digit in digits if digit[0] in (reach, -reach)), None)
        if digit is None:
            return False
        digits.remove(digit)
        if digit[0] != reach:
            first += digit[0] * (digit[1] - 1)
        reach *= digit[1]
    starts, sizes = (first, window.in_array.start), (reach, window.length * window.step)
    return all(facts.equal(*both) is Truth.YES for both in (starts, sizes))
