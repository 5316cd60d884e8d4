"""The numbers at which conversions go wrong."""

import ctypes.util
import platform
from contextlib import contextmanager
from functools import cache

import numpy as np

from copyplan.checks.dtypes import no_conversion
from copyplan.model.dtypes import DTYPES
from copyplan.verification.contents import numpy_dtype

NUMBERS = [dtype for dtype in DTYPES.values() if dtype.has_values]
PAIRS = [(src, dst) for src in NUMBERS for dst in NUMBERS if src != dst and not no_conversion(src, dst)]


@contextmanager
def rounding_upwards():
    """As an application may have set this thread."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    assert libm.fesetround(0x800 if platform.machine() == "x86_64" else 0x400000) == 0
    try:
        yield
    finally:
        libm.fesetround(0)


@cache
def hard_values(dtype):
    """Every value of a narrow type; ties, subnormals, infinities and extremes of the others."""
    stored = numpy_dtype(dtype)
    if dtype.itemsize <= 2:
        return np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(stored)
    if dtype.is_complex:
        parts = np.array([0, -0.0, 1, np.nan, -np.inf, 1e-45, 5e-324, 1 + 2**-24, 1 + 2**-24 + 2**-50, 1e39])
        with np.errstate(over="ignore"):
            return np.stack(np.meshgrid(parts, parts), -1).view(np.complex128).ravel().astype(stored)
    # Each precision's ties on both sides of an even and an odd number, and their neighbours.
    ties = [2**63 + odd * 2 ** (63 - bits) for bits in (8, 11, 24, 53) for odd in (-1, 1, 3)]
    ties += [2**64 - 2 ** (63 - bits) for bits in (8, 11, 24, 53)]
    if stored.kind != "f":
        whole = {(x >> shift) + near for x in (2**63, *ties) for shift in range(64) for near in (-1, 0, 1)}
        return np.array(sorted({x % 2**64 for x in whole} | {-x % 2**64 for x in whole}), np.uint64).astype(
            stored
        )
    exponents = [*range(-152, -122), *range(-27, 66), 126, 127, 128, -1074, -1022, 1023]
    with np.errstate(all="ignore"):
        sizes = np.ldexp(np.array([2**63, 3 * 2**62, *ties], float) / 2**63, np.c_[exponents]).astype(stored)
        near = [np.nextafter(sizes, stored.type(to)).ravel() for to in (0, np.inf)]
    sizes = np.concatenate([sizes.ravel(), *near, np.array([0, np.inf, np.nan], stored)])
    return np.concatenate([sizes, -sizes])


def same_numbers(got, expected, dtype):
    """Whether two arrays of `dtype` have the same bits, but that any NaN stands for any other."""
    width = dtype.itemsize // (2 if dtype.is_complex else 1)
    got, expected = (np.ascontiguousarray(x).view(np.uint8).view(f"u{width}") for x in (got, expected))
    if "float" not in dtype.name and not dtype.is_complex:
        return np.array_equal(got, expected)
    infinity = 0x7F80 if dtype.name == "bfloat16" else np.array(np.inf, f"f{width}").view(f"u{width}")
    both_nan = np.minimum(got << 1, expected << 1) >> 1 > infinity
    return bool(((got == expected) | both_nan).all())
