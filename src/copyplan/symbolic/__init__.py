"""Integer expressions in canonical form, and proofs about them."""

from copyplan.symbolic.expr import (
    ONE,
    ZERO,
    Call,
    Expr,
    ExprError,
    ExprLike,
    as_expr,
    ceil_div,
    maximum,
    minimum,
    product,
    symbol,
    truncated_mod,
)
from copyplan.symbolic.facts import Facts, Truth
from copyplan.symbolic.ranges import Range

__all__ = [
    "ONE",
    "ZERO",
    "Call",
    "Expr",
    "ExprError",
    "ExprLike",
    "Facts",
    "Range",
    "Truth",
    "as_expr",
    "ceil_div",
    "maximum",
    "minimum",
    "product",
    "symbol",
    "truncated_mod",
]
