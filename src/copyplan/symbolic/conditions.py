"""Conditions on symbols, decided now where they can be and else at call time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from copyplan.symbolic import Expr, ExprLike, Facts, Truth, as_expr


@dataclass(frozen=True)
class Compare:
    """`left op right`."""

    left: Expr
    op: Literal[">=", "==", "!="]
    right: Expr


@dataclass(frozen=True)
class Junction:
    """All (`&&`) or any (`||`) of two or more conditions."""

    op: Literal["&&", "||"]
    parts: tuple[Compare | Junction, ...]


Condition: TypeAlias = Compare | Junction | bool
"""A plain `bool` is a condition that has been decided."""


def at_least(left: ExprLike, right: ExprLike, facts: Facts) -> Condition:
    """`left >= right`."""
    big, small = as_expr(left), as_expr(right)
    truth = facts.nonnegative(big - small)
    return Compare(big, ">=", small) if truth is Truth.DEPENDS else truth is Truth.YES


def equal(left: ExprLike, right: ExprLike, facts: Facts) -> Condition:
    """`left == right`."""
    one, other = as_expr(left), as_expr(right)
    truth = facts.equal(one, other)
    return Compare(one, "==", other) if truth is Truth.DEPENDS else truth is Truth.YES


def nonzero(expr: Expr, facts: Facts) -> Condition:
    """`expr != 0`."""
    zero = equal(expr, 0, facts)
    return not zero if isinstance(zero, bool) else Compare(expr, "!=", as_expr(0))


def _join(op: Literal["&&", "||"], conditions: Iterable[Condition]) -> Condition:
    neutral = op == "&&"
    parts: dict[Compare | Junction, None] = {}
    for condition in conditions:
        if isinstance(condition, bool):
            if condition is not neutral:
                return condition
        elif isinstance(condition, Junction) and condition.op == op:
            parts.update(dict.fromkeys(condition.parts))
        else:
            parts[condition] = None
    return Junction(op, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Every one of them."""
    return _join("&&", conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    """At least one of them."""
    return _join("||", conditions)


def nonempty(extents: Iterable[Expr], facts: Facts) -> Condition:
    """Every extent is at least 1."""
    return all_of(at_least(extent, 1, facts) for extent in extents)


def comparisons(condition: Condition) -> Iterator[Compare]:
    """The leaves of a condition."""
    if isinstance(condition, Compare):
        yield condition
    elif isinstance(condition, Junction):
        for part in condition.parts:
            yield from comparisons(part)
