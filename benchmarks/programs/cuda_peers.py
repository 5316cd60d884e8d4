"""The limit, a CuPy loop and `cudaMemcpyBatchAsync`. Each function binds a call that waits for its work."""

from __future__ import annotations

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.programs.drafts import DEVICE, PINNED
from benchmarks.programs.memory import Workspace
from benchmarks.programs.steps import Copy, Fill, Kernel, Step
from benchmarks.timing import Call, NotRun

MOST_RUNS = 20_000
"""A batch of more dense runs than this takes many times as long as the other peers."""


def in_order(calls: Sequence[Call]) -> Call:
    """One call that makes all of these."""

    def call() -> None:
        for each in calls:
            each()

    return call


def limit(space: Workspace) -> Call:
    """One flat `cudaMemcpyAsync` for each direction, with the host end pinned, each on its own stream."""
    spare, used = space.pools.spare, {PINNED: 0, DEVICE: 0}

    def take(side: str, nbytes: int) -> Any:
        start, used[side] = used[side], used[side] + nbytes + -nbytes % 256
        return spare[side][start : start + nbytes]

    routes = {"up": (DEVICE, PINNED), "down": (PINNED, DEVICE), "device": (DEVICE, DEVICE)}
    pairs = [
        (take(dst, nbytes), take(src, nbytes))
        for direction, (dst, src) in routes.items()
        if (nbytes := space.image.traffic[direction])
    ]
    if not pairs:
        raise NotRun("refused", "nothing moves to, from or on the device")
    if len(pairs) == 1:
        return space.pools.device.transfer(*pairs[0])
    if isinstance(spare[DEVICE], np.ndarray):
        return in_order([space.pools.device.transfer(*pair) for pair in pairs])
    from cupy.cuda import Stream, runtime

    streams = [Stream(non_blocking=True) for _ in pairs]
    starts = [
        partial(runtime.memcpyAsync, _address(dst), _address(src), src.nbytes, runtime.memcpyDefault, on.ptr)
        for (dst, src), on in zip(pairs, streams, strict=True)
    ]
    return in_order([*starts, *(stream.synchronize for stream in streams)])


def _address(array: Any) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def cupy_loop(space: Workspace) -> Call:
    """`set`, `get(out=)` and `copyto` on views, through temporaries made beforehand where they need one."""
    from cupy.cuda import runtime

    calls = [call for step in space.image.steps for call in _cupy_calls(space, step)]
    return in_order([*calls, partial(runtime.streamSynchronize, 0)])


def _cupy_calls(space: Workspace, step: Step) -> list[Call]:
    import cupy

    if step.dst.indices is not None or (isinstance(step, Copy) and not step.is_plain):
        raise NotRun("refused", "index arrays and conversions are left to PyTorch")
    dst = space.real(step.dst.view)
    if isinstance(step, Fill):
        return [partial(dst.fill, step.value)]
    if isinstance(step, Kernel):
        operands = (space.real(each) if isinstance(each, np.ndarray) else each for each in step.operands)
        return [partial(getattr(cupy, step.operation), *operands, out=dst)]
    src, direction = space.real(step.src.view), space.image.direction(step)
    if direction in ("host", "device"):
        return [partial(np.copyto if direction == "host" else cupy.copyto, dst, src)]
    if dst.flags.f_contiguous or src.flags.f_contiguous:
        dst, src = (dst, src) if dst.flags.c_contiguous or src.flags.c_contiguous else (dst.T, src.T)
    before, after = [], []
    if direction == "up":
        if not src.flags.c_contiguous:
            before, src = _packing(np.copyto, np.empty(src.shape, src.dtype), src)
        if not dst.flags.c_contiguous:
            after, dst = _unpacking(cupy.copyto, dst, cupy.empty(dst.shape, dst.dtype))
        return [*before, partial(dst.set, src), *after]
    if not src.flags.c_contiguous:
        before, src = _packing(cupy.copyto, cupy.empty(src.shape, src.dtype), src)
    if not dst.flags.c_contiguous:
        after, dst = _unpacking(np.copyto, dst, np.empty(dst.shape, dst.dtype))
    blocking = bool(after) or not space.image.is_independent
    return [*before, partial(src.get, out=dst, blocking=blocking), *after]


def _packing(copyto: Any, dense: Any, src: Any) -> tuple[list[Call], Any]:
    return [partial(copyto, dense, src)], dense


def _unpacking(copyto: Any, dst: Any, dense: Any) -> tuple[list[Call], Any]:
    return [partial(copyto, dst, dense)], dense


