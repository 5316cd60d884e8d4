"""Choosing among the implementations. The pass, `plan --why` and the linter all ask these functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import costed_layout, costed_shape, microseconds, route_of
from copyplan.implementations import crossing, dispatch, mapped, memcpy, tiles, variants
from copyplan.implementations.record import Declined, Implementation, Lowering, Match, Options
from copyplan.ir.effects import Effect
from copyplan.ir.traversal import effect
from copyplan.symbolic import as_expr

BUILT_IN = (
    mapped.NO_OP,
    mapped.TASKLET,
    mapped.MEMCPY_CPU,
    memcpy.FLAT,
    memcpy.PITCHED,
    memcpy.CHUNKED,
    memcpy.DEEP,
    mapped.MAPPED_TASKLET,
    mapped.SHARED_COLLECTIVE,
    mapped.TILED_TRANSPOSE,
    crossing.ZERO_COPY,
    crossing.STAGED,
    dispatch.RUNTIME_DISPATCH,
    tiles.VECTOR_COPY,
    tiles.TILE_COPY,
    tiles.ASYNC_TILE_LOAD,
    variants.MEMSET,
    variants.ELEMENT_KERNEL,
    variants.HOST_THREADS,
)
NAMES = tuple(record.name for record in BUILT_IN)

_RULES = {
    "in a kernel": (mapped.SHARED_COLLECTIVE, mapped.TASKLET, mapped.MAPPED_TASKLET),
    "across the bus": (memcpy.FLAT, memcpy.PITCHED, memcpy.CHUNKED),
    "on the host": (mapped.TASKLET, mapped.MEMCPY_CPU, mapped.MAPPED_TASKLET),
    "on the device": (memcpy.FLAT, memcpy.PITCHED, mapped.MAPPED_TASKLET),
}
"""The last implementation of a row can do every plain copy of that row."""
_VARIANT_RULES = (crossing.STAGED, crossing.ZERO_COPY, variants.ELEMENT_KERNEL, variants.HOST_THREADS)
"""For the fills, conversions and copies with an index array that their row leaves."""


class Alternative(NamedTuple):
    """How one implementation fared for one copy."""

    implementation: str
    chosen: bool
    possible: bool
    reason: str
    predicted_us: float | None


def records(options: Options) -> dict[str, Implementation]:
    """Every implementation by name."""
    return {record.name: record for record in (*BUILT_IN, *options.own)}


def match(record: Implementation, site: CopySite, options: Options) -> Lowering | Declined:
    """Ask one implementation."""
    if site.empty and record is not mapped.NO_OP:
        return Declined("no element moves")
    if record.plain_only and not (site.plain or site.empty):
        return Declined("it neither fills, converts nor looks up indices")
    found = record.match(site, options)
    if not isinstance(found, Match | Declined):
        raise TypeError(f"`match` of {record.name} returned {type(found).__name__}, not a Match or Declined")
    if isinstance(found, Declined):
        return found
    if options.capturable and record in options.own and not _can_be_recorded(record, site, options):
        return Declined("a stream capture cannot record it")
    return Lowering(record, found.reason, as_expr(found.calls))


def _can_be_recorded(record: Implementation, site: CopySite, options: Options) -> bool:
    reaches_host = site.crossing and site.scope.kernel is None
    return record.capturable and not (reaches_host and Effect.ON_HOST in effect(*record.lower(site, options)))


def _matching(among: Iterable[Implementation], site: CopySite, options: Options) -> Iterator[Lowering]:
    return (found for record in among if isinstance(found := match(record, site, options), Lowering))


def possible(site: CopySite, options: Options) -> list[Lowering]:
    """Every way to do the copy."""
    return list(_matching((*BUILT_IN, *options.own), site, options))


def by_rules(site: CopySite, options: Options) -> Lowering:
    """The first implementation of the copy's row that can do it."""
    if site.scope.kernel:
        row = "in a kernel"
    else:
        row = "across the bus" if site.crossing else "on the host" if site.src.on_host else "on the device"
    return next(_matching((mapped.NO_OP,) if site.empty else (*_RULES[row], *_VARIANT_RULES), site, options))


def predicted_us(site: CopySite, options: Options, way: Lowering, *, weighted: bool = False) -> float | None:
    """The predicted time. The cost model has one for a host-level copy of known size with a device end."""
    if callable(way.record.cost):
        return way.record.cost(site, options)
    route = route_of(site)
    if route is None or way.method is None or not costed_layout(site).literal:
        return None
    shape = costed_shape(site, way.method)
    if way.record is memcpy.CHUNKED:
        shape = shape._replace(calls=way.calls.constant, deep=0)
    return microseconds(options.profile, route, way.method, shape, weighted=weighted)


