"""One description of the arrays that callers pass, whichever library made them."""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from copyplan.model.nodes import Side
from copyplan.runtime import dlpack, streams

_WITH_GAPS = " with gaps"


class NotAnArrayError(Exception):
    """A value offers no memory that a program can use. The message completes "the value ..."."""


class ArrayView(NamedTuple):
    """An array's memory.

    `address` is that of the element at index 0, or 0 if there is no memory. `strides` count bytes. The
    memory lives as long as `owner`, which is the caller's object, and `lease`.
    """

    owner: Any
    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    side: Side
    producer: streams.Producer | None = None
    lease: Any = None

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address of any element, and the bytes from there to the end of the highest."""
        if 0 in self.shape:
            return self.address, 0
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        lowest = self.address + sum(reach for reach in reaches if reach < 0)
        return lowest, sum(map(abs, reaches)) + self.itemsize


def view_of(value: Any, stream: int | None = None) -> ArrayView:
    """Describe `value`. `stream` is the one that the caller chose for the call, if any."""
    if isinstance(value, np.ndarray):
        return _numpy_view(value, value.flags.writeable)
    if isinstance(value, np.generic):
        return _numpy_view(np.asarray(value), writable=False)
    try:
        if is_instance(value, "torch", "Tensor"):
            return _torch_view(value)
        if is_instance(value, "cupy", "ndarray"):
            return _cupy_view(value)
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            return _cuda_view(value, interface)
        if hasattr(value, "__dlpack__"):
            return _dlpack_view(value, stream)
    except (BufferError, RuntimeError, TypeError, ValueError, KeyError, AttributeError) as error:
        raise NotAnArrayError(f"does not share its memory: {error}") from error
    raise NotAnArrayError(f"is of type {type(value).__name__}, which is no array")


def producers(views: Iterable[ArrayView]) -> list[streams.Producer | None]:
    """Those of device arrays come first: a pinned tensor's stream may be another GPU's."""
    return [view.producer for view in sorted(views, key=lambda view: view.side is Side.HOST)]


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@lru_cache(maxsize=64)  # NumPy takes microseconds to spell it.
def dtype_name(dtype: Any) -> str:
    """The name of a dtype of NumPy or PyTorch. Those of one name hold their values in the same bytes."""
    if not isinstance(dtype, np.dtype):
        return str(dtype).removeprefix("torch.")
    if dtype.names is not None:
        from numpy.lib.recfunctions import repack_fields

        return f"{dtype}{_WITH_GAPS * (repack_fields(dtype, recurse=True).itemsize != dtype.itemsize)}"
    return dtype.name if dtype.isnative else f"byte-swapped {dtype.name}"


def has_gaps(name: str) -> bool:
    """Whether the dtype of this name has bytes outside its fields, which may be another view's."""
    return name.endswith(_WITH_GAPS)


