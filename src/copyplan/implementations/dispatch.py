"""Choosing by the cost model at call time."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import formula, route_of
from copyplan.cost.shape import measure
from copyplan.implementations.base import Declined, Lowering, Match, Options
from copyplan.implementations.crossing import staged_memcpy, zero_copy_kernel
from copyplan.implementations.mapped import mapped_tasklet, tiled_transpose
from copyplan.implementations.memcpy import memcpy_1d, transfer_steps
from copyplan.ir.steps import Describe, Estimate, Steps, branch, local
from copyplan.symbolic import ONE, Expr, Facts, maximum
from copyplan.symbolic.conditions import Compare, all_of

_NEVER = 1 << 62
"""A predicted time that loses to every real one."""


def contenders(site: CopySite, options: Options) -> list[tuple[Lowering, Expr]]:
    """The ways that can be the fastest for some symbol values, each with its predicted time."""
    route, layout = route_of(site), site.layout
    assert route is not None and layout.knot is None
    memcpy = memcpy_1d(site, options)
    if isinstance(memcpy, Declined):
        name = "MemcpyCUDA2D" if len(layout.axes) == 1 else "MemcpyCUDA3D"
        memcpy = Lowering(name, "pitched calls", ONE, lambda: transfer_steps(site), "memcpy")
    others = (
        match(site, options) for match in (mapped_tasklet, tiled_transpose, zero_copy_kernel, staged_memcpy)
    )
    found: list[tuple[Lowering, Expr]] = []
    for way in (memcpy, *others):
        if isinstance(way, Lowering) and way.method and not passed_over(site, way):
            cost = formula(options.profile, route, way.method, layout)
            if way.method == "tiles":
                cost = maximum(cost, _NEVER * (1 - local("shape.tiled")))
            if not (layout.dense and any(Facts().proves(cost - earlier) for _, earlier in found)):
                found.append((way, cost))
    return found


def passed_over(site: CopySite, way: Lowering) -> str | None:
    """Why the cost model is not asked about a way, if a simpler one does as well."""
    layout = site.layout
    if way.method == "tiles" and layout.literal and not measure(layout).tiled:
        return "a kernel without tiles already uses what it fetches"
    plain = layout.dense and route_of(site) in ("device", "pinned_upload", "pinned_download")
    return (
        "a flat call is as fast, and takes no multiprocessors" if plain and way.method != "memcpy" else None
    )


def runtime_dispatch(site: CopySite, options: Options) -> Match:
    """Branch to whichever way the cost model predicts to be fastest for the symbols' values."""
    if route_of(site) is None:
        return Declined("it is for host-level copies with a device end")
    if site.layout.knot:
        return Declined("the two shapes of the reshape share no common axes")
    ways = contenders(site, options)
    if len(ways) < 2:
        return Declined(f"{ways[0][0].implementation} is the fastest for all symbol values")

    def steps() -> Steps:
        names = [local(f"{way.method}_time") for way, _ in ways]
        chain: Steps = ()
        for at in reversed(range(len(ways))):
            own = tuple(step for step in ways[at][0].steps() if not isinstance(step, Describe))
            chain = branch(all_of(Compare(later, ">=", names[at]) for later in names[at + 1 :]), own, chain)
        estimate = Estimate(tuple((str(name), cost) for name, (_, cost) in zip(names, ways, strict=True)))
        return Describe(site.layout), estimate, *chain

    *most, last = (way.implementation for way, _ in ways)
    reason = f"symbol values decide between {', '.join(most)} and {last}"
    return replace(ways[-1][0], implementation="RuntimeDispatch", reason=reason, steps=steps, method=None)
