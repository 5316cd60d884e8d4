"""Finding inequalities that contradict each other, by Fourier-Motzkin elimination.

Every monomial counts as an integer unknown of its own. So a conflict that is found is certain,
while one that rests on how monomials relate is missed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from heapq import heapify, heappop, heappush

from copyplan.symbolic.expr import Expr, Monomial

_MOST_PAIRS = 256
_TERMS_PER_ROW = 64
_LARGEST_WEIGHT = 1 << 64


def conflict(nonnegative: Sequence[Expr]) -> list[int]:
    """The positions of expressions that cannot all be at least 0; none if no such set was found."""
    system = _System()
    for position, expr in enumerate(nonnegative):
        system.add(expr, 1 << position)
    sources = system.refute(_TERMS_PER_ROW * (len(nonnegative) + _MOST_PAIRS))
    return [position for position in range(sources.bit_length()) if sources >> position & 1]


class _System:
    """Rows that are at least 0, each with a bit for every given row that it follows from."""

    def __init__(self) -> None:
        self.sources: dict[Expr, int] = {}
        self.bounds: defaultdict[Monomial, tuple[dict[Expr, int], dict[Expr, int]]] = defaultdict(
            lambda: ({}, {})
        )
        self.refuted = 0

    def add(self, row: Expr, sources: int) -> None:
        if row.value is not None:
            if row.value < 0:
                self.refuted = self.refuted or sources
            return
        # The unknowns are integers, so dividing may round the constant down.
        common = (row - row.constant).content
        row = Expr({monomial: weight // common for monomial, weight in row.terms})
        if row not in self.sources and all(abs(weight) < _LARGEST_WEIGHT for _, weight in row.terms):
            self.sources[row] = sources
            for monomial, weight in row.terms:
                if monomial:
                    self.bounds[monomial][weight < 0][row] = abs(weight)

    def refute(self, terms_left: int) -> int:
        """The sources of a negative number, or 0. The cheapest unknown goes first, so chains are linear."""
        queue = [(self._pairs(unknown), unknown) for unknown in self.bounds]
        heapify(queue)
        while queue and not self.refuted and terms_left > 0:
            pairs, unknown = heappop(queue)
            if pairs != self._pairs(unknown) or pairs > _MOST_PAIRS:
                continue
            lower, upper = map(dict, self.bounds[unknown])
            touched = {monomial for row in (*lower, *upper) for monomial, _ in row.terms if monomial}
            sources = {row: self._remove(row) for row in (*lower, *upper)}
            for low, low_weight in lower.items():
                for high, high_weight in upper.items():
                    self.add(low * high_weight + high * low_weight, sources[low] | sources[high])
                    terms_left -= len(low.terms) + len(high.terms)
            for other in touched - {unknown}:
                heappush(queue, (self._pairs(other), other))
        return self.refuted

    def _pairs(self, unknown: Monomial) -> int:
        lower, upper = self.bounds[unknown]
        return len(lower) * len(upper)

    def _remove(self, row: Expr) -> int:
        for monomial, weight in row.terms:
            if monomial:
                del self.bounds[monomial][weight < 0][row]
        return self.sources.pop(row)
