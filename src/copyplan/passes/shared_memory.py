"""Giving a kernel more shared memory than it may declare."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar

from copyplan.ir.module import Module
from copyplan.ir.steps import Launch, Local, Step, Steps
from copyplan.ir.traversal import rewritten, shared_arrays
from copyplan.model.targets import STATIC_SHARED_BYTES


@dataclass(frozen=True)
class PlaceSharedArrays:
    """Lays a kernel's shared arrays out in dynamic shared memory, if together they exceed 48 KiB."""

    takes: ClassVar[type] = Module

    def apply(self, module: Module) -> Module:
        """The module with the shared memory that each launch has to ask for."""
        return module.with_entry_steps(lambda steps: rewritten(steps, _in_kernel))


def _in_kernel(step: Step) -> Steps:
    if not isinstance(step, Launch):
        return (step,)
    arrays = shared_arrays(step)
    *starts, total = accumulate((each.size for each in arrays), initial=0)
    if total <= STATIC_SHARED_BYTES:
        return (step,)
    offsets = dict(zip(arrays, starts, strict=True))

    def placed(inner: Step) -> Steps:
        return (
            replace(inner, offset=offsets[inner]) if isinstance(inner, Local) and inner.shared else inner,
        )

    return (replace(step, body=rewritten(step.body, placed), dynamic_shared=total),)
