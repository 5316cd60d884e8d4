"""Finds the boxes that may meet a given one without looking at the others.

It is a tree with a level for each axis. A level holds its intervals in chains along which both ends
provably rise, so a search stops at the first interval that lies before its own, and at the first that
lies behind. That takes a few proofs whatever the number of boxes, with symbolic ends too.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from copyplan.analysis.regions import Box
from copyplan.symbolic import Expr, Facts, as_expr
from copyplan.symbolic.facts import typical_value

T = TypeVar("T")

# Nested intervals need a chain each. Those beyond this are told apart by their other axes.
_MOST_CHAINS = 8


class _Interval(NamedTuple):
    """Indices, or with a `modulus` their remainders."""

    low: Expr
    high: Expr
    modulus: int = 0

    @property
    def rank(self) -> tuple[int, int]:
        """Where to start looking for its place. Only proofs decide."""
        return typical_value(self.low), typical_value(self.high)

    def precedes(self, other: _Interval, facts: Facts) -> bool:
        """Whether both ends rise. One that stays would make a chain of nested intervals, which all meet."""
        return all(
            rise != 0 and facts.proves(rise) for rise in (other.low - self.low, other.high - self.high)
        )


def _intervals(box: Box) -> list[_Interval | None]:
    """The key of each level: the axes' ends, then their remainders, which tell interleaved slices apart."""
    keys: list[_Interval | None] = [_Interval(span.low, span.high) for span in box]
    for span in box:
        known = span.step > 1 and span.base.value is not None
        rest = as_expr(span.base.constant % span.step) if known else None
        keys.append(None if rest is None else _Interval(rest, rest, span.step))
    while keys and keys[-1] is None:
        keys.pop()
    return keys


class _Chain:
    def __init__(self, first: _Interval) -> None:
        self.modulus, self.intervals, self.ranks = first.modulus, [first], [first.rank]

    def takes(self, new: _Interval, facts: Facts) -> bool:
        """Insert `new` if it has a place."""
        at, held = bisect_left(self.ranks, new.rank), self.intervals
        fits = (
            new.modulus == self.modulus
            and (at == 0 or held[at - 1].precedes(new, facts))
            and (at == len(held) or new.precedes(held[at], facts))
        )
        if fits:
            held.insert(at, new)
            self.ranks.insert(at, new.rank)
        return fits

    def near(self, wanted: _Interval | None, facts: Facts) -> Iterator[_Interval]:
        held = self.intervals
        if wanted is None or wanted.modulus != self.modulus:
            yield from held
            return
        start = bisect_left(self.ranks, wanted.rank)
        for at in range(start, len(held)):
            if facts.proves(held[at].low - wanted.high - 1):
                break
            yield held[at]
        for at in reversed(range(start)):
            if facts.proves(wanted.low - held[at].high - 1):
                break
            yield held[at]


class BoxIndex(Generic[T]):
    """Items by their box in one array. The facts of a search must include those of every `add`."""

    __slots__ = ("_below", "_chains", "_items")

    def __init__(self) -> None:
        self._items: list[T] = []
        self._chains: list[_Chain] = []
        self._below: dict[_Interval | None, BoxIndex[T]] = {}

    def add(self, box: Box, item: T, facts: Facts) -> None:
        """Add an item. A box without axes meets every other."""
        level = self
        for key in _intervals(box):
            placed = key if key is None or key in level._below or level._place(key, facts) else None
            if placed not in level._below:
                level._below[placed] = BoxIndex()
            level = level._below[placed]
        level._items.append(item)

    def _place(self, new: _Interval, facts: Facts) -> bool:
        if any(chain.takes(new, facts) for chain in self._chains):
            return True
        if room := len(self._chains) < _MOST_CHAINS:
            self._chains.append(_Chain(new))
        return room

    def near(self, box: Box, facts: Facts) -> Iterator[T]:
        """Every item whose box meets `box`, and perhaps others."""
        return self._near(_intervals(box), facts)

    def _near(self, keys: list[_Interval | None], facts: Facts) -> Iterator[T]:
        yield from self._items
        for chain in self._chains:
            for interval in chain.near(keys[0] if keys else None, facts):
                yield from self._below[interval]._near(keys[1:], facts)
        if None in self._below:
            yield from self._below[None]._near(keys[1:], facts)
