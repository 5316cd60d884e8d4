"""Whether a `CPU_Multicore` map may run on threads, which share out the values of its first parameter."""

from __future__ import annotations

from collections import Counter

from copyplan.analysis.coverage import self_contained
from copyplan.analysis.dependences import carried_arrays
from copyplan.analysis.placement import local_bytes
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Map, Schedule, Transfer
from copyplan.model.scopes import Scope, accesses, body_accesses

_STACK_BYTES = 64 * 1024


def thread_private_arrays(bound: BoundGraph, node: Map, scope: Scope) -> list[str] | None:
    """The temporaries that each thread needs its own of; None if the iterations must run in turn."""
    if not _takes_threads(node, scope):
        return None
    first, transients = next(iter(node.ranges)), set()
    for leaf, inner in bound.live(node.body, scope.enter(node)):
        if isinstance(leaf, Transfer) and bound.site(leaf, inner).empty:
            continue
        for access, written in accesses(leaf):
            if written and bound.graph.arrays[access.array].transient:
                transients.add(access.array)
            elif written and first not in bound.end(access).view.offset.symbols:
                # The map promises independent iterations, but plainly all of them write one place.
                return None
    private = sorted(transients & carried_arrays(bound, node, scope, [first])) if transients else []
    uses, stack = Counter(access.array for access, _ in body_accesses(node.body)), 0
    for name in private:
        size = local_bytes(bound.array(name))
        local = uses[name] == bound.graph.use_counts[name]
        if size is None or not local or not self_contained(bound.graph.arrays[name], node):
            return None
        stack += size
    return private if stack <= _STACK_BYTES else None


def _takes_threads(node: Map, scope: Scope) -> bool:
    """Only the outermost multicore map does."""
    multicore = [
        m for m in (*scope.parents, node) if isinstance(m, Map) and m.schedule is Schedule.CPU_Multicore
    ]
    return bool(node.ranges and multicore) and multicore[0] is node
