"""Rules for what a kernel can hold."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import assert_never

from copyplan.analysis.coverage import self_contained
from copyplan.analysis.placement import PRIVATE_BYTES, Flow, Memory, local_bytes
from copyplan.analysis.site import BoundGraph
from copyplan.checks.requirements import Requirement
from copyplan.diagnostics import quoted
from copyplan.layout import View
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Access, Array, Map, Schedule, Storage, Tasklet, Transfer
from copyplan.model.scopes import accesses, body_accesses, walk
from copyplan.model.targets import Target
from copyplan.symbolic import Expr

PARAMETER_BYTES = 32_764
MAX_BLOCK_THREADS = 1024
_MOST_MAP_PARAMETERS = 64
_WIDEST_PARAMETER = 24
"""With its padding."""
_WORD = re.compile(r"\w+")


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


def kernel_requirements(bound: BoundGraph, kernel: Map, target: Target) -> Iterator[Requirement]:
    """Rules for the parameters and the own arrays of a kernel that copyplan generates."""
    subject = f"kernel {quoted(kernel.name)}"
    used = {Memory.SHARED: 0, Memory.PRIVATE: 0}
    for name in dict.fromkeys(access.array for access, _ in body_accesses(kernel.body)):
        array, memory = bound.array(name), bound.memory[name]
        if memory not in used:
            continue
        label = f"{array.storage} array {quoted(name)}"
        size = local_bytes(array)
        if not array.transient:
            yield _invalid(
                f"{label} is an argument, but no caller can pass shared memory", 'mark it "transient": true'
            )
        elif size is None:
            yield _invalid(
                f"{label} of {subject} has a symbolic size, "
                "but a kernel's own arrays are sized when it is compiled",
                "give it a literal shape and strides, bind the symbols with -D, or store it as GPU_Global",
            )
        else:
            used[memory] += size
        if flow := bound.memory.losses[id(kernel)].get(name):
            yield _lost(subject, label, array, flow)
    for node, _ in walk([kernel]):
        if id(node) in bound.memory.in_turn:
            array = bound.array(bound.memory.in_turn[id(node)])
            yield _unclear(
                f"cannot tell whether the iterations of map {quoted(node.name)} share {array.storage} array "
                f"{quoted(array.name)} or each need their own, so they run one after the other",
                array,
            )
    for memory, limit, kind, other_way in (
        (Memory.SHARED, target.shared_bytes, "shared", _roomier(used[Memory.SHARED])),
        (Memory.PRIVATE, PRIVATE_BYTES, "thread-private", ""),
    ):
        if used[memory] > limit:
            yield _invalid(
                f"{subject} needs {used[memory]} bytes of {kind} memory, above the limit of {limit}",
                f"use smaller tiles, or store an array as GPU_Global{other_way}",
            )
    parts = sum(1 for _ in body_accesses(kernel.body)) + len(bound.graph.symbols) + _MOST_MAP_PARAMETERS
    if (
        parts * _WIDEST_PARAMETER > PARAMETER_BYTES
        and (size := _parameter_bytes(bound, kernel)) > PARAMETER_BYTES
    ):
        yield _invalid(
            f"{subject} takes {size} bytes of parameters, above CUDA's limit of {PARAMETER_BYTES}",
            "each array and symbol takes 8: split the kernel, or make several arrays the rows of one",
        )


def _roomier(size: int) -> str:
    """Advice to plan for the oldest architecture that has `size` bytes of shared memory, if one has."""
    for name in ("sm_75", "sm_80", "sm_90"):
        if size <= (room := Target((name,)).shared_bytes):
            return f", or plan only for roomier GPUs: `--arch {name}` (`arch=` in Python) gives {room}"
    return ""


def _lost(subject: str, label: str, array: Array, flow: Flow) -> Requirement:
    chosen = array.storage is not Storage.Default
    match flow:
        case Flow.BETWEEN_KERNELS:
            why = "such an array" if chosen else "threads may write the same elements of it, so it"
            return _invalid(
                f"{subject} reads {label} before writing it, but {why} does not outlast a kernel",
                "write it first, or pass the values from one kernel to the next in a GPU_Global array",
            )
        case Flow.BETWEEN_THREADS:
            why = "each thread has its own" if chosen else "several threads may write one element"
            return _invalid(
                f"{subject} reads values of {label} that another thread may have written, but {why}",
                "let each thread write elements of its own, in a GPU_Shared array",
            )
        case Flow.UNKNOWN:
            return _unclear(
                f"{subject} may want values that an earlier launch left in {label}, "
                "but each thread has its own, which starts undefined",
                array,
            )
        case _:
            assert_never(flow)


def _unclear(message: str, array: Array) -> Requirement:
    help = "write all that an iteration reads before it does, or store the array as GPU_Global to share it"
    if array.storage is Storage.Default:
        help = (
            'give it a "storage": GPU_Global to share it, GPU_Shared for one in each block, '
            "or Register for one in each thread"
        )
    return Requirement("unclear-storage", False, (message,), help)


def _parameter_bytes(bound: BoundGraph, kernel: Map) -> int:
    """A pointer for each array, then the host elements that go by value, then the symbols and alarms."""
    scope = next(scope for node, scope in walk(bound.graph.body) if node is kernel)
    pointers: set[str] = set()
    values: dict[tuple[str, Expr], DType] = {}
    named: set[str] = set()
    alarms = 0
    for node, inner in bound.live([kernel], scope):
        if isinstance(node, Map):
            named.update(*(axis.symbols for _, axis in bound.ranges(node)))
        elif isinstance(node, Tasklet):
            named.update(_WORD.findall(node.code or ""))
        elif isinstance(node, Transfer) and bound.site(node, inner).empty:
            continue
        alarms += any(access.indices for access, _ in accesses(node))
        for end in (bound.end(access) for access, _ in accesses(node)):
            named.update(end.parameters)
            if end.memory is Memory.PAGEABLE:
                values[end.array.name, end.view.offset] = end.array.dtype
            elif end.memory in (Memory.GLOBAL, Memory.PINNED):
                pointers.add(end.array.name)
    symbols = named.intersection([*bound.graph.symbols, *dict(scope.loops)]).difference(bound.symbols)
    size = 8 * len(pointers)
    for dtype in values.values():
        size += -size % dtype.alignment + dtype.itemsize
    words = len(symbols) + alarms
    return size + -size % 8 + 8 * words if words else size


def _invalid(message: str, help: str) -> Requirement:
    return Requirement("invalid-graph", False, (message,), help)
