"""Choosing by the cost model at call time, as support/copy/dispatch.h does."""

from __future__ import annotations

from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import dense_formula, route_of
from copyplan.cost.model import Method
from copyplan.cost.shape import measure
from copyplan.implementations import crossing, mapped, memcpy, variants
from copyplan.implementations.kernels import all_kernels
from copyplan.implementations.record import KNOTTED, Declined, Implementation, Match, Options
from copyplan.ir.operands import DST, SRC
from copyplan.ir.steps import RunCopy, Steps, Way
from copyplan.symbolic import Expr, Facts

BY_METHOD: dict[Method, Implementation] = {
    "memcpy": memcpy.DEEP,
    "kernel": mapped.MAPPED_TASKLET,
    "tiles": mapped.TILED_TRANSPOSE,
    "zero_copy": crossing.ZERO_COPY,
    "staged": crossing.STAGED,
}
"""The implementation that calls the runtime's routine for each of the cost model's methods."""


def passed_over(site: CopySite, method: Method | None) -> str | None:
    """Why the cost model is not asked about a method, if a simpler one does as well."""
    layout = site.layout
    if not site.plain:
        return None
    if method == "tiles" and layout.literal and not measure(layout).suits_tiles:
        return "a kernel without tiles already uses what it fetches"
    plain = layout.dense and route_of(site) in ("device", "pinned_upload", "pinned_download")
    if plain and method not in ("memcpy", None):
        return "a flat call is as fast, and takes no multiprocessors"
    return None


def _contenders(site: CopySite, options: Options) -> list[Implementation]:
    """The ways that can be the fastest for some symbol values."""
    route, layout = route_of(site), site.layout
    assert route is not None
    found = [(memcpy.FLAT, memcpy.PITCHED, memcpy.DEEP)[min(len(layout.axes), 2)]]
    costs: list[Expr] = [dense_formula(options.profile, route, "memcpy")] if layout.dense else []
    for method, record in BY_METHOD.items():
        if (
            method == "memcpy"
            or passed_over(site, method)
            or isinstance(record.match(site, options), Declined)
        ):
            continue
        if layout.dense:
            cost = dense_formula(options.profile, route, method)
            if any(Facts().proves(cost - earlier) for earlier in costs):
                continue
            costs.append(cost)
        found.append(record)
    return found


def _match(site: CopySite, options: Options) -> Match | Declined:
    if route_of(site) is None:
        return Declined("it is for host-level copies with a device end")
    if not site.plain:
        if site.crossing and variants.fastest(site, options) is None:
            return Match("symbol values decide the way across the bus")
        return Declined("symbol values do not change the way")
    if site.layout.knot:
        return KNOTTED
    *most, last = _contenders(site, options)
    if not most:
        return Declined(f"{last.name} is the fastest for all symbol values")
    return Match(f"symbol values decide between {', '.join(record.name for record in most)} and {last.name}")


def _lower(site: CopySite, options: Options) -> Steps:
    way: Way = "fastest" if options.zero_copy else "fastest_without_zero_copy"
    if not site.plain:
        return variants.lower(site, options, way)
    kernels = all_kernels(site.layout) | all_kernels(site.layout, exact=not site.crossing)
    return (RunCopy(way, route_of(site), SRC, DST, site.layout, kernels),)


RUNTIME_DISPATCH = Implementation("RuntimeDispatch", _match, _lower, plain_only=False)