def by_cost(site: CopySite, options: Options) -> Lowering:
    """The way that is predicted to be fastest."""
    if site.scope.kernel:
        wide = (
            way
            for way in _matching(tiles.PREFERRED, site, options)
            if not tiles.passed_over(site, way.record)
        )
        return next(wide, None) or by_rules(site, options)
    if not (site.empty or site.plain):
        return next(_matching(_for_variant(site, options), site, options), None) or by_rules(site, options)
    if site.empty or route_of(site) is None:
        return by_rules(site, options)
    if site.layout.literal:
        ways = (way for way in possible(site, options) if not dispatch.passed_over(site, way.method))
        timed = ((predicted_us(site, options, way, weighted=True), way) for way in ways)
        return min(((time, way) for time, way in timed if time is not None), key=lambda pair: pair[0])[1]
    # Without a common description there is nothing to measure at call time; these two never degrade.
    among = (crossing.STAGED, mapped.MAPPED_TASKLET) if site.layout.knot else (dispatch.RUNTIME_DISPATCH,)
    return next(_matching(among, site, options), None) or by_rules(site, options)


def _for_variant(site: CopySite, options: Options) -> tuple[Implementation, ...]:
    """What `tuned` tries, in order, for a host-level copy that is not plain."""
    if site.crossing:
        method = variants.fastest(site, options)
        by_method = dispatch.BY_METHOD | {"memcpy": memcpy.CHUNKED}
        return (by_method[method] if method else dispatch.RUNTIME_DISPATCH,)
    if site.dst.on_host:
        return (variants.HOST_THREADS,) if variants.worth_threads(site) else ()
    return variants.MEMSET, variants.ELEMENT_KERNEL


def choose(site: CopySite, options: Options) -> Lowering | Declined:
    """Apply the policy to a legal copy. Only a forced implementation can decline."""
    forced = site.node.implementation
    if forced is not None:
        if (record := records(options).get(forced)) is None:
            return Declined("there is no such implementation")
        if not site.empty:
            found = match(record, site, options)
            return found._replace(reason=f"forced; {found.reason}") if isinstance(found, Lowering) else found
    first = [records(options)[options.prefer]] if options.prefer else []
    first += (record for record in options.own if record.cost is None)
    policy = by_cost if options.policy == "tuned" else by_rules
    return next(_matching(first, site, options), None) or policy(site, options)


def alternatives(site: CopySite, options: Options, chosen: Lowering | None) -> tuple[Alternative, ...]:
    """Every implementation, with why it won or lost."""
    found = []
    for name, record in records(options).items():
        way = match(record, site, options)
        if isinstance(way, Declined):
            found.append(Alternative(name, False, False, way.reason, None))
            continue
        won = chosen is not None and record is chosen.record
        reason = chosen.reason if chosen and won else _why_it_lost(site, options, way, chosen)
        found.append(Alternative(name, won, True, reason, predicted_us(site, options, way)))
    return tuple(found)


def _why_it_lost(site: CopySite, options: Options, way: Lowering, chosen: Lowering | None) -> str:
    if chosen is None or site.node.implementation or options.prefer == chosen.implementation:
        return "another implementation is forced"
    if chosen.record in options.own and chosen.record.cost is None:
        return f"{chosen.implementation} is taken wherever it matches"
    if options.policy == "tuned" and chosen.record in tiles.PREFERRED:
        return tiles.passed_over(site, way.record) or f"{chosen.implementation} keeps more bytes in flight"
    if options.policy == "tuned" and not (site.plain or site.scope.kernel):
        return f"tuned prefers {chosen.implementation} for this route and size"
    if options.policy == "rules" or route_of(site) is None:
        if not any(way.record in row for row in (*_RULES.values(), () if site.plain else _VARIANT_RULES)):
            return "only policy tuned chooses it"
        return f"the rules prefer {chosen.implementation}"
    if reason := dispatch.passed_over(site, way.method):
        return reason
    if not site.layout.literal:
        decided = f"{chosen.implementation} is never much slower"
        return "symbol values decide" if chosen.record is dispatch.RUNTIME_DISPATCH else decided
    if (time := predicted_us(site, options, way)) is None:
        return "the sizes are known now" if way.record.cost is None else "it predicts no time"
    faster = time < (predicted_us(site, options, chosen) or 0.0)
    return "predicted to gain too little over plain calls" if faster else "predicted to be no faster"
