"""The tuned ways across the bus: a kernel on pinned memory, and staging."""

from __future__ import annotations

from math import sqrt

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.cost.batch import TRANSFER_COST
from copyplan.cost.estimate import costed_layout, route_of
from copyplan.cost.shape import measure
from copyplan.implementations import variants
from copyplan.implementations.kernels import all_kernels
from copyplan.implementations.record import (
    CROSSING_ONLY,
    HOST_LEVEL_ONLY,
    KNOTTED,
    Declined,
    Implementation,
    Match,
    Options,
)
from copyplan.ir.operands import DST, SRC
from copyplan.ir.steps import RunCopy, Steps

_NOT_RECORDED = Declined("host threads would pack it, which a stream capture cannot record")


def _match_zero_copy(site: CopySite, options: Options) -> Match | Declined:
    if site.scope.kernel or not site.crossing:
        return HOST_LEVEL_ONLY if site.scope.kernel else CROSSING_ONLY
    if site.host_end.memory is not Memory.PINNED:
        return Declined("the host end is not CPU_Pinned")
    if not options.zero_copy:
        return Declined("zero-copy kernels are turned off")
    return KNOTTED if site.layout.knot and site.plain else Match("a kernel addresses the pinned end directly")


def _lower_zero_copy(site: CopySite, options: Options) -> Steps:
    if not site.plain:
        return variants.lower(site, options, "zero_copy")
    return (RunCopy("zero_copy", route_of(site), SRC, DST, site.layout, all_kernels(site.layout)),)


def _match_staged(site: CopySite, options: Options) -> Match | Declined:
    if site.scope.kernel or not site.crossing:
        return HOST_LEVEL_ONLY if site.scope.kernel else CROSSING_ONLY
    if not site.plain:
        if options.capturable and variants.needs_host_threads(site):
            return _NOT_RECORDED
        return Match(variants.staged_reason(site, options), _staged_calls(site))
    if options.capturable and site.layout.literal:
        shape = measure(site.layout)
        if (shape.src_chunks if site.src.on_host else shape.dst_chunks) > 1:
            return _NOT_RECORDED
    reason = "the host end crosses the bus in flat pieces, in its own order, and the device reorders"
    return Match(reason, _staged_calls(site))


def _lower_staged(site: CopySite, options: Options) -> Steps:
    if not site.plain:
        return variants.lower(site, options, "staged")
    return (RunCopy("staged", route_of(site), SRC, DST, site.layout, all_kernels(site.layout, exact=False)),)


def _staged_calls(site: CopySite) -> int:
    """About how many transfers and launches; the scratch settings, and so the count, are the caller's."""
    if not costed_layout(site).literal:
        return 1
    shape = measure(costed_layout(site))
    host_chunks, device_chunks = (shape.src_chunks, shape.dst_chunks)[:: 1 if site.src.on_host else -1]
    packs = host_chunks > 1 or site.host_end.memory is not Memory.PINNED
    pieces = max(round(sqrt(shape.bytes / TRANSFER_COST)), 1) if packs else 1
    return pieces + (device_chunks > 1 or shape.rows > host_chunks or not site.plain)


ZERO_COPY = Implementation(
    "ZeroCopyKernel", _match_zero_copy, _lower_zero_copy, "zero_copy", plain_only=False
)
STAGED = Implementation("StagedMemcpy", _match_staged, _lower_staged, "staged", plain_only=False)
