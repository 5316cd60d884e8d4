"""Which iterations of its maps a call-time check has to try."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from copyplan.analysis.site import Place
from copyplan.checks.requirements import (
    Disjoint,
    Distinct,
    Representable,
    Requirement,
)
from copyplan.ir.checks import Visit
from copyplan.symbolic import Call, Expr, Facts
from copyplan.symbolic.conditions import Compare, Condition, Junction, comparisons, nonempty


def _sides(condition: Condition) -> list[Expr]:
    return [side for leaf in comparisons(condition) for side in (leaf.left, leaf.right)]


def _expressions(requirement: Requirement) -> tuple[list[Expr], list[Expr]]:
    """What the test reads: expressions that are extreme where it fails if they are affine, and the rest."""
    match test := requirement.test:
        case Compare(op=">=" | "=="):
            return [test.left - test.right], []
        case Junction(op="&&") if all(isinstance(p, Compare) and p.op != "!=" for p in test.parts):
            return [leaf.left - leaf.right for leaf in comparisons(test)], []
        case Compare() | Junction():
            return [], _sides(test)
        case Disjoint((_, first), (_, second)):
            sizes = [expr for view in (first, second) for dim in view.dims for expr in dim]
            return [], [second.offset - first.offset, *sizes]
        case Distinct(view):
            return [], [expr for dim in view.dims for expr in dim]
        case Representable(exprs):
            return list(exprs), []
    return [], []


def used_symbols(requirement: Requirement) -> set[str]:
    """Every symbol that the spelled test and its message use."""
    test = requirement.test
    exprs = [part for part in requirement.message if isinstance(part, Expr)]
    exprs += [expr for kind in _expressions(requirement) for expr in kind]
    if isinstance(test, Compare | Junction):
        exprs += _sides(test)
    elif isinstance(test, Disjoint):
        exprs += [test.first[1].offset, test.second[1].offset]
    return set().union(*(expr.symbols for expr in exprs))


def _not_affine_in(expr: Expr, parameters: set[str]) -> Iterator[str]:
    for monomial, _ in expr.terms:
        plain = [factor for factor in monomial if factor in parameters]
        nested = [
            s
            for f in monomial
            if isinstance(f, Call)
            for arg in f.args
            for s in arg.symbols
            if s in parameters
        ]
        if nested or len(plain) > 1:
            yield from (*plain, *nested)


def visits(place: Place, when: Condition, requirements: Iterable[Requirement]) -> tuple[Visit, ...]:
    """An affine condition fails, if at all, at the ends of the ranges; any other needs every value."""
    parameters = {name for name, _ in place.loops}
    everywhere = set().union(*(side.symbols for side in _sides(when)))
    used = set(everywhere)
    for requirement in requirements:
        affine, other = _expressions(requirement)
        used |= used_symbols(requirement)
        everywhere.update(*(_not_affine_in(expr, parameters) for expr in affine), *(e.symbols for e in other))
    found: list[Visit] = []
    for name, values in reversed(place.loops):
        if name in used:
            found.append(Visit(name, values, "all" if name in everywhere else "ends"))
            used |= values.symbols
            everywhere |= values.step.symbols
            everywhere.update(
                values.start.symbols if name in everywhere else _not_affine_in(values.start, parameters)
            )
        elif nonempty([values.extent], Facts(place.facts.signed)) is not True:
            found.append(Visit(name, values, "none"))
        used |= values.extent.symbols
        everywhere |= values.extent.symbols
    return tuple(reversed(found))
