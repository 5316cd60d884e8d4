"""Steps that copy element by element in device code."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from copyplan.implementations.base import loop_nest
from copyplan.ir.steps import Loop, MoveElement, Spread, Steps, local
from copyplan.layout import Axis, CopyLayout
from copyplan.symbolic import as_expr


def thread_steps(layout: CopyLayout, alignment: int | None) -> Steps:
    """One thread copies everything."""
    size = as_expr(layout.itemsize)
    along_run = () if layout.run == size else (Axis(layout.run // size, size, size),)
    elements = replace(layout, run=size, axes=(*along_run, *layout.axes))
    return loop_nest(
        elements, lambda one: (MoveElement(one.src_offset, one.dst_offset, layout.itemsize, alignment),)
    )


def spread_steps(
    layout: CopyLayout, over: Literal["grid_threads", "block_threads"], alignment: int | None
) -> Steps:
    """Neighbouring threads copy neighbouring elements."""
    loops, body = [], thread_steps(layout, alignment)
    while isinstance(loop := body[0], Loop):
        loops.append((loop.variable, loop.values))
        body = loop.body
    # A knot holds the innermost axes of a reshape, below all but the run.
    knots = [item for item in loops if item[0] == str(local("position"))]
    others = [item for item in loops if item not in knots]
    at = len(others) - (layout.run != layout.itemsize)
    return (Spread(over, (*others[:at], *knots, *others[at:]), body),)
