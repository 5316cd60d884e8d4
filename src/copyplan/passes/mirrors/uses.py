"""The accesses to one array, and which of them must share a mirror."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from copyplan.analysis.placement import Memory
from copyplan.analysis.regions import Box
from copyplan.analysis.site import BoundGraph, Place
from copyplan.checks.sides import kernel_can_reach
from copyplan.model.nodes import Access, Copy, Map, Node, Region, Schedule, Side, Tasklet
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
    node: Copy | Tasklet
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
        if isinstance(node, Copy | Tasklet)
        for access, written in accesses(node)
    )
    for number, (sibling, node, inner, access, written) in enumerate(found):
        if array not in (None, access.array):
            continue
        place, end = bound.place(inner), bound.end(access)
        if not _may_happen(node, place):
            continue
        if inner.kernel:
            refused, movable = not kernel_can_reach(end, inner, written=written), end.on_host
        elif isinstance(node, Tasklet):
            refused = movable = end.memory is Memory.GLOBAL
        else:
            # Between kernels, a copy with a host array is better left alone, with the mirror inside its loop.
            worthwhile = end.memory.side is Side.DEVICE or any(map(is_multicore, inner.parents))
            refused, movable = False, worthwhile and node.implementation is None
        yield Use(number, sibling, node, access, written, place, refused, movable)


def _may_happen(node: Copy | Tasklet, place: Place) -> bool:
    """Where nothing runs the facts prove any bound, and the loops further in are not even known."""
    extents = [axis.extent for axis in node.src.ranges + node.dst.ranges] if isinstance(node, Copy) else []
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


def map_leaves(body: Sequence[Node], change: Callable[[Copy | Tasklet], Node]) -> tuple[Node, ...]:
    """Replace every copy and tasklet, in program order."""
    return tuple(
        replace(node, body=map_leaves(node.body, change)) if isinstance(node, Map | Region) else change(node)
        for node in body
    )


def with_accesses(node: Copy | Tasklet, new: Iterator[Access]) -> Node:
    """`node` with its accesses taken from `new`, in the order of `accesses`."""
    if isinstance(node, Copy):
        return replace(node, src=next(new), dst=next(new))
    inputs, outputs = ({name: next(new) for name in sorted(side)} for side in (node.inputs, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)
