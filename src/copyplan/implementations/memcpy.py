"""Copies by the CUDA runtime's memcpy calls."""

from __future__ import annotations

from dataclasses import replace
from math import lcm

from copyplan.analysis.site import CopySite
from copyplan.cost.shape import MAX_PITCH, measure
from copyplan.implementations.base import (
    HOST_LEVEL_ONLY,
    Declined,
    Lowering,
    Match,
    Options,
    direction,
    loop_nest,
    queued,
    waits,
)
from copyplan.implementations.kernels import kernel_steps
from copyplan.ir.steps import (
    Describe,
    Direction,
    Memcpy,
    Memcpy2D,
    Segments,
    Steps,
    Transfer,
    branch,
    local,
)
from copyplan.layout import Axis, CopyLayout, Knot
from copyplan.symbolic import ONE, Expr, Facts, product
from copyplan.symbolic.conditions import Condition, all_of, at_least, equal
from copyplan.symbolic.facts import typical_value

_POSITION, _LENGTH = local("position"), local("length")


def _on_stream(site: CopySite, steps: Steps) -> Steps:
    # CUDA may carry out a copy between two host ends at once.
    before = waits(site) if site.src.on_host and site.dst.on_host else ()
    return (*before, *queued(site), *steps)


def _flat(kind: Direction, layout: CopyLayout) -> Steps:
    return (Memcpy(kind, layout.src_offset, layout.dst_offset, layout.run * layout.runs),)


def _pitched(kind: Direction, layout: CopyLayout) -> Steps:
    return (Memcpy2D(kind, layout.src_offset, layout.dst_offset, layout.run, layout.axes[0]),)


def _legal_pitches(axis: Axis, width: Expr, facts: Facts) -> Condition:
    pitches = (axis.src, axis.dst)
    return all_of(
        test for p in pitches for test in (at_least(p, width, facts), at_least(MAX_PITCH, p, facts))
    )


def _not_one_run(layout: CopyLayout) -> str:
    if layout.knot:
        return "the two shapes of the reshape share no common axes"
    count = len(layout.axes)
    return "one strided axis is left" if count == 1 else f"{count} strided axes are left"


def needs_dense(site: CopySite) -> Declined | None:
    """Decline a copy that is not one contiguous run."""
    return (
        None
        if site.layout.dense
        else Declined(f"it needs one contiguous run, but {_not_one_run(site.layout)}")
    )


def memcpy_1d(site: CopySite, options: Options) -> Match:
    """One flat call."""
    if declined := HOST_LEVEL_ONLY if site.scope.kernel else needs_dense(site):
        return declined
    return Lowering(
        "MemcpyCUDA1D",
        f"both ends are one contiguous run of {site.layout.run} bytes",
        ONE,
        lambda: _on_stream(site, _flat(direction(site), site.layout)),
        "memcpy",
    )


def memcpy_2d(site: CopySite, options: Options) -> Match:
    """One pitched call, with a flat call and a fallback where symbols decide."""
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    layout, facts, kind = site.layout, site.facts, direction(site)
    if layout.dense:
        reason = "both ends are one contiguous run, which needs no pitch"
        return Lowering("MemcpyCUDA2D", reason, ONE, lambda: _on_stream(site, _flat(kind, layout)), "memcpy")
    if layout.knot or len(layout.axes) > 1:
        return Declined(f"it takes one strided axis, but {_not_one_run(layout)}")
    rows = layout.axes[0]
    legal = _legal_pitches(rows, layout.run, facts)
    if legal is False:
        return Declined(
            f"the pitches, {rows.src} and {rows.dst} bytes, "
            f"must lie between the width, {layout.run}, and {MAX_PITCH}"
        )

    def steps() -> Steps:
        last = (
            kernel_steps(layout)
            if kind == "DeviceToDevice"
            else loop_nest(layout, lambda part: _flat(kind, part))
        )
        dense = all_of(equal(pitch, layout.run, facts) for pitch in (rows.src, rows.dst))
        return _on_stream(
            site, branch(dense, _flat(kind, layout), branch(legal, _pitched(kind, layout), last))
        )

    reason = f"{rows.extent} rows of {layout.run} bytes, pitch {rows.src} to {rows.dst}"
    return Lowering("MemcpyCUDA2D", reason, ONE, steps, "memcpy")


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


def chunk_steps(kind: Direction, layout: CopyLayout, facts: Facts) -> Steps:
    """A call for each contiguous chunk; pitched calls where a chunk would be one element."""
    if layout.knot:
        body = chunk_steps(kind, _segment(layout, facts), facts)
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


def memcpy_chunked(site: CopySite, options: Options) -> Match:
    """A loop of calls. It can do any host-level copy."""
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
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
    return Lowering(
        "MemcpyCUDANDStrided",
        reason,
        calls,
        lambda: _on_stream(site, chunk_steps(direction(site), layout, site.facts)),
        "memcpy",
    )


def transfer_steps(site: CopySite) -> Steps:
    """The described copy in as few calls as its pitches allow."""
    return _on_stream(site, (Transfer(direction(site)),))


def memcpy_3d(site: CopySite, options: Options) -> Match:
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
        calls, form = ONE * shape.calls, "3-D" if shape.deep else "2-D"
    else:
        calls, form = product(axis.extent for axis in layout.axes[2:]), "3-D"
    reason = f"{_not_one_run(layout)} over rows of {layout.run} bytes, which go in {form} calls"
    return Lowering(
        "MemcpyCUDA3D", reason, calls, lambda: (Describe(layout), *transfer_steps(site)), "memcpy"
    )
