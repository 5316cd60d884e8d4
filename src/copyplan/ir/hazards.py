"""What the steps of a kernel touch, and whether two threads of a block may meet in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.analysis.placement import Memory
from copyplan.analysis.regions import Span, boxes_apart, has_distinct_addresses, span_of
from copyplan.ir.effects import Effect
from copyplan.ir.operands import LOCAL_MARK, Operand, local
from copyplan.ir.steps import CallCopy, Loop, Once, RunTasklet, Spread, Step
from copyplan.ir.traversal import children, effect, operands
from copyplan.symbolic import Expr, ExprError, Facts, as_expr, symbol
from copyplan.symbolic.ranges import Loops

_FIRST_THREAD = (local("first thread"),)


class Touch(NamedTuple):
    """Elements of shared or global memory that some threads of a block read or write.

    Attributes:
        array: The pointer. It may share memory with another only if both are `argument`s.
        box: The indices along each axis, None where they are unknown.
        owner: Touches of one array with the same owner give each element to the same thread.
        deferred: Whether it goes on until the thread awaits its loads.
    """

    array: str
    written: bool
    shared: bool = True
    argument: bool = False
    box: tuple[Span | None, ...] = ()
    owner: tuple[Expr, ...] | None = None
    deferred: bool = False

    def conflicts(self, later: Touch, facts: Facts, apart: ArgumentsApart | None) -> bool:
        """Whether a barrier must lie between the two, where the arguments are known to be so `apart`."""
        same = self.array == later.array
        aliased = (
            self.argument and later.argument and not (apart and apart.separates(self.array, later.array))
        )
        if not ((self.written or later.written) and (same or aliased)):
            return False
        if self.owner == later.owner and (self.owner == _FIRST_THREAD or (same and self.owner)):
            return False
        axes = zip(self.box, later.box, strict=False) if same else ()
        with suppress(ExprError):
            return not any(one and other and boxes_apart((one,), (other,), facts) for one, other in axes)
        return True

    def without(self, names: frozenset[str]) -> Touch:
        """What remains known where these variables have other values."""
        box = tuple(span if span and names.isdisjoint(span.symbols) else None for span in self.box)
        kept = all(names.isdisjoint(part.symbols) for part in self.owner or ())
        return self._replace(box=box, owner=self.owner if kept else None)

    def trips_ago(self, loop: Loop) -> Touch:
        """The same, seen from any later trip of `loop`."""
        name, between = loop.variable, _trips_between(loop)
        unowned = self.without(frozenset([name]))
        if any(span and between.symbols <= span.symbols for span in self.box):
            return unowned._replace(box=self.box)
        earlier = {name: symbol(name) - loop.values.step * (1 + between)}
        with suppress(ExprError):
            return unowned._replace(box=tuple(span and span.subs(earlier) for span in self.box))
        return unowned

    def after(self, loop: Loop) -> Touch:
        """The same, seen from beyond `loop`."""
        return self.without(_trips_between(loop).symbols | {loop.variable})


def _trips_between(loop: Loop) -> Expr:
    return local(f"trips of {loop.variable}")


def touches(step: Step, facts: Facts) -> frozenset[Touch]:
    """All that a step of a block touches. `facts` hold where it stands."""
    found = set(_touches(step, None, (), facts, None))
    # An implementation's own C++ may keep shared memory of its own.
    return frozenset(found | {Touch(LOCAL_MARK, True)} if Effect.ON_HOST in effect(step) else found)


def _touches(
    step: Step, spread: Spread | None, inner: Loops, facts: Facts, owner: tuple[Expr, ...] | None
) -> Iterator[Touch]:
    if children(step):
        loops: Loops = ()
        if isinstance(step, Spread):
            spread, loops = step, step.loops
        elif isinstance(step, Loop):
            loops = ((step.variable, step.values),)
            inner = (*inner, *loops)
        for name, values in loops:
            facts = facts.inside(name, values)
        for child in children(step):
            yield from _touches(
                child, spread, inner, facts, _FIRST_THREAD if isinstance(step, Once) else owner
            )
        return
    threads = spread.loops if spread else ()
    deferred = isinstance(step, CallCopy) and Effect.DEFERRED in step.effect
    once = zip(step.outputs, step.once, strict=True) if isinstance(step, RunTasklet) else ()
    by_first = [output for output, alone in once if alone]
    for operand in operands(step):
        if not operand.is_threads_own:
            array, shared = operand.end.array, operand.end.memory is Memory.SHARED
            own = owner or (_FIRST_THREAD if operand in by_first else _dealt_out(operand, spread, inner))
            box: tuple[Span | None, ...] = ()
            if has_distinct_addresses(array, facts):
                axes = zip(operand.end.access.ranges, array.shape, strict=True)
                box = tuple(span_of(axis, size, (*threads, *inner), facts) for axis, size in axes)
            elif own != _FIRST_THREAD:
                own = None
            yield Touch(operand.pointer, operand.written, shared, not array.transient, box, own, deferred)


def _dealt_out(operand: Operand, spread: Spread | None, inner: Loops) -> tuple[Expr, ...] | None:
    """The threads' ranges and the element that each touches, if no two touch the same one."""
    if spread is None:
        return None
    ranges, threads = operand.end.access.ranges, spread.loops
    names = {name for name, _ in threads}
    if not names or any(axis.extent != 1 or not axis.symbols.isdisjoint(dict(inner)) for axis in ranges):
        return None

    def tells(index: Expr, name: str) -> bool:
        line = index.linear_in(name)
        return line is not None and bool(line[0].value) and names.isdisjoint(line[1].symbols)

    if not all(any(tells(axis.start, name) for axis in ranges) for name in names):
        return None
    by_position = {name: local(f"thread axis {at}") for at, (name, _) in enumerate(threads)}
    dealing = (*map(as_expr, spread.bounds), *(part for _, values in threads for part in values))
    return (*dealing, *(a.start.subs(by_position) for a in ranges))
