"""Bounds of an index over the iterations of loops.

A bound holds in every iteration that runs. Where the loops are empty it may be any number, so
callers clamp it to the array.
"""

from __future__ import annotations

from collections.abc import Sequence

from copyplan.symbolic import ZERO, Call, Expr, Facts, Range, maximum, minimum, product
from copyplan.symbolic.expr import apply_call, atom
from copyplan.symbolic.ranges import Loops


class Unbounded(Exception):
    """No bound was found."""


def least(facts: Facts, *exprs: Expr) -> Expr:
    """The minimum, without the operands that provably lose."""
    kept: list[Expr] = []
    for expr in exprs:
        if not any(facts.proves(expr - other) for other in kept):
            kept = [*(other for other in kept if not facts.proves(other - expr)), expr]
    return minimum(*kept)


def greatest(facts: Facts, *exprs: Expr) -> Expr:
    """The maximum, without the operands that provably lose."""
    kept: list[Expr] = []
    for expr in exprs:
        if not any(facts.proves(other - expr) for other in kept):
            kept = [*(other for other in kept if not facts.proves(expr - other)), expr]
    return maximum(*kept)


def range_bounds(values: Range, facts: Facts) -> tuple[Expr, Expr]:
    """A lower and an upper bound of a non-empty range. Both are reached if the step is a number."""
    start, stop, step = values.start, values.stop, values.step
    if step.value is not None:
        return (start, values.last) if step.value > 0 else (values.last, start)
    if facts.proves(step):
        return start, stop - 1
    if facts.proves(-step):
        return stop + 1, start
    return minimum(start, stop + 1), maximum(start, stop - 1)


def bound(expr: Expr, loops: Loops, facts: Facts, *, upper: bool) -> Expr:
    """A bound of `expr` without the variables of `loops`. `facts` are those inside the loops."""
    for name, values in reversed(loops):
        expr = _Variable(name, *range_bounds(values, facts), facts).bound(expr, upper)
    return expr


def always_defined(expr: Expr, facts: Facts) -> Expr:
    """`expr` wherever that is defined, but never a division by zero.

    A map that is empty evaluates none of its indices, while the copies around it evaluate theirs.
    """

    def guarded(factor: str) -> Expr:
        if not isinstance(factor, Call):
            return atom(factor)
        args = [always_defined(arg, facts) for arg in factor.args]
        if factor.op in ("//", "%") and not facts.proves(args[1] - 1):
            if not facts.proves(args[1]):
                raise Unbounded
            args[1] = maximum(args[1], 1)
        return apply_call(factor.op, args)

    return expr.map_factors(guarded)


class _Variable:
    """Removes one loop variable from expressions."""

    def __init__(self, name: str, low: Expr, high: Expr, facts: Facts) -> None:
        self.name, self.low, self.high, self.facts = name, low, high, facts

    def bound(self, expr: Expr, upper: bool) -> Expr:
        if self.name not in expr.symbols:
            return expr
        if line := expr.linear_in(self.name):
            ends = [line[0] * end + line[1] for end in (self.low, self.high)]
            if self.facts.proves(line[0]):
                return ends[upper]
            if self.facts.proves(-line[0]):
                return ends[not upper]
            return maximum(*ends) if upper else minimum(*ends)
        calls = [call for call in expr.calls() if self._varies(call)]
        if len(calls) == 1 and calls[0].op in ("min", "max"):
            # Moving the other terms inside keeps `min(t + T, N) - t` at `T`.
            line = expr.linear_in(calls[0])
            if line and line[0].value is not None:
                cases = [self.bound(line[0] * arg + line[1], upper) for arg in calls[0].args]
                return (least if (calls[0].op == "min") == (line[0].value > 0) else greatest)(
                    self.facts, *cases
                )
        return sum((self._term(factors, scale, upper) for factors, scale in expr.terms), ZERO)

    def _varies(self, factor: str) -> bool:
        return self.name in atom(factor).symbols

    def _term(self, factors: Sequence[str], scale: int, upper: bool) -> Expr:
        varying = [factor for factor in factors if self._varies(factor)]
        fixed = product(atom(factor) for factor in factors if not self._varies(factor)) * scale
        if not varying:
            return fixed
        if not self.facts.proves(fixed):
            if not self.facts.proves(-fixed):
                raise Unbounded
            upper = not upper
        ends = [self._factor(factor, upper) for factor in varying]
        if len(ends) > 1 and not all(map(self.facts.proves, [*map(atom, varying), *([] if upper else ends)])):
            raise Unbounded
        return fixed * product(ends)

    def _factor(self, factor: str, upper: bool) -> Expr:
        if not isinstance(factor, Call):
            return self.high if upper else self.low
        if factor.op in ("min", "max", "()"):
            return apply_call(factor.op, [self.bound(arg, upper) for arg in factor.args])
        dividend, divisor = factor.args
        if factor.op in ("//", "%") and self.facts.proves(divisor):
            if factor.op == "%":
                return self.bound(divisor - 1, upper) if upper else ZERO
            if self.name not in divisor.symbols:
                return self.bound(dividend, upper) // divisor
        raise Unbounded
