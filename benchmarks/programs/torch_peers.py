"""The ways of PyTorch. Each function makes its views and temporaries, and binds a call that waits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.programs.cuda_peers import in_order
from benchmarks.programs.drafts import DEVICE, HEAP
from benchmarks.programs.memory import Workspace
from benchmarks.programs.steps import Copy, End, Fill, Kernel, Step
from benchmarks.timing import Call, NotRun

STREAMS = 4
_SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}
"""PyTorch lacks many kernels for these, and moves the same bytes as signed."""


def _wait() -> Call:
    return torch.cuda.current_stream().synchronize


def _tensor(space: Workspace, view: np.ndarray, as_bytes: bool = False) -> Any:
    if min(view.strides, default=0) < 0:
        raise NotRun("refused", "tensors have no negative strides")
    side, offset = space.image.place(view)
    buffer = space.pools.real[side][: space.image.buffers[side].size]
    flat = torch.from_numpy(buffer) if isinstance(buffer, np.ndarray) else torch.from_dlpack(buffer)
    dtype = getattr(torch, _SIGNED.get(view.dtype.name, view.dtype.name) if as_bytes else view.dtype.name)
    return flat[offset:].view(dtype).as_strided(view.shape, [each // view.itemsize for each in view.strides])


def _temporary(shape: Sequence[int], dtype: Any, on_device: bool, pinned: bool) -> Any:
    if on_device:
        return torch.empty(shape, dtype=dtype, device="cuda")
    return torch.empty(shape, dtype=dtype, pin_memory=pinned)


class _Calls:
    """Turns steps into calls.

    Args:
        staged: Whether pageable data crosses the bus by way of pinned temporaries.
        cast_on_host: Whether a conversion that crosses the bus is done by the host, and not by the GPU.
    """

    def __init__(self, space: Workspace, staged: bool = False, cast_on_host: bool = False) -> None:
        self._space, self._image = space, space.image
        self._staged, self._cast_on_host = staged, cast_on_host
        self._indices: dict[tuple[int, int, bool, bool], Any] = {}
        self._queued: list[Call] = []
        self._after_wait: list[Call] = []

    def of(self, steps: Sequence[Step]) -> list[Call]:
        """The calls that queue the steps, and finish whatever the host has to do for them."""
        for step in steps:
            if isinstance(step, Copy):
                self._copy(step)
            elif isinstance(step, Fill) and step.dst.indices is None:
                self._queued.append(partial(_tensor(self._space, step.dst.view).fill_, step.value))
            elif isinstance(step, Kernel):
                self._kernel(step)
            else:
                raise NotRun("refused", "a fill through an index array")
        return [*self._queued, _wait(), *self._after_wait] if self._after_wait else self._queued

    def _kernel(self, step: Kernel) -> None:
        operands = [_tensor(self._space, x) if isinstance(x, np.ndarray) else x for x in step.operands]
        if step.operation != "subtract":
            operands.sort(key=lambda operand: not torch.is_tensor(operand))
        out = _tensor(self._space, step.dst.view)
        self._queued.append(partial(getattr(torch, step.operation), *operands, out=out))

    def _index(self, end: End, wide: bool) -> Any:
        """The indices on the side of their array, moved there once in each call. `wide` asks for `int64`."""
        on_device = self._image.side(end.view) == DEVICE
        key = end.indices.ctypes.data, end.indices.size, on_device, wide
        if key not in self._indices:
            given = moved = _tensor(self._space, end.indices)
            dtype = torch.int64 if wide else given.dtype
            if dtype != given.dtype or on_device != (self._image.side(end.indices) == DEVICE):
                moved = _temporary(given.shape, dtype, on_device, False)
                self._queued.append(partial(moved.copy_, given, on_device))
            self._indices[key] = moved
        return self._indices[key]

    def _copy(self, step: Copy) -> None:
        """Gather and cast on the source's side, cross the bus, then cast and scatter on the other."""
        image, direction, shape = self._image, self._image.direction(step), step.dst.shape
        same = not step.converts
        src, dst = (_tensor(self._space, end.view, same) for end in (step.src, step.dst))
        from_device, to_device = direction in ("down", "device"), direction in ("up", "device")
        crosses, queued = from_device != to_device, self._queued
        if step.src.indices is not None:
            picked = _temporary(shape, src.dtype, from_device, self._staged)
            indices = self._index(step.src, False)
            queued.append(partial(torch.index_select, src, step.src.axis, indices, out=picked))
            src = picked
        casts_first = not same and from_device != self._cast_on_host
        stages_first = self._staged and direction == "up" and step.src.indices is None
        if crosses and (casts_first or stages_first):
            dense = _temporary(shape, dst.dtype if casts_first else src.dtype, from_device, self._staged)
            queued.append(partial(dense.copy_, src))
            src = dense
        stages_last = self._staged and direction == "down" and image.side(step.dst.view) == HEAP
        scatters = step.dst.indices is not None
        indices = self._index(step.dst, True) if scatters else None
        if crosses and (scatters or stages_last or src.dtype != dst.dtype):
            arrived = _temporary(shape, src.dtype, to_device, self._staged)
            queued.append(partial(arrived.copy_, src, to_device or image.is_independent))
            src = arrived
            if not to_device and image.is_independent:
                queued = self._after_wait
        if not scatters:
            queued.append(partial(dst.copy_, src, to_device or _may_return_early(self._space)))
        elif src.dtype == dst.dtype:
            queued.append(partial(dst.index_copy_, step.dst.axis, indices, src))
        else:
            queued.append(lambda: dst.index_copy_(step.dst.axis, indices, src.to(dst.dtype)))


