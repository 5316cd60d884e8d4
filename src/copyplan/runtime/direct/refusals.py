"""What is wrong with the arguments of a direct copy. None of it touches an array's memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from copyplan.checks.dtypes import no_conversion
from copyplan.diagnostics import CopyPlanError, Diagnostic
from copyplan.model.dtypes import DTYPES
from copyplan.runtime.arrays import ArrayView, NotAnArrayError, has_gaps, view_of

_MOST_FINDINGS = 10
_HOW_TO_PASS = "pass an array of NumPy, CuPy or PyTorch, or anything with __cuda_array_interface__ or DLPack"
_HOW_TO_TYPE = "give it the destination's dtype, as in numpy.array(0, 'float32')"


def refusal(code: str, message: str, help: str) -> CopyPlanError:
    """The error for one finding."""
    return CopyPlanError([Diagnostic(code, message, help)])


def pairs_of(views: Sequence[ArrayView]) -> Iterator[tuple[ArrayView, ArrayView]]:
    """Each destination with its source."""
    return zip(views[::2], views[1::2], strict=True)


def views_of(arrays: Sequence[Any], stream: int | None) -> list[ArrayView]:
    """Describe the destination and the source of each pair."""
    views = []
    for at, array in enumerate(arrays):
        try:
            views.append(view_of(array, stream))
        except NotAnArrayError as error:
            message = f"{_place(at // 2, len(arrays))}the {('destination', 'source')[at % 2]} {error}"
            is_value = at % 2 and isinstance(array, int | float | complex | list | tuple)
            raise refusal("invalid-argument", message, _HOW_TO_TYPE if is_value else _HOW_TO_PASS) from None
        if at % 2 == 0 and isinstance(array, np.generic):
            message = f"{_place(at // 2, len(arrays))}the destination is a NumPy scalar, which is read-only"
            raise refusal("invalid-argument", message, "for one element of an array `a`, pass a[i, ...]")
    return views


def check(views: Sequence[ArrayView], convert: bool) -> None:
    """Raise `CopyPlanError` for the pairs that cannot be copied, as support/direct/pairs.h finds them."""
    findings = [
        Diagnostic(fault[0], _place(number, len(views)) + fault[1], fault[2])
        for number, pair in enumerate(pairs_of(views))
        if (fault := _fault(*pair, convert))
    ]
    if findings:
        raise CopyPlanError(findings[:_MOST_FINDINGS])


def is_empty(view: ArrayView) -> bool:
    """Whether it has no byte."""
    return 0 in view.shape or not view.itemsize


def opaque(dst: ArrayView, src: ArrayView) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """A pair that is not empty as NumPy arrays of one shape, whose elements are raw bytes."""
    walked = [axis for axis in range(-len(dst.shape), 0) if dst.shape[axis] > 1]

    def array(view: ArrayView) -> np.ndarray[Any, Any]:
        moves = [-axis <= len(view.shape) and view.shape[axis] > 1 for axis in walked]
        interface = {
            "version": 3,
            "data": (view.address, False),
            # NumPy moves integers several times faster than opaque bytes.
            "typestr": f"={'u' if view.itemsize in (1, 2, 4, 8) else 'V'}{view.itemsize}",
            "shape": tuple(dst.shape[axis] for axis in walked),
            "strides": tuple(view.strides[at] if own else 0 for at, own in zip(walked, moves, strict=True)),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, view=view))

    return array(dst), array(src)


def _place(number: int, arrays: int) -> str:
    return f"pair {number}: " if arrays > 2 else ""


def _no_conversion(dst: str, src: str) -> str | None:
    if unknown := next((name for name in (dst, src) if name not in DTYPES), None):
        return f"{unknown} is only moved as bytes: convert the source yourself, or view both as one dtype"
    if src.startswith("complex") and no_conversion(DTYPES[src], DTYPES[dst]):
        return "a conversion would drop the imaginary parts: copy the part that you want, such as src.real"
    return no_conversion(DTYPES[src], DTYPES[dst])


def _fault(dst: ArrayView, src: ArrayView, convert: bool) -> tuple[str, str, str] | None:
    if dst.dtype != src.dtype and ((help := _no_conversion(dst.dtype, src.dtype)) or not convert):
        message = f"the destination has dtype {dst.dtype}, and the source {src.dtype}"
        return (
            "dtype-mismatch",
            message,
            help or "a copy moves bytes: pass convert=True, or view both as one dtype",
        )
    if has_gaps(dst.dtype):
        message = f"the dtype is {dst.dtype}, and a copy would overwrite the bytes between the fields"
        return "invalid-argument", message, f"copy each field, or view both arrays as 'V{dst.itemsize}'"
    if not dst.writable:
        help = "pass a writable array; the destination comes first"
        if dst.lease is not None:
            help += "; DLPack can say that an array is writable only from version 1.0 on"
        return "invalid-argument", "the destination is read-only", help
    targets = (*reversed(dst.shape), *[1] * len(src.shape))
    if any(extent not in (1, target) for extent, target in zip(reversed(src.shape), targets, strict=False)):
        message = f"the source's shape {[*src.shape]} does not broadcast to the destination's {[*dst.shape]}"
        return "shape-mismatch", message, "slice, reshape or transpose one; the destination comes first"
    return None if is_empty(dst) else _memory_fault(dst, src)


def _memory_fault(dst: ArrayView, src: ArrayView) -> tuple[str, str, str] | None:
    for view, name in ((dst, "destination"), (src, "source")):
        if not view.address:
            message = f"the {name} has elements, but no memory that holds them"
            return "invalid-argument", message, "pass an array whose storage is allocated"
    if prod(dst.shape) * dst.itemsize >= 2**63:
        return "invalid-argument", "the destination's size overflows 64 bits", "pass a smaller array"
    to, start = opaque(dst, src)
    if _repeats(to):
        message = f"elements of the destination share memory: its strides are {[*dst.strides]} bytes"
        return "overlap", message, "write to an array that is not broadcast, expanded or a sliding window"
    if np.shares_memory(to, start):
        message = "the source and the destination share memory"
        return "overlap", message, "copy through a temporary array: copy_many([(tmp, src), (dst, tmp)])"
    return None


def _repeats(array: np.ndarray[Any, Any]) -> bool:
    """Of two elements that meet, take the first index that differs to be 0 in one of them."""
    while not array.flags.forc:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False
