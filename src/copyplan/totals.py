"""What copies and batches cost over all their executions in one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from copyplan.analysis.executions import element_count, executions, is_countable, loops_around, summed, trips
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import DST_ENTRY, SRC_ENTRY, BoundGraph, CopySite, Place
from copyplan.cost.batch import BatchCost, batch_cost, variants_cost
from copyplan.cost.estimate import costed_layout, costed_shape, route_of
from copyplan.cost.model import Route
from copyplan.cost.shape import Shape
from copyplan.diagnostics import has_error
from copyplan.implementations.policies import choose, predicted_us
from copyplan.implementations.record import Lowering, Options
from copyplan.model.scopes import Scope
from copyplan.plan import Batch, CopyChoice, Overlap, Plan
from copyplan.symbolic import ZERO, Expr, ExprError, Facts, as_expr
from copyplan.symbolic.ranges import Loops

_SAMPLES = 64
"""How many sizes of a ragged loop the cost model is asked about."""


class Total(NamedTuple):
    """A cost. Each part is None where it is not known.

    Attributes:
        calls: The memcpy calls and launches.
        busy_us: The predicted time behind other work, which hides `latency_us`.
    """

    calls: Expr | None
    bus_bytes: Expr | None
    busy_us: float | None
    latency_us: float = 0.0

    @property
    def predicted_us(self) -> float | None:
        """The time until the stream is synchronised."""
        return None if self.busy_us is None else self.busy_us + self.latency_us


_FREE = Total(ZERO, ZERO, 0.0)
_UNKNOWN = Total(None, None, None)


def added(totals: Iterable[Total]) -> Total:
    """One after the other."""
    calls, bus_bytes, busy, latencies = zip(_FREE, *totals, strict=True)
    return Total(_sum(calls), _sum(bus_bytes), None if None in busy else sum(busy), max(latencies))


def _sum(terms: Iterable[Expr | None]) -> Expr | None:
    total = ZERO
    try:
        for term, count in Counter(terms).items():
            if term is None:
                return None
            total += term * count
    except ExprError:
        return None
    return total


def plan_total(plan: Plan) -> Total:
    """All the copies that run when no arguments share memory."""
    running = plan.running
    if has_error(plan.diagnostics):
        return _UNKNOWN
    batched = {copy for batch in running.batches for copy in batch.copies}
    alone = (copy_total(running.bound, c) for c in running.copies if c.site.node not in batched)
    total = added([*alone, *(planned_batch(plan, batch)[0] for batch in running.batches)])
    saved = sum(saved_us(plan, overlap) or 0.0 for overlap in running.overlaps)
    return total if total.busy_us is None else total._replace(busy_us=max(total.busy_us - saved, 0.0))


def saved_us(plan: Plan, overlap: Overlap) -> float | None:
    """What an overlap is predicted to gain over all its executions."""
    try:
        runs = executions(plan.running.bound, overlap.scope)
    except ExprError:
        return None
    return (
        None
        if overlap.saved_us is None or runs is None or runs.value is None
        else overlap.saved_us * runs.value
    )


def planned_batch(plan: Plan, batch: Batch) -> tuple[Total, Expr | None]:
    """A batch of a plan, and how often it runs."""
    running = plan.running
    members = [running.choice_of[copy] for copy in batch.copies]
    scope = Scope(members[0].site.scope.parents[: batch.depth])
    return batch_total(running.bound, members, scope), executions(running.bound, scope)


def executions_of(plan: Plan, choice: CopyChoice) -> Expr | None:
    """How often the copy runs that does the work of one of a plan's `copies`."""
    try:
        return executions(plan.running.bound, choice.runs_as.site.scope) if choice.runs_as else ZERO
    except ExprError:
        return None


def copy_total(bound: BoundGraph, choice: CopyChoice) -> Total:
    """A copy by itself. The cost model has no time for one in a kernel or within host memory."""
    site, lowering, options = choice.site, choice.lowering, choice.options
    if lowering is None or site.empty:
        return _FREE
    try:
        bus_bytes, loops = _bus_bytes(bound, site), loops_around(bound, site.scope)
        if (route := route_of(site)) is None:
            return Total(
                summed(bound, site.scope, lowering.calls) if lowering.calls != 0 else ZERO, bus_bytes, 0.0
            )
        if loops is None or not is_countable(loops, _size_symbols(site)):
            return Total(summed(bound, site.scope, lowering.calls), bus_bytes, None)
        each = []
        for sized, count in _sized(site, loops, {}):
            way = lowering if sized is site else choose(sized, options)
            way = way if isinstance(way, Lowering) else lowering
            time = predicted_us(sized, options, way)
            each.append(_repeated(way.calls, time, count, options, route, way.method == "staged"))
        return added(each)._replace(bus_bytes=bus_bytes)
    except ExprError:
        return _UNKNOWN


