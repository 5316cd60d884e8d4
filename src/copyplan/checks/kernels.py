"""Rules for what a kernel can hold."""

from __future__ import annotations

from collections.abc import Iterator

from copyplan.analysis.coverage import self_contained
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph
from copyplan.checks.requirements import Requirement
from copyplan.diagnostics import quoted
from copyplan.layout import View
from copyplan.model.nodes import Access, Array, Map, Schedule
from copyplan.model.scopes import body_accesses, walk

SHARED_BYTES = 48 * 1024
PRIVATE_BYTES = 512 * 1024
LOCAL_ALIGNMENT = 16
MAX_BLOCK_THREADS = 1024


def whole_view(array: Array) -> View:
    """All of an array."""
    return View.of(array.dtype.itemsize, array.strides, Access.whole(array).ranges)


def literal_span(array: Array) -> tuple[int, int] | None:
    """The bytes that an array covers, relative to its pointer, if they are numbers."""
    if any(extent.value is None for extent in array.shape):
        return None
    view = whole_view(array)
    if any(dim.stride.value is None for dim in view.dims):
        return None
    if any(extent.constant < 1 for extent in view.extents):
        return 0, 0
    reaches = [(extent.constant - 1) * stride.constant for extent, stride in view.dims]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + view.itemsize


def carries_registers(bound: BoundGraph, kernel: Map) -> bool:
    """Whether a thread-block map may read a `Register` value that an earlier one left in its thread.

    Then each iteration of these maps needs a thread of its own.
    """
    maps = [n for n, _ in walk(kernel.body) if isinstance(n, Map) and n.schedule is Schedule.GPU_ThreadBlock]
    written = {access.array for inner in maps for access, writes in body_accesses(inner.body) if writes}
    registers = [bound.graph.arrays[name] for name in written if bound.memory[name] is Memory.PRIVATE]
    outermost = [m for m in maps if not any(m is node for outer in maps for node, _ in walk(outer.body))]
    return not all(self_contained(array, inner) for array in registers for inner in outermost)


def kernel_requirements(bound: BoundGraph, kernel: Map, seen: set[str]) -> Iterator[Requirement]:
    """Rules for the `Register` and `GPU_Shared` arrays of a kernel that copyplan generates.

    `seen` holds those that earlier kernels wrote, and gains this one's.
    """
    subject = f"kernel {quoted(kernel.name)}"
    first_use_writes: dict[str, bool] = {}
    for access, written in body_accesses(kernel.body):
        first_use_writes.setdefault(access.array, written)
    ever_written = {access.array for access, written in body_accesses(kernel.body) if written}
    used = {Memory.SHARED: 0, Memory.PRIVATE: 0}
    for name, written in first_use_writes.items():
        array, memory = bound.array(name), bound.memory[name]
        if memory not in used:
            continue
        label = f"{array.storage} array {quoted(name)}"
        span = literal_span(array)
        if not array.transient:
            yield _invalid(
                f"{label} is an argument, but no caller can pass shared memory", 'mark it "transient": true'
            )
        elif span is None:
            yield _invalid(
                f"{label} of {subject} has a symbolic size, "
                "but a kernel's own arrays are sized when it is compiled",
                "give it a literal shape and strides, bind the symbols with -D, or store it as GPU_Global",
            )
        else:
            used[memory] += -((span[0] - span[1]) // LOCAL_ALIGNMENT) * LOCAL_ALIGNMENT
        # A thread may read its own unwritten registers, as an accumulator's first turn does.
        inherits = not written if memory is Memory.SHARED else name not in ever_written
        if name in seen and inherits:
            yield _invalid(
                f"{subject} reads {label} before writing it, but such an array does not outlast a kernel",
                "pass the values from one kernel to the next in a GPU_Global array",
            )
        if name in ever_written:
            seen.add(name)
    for memory, limit, kind in (
        (Memory.SHARED, SHARED_BYTES, "shared"),
        (Memory.PRIVATE, PRIVATE_BYTES, "thread-private"),
    ):
        if used[memory] > limit:
            yield _invalid(
                f"{subject} needs {used[memory]} bytes of {kind} memory, above the limit of {limit}",
                "use smaller tiles, or store an array as GPU_Global",
            )


def _invalid(message: str, help: str) -> Requirement:
    return Requirement("invalid-graph", False, (message,), help)
