"""Copies that a loop repeats for nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from copyplan.analysis.siblings import GaveUpError, Siblings
from copyplan.model.nodes import Copy, Map, Node
from copyplan.model.scopes import Scope, accesses, body_accesses, walk
from copyplan.symbolic import ExprError
from copyplan.waste.kinds import Repeated
from copyplan.waste.survey import Survey, is_loop, is_movable


def invariant(survey: Survey) -> Iterator[Repeated]:
    """The copies that move the same values in each trip, to a place that nothing else in the loop writes."""
    for loop, body, certain in _loops(survey):
        gone: set[int] = set()
        for at, node in enumerate(loop.body):
            if not (isinstance(node, Copy | Map) and _is_fixed(node, loop)):
                continue
            with suppress(ExprError, GaveUpError):
                ends = [each._replace(written=False) for each in body.touched(at)]
                writers = (
                    other for end in ends for other in chain(body.before(at, end), body.after(at, end))
                )
                if ends and all(other in gone for other in writers):
                    earlier = (other for end in body.touched(at) for other in body.before(at, end))
                    if leaves := all(other in gone for other in earlier):
                        gone.add(at)
                    yield Repeated(node, loop, "first", leaves, certain)


def overwritten(survey: Survey) -> Iterator[Repeated]:
    """The copies that write the same place in each trip, which nothing in the loop reads."""
    for loop, body, certain in _loops(survey):
        for at, node in enumerate(loop.body):
            fixed = node.dst.symbols.isdisjoint(loop.ranges) if is_movable(node) else _is_fixed(node, loop)
            if not (isinstance(node, Copy | Map) and fixed):
                continue
            with suppress(ExprError, GaveUpError):
                targets = [each for each in body.touched(at) if each.written]
                if targets and not any(
                    body.meets(other, target, written=False)
                    for target in targets
                    for other in chain(body.before(at, target), body.after(at, target))
                ):
                    ends = (each._replace(written=False) for each in body.touched(at))
                    leaves = not any(True for end in ends for _ in body.after(at, end))
                    yield Repeated(node, loop, "last", leaves, certain)


def _loops(survey: Survey) -> Iterator[tuple[Map, Siblings, frozenset[str]]]:
    """The rectangular loops around copies that may have several trips, with steps of a known sign.

    Each comes with what its nodes touch in all trips, and with the parameters that certainly have values.
    """
    bound = survey.bound
    nests = (
        scope.parents[:depth]
        for scope in survey.copies.values()
        for depth in range(len(scope.parents), 0, -1)
    )
    for parents in dict.fromkeys(nests):
        loop, outside = parents[-1], bound.place(Scope(parents[:-1]))
        if not isinstance(loop, Map):
            continue
        proves, ranges = outside.facts.proves, dict(bound.ranges(loop))
        if any(
            not values.symbols.isdisjoint(ranges) or values.step.value is None
            for values in loop.ranges.values()
        ):
            continue
        if not all(proves(1 - values.extent) for values in ranges.values()):
            certain = frozenset(name for name, values in ranges.items() if proves(values.extent - 1))
            yield loop, Siblings(survey.footprints, Scope(parents), outside), certain


def _is_fixed(node: Node, loop: Map) -> bool:
    """Whether a node only copies, the same in each trip of `loop`, and never reads what it writes."""
    for inner, _ in walk([node]):
        if is_loop(inner):
            symbols = [values.symbols for values in inner.ranges.values()]
        elif is_movable(inner):
            symbols = [access.symbols for access, _ in accesses(inner)]
        else:
            return False
        if not all(each.isdisjoint(loop.ranges) for each in symbols):
            return False
    uses = {(access.array, written) for access, written in body_accesses([node])}
    return isinstance(node, Copy) or len(uses) == len(dict(uses))
