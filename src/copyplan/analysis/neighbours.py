"""Two copies whose subsets lie side by side, as one."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.site import CopySite
from copyplan.model.nodes import Access, Copy
from copyplan.symbolic import Expr, Facts, Range, product


def joined(one: CopySite, other: CopySite) -> Copy | None:
    """The copy that does both, in whichever order their subsets lie; None if they are not adjacent.

    They must be independent, and pair their elements in C order. It has the name of `one`.
    """
    assert isinstance(one.node, Copy)
    for low, high in ((one, other), (other, one)):
        src = _side_by_side(low.src.access, high.src.access, one.place.facts)
        dst = src and _side_by_side(low.dst.access, high.dst.access, one.place.facts)
        # Each end is then the same number of blocks, of which each holds a part of both copies.
        if src and dst and src[1] == dst[1]:
            shapes = [[axis.extent for axis in end.ranges if axis.extent != 1] for end, _ in (src, dst)]
            return replace(one.node, src=src[0], dst=dst[0], reshape=None if shapes[0] == shapes[1] else "C")
    return None


def _side_by_side(low: Access, high: Access, facts: Facts) -> tuple[Access, Expr] | None:
    """Both subsets as one, and how many indices the axes have that come before the one where they meet."""
    if low.array != high.array:
        return None
    differing = [at for at, (a, b) in enumerate(zip(low.ranges, high.ranges, strict=True)) if a != b]
    if len(differing) != 1:
        return None
    at = differing[0]
    a, b = low.ranges[at], high.ranges[at]
    if a.stop != b.start or not all(r.step == r.tile == 1 and facts.proves(r.extent) for r in (a, b)):
        return None
    ranges = (*low.ranges[:at], Range.of(a.start, b.stop), *low.ranges[at + 1 :])
    return Access(low.array, ranges), product(axis.extent * axis.tile for axis in ranges[:at])
