"""Spelling the calls of support/device/cells.cuh."""

from __future__ import annotations

from math import prod
from typing import assert_never

from copyplan.codegen import cpp
from copyplan.ir.cells import Aligned, Cell, CellAxis, DeferredWord, RowEnds, ShiftedWords, Words
from copyplan.ir.operands import Address
from copyplan.ir.steps import MoveCells

SUPPORT = "device/cells.cuh"
_MOST_IN_32_BITS = 1 << 24
"""Of cells: their bytes must fit too."""


def aligned(test: Aligned) -> str:
    """A test of alignment."""
    return " && ".join(
        f"aligned<{width}>({cpp.address(*part) if isinstance(part, Address) else cpp.expr(part)})"
        for part, width in test.parts
    )


def move_cells(step: MoveCells) -> str:
    """The statement that moves a box of cells."""
    narrow = 0 < prod(axis.bound or 0 for axis in step.axes) <= _MOST_IN_32_BITS
    kind = f"{'uint32_t' if narrow else 'int64_t'}, {len(step.axes)}" + (
        f", {step.lanes}" if step.lanes else ""
    )
    ends = f"{cpp.address(*step.dst)}, {cpp.address(*step.src)}"
    box = f"CellBox<{kind}>{{{ends}, {{{', '.join(map(_axis, step.axes))}}}}}"
    team = f"{step.team.threads or 0}, {step.team.batch}{', true' if step.team.in_step else ''}"
    if step.rows is not None:
        return f"move_columns<Team<{team}>>({box}, {_cell(step.cell)}, {cpp.expr(step.rows)});"
    return f"move_cells<Team<{team}>>({box}, {_cell(step.cell)});"


def _axis(axis: CellAxis) -> str:
    extent = cpp.expr(axis.extent)
    src, dst = (f"afresh({cpp.expr(stride)})" if stride.symbols else stride for stride in axis[2:])
    return f"{{{axis.bound or extent}, {extent}, {src}, {dst}}}"


def _cell(cell: Cell) -> str:
    match cell:
        case Words(size, src_word, dst_word, src_step, dst_step, turned):
            sizes = ", ".join(str(each) for each in (size, src_word, dst_word, turned) if each)
            return f"Words<{sizes}>{{{cpp.expr(src_step)}, {cpp.expr(dst_step)}}}"
        case DeferredWord(size):
            return f"DeferredWord<{size}>{{}}"
        case ShiftedWords(size, length):
            return f"ShiftedWords<{size}>{{{cpp.expr(length)}}}"
        case RowEnds(size, word, length):
            return f"RowEnds<{word}, {size}>{{{cpp.expr(length)}}}"
    assert_never(cell)
