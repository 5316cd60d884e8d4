"""Ordering host work against the stream.

Queued work notes the host memory that it uses, and host work asks before it touches any. The
comparison happens at call time, on addresses, so it holds through loops, run-time dispatch and
arguments that share memory, and it waits only where there is a conflict.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from copyplan.checks.kernels import whole_view
from copyplan.ir.effects import Effect
from copyplan.ir.module import Module
from copyplan.ir.operands import Operand
from copyplan.ir.steps import (
    Branch,
    HostWork,
    Launch,
    Loop,
    Parallel,
    Queued,
    RunTasklet,
    Scoped,
    Step,
    Steps,
    Wait,
    branch,
)
from copyplan.ir.traversal import children, effect, operands, rewritten, with_bodies
from copyplan.symbolic import Expr, Facts
from copyplan.symbolic.conditions import Condition, nonempty


@dataclass(frozen=True)
class PlaceWaits:
    """Puts a wait before host work, and a note before queued work, for the host memory that each touches."""

    takes: ClassVar[type] = Module

    def apply(self, module: Module) -> Module:
        """The module with all its waits placed anew."""
        return module.with_entry_steps(lambda steps: _ordered(rewritten(steps, _unless_ordering)))


def _unless_ordering(step: Step) -> Steps:
    emptied = isinstance(step, Branch) and not children(step)
    return () if emptied or isinstance(step, Wait | HostWork | Queued) else (step,)


def _ordered(steps: Steps) -> Steps:
    return tuple(new for step in steps for new in _with_waits(step))


def _with_waits(step: Step) -> Iterator[Step]:
    if isinstance(step, Launch):
        yield from (Wait(value.end.array.name, value.end.view, False) for value in step.values)
        yield from (Queued(a.pointer, whole_view(a.end.array), a.written) for a in _on_host(step.arrays))
    elif isinstance(step, Scoped) and effect(step) is Effect.ON_HOST:
        # Nothing is queued in here, so one wait ahead of the loop serves every iteration.
        arrays = {each.pointer: each.end.array for each in operands(step)}
        written = {each.pointer for each in operands(step) if each.written}
        waits = tuple(Wait(name, whole_view(arrays[name]), name in written) for name in sorted(arrays))
        yield from branch(_has_trips(step), waits or (HostWork(),))
    elif children(step):
        step = with_bodies(step, _ordered)
    elif isinstance(step, RunTasklet) and not operands(step):
        yield HostWork()
    else:
        for kind, when in ((Wait, Effect.ON_HOST), (Queued, Effect.QUEUES)):
            if when in effect(step):
                yield from (kind(a.pointer, a.end.view, a.written) for a in _on_host(operands(step)))
    yield step


def _has_trips(step: Step) -> Condition:
    """A test of the loops that enclose all of a step, which fails only if nothing in it runs."""
    extents: list[Expr] = []
    variables: set[str] = set()
    while isinstance(step, Scoped | Loop | Parallel):
        if not isinstance(step, Scoped):
            extents += [step.values.extent] * variables.isdisjoint(step.values.symbols)
            variables.add(step.variable)
        if len(step.body) != 1:
            break
        (step,) = step.body
    return nonempty(extents, Facts(frozenset(name for extent in extents for name in extent.symbols)))


def _on_host(touched: tuple[Operand, ...]) -> Iterator[Operand]:
    return (operand for operand in touched if operand.end.on_host)
