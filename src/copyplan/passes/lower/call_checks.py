"""The checks that an entry point runs before any byte moves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph, CopySite, End, Place, inside
from copyplan.checks import nodes
from copyplan.checks.kernels import whole_view
from copyplan.checks.requirements import (
    Aligned,
    Disjoint,
    Mapped,
    Requirement,
)
from copyplan.diagnostics import quoted
from copyplan.ir.checks import Check
from copyplan.ir.signature import EntryPoint
from copyplan.model.nodes import Map, Node, Tasklet, Transfer
from copyplan.model.scopes import Scope, starts_kernel
from copyplan.passes.lower.exactness import exact, may_overflow
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.hulls import hull
from copyplan.passes.lower.nests import body_ends, ends
from copyplan.passes.lower.visits import visits
from copyplan.symbolic import ZERO, Facts, symbol
from copyplan.symbolic.conditions import Compare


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
    yield from _checks("/assume", anywhere, nodes.assumption_requirements(bound, set(entry.symbols)))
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
                yield from _checks(
                    pointer, within, exact(node, within.facts, (values.start, values.stop, values.extent))
                )
                within = inside(within, name, values)
            for within, found in groupby(
                nodes.map_requirements(bound, node, place), key=lambda pair: pair[0]
            ):
                yield from _checks(pointer, within, (requirement for _, requirement in found))
            if starts_kernel(node, scope):
                touched = (end for end, _ in body_ends(functions, node.body, scope.enter(node)))
                yield from _checks(pointer, place, _aligned(touched, f"kernel {quoted(node.name)}"))
            yield from body_checks(functions, ((inner, scope.enter(node)) for inner in node.body))
            continue
        if isinstance(node, Transfer):
            site = functions.choice(node, scope).site
            place = site.place
            offsets = [expr for end, _ in site.ends for expr in end.view.expressions()]
            yield from _checks(pointer, place, exact(node, place.facts, site.extents, offsets))
            yield from _checks(
                pointer, place, (_with_hulls(r, site) for r in nodes.site_requirements(bound, site))
            )
            if not (site.plain or site.empty or scope.kernel):
                yield from _checks(
                    pointer, bound.place(Scope()), _aligned([end for end, _ in site.ends], site.subject)
                )
        elif isinstance(node, Tasklet):
            offsets = [end.view.offset for end, _ in ends(functions, node, scope)]
            yield from _checks(pointer, place, exact(node, place.facts, (), offsets))
            yield from _checks(pointer, place, nodes.tasklet_requirements(bound, node, place))
        if scope.kernel:
            yield from _checks(pointer, place, _mapped(functions, node, scope, scope.kernel))


def without_repeats(checks: Iterable[Check]) -> tuple[Check, ...]:
    """The first of the checks that test the same. A later one could not fail."""
    first: dict[object, Check] = {}
    for check in checks:
        tests = tuple(requirement.test for requirement in check.requirements)
        first.setdefault((check.visits, check.when, tests, check.if_sharing), check)
    return tuple(first.values())


def _aligned(touched: Iterable[End], user: str) -> Iterator[Requirement]:
    arrays = {end.array.name: end.array for end in touched if end.memory is not Memory.PAGEABLE}
    for name, array in sorted(arrays.items()):
        alignment = array.dtype.alignment
        if alignment > 1 and not array.transient:
            message = f"{quoted(name)} is not aligned to {alignment} bytes, as {user} needs"
            yield Requirement("invalid-argument", Aligned(name, alignment), (message,), "")


def _mapped(functions: Functions, node: Node, scope: Scope, kernel: Map) -> Iterator[Requirement]:
    for end, _ in ends(functions, node, scope):
        if end.memory is Memory.PINNED and not end.array.transient:
            subject = f"kernel {quoted(kernel.name)} addresses {quoted(end.array.name)}"
            message = f"{subject}, which is declared CPU_Pinned but is not pinned"
            yield Requirement("wrong-side-access", Mapped(end.array.name), (message,), "")


def _with_hulls(requirement: Requirement, site: CopySite) -> Requirement:
    """Spare a test of overlap its walk over every iteration, where the ends never come near each other."""
    test, place = requirement.test, site.place
    if not isinstance(test, Disjoint) or not place.loops:
        return requirement
    if all(visit.which != "all" for visit in visits(place, requirement.when, [requirement])):
        return requirement
    src, dst = hull(site.src, place), hull(site.dst, place)
    if src is None or dst is None:
        return requirement
    hulls = Disjoint((site.src.array.name, src), (site.dst.array.name, dst))
    return requirement._replace(test=replace(test, hulls=hulls))


def _hulls(requirement: Requirement) -> Disjoint | None:
    return requirement.test.hulls if isinstance(requirement.test, Disjoint) else None


def _sharing(requirement: Requirement) -> tuple[str, str] | None:
    test = requirement.test
    return (
        (test.first[0], test.second[0])
        if isinstance(test, Disjoint) and test.first[0] != test.second[0]
        else None
    )


def _checks(pointer: str, place: Place, requirements: Iterable[Requirement]) -> Iterator[Check]:
    open_ones = dict.fromkeys(r for r in requirements if r.test is not True and r.when is not False)
    for (when, sharing, _), group in groupby(open_ones, key=lambda r: (r.when, _sharing(r), _hulls(r))):
        tests = tuple(group)
        visited = visits(place, when, tests)
        yield Check(pointer, visited, when, tests, sharing, may_overflow(visited, when, tests, place.facts))
