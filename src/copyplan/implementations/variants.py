"""The runtime's ways to do a host-level fill, conversion or copy with an index array."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import DST_ENTRY, SRC_ENTRY, CopySite
from copyplan.cost.estimate import costed_layout, route_of
from copyplan.cost.model import Method
from copyplan.cost.shape import measure
from copyplan.implementations.record import HOST_LEVEL_ONLY, Declined, Implementation, Match, Options
from copyplan.ir.copy_kernels import ELEMENTS
from copyplan.ir.operands import DST, DST_INDICES, SRC, SRC_INDICES
from copyplan.ir.steps import IndexArray, RunTable, Steps, TableRow, Variant, Way
from copyplan.model.nodes import Map, Schedule
from copyplan.symbolic import Expr

LARGE_TRANSFER = 256 << 10
"""`kLargeTransfer` of support/variants/variants.h."""
_FEW_ELEMENTS = 256
"""The host's own loop does so many in less time than it takes to describe them."""
_PLAIN = Declined("it is for fills, conversions and copies with an index array")


def lower(site: CopySite, options: Options, way: Way) -> Steps:
    """A table of one row."""
    ends = ((SRC_INDICES, SRC_ENTRY, site.src, site.fill is None), (DST_INDICES, DST_ENTRY, site.dst, True))
    indices = tuple(IndexArray(name, entry, end) for name, entry, end, used in ends if used and end.indices)
    variant = Variant(site.src.array.dtype, site.dst.array.dtype, site.fill, indices)
    route = route_of(site)
    kernels = frozenset([ELEMENTS] if route and way != "memcpy" else [])
    row = TableRow(site.node.name, route, way, SRC, DST, site.layout, True, (), kernels, variant)
    return (RunTable("batch", (row,), (), zero_copy=options.zero_copy),)


def _host_gaps(site: CopySite) -> bool | None:
    """Whether the host end is in several pieces; None if symbols decide."""
    layout = costed_layout(site)
    if site.host_end.indices or not layout.literal:
        return True if site.host_end.indices else None
    return bool(measure(layout).src_gaps if site.src.on_host else measure(layout).dst_gaps)


def needs_host_threads(site: CopySite) -> bool:
    """Whether staging a crossing copy is known to take the host's work, wherever it converts."""
    return site.host_end.memory is not Memory.PINNED or bool(site.src.indices or _host_gaps(site))


def converts_on_host(site: CopySite, options: Options) -> bool:
    """Whether staging does, as that puts fewer bytes on the bus. Recorded work cannot."""
    narrowest = min(view.itemsize for view in site.views)
    return not options.capturable and site.host_end.view.itemsize > narrowest


def fastest(site: CopySite, options: Options) -> Method | None:
    """The way across the bus, as support/variants/variants.h chooses it; None if sizes decide."""
    layout = costed_layout(site)
    if site.host_end.memory is not Memory.PINNED:
        return "staged"
    if options.zero_copy and not site.converts:
        return "zero_copy"
    if not options.zero_copy and (site.converts or options.capturable):
        return "staged"
    if not options.zero_copy:
        run = layout.run.value
        return None if run is None else "memcpy" if run >= LARGE_TRANSFER else "staged"
    if not layout.literal:
        return None
    large = measure(layout).bytes // layout.itemsize * site.host_end.view.itemsize >= LARGE_TRANSFER
    gains = converts_on_host(site, options) or not needs_host_threads(site)
    return "staged" if large and gains else "zero_copy"


def worth_threads(site: CopySite) -> bool:
    """Whether the runtime beats a loop nest within host memory."""
    layout = site.layout
    elements = (layout.runs * layout.run // layout.itemsize).value
    schedules = (parent.schedule for parent in site.scope.parents if isinstance(parent, Map))
    return Schedule.CPU_Multicore not in schedules and (elements is None or elements > _FEW_ELEMENTS)


def match_calls(site: CopySite, options: Options) -> Match | Declined:
    """Memcpy calls at the addresses that the indices give."""
    if site.converts or site.fill is not None:
        return Declined("a memcpy neither fills nor converts")
    if not site.crossing:
        return Declined("with an index array, it is for copies between host and device")
    if options.capturable:
        return Declined("the host would read the indices, which a replay would not repeat")
    layout = site.layout
    calls: Expr = layout.runs
    if layout.run == layout.itemsize and layout.axes and not layout.knot:
        _, *strides = layout.axes[0]
        if all(stride.symbols.isdisjoint((SRC_ENTRY, DST_ENTRY)) for stride in strides):
            calls = replace(layout, axes=layout.axes[1:]).runs
    return Match(f"a call for each of {layout}; consecutive indices share one{_fetched(site)}", calls)


def _fetched(site: CopySite) -> str:
    on_device = any(end.indices and not end.indices.on_host for end in (site.src, site.dst))
    return ", and the host fetches the indices first" * on_device


def staged_reason(site: CopySite, options: Options) -> str:
    """How staging does it."""
    if not site.converts:
        return "the indexed elements cross the bus in flat pieces"
    side = "host" if converts_on_host(site, options) else "device"
    dtype = (site.dst if site.src.on_host == (side == "host") else site.src).array.dtype
    return f"{dtype.name} crosses the bus in flat pieces, and the {side} converts"


def _match_side(site: CopySite, *, on_host: bool) -> Declined | None:
    if site.plain or site.scope.kernel:
        return _PLAIN if site.plain else HOST_LEVEL_ONLY
    if site.crossing or site.dst.on_host != on_host:
        return Declined(f"it needs two {'host' if on_host else 'device'} ends")
    return None


def _match_memset(site: CopySite, options: Options) -> Match | Declined:
    if site.fill is None:
        return Declined("it is for fills")
    if declined := _match_side(site, on_host=False):
        return declined
    if len(set(site.fill)) > 1:
        return Declined("the value's bytes differ")
    if site.indexed or not site.layout.dense:
        return Declined("it needs one contiguous run")
    return Match(f"one contiguous run of {site.layout.run} equal bytes")


def _match_kernel(site: CopySite, options: Options) -> Match | Declined:
    sent = any(end.on_host for end, _ in site.ends)
    reason = f"a kernel in words of up to 16 bytes over {site.layout}" + ", which is sent the indices" * sent
    return _match_side(site, on_host=False) or Match(reason)


def _match_threads(site: CopySite, options: Options) -> Match | Declined:
    fetches = sum(not end.on_host for end, _ in site.ends)
    return _match_side(site, on_host=True) or Match(
        f"host threads share {site.layout}{_fetched(site)}", fetches
    )


MEMSET = Implementation(
    "MemsetCUDA",
    _match_memset,
    lambda site, options: lower(site, options, "memcpy"),
    "kernel",
    plain_only=False,
)
ELEMENT_KERNEL = Implementation(
    "ElementKernel",
    _match_kernel,
    lambda site, options: lower(site, options, "kernel"),
    "kernel",
    plain_only=False,
)
HOST_THREADS = Implementation(
    "HostThreads", _match_threads, lambda site, options: lower(site, options, "kernel"), plain_only=False
)
