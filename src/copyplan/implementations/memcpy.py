"""Copies by the CUDA runtime's memcpy calls."""

from __future__ import annotations

from dataclasses import replace
from math import lcm

from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import route_of
from copyplan.cost.shape import MAX_PITCH, measure
from copyplan.implementations import variants
from copyplan.implementations.kernels import kernel_steps
from copyplan.implementations.nests import addresses, loop_nest
from copyplan.implementations.record import HOST_LEVEL_ONLY, KNOTTED, Declined, Implementation, Match, Options
from copyplan.ir.operands import DST, SRC, local
from copyplan.ir.steps import Direction, Memcpy, Memcpy2D, RunCopy, Segments, Steps, branch
from copyplan.layout import Axis, CopyLayout, Knot
from copyplan.symbolic import Expr, Facts, as_expr, product
from copyplan.symbolic.conditions import Condition, all_of, at_least, equal
from copyplan.symbolic.facts import typical_value

_POSITION, _LENGTH = local("position"), local("length")


def _direction(site: CopySite) -> Direction:
    if site.src.on_host:
        return "HostToHost" if site.dst.on_host else "HostToDevice"
    return "DeviceToHost" if site.dst.on_host else "DeviceToDevice"


def _flat(kind: Direction, layout: CopyLayout) -> Steps:
    return (Memcpy(kind, *addresses(layout), layout.run * layout.runs),)


def _pitched(kind: Direction, layout: CopyLayout) -> Steps:
    return (Memcpy2D(kind, *addresses(layout), layout.run, layout.axes[0]),)


def _legal_pitches(axis: Axis, width: Expr, facts: Facts) -> Condition:
    pitches = (axis.src, axis.dst)
    return all_of(
        test for p in pitches for test in (at_least(p, width, facts), at_least(MAX_PITCH, p, facts))
    )


def _not_one_run(layout: CopyLayout) -> str:
    if layout.knot:
        return KNOTTED.reason
    count = len(layout.axes)
    return "one strided axis is left" if count == 1 else f"{count} strided axes are left"


def needs_dense(site: CopySite) -> Declined | None:
    """Decline a copy that is not one contiguous run."""
    return (
        None
        if site.layout.dense
        else Declined(f"it needs one contiguous run, but {_not_one_run(site.layout)}")
    )


def _match_flat(site: CopySite, options: Options) -> Match | Declined:
    if declined := HOST_LEVEL_ONLY if site.scope.kernel else needs_dense(site):
        return declined
    return Match(f"both ends are one contiguous run of {site.layout.run} bytes")


def _match_pitched(site: CopySite, options: Options) -> Match | Declined:
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    layout = site.layout
    if layout.dense:
        return Match("both ends are one contiguous run, which needs no pitch")
    if layout.knot or len(layout.axes) > 1:
        return Declined(f"it takes one strided axis, but {_not_one_run(layout)}")
    rows = layout.axes[0]
    if _legal_pitches(rows, layout.run, site.facts) is False:
        return Declined(
            f"the pitches, {rows.src} and {rows.dst} bytes, "
            f"must lie between the width, {layout.run}, and {MAX_PITCH}"
        )
    return Match(f"{rows.extent} rows of {layout.run} bytes, pitch {rows.src} to {rows.dst}")


def _lower_one_call(site: CopySite, options: Options) -> Steps:
    """One flat or pitched call, and a fallback where symbols decide."""
    layout, facts, kind = site.layout, site.facts, _direction(site)
    if layout.dense:
        return _flat(kind, layout)
    rows = layout.axes[0]
    last = (
        kernel_steps(site) if kind == "DeviceToDevice" else loop_nest(layout, lambda part: _flat(kind, part))
    )
    dense = all_of(equal(pitch, layout.run, facts) for pitch in (rows.src, rows.dst))
    pitched = branch(_legal_pitches(rows, layout.run, facts), _pitched(kind, layout), last)
    return branch(dense, _flat(kind, layout), pitched)


def _element_axis(layout: CopyLayout, facts: Facts) -> tuple[Axis, Condition] | None:
    """The longest axis along which single elements can go in one pitched call, and when they can."""
    single = equal(layout.run, layout.itemsize, facts)
    if single is False:
        return None
    tests = [(axis, all_of([single, _legal_pitches(axis, layout.run, facts)])) for axis in layout.axes]
    usable = [(axis, test) for axis, test in tests if test is not False]
    return max(usable, key=lambda found: typical_value(found[0].extent), default=None)