def _may_return_early(space: Workspace) -> bool:
    """Whether the host reads nothing that a download writes, so that none has to be waited for."""
    return space.image.is_independent or not space.image.traffic["host"]


def loop(space: Workspace) -> Call:
    """`copy_(non_blocking=True)`, `index_select`, `index_copy_` or `fill_` for each step. The GPU casts."""
    return in_order([*_Calls(space).of(space.image.steps), _wait()])


def staged(space: Workspace, cast_on_host: bool = False) -> Call:
    """The loop with pinned temporaries, for programs that gather, scatter or convert over the bus."""
    image = space.image
    crossing = (step for step in image.steps if image.direction(step) in ("up", "down"))
    special = [step for step in crossing if not step.is_plain]
    if not special or (cast_on_host and not any(step.converts for step in special)):
        raise NotRun("refused", "it would be the same as the loop")
    return in_order([*_Calls(space, True, cast_on_host).of(image.steps), _wait()])


def foreach(space: Workspace) -> Call:
    """One `torch._foreach_copy_` for each direction and dtype, which its fused kernel needs."""
    image = space.image
    if not image.is_plain or not image.is_independent:
        raise NotRun("refused", "it takes only independent copies")
    groups: dict[tuple[str, Any], tuple[list[Any], list[Any]]] = {}
    for step in image.steps:
        dsts, srcs = groups.setdefault((image.direction(step), step.dst.view.dtype), ([], []))
        dsts.append(_tensor(space, step.dst.view, True))
        srcs.append(_tensor(space, step.src.view, True))
    return in_order([*(partial(torch._foreach_copy_, *ends, True) for ends in groups.values()), _wait()])


def _is_recordable(space: Workspace, step: Step) -> bool:
    """Whether the host has no part in it: a replay would leave that out."""
    ends = (step.src, step.dst) if isinstance(step, Copy) else (step.dst,)
    on_host = [end for end in ends if space.image.side(end.view) != DEVICE]
    return not on_host or (
        len(on_host) < len(ends)
        and step.is_plain
        and space.image.side(on_host[0].view) != HEAP
        and (on_host[0].view.flags.c_contiguous or all(end.view.flags.f_contiguous for end in ends))
    )


def graph(space: Workspace) -> Call:
    """The loop, captured as a CUDA graph and replayed."""
    if not all(_is_recordable(space, step) for step in space.image.steps):
        raise NotRun("refused", "the host has to touch the data")
    steps = in_order(_Calls(space).of(space.image.steps))
    steps()
    torch.cuda.synchronize()
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        recorded.capture_begin()
        try:
            steps()
        finally:
            recorded.capture_end()
    wait = _wait()

    def call(temporaries: object = steps) -> None:
        recorded.replay()
        wait()

    return call


def streams(space: Workspace) -> Call:
    """A stream for each direction where all steps are independent; else chains of steps take turns."""
    image = space.image
    if not (image.traffic["up"] and image.traffic["down"]) or len(image.chains) < 2 or space.has_indices:
        raise NotRun("refused", "there are no uploads and downloads to overlap")
    lanes, calls = {}, []
    for at, chain in enumerate(image.chains):
        lane = image.direction(chain[0]) if image.is_independent else at % STREAMS
        stream = lanes[lane] = lanes.get(lane) or torch.cuda.Stream()
        with torch.cuda.stream(stream):
            calls += [partial(torch.cuda.set_stream, stream), *_Calls(space).of(chain)]
    back = partial(torch.cuda.set_stream, torch.cuda.current_stream())
    queue, wait = in_order(calls), in_order([stream.synchronize for stream in lanes.values()])

    def call() -> None:
        try:
            queue()
        finally:
            back()
        wait()

    return call
