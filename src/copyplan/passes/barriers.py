"""Ordering the threads of a block.

In a kernel with a block for each iteration, every step outside the thread-block maps that touches
shared or global memory is followed by a barrier, and so is each thread-block map. All threads
reach those steps together, so a tile can be reused in a loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from copyplan.ir.effects import Effect
from copyplan.ir.module import CopyFunction, Module
from copyplan.ir.steps import Barrier, Launch, Once, Spread, Step, Steps
from copyplan.ir.traversal import children, effect, operands, rewritten, with_bodies


@dataclass(frozen=True)
class PlaceBarriers:
    """Separates the steps in which a block's threads may touch what others did."""

    takes: ClassVar[type] = Module

    def apply(self, module: Module) -> Module:
        """The module with all its barriers placed anew."""
        if module.separate_copies:
            module = replace(module, copies=tuple(map(_enclosed, module.copies)))
        return module.with_entry_steps(lambda steps: rewritten(steps, _in_kernel))


def _without_barriers(steps: Steps) -> Steps:
    return rewritten(steps, lambda step: () if isinstance(step, Barrier) else (step,))


def _enclosed(function: CopyFunction) -> CopyFunction:
    """What another compiler's kernel does around the call is not known."""
    if Effect.COLLECTIVE not in effect(*function.steps):
        return function
    return replace(function, steps=(Barrier(), *_without_barriers(function.steps), Barrier()))


def _in_kernel(step: Step) -> Steps:
    if isinstance(step, Launch) and step.per_block:
        step = replace(step, body=_separated(_without_barriers(step.body)))
    return (step,)


def _separated(steps: Steps) -> Steps:
    return tuple(new for step in steps for new in _with_barrier(step))


def _with_barrier(step: Step) -> Iterator[Step]:
    splits_block = isinstance(step, Spread) and step.over == "block_threads"
    if children(step) and not (splits_block or isinstance(step, Once)):
        yield with_bodies(step, _separated)
        return
    yield step
    if splits_block or not all(operand.is_threads_own for operand in operands(step)):
        yield Barrier()
