"""Which memory each array really is, once `Register` and `Default` are resolved."""

from __future__ import annotations

from enum import StrEnum

from copyplan.graph.model import Array, Graph, Side, Storage
from copyplan.graph.scopes import accesses, walk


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


def place_arrays(graph: Graph) -> dict[str, Memory]:
    """Resolve every array.

    A `Register` or `Default` transient that only kernels use is private to each thread. It is
    global memory where that cannot hold it: when it carries values from one kernel to another, or
    is `Default` with a symbolic shape.
    """
    at_host_level: set[str] = set()
    first_use_writes: dict[str, dict[int, bool]] = {}
    for node, scope in walk(graph.body):
        for access, written in accesses(node):
            if scope.kernel is None:
                at_host_level.add(access.array)
            else:
                first_use_writes.setdefault(access.array, {}).setdefault(id(scope.kernel), written)

    def place(array: Array) -> Memory:
        if array.storage in _FIXED:
            return _FIXED[array.storage]
        if array.side is not None:
            return Memory.PAGEABLE if array.side is Side.HOST else Memory.PRIVATE
        kernels = first_use_writes.get(array.name)
        if not array.transient or array.name in at_host_level or not kernels:
            return Memory.PAGEABLE
        carried = len(kernels) > 1 and not all(kernels.values())
        unsized = array.storage is Storage.Default and any(extent.value is None for extent in array.shape)
        return Memory.GLOBAL if carried or unsized else Memory.PRIVATE

    return {name: place(array) for name, array in graph.arrays.items()}
