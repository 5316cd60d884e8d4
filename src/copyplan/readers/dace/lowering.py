"""Which implementation DaCe 2.0 picks for a copy. A copy's meaning and our warnings both depend on it."""

from __future__ import annotations

from enum import StrEnum

from copyplan.model.nodes import Storage, Transfer
from copyplan.readers.dace.geometry import Footprint, is_packed, shared_order
from copyplan.symbolic import ONE, Expr, product

# From this many elements, DaCe spreads a host copy over threads instead of calling memcpy.
_PARALLEL_FROM = 1 << 18
_HEAPS = (Storage.CPU_Heap, Storage.CPU_Pinned, Storage.CPU_ThreadLocal)


class Expansion(StrEnum):
    """DaCe's implementations. Each has a namesake among ours."""

    Tasklet = "Tasklet"
    MappedTasklet = "MappedTasklet"
    MemcpyCPU = "MemcpyCPU"
    MemcpyCUDA1D = "MemcpyCUDA1D"
    MemcpyCUDA2D = "MemcpyCUDA2D"
    MemcpyCUDANDStrided = "MemcpyCUDANDStrided"
    SharedMemoryCollective = "SharedMemoryCollective"


FLAT = (Expansion.MemcpyCPU, Expansion.MemcpyCUDA1D)


class Hint(StrEnum):
    """What the reader leaves in `Copy.hints`."""

    THIRD_PARTY = "third-party"
    """The copy is forced to an implementation that some plug-in provides."""
    FALSE_STRIDES = "false-strides"
    """An end is a View whose stated strides leave out its step."""
    OMITTED_ELSEWHERE = "omitted-elsewhere"
    """The file is from 1.0, and 2.0 would put its omitted subset at other indices."""
    GUESSED_SOURCE = "guessed-source"
    """The source is omitted, and what it stands for may hold another number of elements."""
    GUESSED_DESTINATION = "guessed-destination"
    """The same of the destination."""
    FROM_ZERO = "from-zero"
    """The omitted destination is the start of its array, although DaCe would state all of it."""
    ESTIMATED_SOURCE = "estimated-source"
    """The source is a partial tile, for which DaCe also holds the full tile's size."""
    WHOLE_SOURCE = "whole-source"
    """The source is omitted and the destination is a partial tile, so DaCe reads the whole array."""
    CONVERTS = "converts"
    """The edge's ends have different element types."""
    FROM_MAP = "from-map"
    """The node is a map whose tasklet only assigns. DaCe's code for it is that map."""


def is_inferred(node: Transfer) -> bool:
    """Whether a node is a copy or fill only by copyplan's reading. If it breaks a rule, it is left alone."""
    return not node.hints.isdisjoint((Hint.CONVERTS, Hint.FROM_MAP))


def flat_count(end: Footprint) -> Expr:
    """The elements that DaCe's flat memcpy moves: those from the first index to the stated last."""
    return product((axis.stop - axis.start) * axis.tile for axis in end.as_counted().access.ranges)


def pitched_axis(src: Footprint, dst: Footprint) -> int | None:
    """The axis that DaCe's one pitched call would step along, if such a call fits."""
    if src.rank != dst.rank or src.rank not in (1, 2):
        return None
    if src.rank == 1:
        return 0
    for run in (1, 0):
        if src.strides[run] == dst.strides[run] == ONE:
            return 1 - run
    merges = all(end.strides[0] == end.strides[1] * src.extents[1] for end in (src, dst))
    return 1 if merges else None


def edge_is_memcpy(src: Footprint, dst: Footprint) -> bool:
    """Whether DaCe issues CUDA memcpys for a host-level edge that it does not lift to a copy node.

    Otherwise it refuses the edge, or within the device makes a map of it.
    """
    if Storage.GPU_Global not in (src.array.storage, dst.array.storage):
        return False
    if src.rank != dst.rank or src.rank < 2:
        return True
    if src.dense_order() is not None and src.dense_order() == dst.dense_order():
        return True
    return pitched_axis(src, dst) is not None or src.strides[-1] == dst.strides[-1] == ONE


def expansion(
    src: Footprint, dst: Footprint, *, in_kernel: bool, in_thread_block: bool, in_parallel: bool
) -> Expansion | None:
    """DaCe's choice for a copy that is not forced; None if it refuses to choose."""
    storages = (src.array.storage, dst.array.storage)
    single = src.rank == dst.rank == 0 and flat_count(src) == flat_count(dst) == 1
    elementwise = Expansion.Tasklet if single else Expansion.MappedTasklet
    if Storage.GPU_Shared in storages:
        by_thread = in_thread_block or Storage.Register in storages
        return elementwise if by_thread else Expansion.SharedMemoryCollective
    if in_kernel:
        return elementwise if single or not any(storage in _HEAPS for storage in storages) else None
    if Storage.GPU_Global not in storages:
        return Expansion.MemcpyCPU if not single and _is_host_memcpy(src, dst, in_parallel) else elementwise
    if src.dense_order() is not None and dst.dense_order() is not None:
        return Expansion.MemcpyCUDA1D
    src, dst = src.as_counted(), dst.as_counted()
    if pitched_axis(src, dst) is not None and (src.rank == 2 or src.extents == dst.extents):
        return Expansion.MemcpyCUDA2D
    if storages[0] == storages[1]:
        return Expansion.MappedTasklet
    return Expansion.MemcpyCUDANDStrided if _has_chunks(src, dst) else None


def _has_chunks(src: Footprint, dst: Footprint) -> bool:
    return src.rank == dst.rank and (ONE, ONE) in zip(src.strides, dst.strides, strict=True)


def expands(chosen: Expansion, src: Footprint, dst: Footprint) -> bool:
    """Whether DaCe goes on to produce code that compiles, once it has chosen `chosen`."""
    dense = src.dense_order() is not None and dst.dense_order() is not None
    if chosen in FLAT:
        return dense
    if chosen is Expansion.Tasklet:
        return flat_count(src) == flat_count(dst) == 1
    src, dst = src.as_counted(), dst.as_counted()
    if chosen is Expansion.SharedMemoryCollective:
        return 0 < src.rank <= dst.rank
    if chosen is Expansion.MemcpyCUDA2D:
        return pitched_axis(src, dst) is not None
    if any((stride.value or 0) < 0 for stride in (*src.strides, *dst.strides)):
        return False  # The other two build a nested SDFG, whose arrays cannot have such strides.
    if chosen is Expansion.MemcpyCUDANDStrided:
        return _has_chunks(src, dst)
    if src.rank == dst.rank:
        return not evidently_differ(src, dst)
    return shared_order(src.array, dst.array) is not None and (dense or is_packed(src.array, "C"))


def evidently_differ(src: Footprint, dst: Footprint) -> bool:
    """Whether ends of one rank have extents that differ by a number."""
    return any((ours - theirs).value for ours, theirs in zip(src.extents, dst.extents, strict=True))


def _is_host_memcpy(src: Footprint, dst: Footprint, in_parallel: bool) -> bool:
    if src.array.storage not in _HEAPS or dst.array.storage not in _HEAPS:
        return False
    if src.dense_order() is None or dst.dense_order() is None or shared_order(src.array, dst.array) is None:
        return False
    count = src.count.value
    same_extents = [axis.extent for axis in src.access.ranges] == [axis.extent for axis in dst.access.ranges]
    return same_extents and (in_parallel or (count is not None and count < _PARALLEL_FROM))
