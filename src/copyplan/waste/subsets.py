"""Where the elements of one end of a copy lie in its other end."""

from __future__ import annotations

from copyplan.analysis.blocks import block_of, contains
from copyplan.analysis.site import BoundGraph, CopySite
from copyplan.model.nodes import Access
from copyplan.model.scopes import Scope
from copyplan.symbolic import Expr, Facts, Range


def pairs_by_index(site: CopySite) -> bool:
    """Whether the axes of the two ends correspond one to one."""
    return site.order is None or site.src.view.extents == site.dst.view.extents


def translated(bound: BoundGraph, part: Access, scope: Scope, end: Access, other: Access) -> Access | None:
    """The subset of `other` that pairs by index with `part` of `end`, and has the same extents.

    `part` is accessed in `scope`. None unless it provably lies within `end`.
    """
    if part.array != end.array or any(a.tile != 1 for access in (part, end, other) for a in access.ranges):
        return None
    if part == end:
        return other
    facts = bound.place(scope).facts
    inner, outer = (access.subs(bound.symbols).ranges for access in (part, end))
    facts = facts.assuming(axis.extent - 1 for axis in inner)
    sizes = bound.array(end.array).shape
    if not all(_within(*each, facts) for each in zip(inner, outer, sizes, strict=True)):
        return None
    ranges = list(other.ranges)
    partners = (at for at, axis in enumerate(other.ranges) if axis.extent != 1)
    for axis, whole in zip(part.ranges, end.ranges, strict=True):
        if whole.extent != 1:
            at = next(partners)
            if (moved := _moved(axis, whole, ranges[at])) is None:
                return None
            ranges[at] = moved
        elif axis.extent != 1:
            return None
    return Access(other.array, tuple(ranges))


def _within(axis: Range, whole: Range, size: Expr, facts: Facts) -> bool:
    """An index outside the array is refused, so a whole axis holds any other."""
    if axis == whole or (whole.step.value in (1, -1) and whole.extent == size):
        return True
    inner, outer = block_of([axis], facts), block_of([whole], facts)
    return inner is not None and outer is not None and contains(outer, inner, facts)


def _moved(axis: Range, whole: Range, partner: Range) -> Range | None:
    if axis == whole:
        return partner
    if whole.step.value is None or partner.step.value is None:
        return None
    skipped = (axis.start - whole.start).exact_div(whole.step)
    if skipped is None:
        return None
    start = partner.start + skipped * partner.step
    if axis.extent == 1:
        return Range.at(start)
    if (stride := axis.step.exact_div(whole.step)) is None:
        return None
    step = stride * partner.step
    moved = Range(start, start + axis.extent * step, step)
    return moved if moved.extent == axis.extent else None