def _segment(layout: CopyLayout, facts: Facts) -> CopyLayout:
    return layout.untied(_POSITION, _LENGTH).normalized(facts)


def _segment_count(knot: Knot) -> Expr:
    """The number of segments; with symbolic extents, at most so many."""
    rows = [product(dim.extent for dim in end[1:]) for end in knot]
    src, dst = knot.src[0].extent.value, knot.dst[0].extent.value
    return rows[0] + rows[1] - (knot.positions // lcm(src, dst) if src and dst else 1)


def _chunk_calls(layout: CopyLayout, facts: Facts) -> Expr:
    if layout.knot:
        calls = _chunk_calls(_segment(layout, facts), facts)
        fixed, for_one = (calls.subs({str(_LENGTH): length}) for length in (0, 1))
        return (for_one - fixed) * layout.knot.positions + fixed * _segment_count(layout.knot)
    others = list(layout.axes)
    if layout.run == layout.itemsize and (found := _element_axis(layout, facts)):
        others.remove(found[0])
    return product(axis.extent for axis in others)


def _chunk_steps(kind: Direction, layout: CopyLayout, facts: Facts) -> Steps:
    """A call for each contiguous chunk; pitched calls where a chunk would be one element."""
    if layout.knot:
        body = _chunk_steps(kind, _segment(layout, facts), facts)
        return (
            Segments(
                str(_POSITION), layout.knot.positions, str(_LENGTH), layout.knot.segment(_POSITION), body
            ),
        )
    chunks = loop_nest(layout, lambda part: _flat(kind, part))
    if not (found := _element_axis(layout, facts)):
        return chunks
    rows, legal = found
    others = list(layout.axes)
    others.remove(rows)
    pitched = loop_nest(replace(layout, axes=(rows, *others)), lambda part: _pitched(kind, part), keep=1)
    return branch(legal, pitched, chunks)


def _match_chunked(site: CopySite, options: Options) -> Match | Declined:
    """A loop of calls. It can do any host-level copy."""
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    if not site.plain:
        return variants.match_calls(site, options)
    layout = site.layout
    calls = _chunk_calls(layout, site.facts)
    if layout.dense:
        reason = "both ends are one contiguous run"
    elif layout.knot:
        reason = f"{_not_one_run(layout)}: a call for each piece that both ends have in common"
    elif calls == layout.runs:
        why = (
            _not_one_run(layout)
            if len(layout.axes) > 1
            else f"the pitch is {layout.axes[0].src} to {layout.axes[0].dst}"
        )
        reason = f"{why}: a call for each chunk of {layout.run} bytes"
    else:
        reason = f"{_not_one_run(layout)} over single elements: a loop of pitched calls"
    return Match(reason, calls)


def _lower_chunked(site: CopySite, options: Options) -> Steps:
    if not site.plain:
        return variants.lower(site, options, "memcpy")
    return _chunk_steps(_direction(site), site.layout, site.facts)


def _match_deep(site: CopySite, options: Options) -> Match | Declined:
    """3-D calls, looped where more axes are left; 2-D calls where the slices allow no more."""
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    layout = site.layout
    if layout.knot:
        return Declined(_not_one_run(layout))
    if len(layout.axes) < 2:
        return Declined("it is for two or more strided axes")
    if layout.literal:
        shape = measure(layout)
        if shape.calls == shape.rows:
            return Declined(f"no axis has pitches between the width, {layout.run}, and {MAX_PITCH}")
        calls, form = as_expr(shape.calls), "3-D" if shape.deep else "2-D"
    else:
        calls, form = product(axis.extent for axis in layout.axes[2:]), "3-D"
    reason = f"{_not_one_run(layout)} over rows of {layout.run} bytes, which go in {form} calls"
    return Match(reason, calls)


def _lower_deep(site: CopySite, options: Options) -> Steps:
    return (RunCopy("memcpy", route_of(site), SRC, DST, site.layout),)


FLAT = Implementation("MemcpyCUDA1D", _match_flat, _lower_one_call, "memcpy")
PITCHED = Implementation("MemcpyCUDA2D", _match_pitched, _lower_one_call, "memcpy")
CHUNKED = Implementation("MemcpyCUDANDStrided", _match_chunked, _lower_chunked, "memcpy", plain_only=False)
DEEP = Implementation("MemcpyCUDA3D", _match_deep, _lower_deep, "memcpy")
