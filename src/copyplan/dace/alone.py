"""How the installed DaCe fares with a copy by itself: whether its code is right, and how fast."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.site import CopySite
from copyplan.cost.estimate import microseconds, route_of
from copyplan.cost.profile import DeviceProfile
from copyplan.cost.shape import measure
from copyplan.dace.versions import DACE_1
from copyplan.graph.graph import Graph
from copyplan.lints.dace_miscompile import chosen_by_dace, fault, refused_by_dace
from copyplan.model.nodes import Copy
from copyplan.readers.dace.geometry import Footprint
from copyplan.readers.dace.lowering import Expansion, Hint
from copyplan.symbolic import ONE, Expr, product


def failure(graph: Graph, site: CopySite) -> str | None:
    """Why DaCe's own code cannot be relied on for a legal copy, apart from its waits."""
    copy = site.node
    assert isinstance(copy, Copy)
    if DACE_1:
        copy = replace(copy, hints=copy.hints - {Hint.OMITTED_ELSEWHERE})
    if Hint.FROM_ZERO in copy.hints:
        return "DaCe misjudges the omitted subset"
    if refused_by_dace(graph, copy, site.scope):
        return "DaCe has no code for it"
    if found := fault(graph, copy, site.scope):
        return f"DaCe would give wrong data: {found.effect}"
    if DACE_1 and site.scope.kernel is None and not _is_plain(site):
        return "DaCe 1.0 has no reliable code for it"
    if route_of(site) and not copy.hints.isdisjoint((Hint.GUESSED_SOURCE, Hint.GUESSED_DESTINATION)):
        return "DaCe would not check that the omitted subset has the other end's size"
    return None


def _ends(site: CopySite) -> tuple[Footprint, Footprint]:
    return Footprint.of(site.src.array, site.src.access), Footprint.of(site.dst.array, site.dst.access)


def _is_one_run(src: Footprint, dst: Footprint) -> bool:
    return src.strides == dst.strides and src.dense_order() is not None


def _is_plain(site: CopySite) -> bool:
    """DaCe 1.0 walks equal extents on the host. With a device end, it needs one run, one axis or rows."""
    src, dst = _ends(site)
    if src.extents != dst.extents or src.tiled or dst.tiled:
        return False
    if route_of(site) is None or src.rank < 2:
        return True
    return _is_one_run(src, dst) or src.strides[-1] == dst.strides[-1] == ONE


def memcpy_calls(graph: Graph, site: CopySite) -> Expr | None:
    """The calls that DaCe issues for a host-level copy with a device end; None if it launches a map."""
    src, dst = _ends(site)
    if DACE_1:
        return ONE if _is_one_run(src, dst) else product(src.extents[:-2])
    assert isinstance(site.node, Copy)
    chosen = chosen_by_dace(graph, site.node, site.scope)
    if chosen is not Expansion.MemcpyCUDANDStrided:
        return None if chosen is Expansion.MappedTasklet else ONE
    strides = list(zip(src.strides, dst.strides, strict=False))
    chunk = strides.index((ONE, ONE)) if (ONE, ONE) in strides else None
    return product(extent for axis, extent in enumerate(src.extents) if axis != chunk)


def memcpy_us(site: CopySite, calls: Expr | None, profile: DeviceProfile) -> float | None:
    """The predicted time of those calls, if the sizes are known."""
    route = route_of(site)
    if route is None or calls is None or calls.value is None or not site.layout.literal:
        return None
    return microseconds(profile, route, "memcpy", measure(site.layout)._replace(calls=calls.value, deep=0))
