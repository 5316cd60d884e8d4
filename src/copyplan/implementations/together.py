"""Which copies whole-program work may combine, and what they cost together.

A new kind of copy takes part once `may_merge`, `may_collapse` or `table_way` lets it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from copyplan.analysis.distribution import Strips
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import costed_layout, route_of
from copyplan.cost.model import Route
from copyplan.implementations.record import Declined, Lowering, Options
from copyplan.ir.copy_kernels import ELEMENTS, CopyKernel
from copyplan.ir.steps import Memcpy, Memcpy2D, RunCopy, RunTable, Variant, Way
from copyplan.model.nodes import Copy, Map, Schedule
from copyplan.symbolic import Expr, as_expr, maximum, product

_LARGE = 256 << 10
"""Bytes that keep the bus busy for longer than a call takes."""
_STRIP = 1 << 20
"""Bytes beside which a task's calls and events hardly count."""
_FEWEST_STRIPS = 4


class TableWay(NamedTuple):
    """How the runtime does a row by itself. With `one_call`, its layout is one flat or pitched call."""

    route: Route
    way: Way
    kernels: frozenset[CopyKernel] = frozenset()
    one_call: bool = False
    variant: Variant | None = None


def _kept_as_written(site: CopySite, lowering: Lowering, options: Options) -> Declined | None:
    if site.node.implementation is not None or options.prefer == lowering.implementation:
        return Declined("its implementation is forced")
    if lowering.record in options.own:
        return Declined(f"{lowering.implementation} is the compiler's own")
    if site.scope.kernel:
        return Declined("it is in a kernel")
    if site.empty:
        return Declined("no element moves")
    return Declined("the two shapes of the reshape share no common axes") if site.layout.knot else None


def may_merge(site: CopySite, lowering: Lowering, options: Options) -> bool:
    """Whether a copy may become one with its neighbour."""
    in_c_order = isinstance(site.node, Copy) and site.node.reshape != "F" and site.node.axes is None
    return in_c_order and site.plain and not _kept_as_written(site, lowering, options)


def may_collapse(site: CopySite, lowering: Lowering, options: Options) -> bool:
    """Whether the trips of the loops around a copy may become axes of it."""
    return not _kept_as_written(site, lowering, options)


def table_way(site: CopySite, lowering: Lowering, options: Options) -> TableWay | Declined:
    """How a copy goes as a row of a table, or why it cannot be one."""
    if declined := _kept_as_written(site, lowering, options):
        return declined
    if (route := route_of(site)) is None:
        return Declined("both ends are in host memory, so there is no call to save")
    match lowering.record.lower(site, options):
        case (RunCopy() as run,):
            return TableWay(route, run.method, run.kernels)
        case (RunTable(rows=(row,)),) if route == "device":
            # Among others, a small memset joins their launch.
            return TableWay(route, "fastest", frozenset([ELEMENTS]), variant=row.variant)
        case (RunTable(rows=(row,)),):
            return TableWay(route, row.way, row.kernels, variant=row.variant)
        case (Memcpy() | Memcpy2D() as call,):
            return TableWay(route, "memcpy", one_call=isinstance(call, Memcpy) == site.layout.dense)
    if lowering.method == "memcpy":
        return TableWay(route, "memcpy")
    return Declined(f"{lowering.implementation} has code of its own")


def batch_kind(site: CopySite) -> Hashable:
    """What the members of a batch share."""
    return route_of(site), site.plain


def is_large(site: CopySite) -> bool:
    """Whether a copy is known to cross the bus for so long that overlapping it gains more than a call."""
    layout = costed_layout(site)
    return site.crossing and ((layout.run * layout.runs).value or 0) >= _LARGE


def _liftable(
    loop: Map, body: Sequence[tuple[CopySite, Lowering] | None], options: Options
) -> list[CopySite | None]:
    threaded = loop.schedule is Schedule.CPU_Multicore
    sites = [each[0] if each and may_collapse(*each, options) else None for each in body]
    return [site if site and (route_of(site) or not threaded) else None for site in sites]


def _size_of_a_trip(site: CopySite, name: str) -> Expr | None:
    """The bytes that a copy moves for each value of a parameter; None if they vary."""
    inner = dict(dropwhile(lambda each: each[0] != name, site.place.loops))
    trips = (values.extent for other, values in inner.items() if other != name)
    size = product([*site.views[1].extents, *trips]) * min(view.itemsize for view in site.views)
    return size if size.symbols.isdisjoint(inner) else None


def strips_of(loop: Map, body: Sequence[tuple[CopySite, Lowering] | None], options: Options) -> Strips | None:
    """For a loop whose transfers are of unknown size, or small and many, strips that can overlap.

    A strip of small ones is one call, and large ones have a strip each.
    """
    sites, name = _liftable(loop, body, options), list(loop.ranges)[-1]
    crossing = [site for site in sites if site and site.crossing]
    duplex = {"pinned_upload", "pinned_download"} <= set(map(route_of, crossing))
    if options.streams == 1 or (all(sites) and not duplex):
        return None
    sizes = {site.node: size for site in crossing if (size := _size_of_a_trip(site, name)) is not None}
    length = maximum(as_expr(_STRIP) // maximum(1, *sizes.values()), 1)
    if unknown := {site.node for site in crossing if not costed_layout(site).literal}:
        sizes = {node: size for node, size in sizes.items() if node in unknown and size.symbols}
    else:
        pinned = [site for site in crossing if site.host_end.memory is Memory.PINNED]
        trips = dict(pinned[0].place.loops)[name].extent.value if pinned else None
        if (
            any(map(is_large, crossing))
            or length.value is None
            or (trips or 0) < _FEWEST_STRIPS * length.value
        ):
            return None
    if not sizes:
        return None
    return Strips(length, [site.node if site else None for site in sites], frozenset(sizes))


def worth_lifting(
    loop: Map, body: Sequence[tuple[CopySite, Lowering] | None], options: Options
) -> list[bool]:
    """Which copies of a loop's body gain by doing all their trips at once. None stands for any other node.

    Transfers that may be large stay where they can overlap with the rest of the body, and copies within host
    memory stay with the threads that share a loop.
    """
    sites = _liftable(loop, body, options)
    if options.streams == 1:
        return [site is not None for site in sites]
    if all(sites):
        duplex = len({site.src.on_host for site in sites if site and is_large(site)}) == 2
        return [not duplex] * len(sites)
    return [
        site is not None and (not site.crossing or (costed_layout(site).literal and not is_large(site)))
        for site in sites
    ]
