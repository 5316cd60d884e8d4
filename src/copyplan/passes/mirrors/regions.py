"""The part of an array that accesses touch, and the window of it that a mirror holds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import gcd, prod
from typing import NamedTuple

from copyplan.analysis.blocks import block_of, contains, touched_by
from copyplan.analysis.regions import Box, Span, boxes_apart, ends_of, lattice
from copyplan.analysis.site import Place
from copyplan.model.nodes import Access
from copyplan.symbolic import ZERO, Expr, Facts, Range
from copyplan.symbolic.bounds import Unbounded, always_defined, bound, greatest, least
from copyplan.symbolic.facts import typical_value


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
        """The lattice is that of all iterations of all maps, since a mirror has one shape."""
        base, step = lattice(axis, inner.loops)
        try:
            base = always_defined(base, self.anywhere)
        except Unbounded:
            base, step = ZERO, 1
        if step == 0:
            return Span(base, base, base, 0)
        ends = [ZERO, size - 1]
        reached = ends_of(axis, size, inner.loops[len(self.place.loops) :], inner.facts)
        for upper, end in enumerate(reached):
            with suppress(Unbounded):
                ends[upper] = always_defined(end, self.anywhere)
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
        """Whether two boxes provably lie apart. Interleaved ones do not: a window may hold its gaps."""
        one, other = (tuple(Span(span.low, span.high) for span in box) for box in (one, other))
        return boxes_apart(one, other, self.place.facts)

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
        wanted = block_of([window.in_array for window in windows], self.place.facts)
        touched = touched_by(access.ranges, inner.loops[len(self.place.loops) :], self.place.facts)
        if wanted is None or touched is None:
            return False
        facts = self.place.facts.assuming(window.length - 1 for window in windows)
        return all(map(facts.proves, touched.needs)) and contains(touched.block, wanted, facts)


def _volume(box: Box) -> int:
    return prod(max(1, typical_value(span.length)) for span in box)
