"""The accesses to one array, and which of them must share a mirror."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from copyplan.analysis.placement import Memory
from copyplan.analysis.regions import Box
from copyplan.analysis.site import BoundGraph, Place
from copyplan.checks.sides import kernel_can_reach
from copyplan.model.nodes import Access, Copy, Fill, Leaf, Map, Node, Region, Schedule, Side, Tasklet
from copyplan.model.scopes import Scope, accesses, walk
from copyplan.passes.mirrors.regions import Regions


@dataclass(frozen=True, eq=False)
class Use:
    """One access in a run of sibling nodes.

    Attributes:
        number: Its place among all the run's accesses, in the order of `body_accesses`.
        sibling: The index of the run's node that holds it.
        refused: Whether its side cannot address the array.
        movable: Whether it may use a mirror in place of the array.
    """

    number: int
    sibling: int
    node: Leaf
    access: Access
    written: bool
    place: Place
    refused: bool
    movable: bool


def is_multicore(node: Node) -> bool:
    """Whether a node is a map whose iterations may run on several host threads."""
    return isinstance(node, Map) and node.schedule is Schedule.CPU_Multicore


def find_uses(
    bound: BoundGraph, run: Sequence[Node], scope: Scope, array: str | None = None
) -> Iterator[Use]:
    """The accesses to `array`, or to any array, leaving out those that provably never happen."""
    found = (
        (sibling, node, inner, access, written)
        for sibling, top in enumerate(run)
        for node, inner in walk([top], scope)
        if isinstance(node, Leaf)
        for access, written in accesses(node)
    )
    for number, (sibling, node, inner, access, written) in enumerate(found):
        if array not in (None, access.array):
            continue
        # An index array may be a mirror already, which `bound` does not know.
        place, end = bound.place(inner), bound.end(access._replace(indices=None))
        if not _may_happen(node, place):
            continue
        if inner.kernel:
            movable = end.on_host
            refused = movable if access.indices else not kernel_can_reach(end, inner, written=written)
        elif isinstance(node, Tasklet):
            refused = movable = end.memory is Memory.GLOBAL
        else:
            # Between kernels, a copy with a host array is better left alone, with the mirror inside its loop.
            worthwhile = end.memory.side is Side.DEVICE or any(map(is_multicore, inner.parents))
            refused, movable = False, worthwhile and node.implementation is None
        yield Use(number, sibling, node, access, written, place, refused, movable)


def _may_happen(node: Leaf, place: Place) -> bool:
    """Where nothing runs the facts prove any bound, and the loops further in are not even known."""
    ends = () if isinstance(node, Tasklet) else accesses(node)
    extents = [axis.extent for access, _ in ends for axis in access.ranges]
    if place.dead or any(place.facts.proves(-extent) for extent in extents):
        return False
    return not (extents and place.facts.assuming(extent - 1 for extent in extents).conflict)


class Group(NamedTuple):
    """Uses that see one version of the array, the box around them, and what holds for any of them."""

    uses: tuple[Use, ...]
    box: Box
    written: bool
    refused: bool


def group_uses(uses: Sequence[Use], regions: Regions, *, distinct: bool) -> list[Group]:
    """Join the uses that may meet a write, and the refused ones that lie close together.

    Without `distinct`, two indices may be one address, and any use may meet any other.
    """

    def belong_together(one: Group, other: Group) -> bool:
        if (one.written or other.written) and not (distinct and regions.apart(one.box, other.box)):
            return True
        return one.refused and other.refused and regions.close(one.box, other.box)

    groups: list[Group] = []
    for use in uses:
        group = Group((use,), regions.touched(use.access, use.place), use.written, use.refused)
        while other := next((other for other in groups if belong_together(group, other)), None):
            groups.remove(other)
            box = regions.union(other.box, group.box)
            group = Group(
                other.uses + group.uses, box, other.written or group.written, other.refused or group.refused
            )
        groups.append(group)
    return groups


def map_leaves(body: Sequence[Node], change: Callable[[Leaf], Node]) -> tuple[Node, ...]:
    """Replace every leaf, in program order."""
    return tuple(
        replace(node, body=map_leaves(node.body, change)) if isinstance(node, Map | Region) else change(node)
        for node in body
    )


def with_accesses(node: Leaf, new: Iterator[Access]) -> Node:
    """`node` with its accesses taken from `new`, in the order of `accesses`."""
    if isinstance(node, Copy):
        src = _indexed_like(node.src, next(new), new)
        entries = [next(new)] if node.dst.indices else []
        return replace(node, src=src, dst=_indexed_like(node.dst, next(new), iter(entries)))
    if isinstance(node, Fill):
        entries = [next(new)] if node.dst.indices else []
        return replace(node, dst=_indexed_like(node.dst, next(new), iter(entries)))
    inputs, outputs = ({name: next(new) for name in sorted(side)} for side in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)


def _indexed_like(old: Access, new: Access, entries: Iterator[Access]) -> Access:
    """A mirror holds all of an indexed axis, so the indices stay right."""
    return new._replace(indices=old.indices and old.indices._replace(entries=next(entries)))
