"""Rules for subsets: steps, shapes, bounds and overlap."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from copyplan.analysis.site import CopySite, End, Place
from copyplan.checks.requirements import (
    Disjoint,
    Distinct,
    Representable,
    Requirement,
    defined,
    overflow,
    shape_text,
)
from copyplan.diagnostics import quoted
from copyplan.layout import View
from copyplan.layout.overlap import ranges_meet, repeats_address, views_overlap
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access, Copy, packed_strides
from copyplan.symbolic import ZERO, Expr, Facts, Range, Truth, maximum, product
from copyplan.symbolic.conditions import Condition, all_of, any_of, at_least, equal, nonempty, nonzero


def well_formed(subject: str, ranges: Sequence[Range], facts: Facts) -> Iterator[Requirement]:
    """No zero step, and nothing undefined."""
    for step in dict.fromkeys(axis.step for axis in ranges if axis.step.value != 1):
        message = (f"{subject} has a step of zero" + ("" if step == 0 else f": {step} is 0"),)
        yield Requirement("invalid-graph", nonzero(step, facts), message, "use a positive or negative step")
    yield from defined(subject, (part for axis in ranges for part in axis), facts)


def copy_requirements(site: CopySite, graph: GraphData) -> Iterator[Requirement]:
    """Every rule for a copy's subsets, in the order in which they must be tested."""
    subject, outside = site.subject, site.place.facts
    yield from well_formed(subject, [axis for end, _ in site.ends for axis in end.access.ranges], outside)
    yield _same_shape(subject, site, graph)
    if site.empty:
        return
    yield from defined(subject, (e for end, _ in site.ends for e in end.view.expressions()), site.facts)
    moves = nonempty(site.views[0].extents, outside)
    for end, written in site.ends:
        yield from in_bounds(
            f"{subject} {'writes' if written else 'reads'}", end, site.place, site.facts, moves
        )
        if any(axis.step.value != 1 for axis in end.access.ranges):
            strides = tuple(dim.stride for dim in end.view.dims if dim.stride.value is None)
            yield overflow(subject, Representable(strides) if strides else True)._replace(when=moves)
    yield _distinct_targets(subject, site, moves)
    for end, _ in site.ends[:-1]:
        # Whether two ends meet is for their indices to decide.
        if not (site.indexed and end is site.src):
            yield _disjoint_ends(subject, site, end, moves)
    yield from _room_for_indices(subject, site, moves)


def _same_shape(subject: str, site: CopySite, graph: GraphData) -> Requirement:
    src, dst, outside = site.views[0].extents, site.views[1].extents, site.place.facts
    by_index = site.order is None
    if src == dst:
        return Requirement("shape-mismatch", True, (), "")
    filled = nonempty(src, outside), nonempty(dst, outside)
    pairs = list(zip(src, dst, strict=True)) if by_index else [(product(src), product(dst))]
    test: Condition
    if site.empty:
        test = all_of(any_of(at_least(0, extent, outside) for extent in end) for end in (src, dst))
    elif any(site.facts.equal(*both) is Truth.NO for both in pairs):
        test = False
    else:
        test = all_of([*(() if by_index else filled), *(equal(*both, outside) for both in pairs)])
    shown = [[e if e.value is None else maximum(e, 0) for e in end] for end in (src, dst)]
    message = (f"{subject} reads shape ", *shape_text(shown[0]), " but writes shape ", *shape_text(shown[1]))
    if not by_index:
        help = "give both subsets the same number of elements"
    elif product(src) == product(dst):
        help = (
            f"give both subsets the same extents; {_how_to_permute(site, graph)}"
            f"to keep the elements in memory order, which transposes nothing, {_how_to_reshape(graph)}"
        )
    else:
        help = "give both subsets the same extents"
    return Requirement("shape-mismatch", test, message, help, any_of(filled))


