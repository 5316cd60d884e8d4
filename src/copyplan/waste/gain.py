"""Whether the users of a temporary may do without it, and are no slower then."""

from __future__ import annotations

from collections.abc import Sequence

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph, CopySite, End
from copyplan.implementations.policies import choose, predicted_us
from copyplan.implementations.record import Lowering, Options
from copyplan.layout.view import Dim
from copyplan.model.nodes import Copy
from copyplan.symbolic import ZERO, Expr, product
from copyplan.waste.kinds import Redirect

_BURST_BYTES = 64
"""Device memory and a host's caches move this much at a time, so shorter runs waste bandwidth."""


def shortcut_pays(first: CopySite, second: CopySite, direct: CopySite, options: Options) -> bool:
    """Whether one `direct` copy is no slower than two through a temporary."""
    if direct.empty:
        return True
    if options.capturable and not isinstance(choose(direct, options), Lowering):
        return False
    if not direct.crossing:
        # Between pinned ends, the copy engines are faster than a core, and keep the caller from waiting.
        return first.dst.on_host or not direct.src.memory is direct.dst.memory is Memory.PINNED
    if direct.layout.dense:
        return True
    times = [time for site in (direct, first, second) if (time := _time(site, options)) is not None]
    # `tuned` packs a strided transfer by itself where that is faster.
    return times[0] <= times[1] + times[2] if len(times) == 3 else options.policy == "tuned"


def _time(site: CopySite, options: Options) -> float | None:
    way = choose(site, options)
    return predicted_us(site, options, way) if isinstance(way, Lowering) and not site.empty else None


def stands_in(
    bound: BoundGraph, site: CopySite, temporary: End, redirects: Sequence[Redirect], *, packs_for_free: bool
) -> bool:
    """Whether the other end of a copy serves all users as well as the `temporary` does.

    With `packs_for_free`, the copy itself is taken to cost nothing.
    """
    other = site.dst if temporary is site.src else site.src
    if not all(_reaches(bound, each, temporary, other) for each in redirects):
        return False
    pairs = list(zip(temporary.view.dims, other.view.dims, strict=True))
    size = temporary.view.itemsize

    def dense(dim: Dim) -> bool:
        return dim.stride.value in (size, -size)

    if temporary.on_host != other.on_host and all(each.scope.kernel for each in redirects):
        return True
    if all(a.stride == b.stride for a, b in pairs):
        return True
    if any(
        dense(a) and dense(b) and (a.extent.value or _BURST_BYTES) * size >= _BURST_BYTES for a, b in pairs
    ):
        return True
    # The copy visits the scattered elements once. Users that do so too lose nothing, unless it transposes.
    transposes = any(dense(b) and not dense(a) for a, b in pairs)
    spare = product(temporary.view.extents) - sum((_elements(bound, each, site) for each in redirects), ZERO)
    return not (transposes or packs_for_free) and site.facts.proves(spare)


def _reaches(bound: BoundGraph, redirect: Redirect, temporary: End, other: End) -> bool:
    """Whether a user at host level can address `other`, and crosses the bus no more, and no worse, for it."""
    if redirect.scope.kernel:
        return True
    node = redirect.applied_to(redirect.node)
    if not isinstance(node, Copy):
        return other.on_host
    site = bound.site(node, redirect.scope)
    if site.empty or not site.crossing:
        return temporary.on_host == other.on_host or not other.on_host
    as_fast = other.memory is temporary.memory or (temporary.on_host and other.memory is Memory.PINNED)
    return as_fast and (site.layout.dense or temporary.view.dims == other.view.dims)


def _elements(bound: BoundGraph, redirect: Redirect, site: CopySite) -> Expr:
    """How many a user touches for one execution of the copy."""
    loops = bound.place(redirect.scope).loops[len(site.place.loops) :]
    return product([*(values.extent for _, values in loops), *bound.end(redirect.old).view.extents])
