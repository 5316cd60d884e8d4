"""Which expressions must be tested for overflow, although the rules about them are proved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from copyplan.checks.requirements import (
    Representable,
    Requirement,
    overflow,
    too_large,
)
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Node
from copyplan.symbolic import ZERO, Expr, ExprError, Facts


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
