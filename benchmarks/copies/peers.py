"""The contenders that need no build: the flat-transfer limit, CuPy, PyTorch and nvmath-python."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from benchmarks.copies.cases import Case, Cell
from benchmarks.copies.memory import Buffers
from benchmarks.copies.timing import Contender
from benchmarks.timing import Call, NotRun
from copyplan.model.nodes import Storage


def _pinned(storage: Storage) -> Storage:
    return Storage.CPU_Pinned if storage is Storage.CPU_Heap else storage


def _then_wait(call: Call) -> Call:
    """Both libraries queue on the null stream; this is the cheapest wait for it from Python."""
    from cupy.cuda.runtime import streamSynchronize

    def waited() -> None:
        call()
        streamSynchronize(0)

    return waited


class Limit(Contender):
    """One flat `cudaMemcpyAsync` of as many bytes, with the host end pinned."""

    name = "limit"

    def storage(self, cell: Cell) -> Storage:
        return _pinned(cell.route.dst)

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        moved = slice(cell.case.moved_bytes)
        src, dst = buffers.src[_pinned(cell.route.src)], buffers.dst[self.storage(cell)]
        return buffers.device.transfer(dst[moved], src[moved])

    def is_right(self, cell: Cell, buffers: Buffers) -> bool:
        return buffers.holds_flat_copy(self.storage(cell))


def _packed_orders(array: Any) -> set[str]:
    return {
        order
        for order, packed in (("C", array.flags.c_contiguous), ("F", array.flags.f_contiguous))
        if packed
    }


class CuPy(Contender):
    """`set` and `get(out=)` where the layouts allow, else `copyto` through a temporary."""

    name = "cupy"

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        import cupy

        whole_src, whole_dst = buffers.arrays(cell.route)
        src, dst = cell.case.src.subset(whole_src), cell.case.dst.subset(whole_dst)
        if cell.route.dst is not Storage.GPU_Global:
            return partial(src.get, out=dst) if _packed_orders(dst) else lambda: np.copyto(dst, src.get())
        if cell.route.src is Storage.GPU_Global:
            return _then_wait(partial(cupy.copyto, dst, src))
        if _packed_orders(src) & _packed_orders(dst):
            return _then_wait(partial(dst.set, src))
        return _then_wait(lambda: cupy.copyto(dst, cupy.asarray(src)))


def has_negative_strides(case: Case) -> bool:
    """Whether a subset runs backwards along some axis."""
    return any(axis.step < 0 and len(axis) > 1 for axis in case.src.ranges + case.dst.ranges)


def tensor_views(cell: Cell, buffers: Buffers) -> tuple[Any, Any]:
    """The source's and the destination's subset as tensors."""
    import torch

    if has_negative_strides(cell.case):
        raise NotRun("refused", "tensors have no negative strides")
    src, dst = (
        torch.from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)
        for array in buffers.arrays(cell.route)
    )
    return cell.case.src.subset(src), cell.case.dst.subset(dst)


class PyTorch(Contender):
    """`dst.copy_(src)` on views."""

    name = "torch"

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        src, dst = tensor_views(cell, buffers)
        # A transfer over the bus blocks; only a kernel that comes last is still queued on return.
        ends_in_kernel = dst.is_cuda and (src.is_cuda or not dst.is_contiguous())
        call = partial(dst.copy_, src)
        return _then_wait(call) if ends_in_kernel else call


class NvMath(Contender):
    """nvmath-python's `NDBuffer.copy_` on views."""

    name = "nvmath"

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        from cuda.core import Device
        from nvmath.internal.ndbuffer import NDBuffer

        device = Device()
        device.set_current()
        whole_src, whole_dst = buffers.arrays(cell.route)
        src, dst = (
            NDBuffer.from_numpy(view) if isinstance(view, np.ndarray) else NDBuffer.from_cupy(view)
            for view in (cell.case.src.subset(whole_src), cell.case.dst.subset(whole_dst))
        )
        return partial(dst.copy_, src, stream=device.create_stream(), blocking=True)
