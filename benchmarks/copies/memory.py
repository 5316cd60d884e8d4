"""The buffers of a case, and the check of a destination against NumPy."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

import numpy as np

from benchmarks.copies.cases import Case, Route
from copyplan.model.nodes import Storage

CORES = len(os.sched_getaffinity(0))
_PIECE = 4 << 20
_ALIGNMENT = 4096
_THREADS = ThreadPoolExecutor(CORES)
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Device(Protocol):
    """A GPU or its stand-in. Buffers are flat arrays of bytes."""

    arch: str | None

    def describe(self) -> dict[str, Any]:
        """What the results record about it."""

    def pinned(self, nbytes: int) -> Any:
        """Allocate pinned host memory."""

    def allocate(self, nbytes: int) -> Any:
        """Allocate device memory."""

    def transfer(self, dst: Any, src: Any) -> Callable[[], object]:
        """A call that moves all of `src` in one flat transfer and waits for it."""


class Gpu:
    """The current CUDA device, through CuPy."""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self.arch: str | None = f"sm_{cupy.cuda.Device().compute_capability}"

    def describe(self) -> dict[str, Any]:
        runtime = self._cupy.cuda.runtime
        name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        return {"gpu": name, "driver": runtime.driverGetVersion(), "cuda": runtime.runtimeGetVersion()}

    def pinned(self, nbytes: int) -> Any:
        # Not through CuPy's pool, which rounds up to a power of two.
        memory = self._cupy.cuda.PinnedMemoryPointer(self._cupy.cuda.PinnedMemory(nbytes), 0)
        return np.frombuffer(memory, np.uint8, nbytes)

    def allocate(self, nbytes: int) -> Any:
        return self._cupy.empty(nbytes, np.uint8)

    def transfer(self, dst: Any, src: Any) -> Callable[[], object]:
        runtime = self._cupy.cuda.runtime
        to_host, from_host = isinstance(dst, np.ndarray), isinstance(src, np.ndarray)
        kind = runtime.memcpyDeviceToHost if to_host else runtime.memcpyDeviceToDevice
        kind = runtime.memcpyHostToDevice if from_host else kind
        to = dst.ctypes.data if to_host else dst.data.ptr
        start = src.ctypes.data if from_host else src.data.ptr
        nbytes, copy, wait = src.nbytes, runtime.memcpyAsync, runtime.streamSynchronize

        def call() -> None:
            copy(to, start, nbytes, kind, 0)
            wait(0)

        return call


class Simulator:
    """NumPy arrays in place of pinned and device memory. Its times mean nothing."""

    arch: str | None = None

    def describe(self) -> dict[str, Any]:
        return {"gpu": "simulator"}

    def pinned(self, nbytes: int) -> Any:
        return np.empty(nbytes, np.uint8)

    allocate = pinned

    def transfer(self, dst: Any, src: Any) -> Callable[[], object]:
        return partial(np.copyto, dst, src)


def _by_pieces(operation: Callable[[Any, Any], object], left: Any, right: Any) -> list[object]:
    starts = range(0, left.size, _PIECE)
    return list(_THREADS.map(lambda at: operation(left[at : at + _PIECE], right[at : at + _PIECE]), starts))


def _equal(left: Any, right: Any) -> bool:
    return not any(_by_pieces(lambda a, b: _memcmp(a.ctypes.data, b.ctypes.data, a.size), left, right))


def _dst_offset(case: Case) -> int:
    return -(-case.nbytes(case.src.shape) // _ALIGNMENT) * _ALIGNMENT


class Pools:
    """Random bytes, pinned memory and device memory, allocated once for the largest case."""

    def __init__(self, device: Device, cases: Sequence[Case]) -> None:
        nbytes = max(_dst_offset(case) + case.nbytes(case.dst.shape) for case in cases)
        words = np.random.default_rng(0).bit_generator.random_raw(nbytes // 8 + 1)
        words &= np.uint64(0xBFBF_BFBF_BFBF_BFBF)  # No NaN, whose bits a peer would be free to change.
        self.device = device
        self.random = words.view(np.uint8)
        self.pinned = device.pinned(nbytes)
        self.on_device = device.allocate(nbytes)


class Buffers:
    """Both ends of one case in each storage, as flat bytes. Valid until the pools serve another case."""

    def __init__(self, pools: Pools, case: Case) -> None:
        self.case, self.device = case, pools.device
        src = slice(case.nbytes(case.src.shape))
        dst = slice(_dst_offset(case), _dst_offset(case) + case.nbytes(case.dst.shape))
        self.src, self.dst = (
            {
                Storage.CPU_Heap: np.empty(part.stop - (part.start or 0), np.uint8),
                Storage.CPU_Pinned: pools.pinned[part],
                Storage.GPU_Global: pools.on_device[part],
            }
            for part in (src, dst)
        )
        self._data, self._background = pools.random[src], pools.random[dst]
        for storage in self.src:
            self._fill(self.src, storage, self._data)
        self._expected = np.empty_like(self._background)
        _by_pieces(np.copyto, self._expected, self._background)
        source = case.src.subset(case.src.shaped(self._data, case.dtype))
        case.dst.subset(case.dst.shaped(self._expected, case.dtype))[...] = source

    def arrays(self, route: Route) -> tuple[Any, Any]:
        """The whole source and destination arrays, with their types, shapes and strides."""
        case = self.case
        return (
            case.src.shaped(self.src[route.src], case.dtype),
            case.dst.shaped(self.dst[route.dst], case.dtype),
        )

    def reset(self, storage: Storage) -> None:
        """Put other random bytes than the source's in the whole destination."""
        self._fill(self.dst, storage, self._background)

    def holds_copy(self, storage: Storage) -> bool:
        """Whether every byte of the destination, in the subset and around it, is as NumPy has it."""
        return _equal(self._result(storage), self._expected)

    def holds_flat_copy(self, storage: Storage) -> bool:
        """Whether the destination starts with the source's first bytes, as many as the case moves."""
        moved = slice(self.case.moved_bytes)
        return _equal(self._result(storage)[moved], self._data[moved])

    def _fill(self, end: dict[Storage, Any], storage: Storage, data: Any) -> None:
        if storage is Storage.GPU_Global:
            self._fill(end, Storage.CPU_Pinned, data)
            self.device.transfer(end[storage], end[Storage.CPU_Pinned])()
        else:
            _by_pieces(np.copyto, end[storage], data)

    def _result(self, storage: Storage) -> Any:
        if storage is not Storage.GPU_Global:
            return self.dst[storage]
        self.device.transfer(self.dst[Storage.CPU_Pinned], self.dst[storage])()
        return self.dst[Storage.CPU_Pinned]
