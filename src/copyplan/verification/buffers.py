"""An argument's bytes in the memory of a target."""

from __future__ import annotations

from typing import Any

import numpy as np

from copyplan.analysis.placement import Memory
from copyplan.runtime.build.toolchain import import_cupy
from copyplan.verification.contents import Contents, NDArray

_ALIGNMENT = 256
_MEMCPY_DEFAULT = 4


class HostBuffer:
    """A copy of `contents` that starts `shift` bytes after an aligned address."""

    def __init__(self, contents: Contents, shift: int, pinned: bool) -> None:
        size = contents.data.size + shift + _ALIGNMENT
        if pinned:
            block = np.frombuffer(import_cupy().cuda.alloc_pinned_memory(size), np.uint8, size)
        else:
            block = np.empty(size, np.uint8)
        self._data = block[-block.ctypes.data % _ALIGNMENT + shift :][: contents.data.size]
        self._data[:] = contents.data
        self.argument: Any = contents.as_argument(self._data)

    def read(self) -> NDArray:
        """The bytes as they are now."""
        return self._data


class DeviceBuffer:
    """The same on a GPU, filled and read on the default stream.

    It is its own argument, since CuPy's arrays cannot start at any byte.
    """

    def __init__(self, contents: Contents, shift: int) -> None:
        self._cuda, self._size = import_cupy().cuda, contents.data.size
        self._start = self._cuda.alloc(self._size + shift) + shift
        self._cuda.runtime.memcpy(self._start.ptr, contents.data.ctypes.data, self._size, _MEMCPY_DEFAULT)
        model = contents.as_argument(contents.data)
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (self._start.ptr + contents.origin, False),
            "typestr": model.dtype.str,
            "shape": model.shape,
            "strides": model.strides,
        }

    @property
    def argument(self) -> Any:
        """What a program takes."""
        return self

    def read(self) -> NDArray:
        """The bytes as they are now."""
        data = np.empty(self._size, np.uint8)
        self._cuda.runtime.memcpy(data.ctypes.data, self._start.ptr, self._size, _MEMCPY_DEFAULT)
        return data


def place(contents: Contents, memory: Memory, target: str, shift: int = 0) -> HostBuffer | DeviceBuffer:
    """Copy `contents` to where `target` expects an argument in `memory`."""
    if target == "cuda" and memory is Memory.GLOBAL:
        return DeviceBuffer(contents, shift)
    return HostBuffer(contents, shift, pinned=target == "cuda" and memory is Memory.PINNED)
