"""Converting between `Expr` and sympy, which only the public boundary uses. Importing this imports sympy."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import sympy

from copyplan.diagnostics import quoted
from copyplan.symbolic.expr import Call, Expr, ExprError
from copyplan.symbolic.parser import parse_dace_expr

_CALLS: dict[str, Callable[..., sympy.Expr]] = {
    "//": lambda left, right: sympy.floor(left / right),
    "%": sympy.Mod,
    "cmod": lambda left, right: sympy.sign(left) * sympy.Mod(abs(left), abs(right)),
    "**": sympy.Pow,
    "min": sympy.Min,
    "max": sympy.Max,
    "()": lambda inner: inner,
}


@lru_cache(maxsize=1 << 14)
def to_sympy(expr: Expr) -> sympy.Expr:
    """The same value over `sympy.Symbol(name, integer=True)`."""
    return sympy.Add(*(sympy.Mul(scale, *map(_factor, monomial)) for monomial, scale in expr.terms))


def _factor(factor: str) -> sympy.Expr:
    if isinstance(factor, Call):
        return _CALLS[factor.op](*map(to_sympy, factor.args))
    return sympy.Symbol(factor, integer=True)


def from_sympy(value: sympy.Expr) -> Expr:
    """The same value; symbols count by name. Raises `ExprError` unless it is an integer expression."""
    for name in sorted(map(str, value.free_symbols)):
        if not name.isidentifier():
            raise ExprError(f"{quoted(name)} cannot be the name of a symbol")
    if constants := value.atoms(sympy.NumberSymbol, type(sympy.I)):
        raise ExprError(f"sympy's constant {min(map(str, constants))} is no integer")
    # DaCe 1.0's spelling is sympy's own, exact division included.
    return parse_dace_expr(str(value))
