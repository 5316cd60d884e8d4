"""Which memory each array really is, once `Register` and `Default` are resolved."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from copyplan.analysis.coverage import self_contained, separated_by
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access, Array, Map, Schedule, Side, Storage
from copyplan.model.scopes import Scope, accesses, walk


class Memory(StrEnum):
    """The kinds of memory that selection tells apart."""

    PAGEABLE = "pageable"
    PINNED = "pinned"
    GLOBAL = "global"
    SHARED = "shared"
    PRIVATE = "private"
    """A device thread's own."""

    @property
    def side(self) -> Side:
        """The side of the bus."""
        return Side.HOST if self in (Memory.PAGEABLE, Memory.PINNED) else Side.DEVICE


_FIXED = {
    Storage.CPU_Heap: Memory.PAGEABLE,
    Storage.CPU_ThreadLocal: Memory.PAGEABLE,
    Storage.CPU_Pinned: Memory.PINNED,
    Storage.GPU_Global: Memory.GLOBAL,
    Storage.GPU_Shared: Memory.SHARED,
}


def place_arrays(graph: GraphData) -> dict[str, Memory]:
    """Resolve every array.

    A `Register` or `Default` transient that only kernels use is private to each thread. It is
    global memory where that cannot hold it and the threads write elements of their own: when it
    carries values from one launch to another, or is `Default` with a symbolic shape.
    """
    uses: dict[str, list[_Use]] = {
        name: [] for name, array in graph.arrays.items() if array.storage not in _FIXED
    }
    for node, scope in walk(graph.body):
        for access, written in accesses(node):
            if access.array in uses and not any(
                axis.extent.value is not None and axis.extent.value < 1 for axis in access.ranges
            ):
                uses[access.array].append(_Use(access, written, scope))

    def place(array: Array) -> Memory:
        if array.storage in _FIXED:
            return _FIXED[array.storage]
        if array.side is not None:
            return Memory.PAGEABLE if array.side is Side.HOST else Memory.PRIVATE
        own = uses[array.name]
        if not array.transient or not own or any(use.scope.kernel is None for use in own):
            return Memory.PAGEABLE
        return Memory.GLOBAL if _outgrows_a_thread(array, own) else Memory.PRIVATE

    return {name: place(array) for name, array in graph.arrays.items()}


class _Use(NamedTuple):
    access: Access
    written: bool
    scope: Scope


def _outgrows_a_thread(array: Array, uses: Sequence[_Use]) -> bool:
    writes = [use for use in uses if use.written]
    if not writes or not all(map(_is_threads_own, writes)):
        return False
    if array.storage is Storage.Default and any(extent.value is None for extent in array.shape):
        return True
    kernels = {id(use.scope.kernel): use.scope.kernel for use in uses if use.scope.kernel}
    relaunched = len(kernels) > 1 or uses[0].scope.parents[0] is not uses[0].scope.kernel
    return relaunched and not all(self_contained(array, kernel) for kernel in kernels.values())


def _is_threads_own(write: _Use) -> bool:
    parallel = (
        item
        for parent in write.scope.parents
        if isinstance(parent, Map)
        and (parent is write.scope.kernel or parent.schedule is Schedule.GPU_ThreadBlock)
        for item in parent.ranges.items()
    )
    return all(
        values.extent == 1 or any(separated_by(name, values, axis) for axis in write.access.ranges)
        for name, values in parallel
    )
