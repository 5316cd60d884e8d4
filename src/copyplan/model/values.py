"""The value of a fill, and its bytes in each dtype."""

from __future__ import annotations

import json
import math
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

from copyplan.model.dtypes import DType

Real: TypeAlias = bool | int | float | Literal["nan", "inf", "-inf"]
FillValue: TypeAlias = Real | tuple[Real, Real]
"""As a file writes it, so that a node with a NaN equals itself. A pair is a complex number."""


class _FloatFormat(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True


_FLOAT_FORMATS = {
    "float8_e4m3fn": _FloatFormat(4, 3, has_infinity=False),
    "float8_e5m2": _FloatFormat(5, 2),
    "bfloat16": _FloatFormat(8, 7),
    "float16": _FloatFormat(5, 10),
    "float32": _FloatFormat(8, 23),
    "complex64": _FloatFormat(8, 23),
    "float64": _FloatFormat(11, 52),
    "complex128": _FloatFormat(11, 52),
}


def value_text(value: FillValue) -> str:
    """The value as messages and plans show it."""
    return json.dumps(value).replace('"', "")


def value_bytes(value: FillValue, dtype: DType) -> bytes | None:
    """An element of `dtype` that holds `value`, rounded once to nearest even; None if there is none."""
    if isinstance(value, tuple) and not dtype.is_complex:
        return None
    parts = value if isinstance(value, tuple) else (value, 0) if dtype.is_complex else (value,)
    size = dtype.itemsize // len(parts)
    words = [_bits(float(part) if isinstance(part, str) else part, dtype) for part in parts]
    if None in words:
        return None
    return b"".join(word.to_bytes(size, "little") for word in words if word is not None)


def _bits(number: float, dtype: DType) -> int | None:
    if dtype.name == "bool":
        return int(number != 0)
    if dtype.name in _FLOAT_FORMATS:
        return _float_bits(number, _FLOAT_FORMATS[dtype.name])
    count = 1 << 8 * dtype.itemsize
    lowest = 0 if dtype.name.startswith("u") else -count // 2
    fits = lowest <= number < lowest + count and number == int(number)
    return int(number) % count if fits else None


def _float_bits(number: float, form: _FloatFormat) -> int | None:
    sign_bit = 1 << form.exponent_bits + form.fraction_bits
    infinity = sign_bit - (1 << form.fraction_bits)
    nan = infinity | 1 << form.fraction_bits - 1 if form.has_infinity else sign_bit - 1
    if number != number:
        return nan
    negative = number < 0 or (number == 0 and math.copysign(1, number) < 0)
    bits = nan if abs(number) == math.inf else _rounded(Fraction(abs(number)), form)
    if bits >= nan and not form.has_infinity:
        return None
    return sign_bit * negative | (min(bits, infinity) if form.has_infinity else bits)


def _rounded(size: Fraction, form: _FloatFormat) -> int:
    """The bits of a magnitude. A fraction that rounds up to 2 carries into the exponent."""
    least = 2 - (1 << form.exponent_bits - 1)
    # The denominator of a float is a power of two.
    exponent = max(size.numerator.bit_length() - size.denominator.bit_length(), least) if size else least
    return (exponent - least << form.fraction_bits) + round(
        size / Fraction(2) ** (exponent - form.fraction_bits)
    )
