"""Spelling long polynomials as nested products.

The strides and offsets of an array with many padded axes are products of short sums, and multiplied
out they have hundreds of terms.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from copyplan.symbolic import ZERO, Call, Expr
from copyplan.symbolic.expr import atom, graded, monomial_quotient

_SHORT = 12
"""A polynomial of at most this many terms reads better as it is."""
_LONGEST_SHIFT = 4


def spelled(value: Expr, factor_text: Callable[[str], str]) -> str:
    """Text of the same value."""
    return (
        value.format(factor_text) if len(value.terms) <= _SHORT else " + ".join(_nested(value, factor_text))
    )


def described(value: Expr) -> str:
    """The same for a comment, in the graph's own notation."""
    return spelled(
        value, lambda f: f"({described(f.args[0])})" if isinstance(f, Call) and f.op == "()" else f
    )


def _nested(value: Expr, factor_text: Callable[[str], str]) -> list[str]:
    """Summands `(g*x + shift)*slope`, each for the most frequent factor `x` that is left, then the rest."""
    products: list[str] = []
    while counts := Counter(factor for monomial, _ in value.terms for factor in dict.fromkeys(monomial)):
        ((factor, count),) = counts.most_common(1)
        if count == 1:
            break
        quotients = ((monomial_quotient(monomial, (factor,)), scale) for monomial, scale in value.terms)
        slope = Expr({monomial: scale for monomial, scale in quotients if monomial is not None})
        rest = Expr({monomial: scale for monomial, scale in value.terms if factor not in monomial})
        content = slope.content
        slope = Expr({monomial: scale // content for monomial, scale in slope.terms})
        shift, value = _divided(rest, slope)
        multiplier = atom(factor) * content + shift
        first = multiplier.format(factor_text)
        inner = _nested(slope, factor_text)
        second = inner[0] if len(inner) == 1 else f"({' + '.join(inner)})"
        products.append(f"{f'({first})' if shift != 0 else first}*{second}")
    return [*products, *(Expr(dict([term])).format(factor_text) for term in reversed(value.terms))]


def _divided(rest: Expr, slope: Expr) -> tuple[Expr, Expr]:
    """A short `shift`, and `rest - shift*slope`, which has fewer terms than `rest` unless `shift` is 0."""
    lead, lead_scale = max(slope.terms, key=graded)
    shift = ZERO
    for _ in range(_LONGEST_SHIFT):
        divisible = [term for term in rest.terms if monomial_quotient(term[0], lead) is not None]
        if not divisible:
            break
        monomial, scale = max(divisible, key=graded)
        factors, times = monomial_quotient(monomial, lead) or (), scale // lead_scale
        less = rest - Expr({tuple(sorted(own + factors)): each * times for own, each in slope.terms})
        if len(less.terms) >= len(rest.terms):
            break
        shift, rest = shift + Expr({factors: times}), less
    return shift, rest
