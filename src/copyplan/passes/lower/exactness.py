"""Which expressions must be tested for overflow, although the rules about them are proved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import inf, prod

from copyplan.checks.requirements import (
    Representable,
    Requirement,
    overflow,
    too_large,
)
from copyplan.diagnostics import quoted
from copyplan.ir.checks import Visit
from copyplan.model.nodes import Node
from copyplan.symbolic import ZERO, Call, Expr, ExprError, Facts, symbol
from copyplan.symbolic.conditions import Condition, any_of, at_least, comparisons

_SAFE = 1 << 61


def exact(
    node: Node, facts: Facts, compared: Sequence[Expr], others: Sequence[Expr] = ()
) -> Iterator[Requirement]:
    """No overflow in what is compared, or in any argument of a division, `min` or `max`.

    Proofs hold over the integers, and the steps compute in 64 bits. Sums and products that wrap
    still end at the right value if that is in range, so `others` themselves need no test.
    """
    exprs = [*compared, *(part for expr in (*compared, *others) for part in _arguments(expr))]
    risky = dict.fromkeys(
        extreme for expr in exprs if _can_overflow(expr, facts) for extreme in _extremes(expr, facts)
    )
    if risky:
        yield overflow(f"{type(node).__name__.lower()} {quoted(node.name)}", Representable(tuple(risky)))


def may_overflow(
    visited: Sequence[Visit], when: Condition, tests: Sequence[Requirement], facts: Facts
) -> Condition:
    """That some symbol is large enough to fail tests of overflow which would try every iteration."""
    ranges = [test.exprs for each in tests if isinstance(test := each.test, Representable)]
    if len(ranges) < len(tests) or all(visit.which != "all" for visit in visited):
        return True
    exprs = [*chain(*ranges), *(side for leaf in comparisons(when) for side in (leaf.left, leaf.right))]
    exprs += [
        part for _, values, _ in visited for part in (values.start, values.stop, values.step, values.extent)
    ]
    symbols = sorted(set().union(*(expr.symbols for expr in exprs)) - {visit.variable for visit in visited})
    for limit in (1 << bits for bits in (40, 24, 16, 12)):
        most: dict[str, float] = dict.fromkeys(symbols, limit)
        for name, values, _ in visited:
            most[name] = _magnitude(values.start, most) + _magnitude(values.stop, most)
        if all(_magnitude(expr, most) < _SAFE for expr in exprs):
            sides = (side * symbol(name) for name in symbols for side in (1, -1))
            return any_of(at_least(side, limit, Facts(facts.signed)) for side in sides)
    return True


def _magnitude(expr: Expr, most: Mapping[str, float]) -> float:
    """What no intermediate result of `expr` exceeds, if no symbol exceeds its entry of `most`."""

    def of_factor(factor: str) -> float:
        if not isinstance(factor, Call):
            return max(most.get(factor, inf), 1.0)
        return inf if factor.op == "**" else max(1.0, *(_magnitude(arg, most) for arg in factor.args))

    return sum(min(abs(scale), _SAFE) * prod(map(of_factor, factors)) for factors, scale in expr.terms)


def _arguments(expr: Expr) -> Iterator[Expr]:
    for call in expr.calls():
        for argument in call.args:
            yield argument
            yield from _arguments(argument)


def _can_overflow(expr: Expr, facts: Facts) -> bool:
    varying = expr - expr.constant
    if varying == 0:
        return False
    (monomial, coefficient), *more = varying.terms
    if more or len(monomial) > 1 or coefficient != 1 or any(call.op == "**" for call in expr.calls()):
        return True
    return expr.constant > 0 or (expr.constant < 0 and not facts.proves(varying))


def _extremes(expr: Expr, facts: Facts) -> list[Expr]:
    """Expressions of which one overflows if `expr` does. Without a remainder they are often affine."""
    remainders = [call for call in expr.calls() if call.op in ("%", "cmod")]
    line = expr.linear_in(remainders[0]) if len(remainders) == 1 else None
    if line is None:
        return [expr]
    divisor = remainders[0].args[1]
    ends = [divisor, ZERO] if remainders[0].op == "%" else [divisor, -divisor]
    try:
        extremes = [line[0] * end + line[1] for end in ends]
    except ExprError:
        return [expr]
    if any(map(too_large, extremes)):
        return [expr]
    return [extreme for extreme in extremes if _can_overflow(extreme, facts)]
