"""Host loops around one copy: which of their trips are independent, and which can be axes of the copy."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from copyplan.analysis.dependences import independent_trips
from copyplan.analysis.regions import ends_of, has_distinct_addresses
from copyplan.analysis.site import BoundGraph, CopySite, End
from copyplan.layout import Dim, View
from copyplan.model.nodes import Access, Copy, Map, Node, Transfer
from copyplan.model.scopes import Scope, starts_kernel
from copyplan.symbolic import ExprError, Facts, Range, maximum, minimum
from copyplan.symbolic.ranges import Loops


class Nest(NamedTuple):
    """A copy, and the host maps that hold nothing else, outermost first. There may be none."""

    maps: tuple[Map, ...]
    copy: Copy

    @property
    def loops(self) -> Loops:
        """The parameters of all the maps."""
        return [loop for node in self.maps for loop in node.ranges.items()]

    def over(self, loops: Loops, inner: Node | None = None) -> Map:
        """A map of the outermost one's name, around `inner` or the copy."""
        return replace(self.maps[0], ranges=dict(loops), body=(inner or self.copy,))


def host_loop(bound: BoundGraph, node: Node, scope: Scope) -> Map | None:
    """`node` if it is a map that host code loops over, and that may have trips."""
    on_host = not (scope.kernel or starts_kernel(node, scope))
    return node if isinstance(node, Map) and on_host and bound.runs(node, scope) else None


def nest_of(bound: BoundGraph, node: Node, scope: Scope) -> Nest | None:
    """`node` as a nest, if it is one."""
    maps = []
    while (loop := host_loop(bound, node, scope)) and len(loop.body) == 1:
        maps.append(loop)
        node, scope = loop.body[0], scope.enter(loop)
    return Nest(tuple(maps), node) if isinstance(node, Copy) else None


def ordered_loops(bound: BoundGraph, nest: Nest, scope: Scope) -> int:
    """How many outer loops must keep their order. Within a trip of those, all trips are independent."""
    loops = nest.loops
    for count in range(len(loops)):
        around = scope.enter(nest.over(loops[:count])) if count else scope
        if independent_trips(bound, nest.over(loops[count:]), around):
            return count
    return len(loops)


def may_have_independent_trips(nest: Nest, site: CopySite) -> bool:
    """Whether trips that no proof tells apart are worth a test at the call. No byte rests on this guess.

    They are where each writes somewhere else, by a rule that proofs are weak at, and none reads there.
    """
    src, dst = nest.copy.src, nest.copy.dst
    starts = [axis.start for axis in dst.ranges]
    names = {name for name, _ in nest.loops}
    if src.array == dst.array or not names <= frozenset().union(*(start.symbols for start in starts)):
        return False
    plain = all(len(term) < 2 and not start.calls() for start in starts for term, _ in start.terms)
    return not (plain and has_distinct_addresses(site.dst.array, site.place.facts))


def affine_loops(bound: BoundGraph, nest: Nest, scope: Scope, ordered: int) -> Loops:
    """The loops, of all but the `ordered` outermost, that can become axes of the copy."""
    loops, found = nest.loops, list[tuple[str, Range]]()
    shaping = frozenset().union(*(values.symbols for _, values in loops))
    for loop in reversed(loops[ordered:]):
        if loop[0] not in shaping:
            inner = [loop, *found]
            outer = [other for other in loops if other not in inner]
            around = scope.enter(nest.over(outer)) if outer else scope
            if collapsed_site(bound, nest.copy, around.enter(nest.over(inner))):
                found = inner
    return found


def collapsed_site(bound: BoundGraph, copy: Transfer, scope: Scope) -> CopySite | None:
    """All trips of the innermost map as one copy outside it; None unless the ends move by fixed strides.

    The trips must be independent. The views are exact, and the subsets are boxes around them.
    """
    site, outer = bound.site(copy, scope), bound.place(Scope(scope.parents[:-1]))
    loops = site.place.loops[len(outer.loops) :]
    try:
        src, dst = (_widened(view, loops, last=site.order == "F") for view in site.views)
        if src is None or dst is None or any(dim.stride == 0 for dim in dst.dims):
            return None
        read, written = (
            over_trips(end, loops, site.place.facts)._replace(view=view)
            for end, view in ((site.src, src), (site.dst, dst))
        )
        whole = CopySite(copy, outer, read, written, (src, dst))
        return None if whole.empty or whole.layout.knot else whole
    except ExprError:
        return None


def _widened(view: View, loops: Loops, last: bool) -> View | None:
    offset, dims = view.offset, []
    for name, values in loops:
        if (line := offset.linear_in(name)) is None:
            return None
        offset = line[0] * values.start + line[1]
        if values.extent != 1:
            dims.append(Dim(values.extent, line[0] * values.step))
    whole = View(view.itemsize, offset, (*view.dims, *dims) if last else (*dims, *view.dims))
    fixed = all(expr.symbols.isdisjoint(dict(loops)) for expr in whole.expressions())
    # A step that no second trip takes may be too large to spell in bytes.
    fits = all(abs(factor) < 1 << 63 for expr in whole.expressions() for _, factor in expr.terms)
    return whole if fixed and fits else None


def over_trips(end: End, loops: Loops, facts: Facts) -> End:
    """An end that holds all that `end` touches in the trips of `loops`, inside which `facts` hold."""
    if not loops:
        return end
    array, names = end.array, {name for name, _ in loops}
    ranges = []
    for axis, size in zip(end.access.ranges, array.shape, strict=True):
        if not names.isdisjoint(axis.symbols):
            low, high = ends_of(axis, size, loops, facts)
            known = names.isdisjoint(low.symbols | high.symbols)
            axis = Range.of(maximum(low, 0), minimum(high + 1, size)) if known else Range.of(0, size)
        ranges.append(axis)
    view = View.of(array.dtype.itemsize, array.strides, ranges)
    return end._replace(access=Access(array.name, tuple(ranges)), view=view)
