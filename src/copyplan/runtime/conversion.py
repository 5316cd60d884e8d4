"""What converting elements means, in plain NumPy."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from copyplan.model.dtypes import DType

NDArray: TypeAlias = np.ndarray[Any, Any]


def converted(items: NDArray, src: DType, dst: DType) -> NDArray:
    """Elements of `src`, given as opaque items, as an array with the bytes of `dst`."""
    with np.errstate(all="ignore"):
        values = _values(np.ascontiguousarray(items), src)
        if dst.name == "bfloat16":
            return _to_bfloat16(values.astype(np.longdouble if "int64" in src.name else np.float64))
        if values.dtype.kind == "f" and "int" in dst.name:
            return _saturated(values.astype(np.float64), dst)
        return values.astype(dst.name)


def _values(items: NDArray, dtype: DType) -> NDArray:
    if dtype.name == "bfloat16":
        return (items.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    values: NDArray = items.view(np.uint8) != 0 if dtype.name == "bool" else items.view(dtype.name)
    return values


def _saturated(values: NDArray, dtype: DType) -> NDArray:
    """A float64 may not hold the greatest integer, but it holds the least, and the one past the greatest."""
    limits = np.iinfo(dtype.name)
    whole = values.astype(dtype.name)
    whole[values >= float(limits.max + 1)] = limits.max
    whole[values <= float(limits.min)] = limits.min
    whole[np.isnan(values)] = 0
    return whole


def _to_bfloat16(exact: NDArray) -> NDArray:
    """The numbers come in a type that holds them exactly, so this rounds once."""
    last_place = np.maximum(np.frexp(exact)[1], -125) - 8
    rounded = np.ldexp(np.rint(np.ldexp(exact, -last_place)), last_place)
    upper_halves: NDArray = rounded.astype(np.float32).view(np.uint32) >> 16
    return upper_halves.astype(np.uint16)