@cache
def _runtime() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path)


def _runs(step: Copy) -> tuple[int, list[tuple[int, int, int]]]:
    """The bytes of the longest runs that are dense at both ends, and the axes that repeat them.

    An axis is its extent and both ends' strides. An indexed one is left out.
    """
    src, dst = step.src, step.dst
    indexed = {end.axis for end in (src, dst) if end.indices is not None}
    if step.converts or len(indexed) > 1:
        raise NotRun("refused", "it converts nothing, and pairs indices on one axis only")
    axes = zip(dst.shape, dst.view.strides, src.view.strides, strict=True)
    nbytes, outer = dst.view.itemsize, []
    for axis in sorted((axis for at, axis in enumerate(axes) if at not in indexed), key=lambda a: a[1]):
        if axis[1] == axis[2] == nbytes or axis[0] == 1:
            nbytes *= axis[0]
        else:
            outer.append(axis)
    return nbytes, outer


class BatchRuns:
    """The program's copies as dense runs, in the three arrays that `cudaMemcpyBatchAsync` takes."""

    def __init__(self, space: Workspace) -> None:
        image = space.image
        if not all(isinstance(step, Copy) for step in image.steps) or not image.is_independent:
            raise NotRun("refused", "a batch holds only independent copies")
        count, groups = 0, defaultdict(list)
        for step in image.steps:
            nbytes, outer = _runs(step)
            picked = [end for end in (step.dst, step.src) if end.indices is not None]
            if any(image.side(end.indices) == DEVICE for end in picked):
                raise NotRun("refused", "the indices are on the device")
            entries = picked[0].indices.size if picked else 1
            count += entries * math.prod(extent for extent, _, _ in outer)
            if count > MOST_RUNS:
                raise NotRun("skipped", f"more than {MOST_RUNS} dense runs")
            starts = np.array([[space.address(step.dst.view)], [space.address(step.src.view)], [nbytes]])
            for extent, *strides in outer:
                starts = (starts[..., None] + np.outer([*strides, 0], range(extent))[:, None]).reshape(3, -1)
            # Steps that share their indices get their addresses in one operation.
            moves = tuple(
                (end.view.strides[picked[0].axis], end.indices is not None and end.indices.ctypes.data)
                for end in (step.dst, step.src)
                if picked
            )
            groups[entries, moves].append((step, starts))
        self.table = np.empty((3, count), np.int64)
        """A row each of destinations, sources and sizes."""
        self._indexed, done = [], 0
        for (entries, moves), members in groups.items():
            starts = np.hstack([each for _, each in members])[..., None]
            rows = self.table[:, done : done + entries * starts.shape[1]].reshape(3, -1, entries)
            rows[...] = starts
            done += rows[0].size
            for row, (stride, _) in enumerate(moves):
                end = (members[0][0].dst, members[0][0].src)[row]
                indices = np.arange(entries) if end.indices is None else space.real(end.indices)
                self._indexed.append((starts[row], indices, np.int64(stride), rows[row]))

    def follow_indices(self) -> None:
        """Work out the addresses that depend on index arrays."""
        for starts, indices, stride, addresses in self._indexed:
            np.add(starts, indices * stride, out=addresses)


def memcpy_batch(space: Workspace) -> Call:
    """One `cudaMemcpyBatchAsync` of every dense run, with its arrays made beforehand."""
    from cupy.cuda import Stream

    runs, runtime, stream = BatchRuns(space), _runtime(), Stream(non_blocking=True)
    version = ctypes.c_int()
    runtime.cudaRuntimeGetVersion(ctypes.byref(version))
    in_stream_order = (ctypes.c_int * 6)(1)  # A cudaMemcpyAttributes without hints or flags.
    failed_at = [ctypes.byref(ctypes.c_size_t())] * (version.value < 13000)
    arguments = (
        *(ctypes.c_void_p(row.ctypes.data) for row in runs.table),
        ctypes.c_size_t(runs.table.shape[1]),
        in_stream_order,
        ctypes.byref(ctypes.c_size_t(0)),
        ctypes.c_size_t(1),
        *failed_at,
        ctypes.c_void_p(stream.ptr),
    )
    batch = runtime.cudaMemcpyBatchAsync

    def call() -> None:
        runs.follow_indices()
        if status := batch(*arguments):
            runtime.cudaGetLastError()
            raise RuntimeError(f"cudaMemcpyBatchAsync returned {status}")
        stream.synchronize()

    return call