def _row_major(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def _numpy_view(array: np.ndarray[Any, Any], writable: bool) -> ArrayView:
    if array.dtype.hasobject:
        raise NotAnArrayError("holds Python objects")
    if type(array) is not np.ndarray and is_instance(array, "numpy.ma", "MaskedArray"):
        raise NotAnArrayError("has a mask")
    dtype = dtype_name(array.dtype)
    return ArrayView(
        array, array.ctypes.data, dtype, array.itemsize, array.shape, array.strides, writable, Side.HOST
    )


def _words(field: str, given: Sequence[int]) -> tuple[int, ...]:
    """A field of `__cuda_array_interface__`, which compiled code will trust."""
    try:
        return struct.unpack(form := f"{len(given)}q", struct.pack(form, *given))
    except struct.error:
        raise NotAnArrayError(f"does not give its {field} in 64-bit integers") from None


def _cuda_view(value: Any, interface: dict[str, Any]) -> ArrayView:
    if interface.get("mask") is not None:
        raise NotAnArrayError("has a mask")
    # The interface spells bfloat16 as two opaque bytes.
    own_dtype = getattr(value, "dtype", None)
    dtype = own_dtype if isinstance(own_dtype, np.dtype) else np.dtype(interface["typestr"])
    if dtype.hasobject:
        raise NotAnArrayError("holds Python objects")
    pointer, read_only = interface["data"]
    (address,) = _words("data pointer", [pointer or 0])
    shape = _words("shape", interface["shape"])
    strides = _words("strides", interface.get("strides") or _row_major(shape, dtype.itemsize))
    if len(strides) != len(shape) or any(extent < 0 for extent in shape):
        raise NotAnArrayError(f"has the shape {[*shape]} and the strides {[*strides]}, which no array can")
    view = ArrayView(
        value, address, dtype_name(dtype), dtype.itemsize, shape, strides, not read_only, Side.DEVICE
    )
    return view._replace(producer=lambda: value.__cuda_array_interface__.get("stream") or streams.DEFAULT)


def _cupy_view(array: Any) -> ArrayView:
    address, name = array.data.ptr, dtype_name(array.dtype)
    producer = streams.cupy_producer(array.data.device_id if array.size else -1)
    return ArrayView(
        array, address, name, array.itemsize, array.shape, array.strides, True, Side.DEVICE, producer
    )


def _torch_view(tensor: Any) -> ArrayView:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        raise NotAnArrayError("requires a gradient: call detach()")
    if tensor.is_neg():
        raise NotAnArrayError("is a lazily negated view: call resolve_neg()")
    if tensor.is_conj():
        raise NotAnArrayError("is a lazily conjugated view: call resolve_conj()")
    if tensor.layout is not torch.strided or tensor.is_quantized:
        raise NotAnArrayError("is no plain strided tensor")
    if not tensor.is_cuda and not tensor.is_cpu:
        raise NotAnArrayError(f"is on {tensor.device}, neither the host nor a CUDA device")
    storage, itemsize, producer = tensor.untyped_storage(), tensor.element_size(), None
    if tensor.is_cuda:
        producer = streams.torch_producer(tensor.get_device())
    elif torch.cuda.is_initialized() and tensor.is_pinned():  # A non-blocking transfer may still be using it.
        producer = streams.torch_producer(torch.cuda.current_device())
    view = ArrayView(
        owner=tensor,
        address=tensor.data_ptr(),
        dtype=dtype_name(tensor.dtype),
        itemsize=itemsize,
        shape=tuple(tensor.shape),
        strides=tuple([stride * itemsize for stride in tensor.stride()]),
        writable=True,
        side=Side.DEVICE if tensor.is_cuda else Side.HOST,
        producer=producer,
        lease=storage,
    )
    # A storage can be freed or shrunk under its tensors, and a view's offset then hides the null pointer.
    lowest, size = view.span
    return (
        view._replace(address=0) if size and lowest + size > storage.data_ptr() + storage.nbytes() else view
    )


def _dlpack_view(value: Any, stream: int | None) -> ArrayView:
    kind, _ = value.__dlpack_device__()
    view = _exported_view(value, kind, stream or streams.LEGACY)

    def order_pending_work() -> int:
        value.__dlpack__(stream=streams.LEGACY)
        return streams.DEFAULT

    return view._replace(producer=order_pending_work) if view.side is Side.DEVICE else view


def _exported_view(value: Any, kind: int, stream: int) -> ArrayView:
    on_host = kind in (dlpack.CPU, dlpack.CUDA_HOST)
    if not on_host and kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise NotAnArrayError(f"is on DLPack device type {int(kind)}, neither the host nor a CUDA device")
    tensor = dlpack.export(value, None if on_host else stream)
    if tensor.strides is None:
        strides = _row_major(tensor.shape, tensor.itemsize)
    else:
        strides = tuple(stride * tensor.itemsize for stride in tensor.strides)
    return ArrayView(
        owner=value,
        address=tensor.address,
        dtype=tensor.dtype,
        itemsize=tensor.itemsize,
        shape=tensor.shape,
        strides=strides,
        writable=tensor.writable,
        side=Side.HOST if on_host else Side.DEVICE,
        lease=tensor.capsule,
    )
