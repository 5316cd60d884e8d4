"""An array's bytes, with guards around them: making them, and comparing them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from copyplan.diagnostics import quoted
from copyplan.model.dtypes import DTYPES, DType
from copyplan.model.nodes import Array
from copyplan.verification.indexing import Strided, Values, whole

NDArray: TypeAlias = np.ndarray[Any, Any]

GUARD_BYTES = 256
# Beyond this many bytes the data repeats. No wrong offset is likely to be a multiple of a prime.
_RANDOM_PERIOD = 4_194_301
_MANTISSA_BITS = {
    "bfloat16": 7,
    "float16": 10,
    "float32": 23,
    "complex64": 23,
    "float64": 52,
    "complex128": 52,
}


class Certainty(IntEnum):
    """How well the reference knows an element. A tasklet's result is at most as certain as its inputs."""

    EXACT = 0
    COMPUTED = 1
    """Exact, but that any NaN stands for any other."""
    APPROXIMATE = 2
    UNDEFINED = 3


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The NumPy type in which a caller passes `dtype`."""
    if dtype.name not in DTYPES:
        return np.dtype(f"V{dtype.itemsize}")
    as_bits = dtype.name == "bfloat16" or not dtype.has_values
    return np.dtype(f"u{dtype.itemsize}" if as_bits else dtype.name)


class Contents:
    """The bytes from an array's lowest element to its highest, between two guards.

    Attributes:
        origin: Where in `data` the element at index 0 is.
        slots: What is between the guards, as a row of bytes for each element, padding included.
        certainty: A `Certainty` for each slot.
    """

    def __init__(self, array: Array, values: Values) -> None:
        self.array, self.itemsize = array, array.dtype.itemsize
        self.layout = whole(array, values)
        span = self.layout.span
        self.origin = GUARD_BYTES - span.start * self.itemsize
        self.data = np.zeros(len(span) * self.itemsize + 2 * GUARD_BYTES, np.uint8)
        self.slots = self.data[GUARD_BYTES:-GUARD_BYTES].reshape(-1, self.itemsize)
        self.certainty = np.zeros(len(span), np.uint8)

    def elements(self, part: Strided) -> NDArray:
        """Some of the elements, as opaque items."""
        dtype = np.dtype(f"u{self.itemsize}" if self.itemsize in (1, 2, 4, 8) else f"V{self.itemsize}")
        return _view(self.data, self.origin, dtype, part)

    def certainties(self, part: Strided) -> NDArray:
        """The certainty of each of those elements."""
        return _view(self.certainty, -self.layout.span.start, self.certainty.dtype, part)

    def as_argument(self, data: NDArray) -> NDArray:
        """The array as a caller passes it, in bytes laid out like `self.data`."""
        return _view(data, self.origin, numpy_dtype(self.array.dtype), self.layout)

    def randomize(self, random: np.random.Generator, as_numbers: bool) -> None:
        """Fill with random bytes, or `as_numbers` with small positive values, safe to compute with."""
        period = np.frombuffer(random.bytes(min(self.data.size, _RANDOM_PERIOD)), np.uint8)
        for start in range(0, self.data.size, period.size):
            self.data[start : start + period.size] = period[: self.data.size - start]
        if as_numbers and self.array.dtype.has_values:
            self.data[GUARD_BYTES:-GUARD_BYTES] = _numbers(
                self.array.dtype, self.certainty.size, random
            ).view(np.uint8)

    @property
    def uncompared(self) -> int:
        """The number of bytes in which `difference` accepts any value."""
        return int(np.count_nonzero(self._unknown())) * self.itemsize

    def has_known_change(self, before: NDArray) -> bool:
        """Whether an element that `difference` compares is no longer as in `before`."""
        changed = before[GUARD_BYTES:-GUARD_BYTES].reshape(-1, self.itemsize) != self.slots
        return bool((changed.any(axis=1) & ~self._unknown()).any())

    def _unknown(self) -> NDArray:
        has_tolerance = self.array.dtype.name in _MANTISSA_BITS
        return self.certainty >= (Certainty.UNDEFINED if has_tolerance else Certainty.APPROXIMATE)

    def difference(self, actual: NDArray) -> str | None:
        """Say how `actual` differs from these bytes, as far as they are certain."""
        if np.array_equal(actual, self.data):
            return None
        name = quoted(self.array.name)
        for side, guard in ("before", slice(GUARD_BYTES)), ("after", slice(-GUARD_BYTES, None)):
            if not np.array_equal(actual[guard], self.data[guard]):
                return f"{name}: bytes {side} the array changed"
        got, expected = actual[GUARD_BYTES:-GUARD_BYTES].reshape(-1, self.itemsize), self.slots
        slots = np.flatnonzero((got != expected).any(axis=1) & (self.certainty != Certainty.UNDEFINED))
        slots = slots[~_near(self.array.dtype, got[slots], expected[slots], self.certainty[slots])]
        if not slots.size:
            return None
        first = slots[0]
        return (
            f"{name}: {slots.size} of {self.certainty.size} elements differ, first {self._place(first)}: "
            f"bytes {got[first].tobytes().hex()}, expected {expected[first].tobytes().hex()}"
        )

    def _place(self, slot: int) -> str:
        offset = slot + self.layout.span.start
        matches = np.flatnonzero(self.layout.offsets() == offset) if self.layout.size < 1 << 24 else None
        if matches is None or not matches.size:
            return f"at offset {offset}" + ("" if matches is None else ", in the padding")
        return f"at {[int(index) for index in np.unravel_index(matches[0], self.layout.shape)]}"


def _view(data: NDArray, origin: int, dtype: np.dtype[Any], part: Strided) -> NDArray:
    strides = [stride * dtype.itemsize for stride in part.strides]
    return np.ndarray(part.shape, dtype, data, origin + part.first * dtype.itemsize, strides)


def _numbers(dtype: DType, count: int, random: np.random.Generator) -> NDArray:
    if dtype.name not in _MANTISSA_BITS:
        low, high = (0, 2) if dtype.name == "bool" else (1, 100)
        return random.integers(low, high, count).astype(dtype.name)
    numbers = random.uniform(0.25, 4, (2, count))
    if dtype.name == "bfloat16":
        upper_halves: NDArray = numbers[0].astype(np.float32).view(np.uint32) >> 16
        return upper_halves.astype(np.uint16)
    chosen: NDArray = numbers[0] + 1j * numbers[1] if dtype.name.startswith("complex") else numbers[0]
    return chosen.astype(dtype.name)


def _near(dtype: DType, got: NDArray, expected: NDArray, certainty: NDArray) -> NDArray:
    """Which elements, given as rows of bytes that differ, still agree as well as their certainty asks."""
    approximate: NDArray = certainty == Certainty.APPROXIMATE
    if dtype.name not in _MANTISSA_BITS:
        return approximate
    tolerance = 2.0 ** (-_MANTISSA_BITS[dtype.name] / 2)
    with np.errstate(all="ignore"):
        a, b = (_floats(dtype, rows) for rows in (got, expected))
        same_bits = (a == b) & (np.signbit(a) == np.signbit(b))
        computed = (same_bits | (np.isnan(a) & np.isnan(b))).all(axis=1) & (certainty == Certainty.COMPUTED)
        close = np.isclose(a, b, tolerance, tolerance, equal_nan=True).all(axis=1)
    near: NDArray = computed | (approximate & close)
    return near


def _floats(dtype: DType, rows: NDArray) -> NDArray:
    """A row of one number, or of two for a complex type, for each row of bytes."""
    if dtype.name == "bfloat16":
        return (rows.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    parts: NDArray = rows.view(np.finfo(dtype.name).dtype)
    return parts.astype(np.float64)
