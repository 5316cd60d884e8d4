"""Walking and rewriting steps, and what each declares of itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, assert_never

from copyplan.ir import steps as s
from copyplan.ir.cells import DeferredWord
from copyplan.ir.effects import Effect
from copyplan.ir.operands import Operand

_WithBody: TypeAlias = (
    s.Loop | s.Lookup | s.Scoped | s.Segments | s.Parallel | s.Launch | s.Spread | s.Once | s.Rotate
)
_Inert: TypeAlias = (
    s.IndexCheck
    | s.Local
    | s.Wait
    | s.HostWork
    | s.Queued
    | s.Barrier
    | s.AwaitLoads
    | s.Swap
    | s.Fork
    | s.StartTask
    | s.Join
)
_OfOneCopy: TypeAlias = (
    s.ConvertElement
    | s.FillElement
    | s.Statement
    | s.Memcpy
    | s.Memcpy2D
    | s.MoveBytes
    | s.RunCopy
    | s.MoveElement
    | s.MoveCells
)
"""These work on the two ends that the call of their function declares."""


def children(step: s.Step) -> s.Steps:
    """The steps that `step` holds."""
    if isinstance(step, _WithBody):
        return step.body
    if isinstance(step, s.Branch):
        return step.then + step.otherwise
    if isinstance(step, _Inert | _OfOneCopy | s.CallCopy | s.RunTasklet | s.RunTable):
        return ()
    assert_never(step)


def with_bodies(step: s.Step, function: Callable[[s.Steps], s.Steps]) -> s.Step:
    """`step` with `function` applied to each list of steps that it holds."""
    if isinstance(step, _WithBody):
        return replace(step, body=function(step.body))
    if isinstance(step, s.Branch):
        return replace(step, then=function(step.then), otherwise=function(step.otherwise))
    assert not children(step)
    return step


def flattened(steps: Sequence[s.Step]) -> Iterator[s.Step]:
    """Every step at any depth, each before those that it holds."""
    for step in steps:
        yield step
        yield from flattened(children(step))


def rewritten(steps: s.Steps, function: Callable[[s.Step], s.Steps]) -> s.Steps:
    """Replace every step with what `function` returns for it, innermost first."""
    inner = (with_bodies(step, lambda body: rewritten(body, function)) for step in steps)
    return tuple(new for step in inner for new in function(step))


def operands(step: s.Step) -> tuple[Operand, ...]:
    """What a step of an entry point or a kernel touches, in the steps that it holds too."""
    if isinstance(step, s.CallCopy):
        return step.src, *step.indices, step.dst
    if isinstance(step, s.RunTasklet):
        return step.inputs + step.outputs
    if isinstance(step, s.RunTable):
        return step.touched
    if isinstance(step, s.Launch):
        return step.arrays + step.values
    return tuple(operand for child in children(step) for operand in operands(child))


def shared_arrays(launch: s.Launch) -> list[s.Local]:
    """The declarations of a kernel's shared arrays."""
    return [step for step in flattened(launch.body) if isinstance(step, s.Local) and step.shared]


def effect(*steps: s.Step) -> Effect:
    """All that the steps do."""
    total = Effect.NONE
    for step in steps:
        total |= _own_effect(step) | (Effect.NONE if isinstance(step, s.Launch) else effect(*children(step)))
    return total


def _own_effect(step: s.Step) -> Effect:
    match step:
        case s.CallCopy():
            return step.effect
        case s.RunTasklet():
            return Effect.NONE if step.function.on_device else Effect.ON_HOST
        case s.MoveBytes():
            return Effect.ON_HOST
        case s.Lookup() | s.ConvertElement() | s.FillElement():
            return Effect.ON_HOST if step.on_host else Effect.NONE
        # CUDA may carry out a copy between two host ends at once.
        case s.Statement() | s.Memcpy("HostToHost") | s.Memcpy2D("HostToHost"):
            return Effect.ON_HOST | Effect.QUEUES
        case s.Memcpy() | s.Memcpy2D() | s.Launch():
            return Effect.QUEUES
        case s.RunCopy() | s.RunTable():
            return Effect.ORDERS_ITSELF
        case s.Spread("block_threads"):
            return Effect.COLLECTIVE
        case s.MoveCells():
            shared = Effect.NONE if step.team.threads == 1 else Effect.COLLECTIVE
            return shared | (Effect.DEFERRED if isinstance(step.cell, DeferredWord) else Effect.NONE)
    if isinstance(step, _WithBody | _Inert | s.Branch | s.MoveElement):
        return Effect.NONE
    assert_never(step)