def batch_total(bound: BoundGraph, members: Sequence[CopyChoice], scope: Scope) -> Total:
    """Copies as one batch in `scope`, each with the loops between there and itself."""
    sites, options, loops = (
        [member.site for member in members],
        members[0].options,
        loops_around(bound, scope),
    )
    route = route_of(sites[0])
    assert route is not None
    try:
        bus_bytes = _sum(_bus_bytes(bound, site) for site in sites)
        if loops is None or not all(
            is_countable(bound.place(s.scope).loops, _size_symbols(s)) for s in sites
        ):
            return Total(executions(bound, scope), bus_bytes, None)
        ranges = (values for site in sites for _, values in bound.place(site.scope).loops[len(loops) :])
        names = frozenset().union(*map(_size_symbols, sites), *(values.symbols for values in ranges))
        each = []
        for values, count in trips(loops, names, {}, _SAMPLES // 8):
            cost = _batch_cost(bound, members, scope, values)
            each.append(
                _repeated(as_expr(cost.calls), cost.microseconds, count, options, route, cost.way == "staged")
            )
        return added(each)._replace(bus_bytes=bus_bytes)
    except ExprError:
        return _UNKNOWN


def batch_pays(bound: BoundGraph, members: Sequence[CopyChoice], scope: Scope) -> bool:
    """Whether the cost model would do any copies together. Where sizes vary, it is asked at the call."""
    for member in members:
        own = bound.place(member.site.scope).loops[len(scope.loops) :]
        if _size_symbols(member.site) or any(values.symbols for _, values in own):
            return True
    return _batch_cost(bound, members, scope, {}).way != "in_turn"


def _batch_cost(
    bound: BoundGraph, members: Sequence[CopyChoice], scope: Scope, values: Mapping[str, int]
) -> BatchCost:
    shapes: Counter[Shape] = Counter()
    for member in members:
        own = bound.place(member.site.scope).loops[len(scope.loops) :]
        for sized, count in _sized(member.site, own, values):
            shapes[costed_shape(sized)] += count
    options, route = members[0].options, route_of(members[0].site)
    assert route is not None
    if not members[0].site.plain:
        staged = any(member.lowering and member.lowering.method in ("staged", "memcpy") for member in members)
        return variants_cost(options.profile, route, shapes, staged=staged)
    return batch_cost(
        options.profile, route, shapes, zero_copy=options.zero_copy, capturable=options.capturable
    )


def _repeated(
    calls: Expr, time: float | None, count: int, options: Options, route: Route, staged: bool
) -> Total:
    """Work behind other work hides its latency, unless the host has to pack."""
    if time is None:
        return Total(calls * count, ZERO, None)
    latency = 0.0 if staged else min(options.profile.nanoseconds[route]["memcpy"]["latency"] / 1000, time)
    return Total(calls * count, ZERO, (time - latency) * count, latency)


def _size_symbols(site: CopySite) -> frozenset[str]:
    dims = site.views[0].dims + site.views[1].dims
    names = () if costed_layout(site).literal else (e.symbols for dim in dims for e in dim)
    return frozenset().union(*names) - {SRC_ENTRY, DST_ENTRY}


def _sized(site: CopySite, loops: Loops, outer: Mapping[str, int]) -> Iterator[tuple[CopySite, int]]:
    """The copy at each of its sizes in `loops`, with the number of trips in which it has that size."""
    names = _size_symbols(site)
    for values, count in trips(loops, names, outer, _SAMPLES):
        sized = site
        if names:
            place = Place(site.scope, (), Facts(site.place.facts.signed))
            sized = replace(site, place=place, views=(site.views[0].subs(values), site.views[1].subs(values)))
        if not sized.empty:
            yield sized, count


def _bus_bytes(bound: BoundGraph, site: CopySite) -> Expr | None:
    """A pageable element that a kernel reads travels with its launch. Conversions count the narrower end."""
    if not site.crossing or (site.scope.kernel and site.host_end.memory is not Memory.PINNED):
        return ZERO
    elements = element_count(site.views[0].extents, site.place.facts)
    return summed(bound, site.scope, elements * min(view.itemsize for view in site.views))
