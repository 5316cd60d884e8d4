"""How a copy in a kernel is cut into cells, as support/device/cells.cuh takes it. Sizes count bytes."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from copyplan.ir.operands import Address
from copyplan.symbolic import Expr


class Words(NamedTuple):
    """A cell of `size` bytes, which each end reaches in aligned words that lie a step apart.

    With `turned`, the size of an element, each destination word takes an element from every source word.
    """

    size: int
    src_word: int
    dst_word: int
    src_step: Expr
    dst_step: Expr
    turned: int = 0


class DeferredWord(NamedTuple):
    """An aligned word from global into shared memory, which arrives by the next `AwaitLoads`."""

    size: int


class ShiftedWords(NamedTuple):
    """An aligned destination word in the middle of a row of `length`, made of two aligned source words."""

    size: int
    length: Expr


class RowEnds(NamedTuple):
    """A piece of what `ShiftedWords` of `word` bytes leave of a row."""

    size: int
    word: int
    length: Expr


Cell: TypeAlias = Words | DeferredWord | ShiftedWords | RowEnds


class CellAxis(NamedTuple):
    """`extent` cells, and never more than `bound`, with each end's stride."""

    bound: int | None
    extent: Expr
    src: Expr
    dst: Expr


class Team(NamedTuple):
    """Who shares the cells: one thread, or a block of `threads`; None if another compiler sizes the block.

    Each thread loads `batch` cells before it stores one. `in_step` says that the indices of a thread's
    cells are those of its first cell plus ones that all threads have in common.
    """

    threads: int | None
    batch: int
    in_step: bool = False


class Aligned(NamedTuple):
    """The test that each address or stride is a multiple of its width."""

    parts: tuple[tuple[Address | Expr, int], ...]
