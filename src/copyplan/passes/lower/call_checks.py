"""The checks that an entry point runs before any byte moves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from copyplan.diagnostics import quoted
from copyplan.graph.model import Copy, Map, Node, Schedule, Tasklet
from copyplan.graph.placement import Memory
from copyplan.graph.scopes import Scope
from copyplan.passes.checks import nodes
from copyplan.passes.checks.kernels import whole_view
from copyplan.passes.checks.requirements import (
    Aligned,
    Disjoint,
    Distinct,
    Mapped,
    Representable,
    Requirement,
    overflow,
)
from copyplan.passes.conditions import Compare, Condition, Junction, comparisons, nonempty
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.nests import body_ends, ends
from copyplan.passes.lower.program import Check, Visit
from copyplan.passes.signature import EntryPoint
from copyplan.passes.site import BoundGraph, Place, inside
from copyplan.symbolic import ZERO, Call, Expr, Facts, symbol
from copyplan.symbolic.expr import atom


def symbol_checks(bound: BoundGraph, entry: EntryPoint, arrays: Iterable[str]) -> Iterator[Check]:
    """The checks of the symbols alone, and of their use in the named arrays' sizes."""
    graph = bound.graph
    anywhere = Place(Scope(), (), Facts(graph.signed))
    natural = (
        Requirement(
            "invalid-graph",
            Compare(symbol(n), ">=", ZERO),
            (f"symbol {quoted(n)} is negative: ", symbol(n)),
            "",
        )
        for n in entry.symbols
        if n in graph.symbols and n not in graph.signed
    )
    yield from _checks("", anywhere, natural)
    known = set(entry.symbols)
    yield from _checks(
        "/assume", anywhere, (r for r in nodes.assumption_requirements(bound) if _symbols(r) <= known)
    )
    for name in arrays:
        yield from _checks(graph.arrays[name].origin.pointer, anywhere, nodes.array_requirements(bound, name))


def disjoint_checks(bound: BoundGraph) -> Iterator[Check]:
    """The checks of the graph's `disjoint` list."""
    for pair in bound.graph.disjoint:
        first, second = ((name, whole_view(bound.array(name))) for name in pair)
        message = (
            f"{quoted(pair[0])} and {quoted(pair[1])} share memory, but the graph declares them disjoint"
        )
        yield from _checks(
            "/disjoint",
            bound.place(Scope()),
            [Requirement("overlap", Disjoint(first, second), (message,), "")],
        )


def body_checks(functions: Functions, body: Iterable[tuple[Node, Scope]]) -> Iterator[Check]:
    """The checks of nodes, in program order."""
    bound = functions.bound
    for node, scope in body:
        place, pointer = bound.place(scope), node.origin.pointer
        if not bound.runs(node, scope):
            continue
        if isinstance(node, Map):
            within = place
            for name, values in bound.ranges(node):
                yield from _checks(pointer, within, _exact(node, (values.start, values.stop, values.extent)))
                within = inside(within, name, values)
            for within, found in groupby(
                nodes.map_requirements(bound, node, place), key=lambda pair: pair[0]
            ):
                yield from _checks(pointer, within, (requirement for _, requirement in found))
            if node.schedule is Schedule.GPU_Device and scope.kernel is None:
                yield from _checks(pointer, place, _aligned(functions, node, scope))
            yield from body_checks(functions, ((inner, scope.enter(node)) for inner in node.body))
            continue
        if isinstance(node, Copy):
            site = functions.copy(node, scope).choice.site
            place = site.place
            offsets = [expr for end in (site.src, site.dst) for expr in end.view.expressions()]
            yield from _checks(pointer, place, _exact(node, site.extents, offsets))
            yield from _checks(pointer, place, nodes.site_requirements(bound, site))
        elif isinstance(node, Tasklet):
            offsets = [end.view.offset for end, _ in ends(functions, node, scope)]
            yield from _checks(pointer, place, _exact(node, (), offsets))
            yield from _checks(pointer, place, nodes.tasklet_requirements(bound, node, place))
        if scope.kernel:
            yield from _checks(pointer, place, _mapped(functions, node, scope, scope.kernel))


def _exact(node: Node, compared: Sequence[Expr], others: Sequence[Expr] = ()) -> Iterator[Requirement]:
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


def _aligned(functions: Functions, kernel: Map, scope: Scope) -> Iterator[Requirement]:
    touched = body_ends(functions, kernel.body, scope.enter(kernel))
    arrays = {end.array.name: end.array for end, _ in touched if end.memory is not Memory.PAGEABLE}
    for name, array in sorted(arrays.items()):
        alignment = array.dtype.alignment
        if alignment > 1 and not array.transient:
            message = (
                f"{quoted(name)} is not aligned to {alignment} bytes, as kernel {quoted(kernel.name)} needs"
            )
            yield Requirement("invalid-argument", Aligned(name, alignment), (message,), "")


def _mapped(functions: Functions, node: Node, scope: Scope, kernel: Map) -> Iterator[Requirement]:
    for end, _ in ends(functions, node, scope):
        if end.memory is Memory.PINNED and not end.array.transient:
            subject = f"kernel {quoted(kernel.name)} addresses {quoted(end.array.name)}"
            message = f"{subject}, which is declared CPU_Pinned but is not pinned"
            yield Requirement("wrong-side-access", Mapped(end.array.name), (message,), "")


def _sharing(requirement: Requirement) -> tuple[str, str] | None:
    test = requirement.test
    return (
        (test.first[0], test.second[0])
        if isinstance(test, Disjoint) and test.first[0] != test.second[0]
        else None
    )


def _checks(pointer: str, place: Place, requirements: Iterable[Requirement]) -> Iterator[Check]:
    open_ones = dict.fromkeys(r for r in requirements if r.test is not True and r.when is not False)
    for (when, sharing), group in groupby(open_ones, key=lambda r: (r.when, _sharing(r))):
        tests = tuple(group)
        yield Check(pointer, _visits(place, when, tests), when, tests, sharing)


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


def _symbols(requirement: Requirement) -> set[str]:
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


def _visits(place: Place, when: Condition, requirements: Iterable[Requirement]) -> tuple[Visit, ...]:
    """An affine condition fails, if at all, at the ends of the ranges; any other needs every value."""
    parameters = {name for name, _ in place.loops}
    everywhere = set().union(*(side.symbols for side in _sides(when)))
    used = set(everywhere)
    for requirement in requirements:
        affine, other = _expressions(requirement)
        used |= _symbols(requirement)
        everywhere.update(*(_not_affine_in(expr, parameters) for expr in affine), *(e.symbols for e in other))
    visits: list[Visit] = []
    for name, values in reversed(place.loops):
        if name in used:
            visits.append(Visit(name, values, "all" if name in everywhere else "ends"))
            used |= values.symbols
            everywhere |= values.step.symbols
            everywhere.update(
                values.start.symbols if name in everywhere else _not_affine_in(values.start, parameters)
            )
        elif nonempty([values.extent], Facts(place.facts.signed)) is not True:
            visits.append(Visit(name, values, "none"))
        used |= values.extent.symbols
        everywhere |= values.extent.symbols
    return tuple(reversed(visits))
