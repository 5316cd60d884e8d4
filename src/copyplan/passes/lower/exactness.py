"""Which expressions must be tested for overflow, although the rules about them are proved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from copyplan.checks.requirements import (
    Representable,
    Requirement,
    overflow,
)
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Node
from copyplan.symbolic import Call, Expr
from copyplan.symbolic.expr import atom


def exact(node: Node, compared: Sequence[Expr], others: Sequence[Expr] = ()) -> Iterator[Requirement]:
    """No overflow in what is compared, or in any argument of a division, `min` or `max`.

    Proofs hold over the integers, and the steps compute in 64 bits. Sums and products that wrap
    still end at the right value if that is in range, so `others` themselves need no test.
    """
    exprs = [*compared, *(part for expr in (*compared, *others) for part in _arguments(expr))]
    risky = dict.fromkeys(_enlarged(expr) for expr in exprs if _can_overflow(expr))
    if risky:
        yield overflow(f"{type(node).__name__.lower()} {quoted(node.name)}", Representable(tuple(risky)))


def _arguments(expr: Expr) -> Iterator[Expr]:
    for call in expr.calls():
        for argument in call.args:
            yield argument
            yield from _arguments(argument)


def _can_overflow(expr: Expr) -> bool:
    varying = (expr - expr.constant).terms
    alone = len(varying) == 1 and len(varying[0][0]) == 1 and varying[0][1] == 1
    return bool(varying) and not (
        alone and expr.constant <= 0 and not any(c.op == "**" for c in expr.calls())
    )


def _enlarged(expr: Expr) -> Expr:
    """`expr` with remainders replaced by their divisors: at least as large, and often affine."""
    return expr.map_factors(lambda f: f.args[1] if isinstance(f, Call) and f.op in ("%", "cmod") else atom(f))
