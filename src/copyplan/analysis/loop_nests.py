"""Host loops around one copy: which of their trips are independent, and which can be axes of the copy."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from copyplan.analysis.dependences import independent_trips
from copyplan.analysis.regions import ends_of, has_distinct_addresses
from copyplan.analysis.site import DST_ENTRY, SRC_ENTRY, BoundGraph, CopySite, End
from copyplan.layout import Dim, View
from copyplan.model.nodes import Access, Copy, Map, Node, Transfer
from copyplan.model.scopes import Scope, starts_kernel
from copyplan.symbolic import ExprError, Facts, Range, maximum, minimum, symbol
from copyplan.symbolic.ranges import Loops


class Nest(NamedTuple):
    """A copy or fill, and the host maps that hold nothing else, outermost first. There may be none."""

    maps: tuple[Map, ...]
    copy: Transfer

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
    return Nest(tuple(maps), node) if isinstance(node, Transfer) else None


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
    dst = nest.copy.dst
    starts = [axis.start for axis in dst.ranges]
    names = {name for name, _ in nest.loops}
    reads_there = isinstance(nest.copy, Copy) and nest.copy.src.array == dst.array
    if reads_there or site.indexed or not names <= frozenset().union(*(start.symbols for start in starts)):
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
        entries = (SRC_ENTRY if isinstance(copy, Copy) else DST_ENTRY, DST_ENTRY)
        src, dst = (
            _all_trips(site, *each, loops)
            for each in zip((site.src, site.dst), site.views, entries, strict=True)
        )
        if src is None or dst is None or any(dim.stride == 0 for dim in dst[1].dims):
            return None
        whole = CopySite(copy, outer, src[0], dst[0], (src[1], dst[1]))
        return None if whole.empty or whole.layout.knot else whole
    except ExprError:
        return None


def _all_trips(site: CopySite, end: End, paired: View, entry: str, loops: Loops) -> tuple[End, View] | None:
    """An end of `collapsed_site`, and its paired view. A loop over single entries becomes their axis."""
    last, whole = site.order == "F", over_trips(end, loops, site.place.facts)
    if (view := _widened(paired, loops, last)) is None:
        return None
    if end.indices is None or whole.indices is None:
        return whole._replace(view=view), view
    reach, entries = _widened(end.view, loops, last), _widened(end.indices.view, loops, last=True)
    if reach is None or entries is None:
        return None
    dims, own = list(view.dims), len(end.indices.view.dims)
    for at, dim in enumerate(entries.dims[own:], len(paired.dims) if last else 0):
        if dim.stride != 0:
            dims[at] = Dim(dim.extent, dims[at].stride + symbol(entry))
    moving = (*entries.dims[:own], *(dim for dim in entries.dims[own:] if dim.stride != 0))
    if len(moving) > 1:
        return None
    indices = whole.indices._replace(view=entries._replace(dims=moving))
    return whole._replace(view=reach, indices=indices), view._replace(dims=tuple(dims))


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
    if end.indices is None or end.access.indices is None:
        return end._replace(access=Access(array.name, tuple(ranges)), view=view)
    entries = over_trips(end.indices, loops, facts)
    access = Access(array.name, tuple(ranges), end.access.indices._replace(entries=entries.access))
    return end._replace(access=access, view=view, indices=entries)
