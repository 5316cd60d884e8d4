"""The tuned ways across the bus: a kernel on pinned memory, and staging."""

from __future__ import annotations

from math import sqrt

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.cost.shape import measure
from copyplan.implementations.base import (
    CROSSING_ONLY,
    HOST_LEVEL_ONLY,
    Declined,
    Lowering,
    Match,
    Options,
    direction,
    queued,
    waits,
)
from copyplan.implementations.kernels import best_kernel
from copyplan.implementations.memcpy import chunk_steps, transfer_steps
from copyplan.ir.steps import Branch, Describe, RunStage, Stage, Steps
from copyplan.symbolic import ONE, Expr, as_expr

_TRANSFER_COST = 300 << 10
"""`kTransferCost` of support/staging/stage.h."""


def zero_copy_kernel(site: CopySite, options: Options) -> Match:
    """A kernel that reads or writes pinned memory directly."""
    if site.scope.kernel or not site.crossing:
        return HOST_LEVEL_ONLY if site.scope.kernel else CROSSING_ONLY
    if site.host_end.memory is not Memory.PINNED:
        return Declined("the host end is not CPU_Pinned")
    if not options.zero_copy:
        return Declined("zero-copy kernels are turned off")
    if site.layout.knot:
        return Declined("the two shapes of the reshape share no common axes")

    def steps() -> Steps:
        kernel = (*queued(site), *best_kernel(site.layout))
        mapped = Branch("src_mapped" if site.src.on_host else "dst_mapped", kernel, transfer_steps(site))
        return Describe(site.layout), mapped

    return Lowering("ZeroCopyKernel", "a kernel addresses the pinned end directly", ONE, steps, "zero_copy")


def staged_memcpy(site: CopySite, options: Options) -> Match:
    """Host threads pack, flat transfers cross the bus, and a kernel reorders."""
    if site.scope.kernel or not site.crossing:
        return HOST_LEVEL_ONLY if site.scope.kernel else CROSSING_ONLY
    layout, kind = site.layout, direction(site)

    def steps() -> Steps:
        # A download is unpacked only after its transfer, so after all earlier work on the stream.
        order = Branch("packs", waits(site) if site.src.on_host else (), queued(site))
        run = (order, RunStage(best_kernel(layout, exact=False)))
        pinned = site.host_end.memory is Memory.PINNED
        if layout.knot:
            without_scratch = (*queued(site), *chunk_steps(kind, layout, site.facts))
            return Stage(kind, pinned, layout), Branch("scratch", run, without_scratch)
        return Describe(layout), Stage(kind, pinned), Branch("scratch", run, transfer_steps(site))

    reason = "the host end crosses the bus in flat pieces, in its own order, and the device reorders"
    return Lowering("StagedMemcpy", reason, _staged_calls(site), steps, "staged")


def _staged_calls(site: CopySite) -> Expr:
    """About how many transfers and launches; the scratch settings, and so the count, are the caller's."""
    if not site.layout.literal:
        return ONE
    shape = measure(site.layout)
    host_chunks, device_chunks = (shape.src_chunks, shape.dst_chunks)[:: 1 if site.src.on_host else -1]
    packs = host_chunks > 1 or site.host_end.memory is not Memory.PINNED
    pieces = max(round(sqrt(shape.bytes / _TRANSFER_COST)), 1) if packs else 1
    return as_expr(pieces + (device_chunks > 1 or shape.rows > host_chunks))
