"""Half-open ranges of integers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from copyplan.symbolic.expr import ONE, ZERO, Expr, ExprLike, as_expr, ceil_div, maximum, product


class Range(NamedTuple):
    """The integers of Python's `range(start, stop, step)`. Nothing here counts from the end.

    With a `tile` above 1, each step takes that many consecutive integers.
    """

    start: Expr
    stop: Expr
    step: Expr = ONE
    tile: Expr = ONE

    @classmethod
    def of(cls, start: ExprLike, stop: ExprLike, step: ExprLike = 1) -> Range:
        """Build from integers or expressions."""
        return cls(as_expr(start), as_expr(stop), as_expr(step))

    @classmethod
    def at(cls, index: ExprLike) -> Range:
        """The one integer `index`."""
        return cls.of(index, index + 1)

    @property
    def extent(self) -> Expr:
        """The number of steps. It is not clamped: any value below 1 means empty."""
        span = self.stop - self.start
        if self.step.value == 1:
            return span
        return ZERO if self.step.value == 0 else ceil_div(span, self.step)

    @property
    def last(self) -> Expr:
        """Where the final step of a non-empty range starts."""
        return self.stop - 1 if self.step.value == 1 else self.start + (self.extent - 1) * self.step

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        return self.start.symbols | self.stop.symbols | self.step.symbols | self.tile.symbols

    def subs(self, values: Mapping[str, ExprLike]) -> Range:
        """Replace symbols."""
        return Range(*(part.subs(values) for part in self))

    def __str__(self) -> str:
        if self.tile != 1:
            return f"{self.start}:{self.stop}:{self.step}:{self.tile}"
        if self.step != 1:
            return f"{self.start}:{self.stop}:{self.step}"
        return str(self.start) if self.stop - self.start == 1 else f"{self.start}:{self.stop}"


Loops: TypeAlias = Sequence[tuple[str, Range]]
"""The variables of a loop nest with their ranges, outermost first."""


def iterations(loops: Loops) -> Expr:
    """The size of a rectangular nest."""
    return product(maximum(values.extent, 0) for _, values in loops)