def permutation(src: Sequence[Expr], dst: Sequence[Expr]) -> tuple[int, ...] | None:
    """The axes for which `numpy.transpose` turns the extents `src` into `dst`. Equal ones keep their order.

    None if there are none, or if they move only axes of extent 1, which reorders no element.
    """
    if Counter(src) != Counter(dst):
        return None
    unused = {extent: iter([axis for axis, other in enumerate(src) if other == extent]) for extent in src}
    axes = tuple(next(unused[extent]) for extent in dst)
    moved = [axis for axis in axes if src[axis] != 1]
    return None if moved == sorted(moved) else axes


def _how_to_permute(site: CopySite, graph: GraphData) -> str:
    """A clause of a `help`, or nothing if the ends' extents are no permutation of each other."""
    assert isinstance(site.node, Copy)
    access = site.node.src
    array = graph.arrays[access.array]
    written = site.views[0] if site.node.axes is None else site.src.view
    moved = None if access.indices and site.node.axes else permutation(written.extents, site.views[1].extents)
    # A view lacks the axes of extent 1, which stay where they are.
    kept = [axis for axis, values in enumerate(access.ranges) if values.extent != 1]
    if moved is None or len(moved) != len(kept) or any(values.tile != 1 for values in access.ranges):
        return ""
    sources = {axis: kept[source] for axis, source in zip(kept, moved, strict=True)}
    axes = tuple(sources.get(axis, axis) for axis in range(len(array.shape)))
    if not graph.from_dace:
        listed = list(moved)
        key = f"pass axes={listed}" if graph.separate_copies else f'set "axes": {listed} (format version 2)'
        key += ", with a plain index on each axis of extent 1" * (len(kept) < len(axes))
        return f"to permute the source's axes as numpy.transpose does, {key}; "
    shape, strides = (
        json.dumps([str(part[axis]) if part[axis].value is None else part[axis].value for axis in axes])
        for part in (array.shape, array.strides)
    )
    way = f"copy from a View of {quoted(array.name)} with the shape {shape} and the strides {strides}"
    if access != Access.whole(array):
        way += f", read {quoted(str(Access(array.name, tuple(access.ranges[axis] for axis in axes))))}"
    return f"to permute the source's axes as transpose{axes} does, {way}; "


def _how_to_reshape(graph: GraphData) -> str:
    if graph.from_dace:
        return "copy to or from a View of the other shape"
    return 'pass reshape="C"' if graph.separate_copies else 'set "reshape": "C" on the copy'


def in_bounds(subject: str, end: End, place: Place, facts: Facts, when: Condition) -> Iterator[Requirement]:
    """Every index lies inside the array. `subject` ends in a verb."""
    for number, (axis, size) in enumerate(zip(end.access.ranges, end.array.shape, strict=True)):
        if (
            axis.step.value == 1 == axis.tile.value
            and facts.proves(axis.start)
            and facts.proves(size - axis.stop)
        ):
            continue
        ends = [axis.start, axis.last]
        rising = facts.proves(axis.step)
        falling = not rising and facts.proves(-axis.step)
        lowest = ends[:1] if rising else ends[1:] if falling else ends
        highest = [at + (axis.tile - 1) for at in (ends[1:] if rising else ends[:1] if falling else ends)]
        for index, big, small in [
            *((at, at, ZERO) for at in lowest),
            *((at, size - 1, at) for at in highest),
        ]:
            test = at_least(big, small, facts)
            if test is True:
                continue
            if test is False and place.scope.conditional:
                test = at_least(big, small, _unless_skipped(end.view, place))
            if place.loops and (corner := _failing_corner(big - small, end.view, place, facts)):
                test, index = False, index.subs(corner)
            where = f" on axis {number} of {quoted(end.array.name)}, whose extent is "
            help = "keep every index inside the array, or enlarge the array; subsets are never clamped"
            yield Requirement("out-of-bounds", test, (f"{subject} index ", index, where, size), help, when)


def _unless_skipped(view: View, place: Place) -> Facts:
    """What is known of a copy in a DaCe loop, whose variable may take only values that make it empty."""
    signed = place.facts.signed
    return place.facts.assuming(extent - 1 for extent in view.extents if signed.isdisjoint(extent.symbols))


