"""Reading many arrays in one call of compiled code.

It takes the ordinary arrays of NumPy, CuPy and PyTorch. `arrays.view_of` reads all others, and says what is
wrong with one.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Side
from copyplan.runtime import dlpack, native, streams
from copyplan.runtime.arrays import ArrayView, dtype_name, has_gaps, is_instance

Reading: TypeAlias = tuple[bytes, bytes, int]
"""A word for each address, an `ArrayLayout` of support/direct/pairs.h for each array, and their homes.

Bit 0 of the homes is for PyTorch's host tensors. Each device then has a bit for CuPy and one for PyTorch.
"""

_NUMPY, _CUPY, _PYTORCH = range(3)
_NUMPY_FIELDS = struct.Struct("qiqqqqi")
_STORAGE_WORDS, _POINTER_TO_SIZE = 8, 4
_dtype_numbers = {name: number for number, name in enumerate(DTYPES)}
_unused_numbers = itertools.count(len(DTYPES))


class Reader(NamedTuple):
    """The compiled functions. `read` gives None unless all arrays are ordinary."""

    read: Callable[[tuple[Any, ...]], Reading | None]
    any_moved: Callable[[bytes], bool]


@cache
def reader() -> Reader:
    """The compiled functions, built on first use."""
    tables = _Table(_kind), _Table(_dtype)
    return Reader(native.function("read_arrays", tables), native.function("any_moved"))


class _Table(dict[Any, bytes]):
    """Words for the compiled code, worked out once for each key. With none, an array is not ordinary."""

    def __init__(self, words_of: Callable[[Any], Sequence[int]]) -> None:
        self._words_of = words_of

    def __missing__(self, key: Any) -> bytes:
        words = packed(self._words_of(key))
        return self.setdefault(key, words) if words else words


def _kind(kind: type) -> Sequence[int]:
    if kind in (np.ndarray, np.memmap):
        return (_NUMPY, object.__basicsize__) if _numpy_is_as_expected() else ()
    if kind is getattr(sys.modules.get("cupy"), "ndarray", None):
        return _CUPY, 0
    if (torch := sys.modules.get("torch")) and kind in (torch.Tensor, torch.nn.Parameter):
        describe = dlpack.describing_function(kind)
        return (_PYTORCH, describe) if describe else ()
    return ()


def _numpy_is_as_expected() -> bool:
    """Whether an array's fields lie where `NumPyFields` has them. A pointer is followed only if it fits."""
    if np.ndarray.__basicsize__ < object.__basicsize__ + _NUMPY_FIELDS.size:
        return False
    probe = np.zeros((5, 7), np.int16)[1:, ::-2]
    fields = ctypes.string_at(id(probe) + object.__basicsize__, _NUMPY_FIELDS.size)
    data, rank, shape, strides, *rest = _NUMPY_FIELDS.unpack(fields)
    return (
        (data, rank, *rest) == (probe.ctypes.data, 2, id(probe.base), id(probe.dtype), probe.flags.num)
        and strides == shape + 16
        and ctypes.string_at(shape, 32) == packed((*probe.shape, *probe.strides))
    )


def _dtype(dtype: Any) -> Sequence[int]:
    if isinstance(dtype, np.dtype) and dtype.hasobject:
        return ()
    name = dtype_name(dtype)
    return _dtype_number(name), dtype.itemsize, name.startswith(("complex", "bcomplex"))


def _dtype_number(name: str) -> int:
    """The place in `DTYPES`, or a later number. It is negative if the bytes of an element cannot be moved."""
    if name not in _dtype_numbers:
        _dtype_numbers.setdefault(name, next(_unused_numbers) * (-1 if has_gaps(name) else 1))
    return _dtype_numbers[name]


def packed(words: Sequence[int]) -> bytes:
    """Integers as 64-bit words."""
    return struct.pack(f"{len(words)}q", *words)


def described(views: Sequence[ArrayView]) -> tuple[bytes, bytes]:
    """The addresses and the layouts, as `read` gives them."""
    layouts: list[int] = []
    for view in views:
        head = view.side is Side.DEVICE, _dtype_number(view.dtype), view.itemsize, view.writable
        layouts += (*head, len(view.shape), *view.shape, *view.strides)
    return packed([view.address for view in views]), packed(layouts)


def devices_of(homes: int) -> set[int]:
    """The devices that hold the arrays."""
    return {bit // 2 for bit in range(homes.bit_length() - 1) if homes >> bit & 2}


def producers_of(homes: int) -> list[streams.Producer]:
    """Where the arrays' pending work may be. Whether a host tensor is pinned would take too long to ask."""
    makers = streams.cupy_producer, streams.torch_producer
    found = [makers[bit % 2](bit // 2) for bit in range(homes.bit_length() - 1) if homes >> bit & 2]
    return found + [_pytorchs_stream] * (homes & 1)


def _pytorchs_stream() -> int | None:
    torch = sys.modules["torch"]
    return streams.torch_producer(torch._C._cuda_getDevice())() if torch.cuda.is_initialized() else None


def watcher(views: Iterable[ArrayView]) -> Callable[[], bool] | None:
    """What tells whether the storage of a tensor has since been freed, moved or shrunk; None without tensors.

    Asking PyTorch takes 0.1 us for each tensor in each call. So the words of the storage's C++ object
    that hold its pointer and its size are watched, where they are found. The views keep that object alive.
    """
    tensors = (view for view in views if is_instance(view.owner, "torch", "Tensor") and 0 not in view.shape)
    storages = {view.lease._cdata: view.lease for view in tensors}
    if not storages:
        return None
    values = {start: (storage.data_ptr(), storage.nbytes()) for start, storage in storages.items()}
    watches = [_watch(start, *own) for start, own in values.items()]
    if all(watches):
        return partial(reader().any_moved, b"".join(watches))
    return lambda: any(
        storages[start].data_ptr() != pointer or storages[start].nbytes() < size
        for start, (pointer, size) in values.items()
    )


def _watch(start: int, pointer: int, size: int) -> bytes:
    """A `Watch` of native/array_reader.h, or nothing. The words' place differs between versions."""
    fields = (ctypes.c_int64 * _STORAGE_WORDS).from_address(start)
    for at in range(_STORAGE_WORDS - _POINTER_TO_SIZE):
        if (fields[at], fields[at + _POINTER_TO_SIZE]) == (pointer, size):
            return packed((start + 8 * at, start + 8 * (at + _POINTER_TO_SIZE), pointer, size))
    return b""
