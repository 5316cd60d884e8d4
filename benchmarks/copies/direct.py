"""`copyplan.copy` on views, with nothing bound or compiled for a cell."""

from __future__ import annotations

from itertools import cycle, product
from typing import Any

import copyplan
from benchmarks.copies.cases import Cell
from benchmarks.copies.memory import Buffers
from benchmarks.copies.timing import Contender
from benchmarks.timing import Call


def _respelled(view: Any) -> list[Any]:
    """The same elements under 16 shapes: unit axes stand before and after the others."""
    return [view[(*[None] * before, ..., *[None] * after)] for before, after in product(range(4), repeat=2)]


class Direct(Contender):
    """No call has the shapes of the one before it."""

    name = "copy"

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        whole_src, whole_dst = buffers.arrays(cell.route)
        src, dst = cell.case.src.subset(whole_src), cell.case.dst.subset(whole_dst)
        pairs = cycle(list(zip(_respelled(dst), _respelled(src), strict=True)))
        return lambda: copyplan.copy(*next(pairs))
