"""The implementations, and the policies that choose among them.

The pass, `plan --why`, the linter and forced implementations all ask the same functions.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import microseconds, route_of
from copyplan.cost.shape import measure
from copyplan.implementations import crossing, dispatch, mapped, memcpy
from copyplan.implementations.base import Declined, Implementation, Lowering, Match, Options

_IMPLEMENTATIONS: dict[str, Implementation] = {
    "NoOp": mapped.no_op,
    "Tasklet": mapped.tasklet,
    "MemcpyCPU": mapped.memcpy_cpu,
    "MemcpyCUDA1D": memcpy.memcpy_1d,
    "MemcpyCUDA2D": memcpy.memcpy_2d,
    "MemcpyCUDANDStrided": memcpy.memcpy_chunked,
    "MemcpyCUDA3D": memcpy.memcpy_3d,
    "MappedTasklet": mapped.mapped_tasklet,
    "SharedMemoryCollective": mapped.shared_collective,
    "TiledTranspose": mapped.tiled_transpose,
    "ZeroCopyKernel": crossing.zero_copy_kernel,
    "StagedMemcpy": crossing.staged_memcpy,
    "RuntimeDispatch": dispatch.runtime_dispatch,
}
NAMES = tuple(_IMPLEMENTATIONS)
_TUNED_ONLY = ("MemcpyCUDA3D", "TiledTranspose", "ZeroCopyKernel", "StagedMemcpy", "RuntimeDispatch")


class Alternative(NamedTuple):
    """How one implementation fared for one copy."""

    implementation: str
    chosen: bool
    possible: bool
    reason: str
    predicted_us: float | None


def match(name: str, site: CopySite, options: Options) -> Match:
    """Ask one implementation."""
    if site.empty and name != "NoOp":
        return Declined("no element moves")
    return _IMPLEMENTATIONS[name](site, options)


def possible(site: CopySite, options: Options) -> list[Lowering]:
    """Every way to do the copy."""
    return [found for name in NAMES if isinstance(found := match(name, site, options), Lowering)]


def _rules_row(site: CopySite) -> tuple[str, ...]:
    if site.empty:
        return ("NoOp",)
    if site.scope.kernel:
        return "SharedMemoryCollective", "Tasklet", "MappedTasklet"
    if site.crossing:
        return "MemcpyCUDA1D", "MemcpyCUDA2D", "MemcpyCUDANDStrided"
    if site.src.on_host:
        return "Tasklet", "MemcpyCPU", "MappedTasklet"
    return "MemcpyCUDA1D", "MemcpyCUDA2D", "MappedTasklet"


def by_rules(site: CopySite, options: Options) -> Lowering:
    """The first implementation of the copy's row that can do it. The last of a row always can."""
    return next(
        found for name in _rules_row(site) if isinstance(found := match(name, site, options), Lowering)
    )


def predicted_us(
    site: CopySite, options: Options, lowering: Lowering, *, weighted: bool = False
) -> float | None:
    """The cost model's time, for a host-level copy of known size with a device end."""
    route = route_of(site)
    if route is None or lowering.method is None or not site.layout.literal:
        return None
    shape = measure(site.layout)
    if lowering.implementation == "MemcpyCUDANDStrided":
        shape = shape._replace(calls=lowering.calls.constant, deep=0)
    return microseconds(options.profile, route, lowering.method, shape, weighted=weighted)


def by_cost(site: CopySite, options: Options) -> Lowering:
    """The way that the cost model predicts to be fastest."""
    if site.empty or route_of(site) is None:
        return by_rules(site, options)
    layout = site.layout
    if layout.literal:
        ways = (way for way in possible(site, options) if way.method and not dispatch.passed_over(site, way))
        return min(ways, key=lambda way: predicted_us(site, options, way, weighted=True) or 0.0)
    # Without a common description there is nothing to measure at call time; these two never degrade.
    names = ("StagedMemcpy", "MappedTasklet") if layout.knot else ("RuntimeDispatch",)
    found = (way for name in names if isinstance(way := match(name, site, options), Lowering))
    return next(found, None) or by_rules(site, options)


def choose(site: CopySite, options: Options) -> Match:
    """Apply the policy to a legal copy. Only a forced implementation can decline."""
    forced = site.node.implementation
    if forced is not None and not site.empty:
        found = match(forced, site, options)
        return replace(found, reason=f"forced; {found.reason}") if isinstance(found, Lowering) else found
    if options.prefer and isinstance(found := match(options.prefer, site, options), Lowering):
        return found
    return by_cost(site, options) if options.policy == "tuned" else by_rules(site, options)


def alternatives(site: CopySite, options: Options, chosen: Lowering | None) -> tuple[Alternative, ...]:
    """Every implementation, with why it won or lost."""
    found = []
    for name in NAMES:
        way = match(name, site, options)
        if isinstance(way, Declined):
            found.append(Alternative(name, False, False, way.reason, None))
            continue
        won = chosen is not None and name == chosen.implementation
        reason = chosen.reason if chosen and won else _why_it_lost(site, options, way, chosen)
        found.append(Alternative(name, won, True, reason, predicted_us(site, options, way)))
    return tuple(found)


def _why_it_lost(site: CopySite, options: Options, way: Lowering, chosen: Lowering | None) -> str:
    if chosen is None or site.node.implementation or options.prefer == chosen.implementation:
        return "another implementation is forced"
    if options.policy == "rules" or route_of(site) is None:
        if way.implementation in _TUNED_ONLY:
            return "only policy tuned chooses it"
        return f"the rules prefer {chosen.implementation}"
    if reason := dispatch.passed_over(site, way):
        return reason
    if site.layout.literal:
        if way.method is None:
            return "the sizes are known now"
        faster = (predicted_us(site, options, way) or 0.0) < (predicted_us(site, options, chosen) or 0.0)
        return "predicted to gain too little over plain calls" if faster else "predicted to be no faster"
    return (
        "symbol values decide" if chosen.method is None else f"{chosen.implementation} is never much slower"
    )
