"""The `write-race` warning."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from copyplan.analysis.blocks import Block, Slice, Touched, box_of, contains
from copyplan.analysis.box_index import BoxIndex
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph
from copyplan.diagnostics import Diagnostic, quoted
from copyplan.lints.witness import Use, certain, subset_text, supposing
from copyplan.model.nodes import Map, Schedule, Storage
from copyplan.model.scopes import Scope, accesses, body_accesses, starts_kernel
from copyplan.symbolic import ExprError, Facts, Range, symbol

_PER_HOST_THREAD = (Storage.CPU_ThreadLocal, Storage.Register, Storage.Default)


def write_races(bound: BoundGraph) -> Iterator[Diagnostic]:
    """Warn of an element that the first two values of a parallel map's parameter both write."""
    for node, scope in bound.live(bound.graph.body, Scope()):
        if isinstance(node, Map) and _is_parallel(node, scope) and id(node) not in bound.memory.in_turn:
            for writes in _shared_writes(bound, node, scope):
                with suppress(ExprError):
                    if finding := _race(bound, node, scope, writes):
                        yield finding


def _is_parallel(node: Map, scope: Scope) -> bool:
    if scope.kernel:
        return node.schedule is Schedule.GPU_ThreadBlock and not scope.in_thread_block
    return starts_kernel(node, scope) or node.schedule is Schedule.CPU_Multicore


def _shared_writes(bound: BoundGraph, node: Map, scope: Scope) -> Iterator[list[Use]]:
    """The writes to each array that all iterations have in common."""
    writes: dict[str, list[Use]] = defaultdict(list)
    for leaf, inner in bound.live(node.body, scope.enter(node)):
        for access, written in accesses(leaf):
            if written and not access.indices:
                writes[access.array].append(Use(leaf, inner, access))
    on_host = node.schedule is Schedule.CPU_Multicore
    inside = Counter(access.array for access, _ in body_accesses(node.body if on_host else ()))
    for name, uses in writes.items():
        array, memory = bound.graph.arrays[name], bound.memory[name]
        own = memory is Memory.PRIVATE or (memory is Memory.SHARED and not scope.kernel)
        temporary = (
            on_host
            and array.transient
            and (array.storage in _PER_HOST_THREAD or inside[name] == bound.graph.use_counts[name])
        )
        if not own and not temporary:
            yield uses


def _race(bound: BoundGraph, node: Map, scope: Scope, writes: Sequence[Use]) -> Diagnostic | None:
    place = bound.place(scope)
    facts = place.facts
    for depth, (name, values) in enumerate(bound.ranges(node), len(place.loops) + 1):
        if not _plainly_apart(name, writes):
            for first, second, block in _collisions(bound, writes, depth, name, values, facts):
                return _finding(bound, node, name, values, first, second, block)
        facts = facts.inside(name, values)
    return None


def _plainly_apart(name: str, writes: Sequence[Use]) -> bool:
    """The common case, which needs no proof: the parameter is the index of one axis in every write."""
    index = Range.at(symbol(name))
    axes = zip(*(use.access.ranges for use in writes), strict=True)
    return any(all(axis == index for axis in column) for column in axes)


def _collisions(
    bound: BoundGraph, writes: Sequence[Use], depth: int, name: str, values: Range, facts: Facts
) -> Iterator[tuple[Use, Use, Block]]:
    """A write of the first trip, one of the second, and an element that both reach."""
    twice = supposing(facts, [values.extent - 2])
    if twice is None:
        return
    index: BoxIndex[tuple[Use, Touched]] = BoxIndex()
    for use in writes:
        if one := certain(*use.below(bound, depth, {name: values.start}), twice):
            index.add(box_of(one.block), (use, one), twice)
    for use in writes:
        if other := certain(*use.below(bound, depth, {name: values.start + values.step}), twice):
            for earlier, one in index.near(box_of(other.block), twice):
                if both := supposing(twice, (), one, other):
                    common = [_common(*axes, both) for axes in zip(one.block, other.block, strict=True)]
                    if None not in common:
                        yield earlier, use, tuple(filter(None, common))


def _common(one: Slice, other: Slice, facts: Facts) -> Slice | None:
    """An index that two slices, neither of them empty, provably share."""
    for inner, outer in ((one, other), (other, one)):
        index = Slice(inner.low, inner.low)
        if contains((outer,), (index,), facts):
            return index
    return None


def _finding(
    bound: BoundGraph, node: Map, name: str, values: Range, first: Use, second: Use, element: Block
) -> Diagnostic:
    who = "" if first.node is second.node else f"{first.subject} does "
    message = (
        f"{second.subject} writes {subset_text(second.access.array, element)} at "
        f"{name} = {values.start + values.step} {'as' if who else 'and'} {who}at {name} = {values.start}, "
        f"but the iterations of map {quoted(node.name)} run in parallel"
    )
    help = (
        f"give each value of {quoted(name)} elements of its own, or move {quoted(name)} to a Sequential map"
    )
    return bound.graph.diagnostic("write-race", second.node.origin, message, help)
