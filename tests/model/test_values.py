"""The bytes of a fill's value."""

import math

import ml_dtypes
import numpy as np
import pytest

from copyplan.model.dtypes import DTYPES
from copyplan.model.values import value_bytes

SMALL = ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16")


@pytest.mark.parametrize("name", SMALL)
def test_values_and_the_ties_between_them_round_as_numpy_does(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    codes = np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        every = codes.view(dtype).astype(np.float64)
    finite = np.unique(every[np.isfinite(every)])
    numbers = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2])[:: 1 if len(finite) < 300 else 37]
    expected = numbers.astype(dtype)
    assert [value_bytes(float(x), DTYPES[name]) for x in numbers] == [x.tobytes() for x in expected]


@pytest.mark.parametrize(
    ("value", "name", "bits"),
    [
        (1 + 2**-11 + 2**-40, "float16", 0x3C01),  # By way of float32 it would be a tie, and round down.
        (2**24 + 2**16 + 1, "bfloat16", 0x4B81),
        (65520, "float16", 0x7C00),
        (-(10**400), "float64", 0xFFF << 52),
        (5e-324, "float64", 1),
        (-0.0, "float32", 1 << 31),
        ("nan", "float32", 0x7FC00000),
        ("nan", "float8_e4m3fn", 0x7F),
        (448, "float8_e4m3fn", 0x7E),
        ("-inf", "float8_e5m2", 0xFC),
        (math.inf, "float16", 0x7C00),
        (-128, "int8", 0x80),
        (2**64 - 1, "uint64", 2**64 - 1),
        (3.0, "int16", 3),
        (True, "float32", 0x3F800000),
        (-2, "bool", 1),
        ((1, -2.0), "complex64", 0xC0000000_3F800000),
        (1, "complex128", 0x3FF << 52),
    ],
)
def test_bits(value, name, bits):
    assert value_bytes(value, DTYPES[name]) == bits.to_bytes(DTYPES[name].itemsize, "little")


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (128, "int8"),
        (-1, "uint32"),
        (0.5, "int64"),
        ("nan", "int32"),
        ("inf", "uint8"),
        ((1, 0), "float32"),
        ("inf", "float8_e4m3fn"),
        (480, "float8_e4m3fn"),
    ],
)
def test_values_that_a_dtype_cannot_hold(value, name):
    assert value_bytes(value, DTYPES[name]) is None
