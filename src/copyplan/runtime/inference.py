"""Finding the symbols that the arrays' shapes and strides determine."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

from copyplan.symbolic import Expr


def infer_symbols(
    observed: Iterable[tuple[Expr, int]], known: Mapping[str, int], signed: frozenset[str] = frozenset()
) -> dict[str, int]:
    """Extend `known` with every symbol that the observations leave one value for.

    Where no value fits, the symbol gets a near one: the caller compares every observation anyway,
    and reports the one that differs. Raises `ExprError` if a value makes an expression undefined.
    """
    values = dict(known)
    equations = [expr - value for expr, value in observed if not expr.symbols <= values.keys()]
    while True:
        equations = [left for equation in equations if (left := equation.subs(values)).symbols]
        found = next(_roots(equations, signed), None) or next(_roots(_eliminated(equations), signed), None)
        if found is None:
            return values
        name, root = found
        values[name] = root if name in signed else max(root, 0)


def _roots(equations: Iterable[Expr], signed: frozenset[str]) -> Iterator[tuple[str, int]]:
    """The solution of each equation, `expr == 0`, that has one unknown and at most one solution."""
    for equation in equations:
        if len(equation.symbols) != 1 or equation.calls():
            continue
        (name,) = equation.symbols
        if slope := _slope(equation, name):
            yield name, -equation.constant // slope
        elif name not in signed and all(scale > 0 for factors, scale in equation.terms if factors):
            yield name, _first_nonnegative(equation, name)


def _first_nonnegative(rising: Expr, name: str) -> int:
    candidates = range(min(max(-rising.constant, 0), 2**62))
    return bisect_left(candidates, 0, key=lambda value: rising.evaluate({name: value}))


def _slope(equation: Expr, name: str) -> int | None:
    linear = equation.linear_in(name)
    return linear[0].value if linear else None


def _eliminated(equations: Sequence[Expr]) -> list[Expr]:
    """Gaussian elimination, for sizes such as `N + M` and `N + 2*M` that only together fix a symbol."""
    rest, reduced = list(equations), []
    while rest:
        pivot = rest.pop(0)
        reduced.append(pivot)
        for name in sorted(pivot.symbols):
            if slope := _slope(pivot, name):
                scales = (_slope(other, name) or 0 for other in rest)
                rest = [other * slope - pivot * scale for other, scale in zip(rest, scales, strict=True)]
                break
    return reduced
