"""Contenders on the device that are replayed from a CUDA graph, so that none pays for its own Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from benchmarks.copies.cases import Case, Cell
from benchmarks.copies.memory import Buffers
from benchmarks.copies.ours import CopyPlan
from benchmarks.copies.peers import Limit, has_negative_strides, tensor_views
from benchmarks.copies.timing import Contender
from benchmarks.timing import Call


def _replayed(bind: Callable[[Any], Call]) -> Call:
    """A call that replays, and waits for, what the result of `bind` queues on the stream that it gets."""
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    call = bind(stream)
    call()
    stream.synchronize()
    stream.begin_capture()
    try:
        call()
    finally:
        graph = stream.end_capture()

    def replay(owner: Call = call) -> None:
        graph.launch(stream)
        stream.synchronize()

    return replay


class ReplayedLimit(Limit):
    """One flat `cudaMemcpyAsync` of as many bytes."""

    name = "limit-graph"

    def enters(self, cell: Cell) -> bool:
        return cell.route.on_device

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        from cupy.cuda import runtime

        dst, src = buffers.dst[cell.route.dst].data.ptr, buffers.src[cell.route.src].data.ptr
        flat = partial(runtime.memcpyAsync, dst, src, cell.case.moved_bytes, runtime.memcpyDeviceToDevice)
        return _replayed(lambda stream: partial(flat, stream.ptr))


class ReplayedCopyPlan(CopyPlan):
    """A bound call."""

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        return _replayed(partial(self.bind_on, cell, buffers))


def _compiled(dst: Any, src: Any) -> Call:
    import torch

    torch.compiler.reset()  # Else it stops compiling after a few shapes.
    return partial(torch.compile(lambda d, s: d.copy_(s), dynamic=False), dst, src)


def _fill_cache(case: Case) -> None:
    """Compile in a worker process, so that the timing one finds the kernel in Inductor's cache."""
    import torch

    src, dst = (
        end.subset(
            torch.empty_strided(end.shape, end.strides, dtype=getattr(torch, case.dtype), device="cuda")
        )
        for end in (case.src, case.dst)
    )
    _compiled(dst, src)()


class TorchCompile(Contender):
    """`torch.compile` of `dst.copy_(src)`, for the shapes and strides of the views that it gets."""

    name = "inductor"

    def __init__(self, cells: Sequence[Cell]) -> None:
        # Each process would start a pool of its own.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        self._cases = [c.case for c in cells if self.enters(c) and not has_negative_strides(c.case)]

    def start_builds(self, pool: Executor) -> list[Future[Any]]:
        return [pool.submit(_fill_cache, case) for case in self._cases]

    def enters(self, cell: Cell) -> bool:
        return cell.route.on_device

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        import torch

        src, dst = tensor_views(cell, buffers)
        compiled = _compiled(dst, src)

        def call(stream: Any) -> None:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                compiled()

        return _replayed(lambda stream: partial(call, stream))
