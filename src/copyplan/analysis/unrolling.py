"""Following an array's elements through a kernel one by one, where its loops have literal bounds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from copyplan.analysis.sharing import Use, elements, may_meet
from copyplan.model.nodes import Schedule
from copyplan.symbolic import ExprError, Range
from copyplan.symbolic.ranges import Loops

_MOST_TRIPS = 32
_MOST_STEPS = 5000

_Elements = set[tuple[Range, ...]]


class _TooLongError(Exception):
    pass


def stay_in_their_iteration(uses: Sequence[Use]) -> bool:
    """Whether each read provably gets what its iteration of the kernel wrote, or what nothing writes."""
    trace = _Trace()
    try:
        trace.follow(uses, 0, {}, set())
    except (_TooLongError, ExprError):
        return False
    writes = [use for use in uses if use.written]
    return not any(
        ranges in trace.literal
        or any(may_meet(write, read, 0) for write in (trace.symbolic if _is_literal(read) else writes))
        for (ranges, _), read in trace.exposed.items()
    )


def _is_literal(use: Use) -> bool:
    return all(axis.start.value is not None and axis.extent == 1 for axis in use.access.ranges)


class _Trace:
    """The reads that their iteration has not provably fed, and all writes."""

    def __init__(self) -> None:
        self.exposed: dict[tuple[tuple[Range, ...], Use], Use] = {}
        self.literal: _Elements = set()
        self.symbolic: set[Use] = set()
        self._steps = 0

    def follow(self, uses: Sequence[Use], depth: int, values: Mapping[str, int], written: _Elements) -> None:
        for _, group in groupby(uses, lambda use: tuple(map(id, use.levels[depth : depth + 1]))):
            inner = list(group)
            if len(inner[0].levels) > depth:
                self._map(inner, depth, values, written)
            else:
                for use in inner:
                    self._touch(use, values, written)

    def _map(self, uses: Sequence[Use], depth: int, values: Mapping[str, int], written: _Elements) -> None:
        node, loops = uses[0].levels[depth]
        before = written.copy()
        for inside in self._trips(loops, values):
            # A trip that stands for many says nothing of what they leave, and there may be none.
            leaves = depth >= uses[0].kernel and all(name in inside for name, _ in loops)
            own = written if leaves and node.schedule is not Schedule.GPU_ThreadBlock else before.copy()
            self.follow(uses, depth + 1, inside, own)
            if leaves:
                written |= own

    def _trips(self, loops: Loops, values: Mapping[str, int]) -> Iterator[Mapping[str, int]]:
        """The values of the parameters that have few. The others stay symbols."""
        self._step()
        if not loops:
            yield values
            return
        name, axis = loops[0][0], loops[0][1].subs(values)
        start, step, count = axis.start.value, axis.step.value, axis.extent.value
        if start is None or step is None or count is None or count > _MOST_TRIPS:
            yield from self._trips(loops[1:], values)
        else:
            for trip in range(count):
                yield from self._trips(loops[1:], {**values, name: start + trip * step})

    def _touch(self, use: Use, values: Mapping[str, int], written: _Elements) -> None:
        for element in elements(replace(use, access=use.access.subs(values))):
            self._step()
            ranges = tuple(
                Range.at(axis.start) if axis.extent == 1 else axis for axis in element.access.ranges
            )
            if not use.written:
                if ranges not in written:
                    self.exposed[ranges, use] = element
                continue
            if not use.access.indices:
                written.add(ranges)
            if _is_literal(element):
                self.literal.add(ranges)
            else:
                self.symbolic.add(use)

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _TooLongError
