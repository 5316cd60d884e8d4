"""Applying the cost model to a copy."""

from __future__ import annotations

from functools import lru_cache

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import DST_ENTRY, SRC_ENTRY, CopySite
from copyplan.cost.model import Arithmetic, Formula, Method, Route, predict
from copyplan.cost.profile import DeviceProfile
from copyplan.cost.shape import Shape, measure
from copyplan.layout import CopyLayout, Dim, View, pair
from copyplan.symbolic import Expr, ExprLike, as_expr, maximum, minimum, symbol

_FEMTOSECONDS_PER_NANOSECOND = 1_000_000
_SCATTERED = 1021 << 20
"""Stands for the bytes from one index to the next."""
_PLAIN_CALLS_WEIGHT = 0.95
"""Across the bus, plain calls need no multiprocessors, threads or scratch, so they win a near tie."""


def route_of(site: CopySite) -> Route | None:
    """The route of a host-level copy that involves the device."""
    if site.scope.kernel or (site.src.on_host and site.dst.on_host):
        return None
    if not site.crossing:
        return "device"
    if site.host_end.memory is Memory.PINNED:
        return "pinned_upload" if site.src.on_host else "pinned_download"
    return "pageable_upload" if site.src.on_host else "pageable_download"


def costed_layout(site: CopySite) -> CopyLayout:
    """The layout of a plain copy that costs as much: of the narrower dtype, and with scattered indices."""
    return site.layout if site.plain else _plain_layout(site)


@lru_cache(maxsize=256)
def _plain_layout(site: CopySite) -> CopyLayout:
    size = min(view.itemsize for view in site.views)

    def plain(view: View) -> View:
        view = view.subs({SRC_ENTRY: _SCATTERED, DST_ENTRY: _SCATTERED})
        dims = tuple(Dim(extent, stride // (view.itemsize // size)) for extent, stride in view.dims)
        return View(size, view.offset // (view.itemsize // size), dims)

    return pair(plain(site.views[0]), plain(site.views[1]), site.order, site.facts)


def costed_shape(site: CopySite, method: Method | None = None) -> Shape:
    """The features of a copy or fill whose `costed_layout` is literal."""
    layout = costed_layout(site)
    shape = measure(layout)
    if site.plain:
        return shape
    src, dst = (view.itemsize // layout.itemsize for view in site.views)
    return shape._replace(
        bytes=shape.bytes * ((src if site.src.on_host else dst) if method == "zero_copy" else 1),
        src_touched=shape.src_touched * src if site.fill is None else 0,
        dst_touched=shape.dst_touched * dst,
    )


def femtoseconds(profile: DeviceProfile, route: Route, method: Formula, weighted: bool) -> dict[str, int]:
    """A method's coefficients. With `weighted`, they give what its time counts for in a choice."""
    scale = _PLAIN_CALLS_WEIGHT if weighted and method == "memcpy" and route != "device" else 1.0
    # Whole numbers make the choice exact, and the same at planning time and at call time.
    return {
        name: round(ns * scale * _FEMTOSECONDS_PER_NANOSECOND)
        for name, ns in profile.nanoseconds[route][method].items()
    }


def to_microseconds(time: int) -> float:
    """A time in femtoseconds, as microseconds."""
    return time / (1000 * _FEMTOSECONDS_PER_NANOSECOND)


def microseconds(
    profile: DeviceProfile, route: Route, method: Method, shape: Shape, *, weighted: bool = False
) -> float:
    """The predicted time of a copy of known size, from the call until its stream is synchronised.

    With `weighted`, it is what that time counts for in a choice.
    """
    coefficients = femtoseconds(profile, route, method, weighted)
    time: int = predict(method, route, coefficients, shape._asdict(), Arithmetic(min, max))
    return to_microseconds(time)


def flat_microseconds(profile: DeviceProfile, route: Route, shape: Shape) -> float:
    """The predicted time of one plain call that moves as many bytes between dense ends."""
    flat = shape._replace(
        rows=1, calls=1, deep=0, same_line_rows=0, partial_word_rows=0, src_gaps=0, dst_gaps=0
    )
    return microseconds(profile, route, "memcpy", flat)


def dense_formula(profile: DeviceProfile, route: Route, method: Method) -> Expr:
    """The weighted femtoseconds of one contiguous run, in terms of its features."""
    return _dense_formula(tuple(femtoseconds(profile, route, method, weighted=True).items()), route, method)


@lru_cache(maxsize=256)
def _dense_formula(coefficients: tuple[tuple[str, int], ...], route: Route, method: Method) -> Expr:
    features: dict[str, ExprLike] = {name: symbol(name) for name in Shape._fields}
    features |= dict.fromkeys(("rows", "calls", "src_chunks", "dst_chunks"), 1)
    features |= dict.fromkeys(
        ("deep", "same_line_rows", "partial_word_rows", "tiled", "packed", "scattered"), 0
    )
    features |= dict.fromkeys(("src_gaps", "dst_gaps"), 0)
    features |= dict.fromkeys(("src_touched", "dst_touched"), features["bytes"])
    return as_expr(predict(method, route, dict(coefficients), features, Arithmetic(minimum, maximum)))
