"""What steps work on. Offsets and sizes count bytes."""

from __future__ import annotations

from typing import NamedTuple

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import End
from copyplan.symbolic import ZERO, Expr, symbol

LOCAL_MARK = "\ud800"
"""A lone surrogate: no valid text holds it, so no user's name starts with it."""
SRC, DST = LOCAL_MARK + "src", LOCAL_MARK + "dst"
"""The two pointers of a copy's function."""
SRC_INDICES, DST_INDICES = LOCAL_MARK + "src_indices", LOCAL_MARK + "dst_indices"
"""Its further pointers, for the ends that have an index array."""


def local(name: str) -> Expr:
    """A variable of the generated code. Its mark keeps it apart from every user's symbol."""
    return symbol(LOCAL_MARK + name)


class Address(NamedTuple):
    """`offset` bytes from an array's pointer."""

    pointer: str
    offset: Expr


class Operand(NamedTuple):
    """Elements that a step reads or writes.

    `pointer` is the array's name, or a variable that points at an element that a kernel takes by value.
    """

    pointer: str
    end: End
    written: bool

    @classmethod
    def of(cls, end: End, written: bool) -> Operand:
        """Elements where they lie."""
        return cls(end.array.name, end, written)

    @property
    def is_threads_own(self) -> bool:
        """Whether, in a kernel, each thread has it for itself. A pageable element arrives by value."""
        return self.end.memory in (Memory.PRIVATE, Memory.PAGEABLE)

    @property
    def address(self) -> Address:
        """That of the first element."""
        return Address(self.pointer, self.end.view.offset if self.pointer == self.end.array.name else ZERO)
