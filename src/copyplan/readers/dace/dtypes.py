"""DaCe's element types, as far as a copy needs them: a name and a size."""

from __future__ import annotations

from copyplan.model.dtypes import DTYPES, DType

_POINTER_BYTES = 8
_MAX_DEPTH = 32
_NAMED = DTYPES | {
    "bool_": DTYPES["bool"],
    "float8_e4m3fn": DType("float8_e4m3fn", 1),
    "float8_e5m2": DType("float8_e5m2", 1),
}


def read_dtype(value: object) -> DType | None:
    """The type of a `dtype` field, or None if the file does not give its size."""
    layout = _layout("int32" if value is None else value, 0)
    return layout and layout[0]


def _layout(value: object, depth: int) -> tuple[DType, int] | None:
    """A type, and its alignment in C++."""
    if isinstance(value, str):
        dtype = _NAMED.get(value)
        return dtype and (dtype, dtype.alignment)
    if not isinstance(value, dict) or depth > _MAX_DEPTH:
        return None
    kind = value.get("type")
    if kind == "struct":
        return _struct(value, depth)
    element = _layout(value.get("dtype"), depth + 1)
    if kind == "pointer":
        return DType(f"{element[0].name if element else 'void'}*", _POINTER_BYTES), _POINTER_BYTES
    count = str(value.get("elements"))
    if kind == "vector" and element and count in ("1", "2", "4", "8", "16", "32", "64"):
        size = element[0].itemsize * int(count)
        return DType(f"{element[0].name}x{count}", size), size
    return None


def _struct(value: dict[str, object], depth: int) -> tuple[DType, int] | None:
    # The file's `bytes` leaves out the padding, so the layout is worked out again.
    fields = value.get("data")
    size, alignment = 0, 1
    for field in fields if isinstance(fields, list) else ():
        member = _layout(field[1], depth + 1) if isinstance(field, list | tuple) and len(field) == 2 else None
        if member is None:
            return None
        size += -size % member[1] + member[0].itemsize
        alignment = max(alignment, member[1])
    return (DType(f"struct {value.get('name')}", size + -size % alignment), alignment) if size else None


def casts_exactly(src: DType, dst: DType) -> bool:
    """Whether a cast in DaCe's C++ gives what a conversion does, wherever C++ defines it."""
    if not (src.has_values and dst.has_values) or (src.is_complex and not dst.is_complex):
        return False
    halves = {"float16", "bfloat16"}
    return halves.isdisjoint((src.name, dst.name)) or "float32" in (src.name, dst.name)