def _failing_corner(margin: Expr, view: View, place: Place, facts: Facts) -> dict[str, Expr] | None:
    """An iteration, first or last in each map, that certainly runs and makes `margin` negative."""
    names = {name for name, _ in place.loops}
    varying = [*view.extents, *(values.extent for _, values in place.loops)]
    if place.scope.conditional or any(not names.isdisjoint(extent.symbols) for extent in varying):
        return None
    corner: dict[str, Expr] = {}
    for name, values in reversed(place.loops):
        if name in margin.symbols:
            line = margin.linear_in(name)
            rising = line is not None and facts.proves(line[0] * values.step)
            chosen = {name: values.start if rising else values.last}
            margin = margin.subs(chosen)
            corner = {other: value.subs(chosen) for other, value in corner.items()} | chosen
    return corner if corner and facts.proves(-1 - margin) else None


def _packed(end: End) -> bool:
    return any(end.array.strides == packed_strides(end.array.shape, order) for order in ("C", "F"))


def _distinct_targets(subject: str, site: CopySite, when: Condition) -> Requirement:
    dst = site.dst
    untiled = all(axis.tile.value == 1 for axis in dst.access.ranges)
    repeats = Truth.NO if untiled and _packed(dst) else repeats_address(dst.view, site.facts)
    return Requirement(
        "overlap",
        Distinct(dst.view) if repeats is Truth.DEPENDS else repeats is Truth.NO,
        (f"{subject} writes one address of {quoted(dst.array.name)} more than once",),
        "give the destination strides that keep its elements apart; only a source may repeat addresses",
        when,
    )


def _room_for_indices(subject: str, site: CopySite, when: Condition) -> Iterator[Requirement]:
    """What is wrong whatever the index arrays hold."""
    for end, written in site.ends:
        if end.indices:
            count, extent = end.entries.extent, end.indexed_axis.extent
            where = (f" an axis of {quoted(end.array.name)} whose extent is ", extent)
            help = "shorten the index array, or enlarge the array"
            some = at_least(extent, 1, site.facts)
            yield Requirement("out-of-bounds", some, (f"{subject} has indices into", *where), help, when)
            if written:
                message = (f"{subject} writes an index twice: it has ", count, " for", *where)
                yield Requirement("overlap", at_least(extent, count, site.facts), message, help, when)


def may_share(src: End, dst: End, facts: Facts) -> bool:
    """Whether two ends' views are not provably apart."""
    return _meet(src, dst, facts) is not Truth.NO


def _meet(src: End, dst: End, facts: Facts) -> Truth:
    if src.array.name == dst.array.name:
        return _subsets_meet(src, dst, facts)
    roots = {end.array.view_of or end.array.name for end in (src, dst)}
    return Truth.NO if len(roots) == 2 and (src.array.transient or dst.array.transient) else Truth.DEPENDS


def _disjoint_ends(subject: str, site: CopySite, src: End, when: Condition) -> Requirement:
    """`src` is the source or an index array."""
    dst, meet = site.dst, _meet(src, site.dst, site.facts)
    names = quoted(src.array.name), quoted(dst.array.name)
    if src.array.name == dst.array.name:
        message = f"{subject} reads and writes the same elements of {names[0]}"
    else:
        message = f"{subject} reads {names[0]} and writes {names[1]}, which share memory"
    unknown = Disjoint((src.array.name, src.view), (dst.array.name, dst.view))
    help = "copy into a temporary array and from there to the destination, or choose subsets that do not meet"
    return Requirement(
        "overlap", unknown if meet is Truth.DEPENDS else meet is Truth.NO, (message,), help, when
    )


def _subsets_meet(src: End, dst: End, facts: Facts) -> Truth:
    exact = views_overlap(src.view, dst.view)
    if exact is not Truth.DEPENDS:
        return exact
    axes = [ranges_meet(*both, facts) for both in zip(src.access.ranges, dst.access.ranges, strict=True)]
    if all(meet is Truth.YES for meet in axes):
        return Truth.YES
    return Truth.NO if Truth.NO in axes and _packed(src) else Truth.DEPENDS
