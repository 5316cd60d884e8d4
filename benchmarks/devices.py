"""A GPU or its stand-in, and work on large buffers of the host."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

CORES = len(os.sched_getaffinity(0))
_PIECE = 4 << 20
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


def by_pieces(operation: Callable[[Any, Any], object], left: Any, right: Any) -> list[object]:
    """Apply `operation` to matching pieces of two flat arrays, on all cores."""
    starts = range(0, left.size, _PIECE)
    return list(_THREADS.map(lambda at: operation(left[at : at + _PIECE], right[at : at + _PIECE]), starts))


def equal(left: Any, right: Any) -> bool:
    """Whether two flat arrays of bytes are the same."""
    return not any(by_pieces(lambda a, b: _memcmp(a.ctypes.data, b.ctypes.data, a.size), left, right))


def random_bytes(nbytes: int, seed: int | tuple[int, ...] = 0) -> Any:
    """Seeded noise that holds no NaN, whose bits a peer would be free to change."""
    words = np.random.default_rng(seed).bit_generator.random_raw(nbytes // 8 + 1)
    words &= np.uint64(0xBFBF_BFBF_BFBF_BFBF)
    return words.view(np.uint8)


def machine(device: Device) -> dict[str, Any]:
    """What the results record about the hardware and the libraries in use."""
    models = [
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")
    ]
    cpu = models[0].partition(": ")[2] if models else platform.machine()
    packages = {
        name: sys.modules[name].__version__
        for name in ("numpy", "cupy", "torch", "nvmath", "dace")
        if name in sys.modules
    }
    return {**device.describe(), "cpu": cpu, "cores": CORES, "python": platform.python_version(), **packages}
