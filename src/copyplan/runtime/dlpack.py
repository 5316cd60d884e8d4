"""Reading a DLPack capsule's description. NumPy and CuPy each refuse some tensors that we take."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("earlier_api", ctypes.c_void_p),
        ("managing_functions", ctypes.c_void_p * 3),
        ("describe", ctypes.c_size_t),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    """A tensor. Its memory lives as long as `capsule`. `strides` count elements; None is row-major."""

    capsule: object
    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    writable: bool


def describing_function(kind: type) -> int:
    """The address of the C function that fills a `DLTensor` from an array of this type, or 0."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return 0
    api = _ExchangeApi.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return int(api.describe) if api.major == 1 else 0


def export(value: Any, stream: int | None) -> Export:
    """Ask for `value`'s memory, ordered before later work on `stream`; None for a host tensor.

    A capsule without a version cannot say that it is read-only, so it counts as such.
    """
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = value.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor = _Tensor.from_address(_capsule_pointer(capsule, name))
        flags = _READ_ONLY
    else:
        versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if versioned.major != 1:
            raise BufferError(f"DLPack {versioned.major} is not supported")
        tensor, flags = versioned.tensor, versioned.flags
    if flags & _COPIED:  # A bound call would go on reading it after the array has changed.
        raise BufferError("DLPack exported a copy")
    if (width := tensor.bits * tensor.lanes) % 8:
        raise BufferError(f"its elements have {width} bits, and a copy moves whole bytes")
    kind = _KINDS.get(tensor.code, f"DLPack type {tensor.code} of width ")
    dtype = _NAMED.get(tensor.code, f"{kind}{tensor.bits}")
    return Export(
        capsule=capsule,
        address=tensor.data and tensor.data + tensor.byte_offset,
        dtype=dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}",
        itemsize=width // 8,
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        writable=not flags & _READ_ONLY,
    )
