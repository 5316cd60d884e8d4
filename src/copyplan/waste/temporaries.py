"""Copies to and from temporaries that their users can do without."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from copyplan.analysis.footprints import Footprint
from copyplan.analysis.placement import Memory
from copyplan.analysis.regions import has_distinct_addresses, owner_of
from copyplan.analysis.siblings import GaveUpError
from copyplan.analysis.site import CopySite
from copyplan.model.nodes import Access, Copy, Map, Node, Schedule, Tasklet
from copyplan.model.scopes import accesses, body_accesses, starts_kernel, walk
from copyplan.symbolic import ExprError
from copyplan.waste.gain import shortcut_pays, stands_in
from copyplan.waste.in_place import works_in_place
from copyplan.waste.kinds import Bypassed, Redirect
from copyplan.waste.loops import invariant
from copyplan.waste.subsets import pairs_by_index, translated
from copyplan.waste.survey import Survey, is_movable, is_plain

_MOST_PRODUCERS = 8
_MOST_KERNEL_ACCESSES = 512
"""A redirect may add parameters to a kernel. One of this size stays far below CUDA's limit."""


def forwarded(survey: Survey, can_go: Callable[[Bypassed], bool] = lambda _: True) -> Iterator[Bypassed]:
    """The copies to a temporary whose readers can all read the source."""
    candidates = [copy for copy in survey.copies if survey.is_temporary(copy.dst) and is_plain(copy)]
    hoisted = _hoisted(survey) if candidates else set()
    # A copy that was redirected has a new source, which lets one sweep shorten a relay of any length.
    current: dict[Node, Copy | Tasklet] = {}
    for copy in candidates:
        with suppress(ExprError, GaveUpError):
            now = current.get(copy, copy)
            assert isinstance(now, Copy)
            redirects = _readers(survey, copy, now, copy in hoisted)
            if redirects and can_go(Bypassed(copy, redirects)):
                current.update((each.node, each.applied_to(each.node)) for each in redirects)
                yield Bypassed(copy, redirects)


def _hoisted(survey: Survey) -> set[Node]:
    return {node for found in invariant(survey) for node, _ in walk([found.node])}


def _readers(survey: Survey, copy: Copy, now: Copy, hoisted: bool) -> tuple[Redirect, ...]:
    bound, scope = survey.bound, survey.copies[copy]
    body, site = survey.liveness.siblings(scope), bound.site(now, scope)
    if site.empty or (region := survey.region(copy.dst, scope, written=True)) is None:
        return ()
    start = last = body.position[copy]
    redirects: list[Redirect] = []
    for at in body.after(start, region):
        if body.meets(at, region, written=True):
            break
        if (found := _redirects(survey, body.nodes[at], site, region, now.dst, now.src)) is None:
            return ()
        for each in found:
            source = survey.footprints.of_access(each.new, False, each.scope, body.place)
            written_at = at + 1 if source is None else next(body.after(start, source), at + 1)
            if written_at < at or (written_at == at and not works_in_place(bound, body.nodes[at], found)):
                return ()
        redirects += found
        last = at
    if not redirects or not survey.liveness.is_dead(body.nodes[last], copy.dst, scope):
        return ()
    reader = redirects[0].node
    if len(redirects) == 1 and isinstance(reader, Copy) and reader in body.position and not hoisted:
        direct = redirects[0].applied_to(reader)
        assert isinstance(direct, Copy)
        pays = shortcut_pays(site, bound.site(reader, scope), bound.site(direct, scope), survey.options)
    else:
        pays = pairs_by_index(site) and stands_in(bound, site, site.dst, redirects, packs_for_free=hoisted)
    return tuple(redirects) if pays else ()


def written_in_place(survey: Survey) -> Iterator[Bypassed]:
    """The copies from a temporary whose writers can all write the destination."""
    candidates = [copy for copy in survey.copies if survey.is_temporary(copy.src) and is_plain(copy)]
    # The writers that are gone, and those that do better to leave their loop.
    taken = _hoisted(survey) if candidates else set()
    for copy in candidates:
        with suppress(ExprError, GaveUpError):
            redirects = _writers(survey, copy)
            if redirects and taken.isdisjoint(each.node for each in redirects):
                taken.add(copy)
                yield Bypassed(copy, redirects)


def _writers(survey: Survey, copy: Copy) -> tuple[Redirect, ...]:
    bound, scope, site = survey.bound, survey.copies[copy], survey.site(copy)
    region, target = (survey.region(end, scope, written=True) for end in (copy.src, copy.dst))
    if region is None or target is None or site.empty or not pairs_by_index(site):
        return ()
    if not has_distinct_addresses(site.src.array, site.place.facts):
        return ()
    body = survey.liveness.siblings(scope)
    end = body.position[copy]
    untouched_since = next(body.before(end, target), -1)
    producers: list[Node] = []
    redirects: list[Redirect] = []
    for at in islice(body.before(end, region), _MOST_PRODUCERS):
        node = body.nodes[at]
        if at < untouched_since or _has_threads(node):
            return ()
        if (found := _redirects(survey, node, site, region, copy.src, copy.dst)) is None:
            return ()
        if at == untouched_since and not works_in_place(bound, node, found):
            return ()
        producers, redirects = [node, *producers], found + redirects
        if survey.liveness.defines(copy.src, producers, scope):
            dead = survey.liveness.is_dead(copy, copy.src, scope)
            pays = dead and stands_in(bound, site, site.src, redirects, packs_for_free=False)
            return tuple(redirects) if pays else ()
    return ()


def _has_threads(node: Node) -> bool:
    """The trips of a multicore map run in turn where they share a transient, but not an argument."""
    return any(isinstance(n, Map) and n.schedule is Schedule.CPU_Multicore for n, _ in walk([node]))


def _redirects(
    survey: Survey, user: Node, site: CopySite, region: Footprint, temporary: Access, other: Access
) -> list[Redirect] | None:
    """For each access of a copy's sibling to the copy's `temporary` end, that to its `other` end.

    None if one of them has no such counterpart: one through a View, or a kernel's to host memory.
    """
    found = []
    for node, scope in walk([user], site.scope):
        if starts_kernel(node, scope) and _exceeds(body_accesses([node]), _MOST_KERNEL_ACCESSES):
            return None
        for access, written in dict.fromkeys(accesses(node)):
            if access.array != temporary.array:
                if owner_of(survey.bound.graph.arrays, access.array) == temporary.array:
                    return None
                continue
            touched = survey.footprints.of_access(access, written, scope, site.place)
            if touched is None or not region.conflicts(touched, site.place.facts):
                continue
            if scope.kernel and survey.bound.memory[other.array] is not Memory.GLOBAL:
                return None
            if not (
                (is_plain(node) and is_movable(node)) or (isinstance(node, Tasklet) and node.code is not None)
            ):
                return None
            if pairs_by_index(site):
                new, order = translated(survey.bound, access, scope, temporary, other), None
            else:
                alike = isinstance(node, Copy) and survey.bound.site(node, scope).order in (None, site.order)
                new, order = other if alike and access == temporary else None, site.order
            if new is None or _is_rough(node, access):
                return None
            found.append(Redirect(node, scope, written, access, new, order))
    return found


def _exceeds(items: Iterator[object], most: int) -> bool:
    return any(True for _ in islice(items, most, None))


def _is_rough(node: Node, access: Access) -> bool:
    """Whether an access only bounds what a node of an SDFG touches."""
    connectors = (*node.inputs.items(), *node.outputs.items()) if isinstance(node, Tasklet) else ()
    return any(name.startswith(" ") and own == access for name, own in connectors)
