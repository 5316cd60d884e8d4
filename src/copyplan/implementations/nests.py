"""Loops over a copy's layout."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

from copyplan.ir.operands import DST, SRC, Address, local
from copyplan.ir.steps import Loop, MoveElement, Spread, Steps
from copyplan.layout import Axis, CopyLayout
from copyplan.symbolic import Range, as_expr

Innermost: TypeAlias = Callable[[CopyLayout], Steps]
"""Gives the steps for what a loop nest leaves of a layout."""


def addresses(layout: CopyLayout) -> tuple[Address, Address]:
    """Where the first run of the source and of the destination start."""
    return Address(SRC, layout.src_offset), Address(DST, layout.dst_offset)


def loop_nest(layout: CopyLayout, innermost: Innermost, keep: int = 0) -> Steps:
    """Loop over the knot and all but the first `keep` axes; `innermost` does what is left."""
    if layout.knot:
        position = local("position")
        body = loop_nest(layout.untied(position), innermost)
        return (Loop(str(position), Range.of(0, layout.knot.positions), body),)
    if len(layout.axes) <= keep:
        return innermost(layout)
    axis, index = layout.axes[-1], local(f"i{len(layout.axes) - 1}")
    return (Loop(str(index), Range.of(0, axis.extent), loop_nest(layout.at(axis, index), innermost, keep)),)


def thread_steps(layout: CopyLayout, alignment: int | None, element: Innermost | None = None) -> Steps:
    """One thread copies everything. `element` does something else than move an element's bytes."""
    size = as_expr(layout.itemsize)
    along_run = () if layout.run == size else (Axis(layout.run // size, size, size),)
    elements = replace(layout, run=size, axes=(*along_run, *layout.axes))
    return loop_nest(
        elements, element or (lambda one: (MoveElement(*addresses(one), layout.itemsize, alignment),))
    )


def spread_steps(
    layout: CopyLayout,
    over: Literal["grid_threads", "block_threads"],
    alignment: int | None,
    element: Innermost | None = None,
) -> Steps:
    """Neighbouring threads copy neighbouring elements."""
    loops, body = [], thread_steps(layout, alignment, element)
    while isinstance(loop := body[0], Loop):
        loops.append((loop.variable, loop.values))
        body = loop.body
    # A knot holds the innermost axes of a reshape, below all but the run.
    knots = [item for item in loops if item[0] == str(local("position"))]
    others = [item for item in loops if item not in knots]
    at = len(others) - (layout.run != layout.itemsize)
    return (Spread(over, (*others[:at], *knots, *others[at:]), body),)
