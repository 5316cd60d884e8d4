"""Element types."""

from __future__ import annotations

from typing import NamedTuple


class DType(NamedTuple):
    """An element type. Copies need only its size; types outside `DTYPES` come from DaCe structs."""

    name: str
    itemsize: int

    @property
    def is_complex(self) -> bool:
        """Whether an element is a real and an imaginary part."""
        return self.name.startswith("complex")

    @property
    def has_values(self) -> bool:
        """Whether generated code can compute with its elements, and not only move them."""
        return self.name in DTYPES and not self.name.startswith("float8")

    @property
    def alignment(self) -> int:
        """The alignment in bytes that NumPy gives the type."""
        part = self.itemsize // 2 if self.is_complex else self.itemsize
        return min(part & -part, 8)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 1),
        *(DType(f"{kind}{8 * size}", size) for kind in ("int", "uint") for size in (1, 2, 4, 8)),
        *(DType(f"float{8 * size}", size) for size in (2, 4, 8)),
        DType("bfloat16", 2),
        DType("complex64", 8),
        DType("complex128", 16),
        DType("float8_e4m3fn", 1),
        DType("float8_e5m2", 1),
    )
}
