"""Whether a value can still be read. Distinct arguments are taken to be apart, as in dependences.py."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property

from copyplan.analysis.blocks import Block, block_around, block_of
from copyplan.analysis.coverage import Coverage
from copyplan.analysis.footprints import ConflictIndex, Footprint, Footprints
from copyplan.analysis.regions import owner_of
from copyplan.analysis.siblings import GaveUpError, Siblings
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Access, Node, Region
from copyplan.model.scopes import Scope, body_accesses
from copyplan.symbolic import ExprError


class Liveness:
    """Answers for one graph, sharing its work between questions. A value that may be read is live.

    Args:
        footprints: The graph's, where the caller has them.
        next_call: That of the graph which a later call may run on the same transients; by default this one.
    """

    def __init__(
        self, bound: BoundGraph, footprints: Footprints | None = None, next_call: Liveness | None = None
    ) -> None:
        self._bound, self._footprints, self._next_call = (
            bound,
            footprints or Footprints(bound),
            next_call or self,
        )
        self._views: dict[str, set[str]] = defaultdict(set)
        for name, array in bound.graph.arrays.items():
            if array.view_of is not None:
                self._views[owner_of(bound.graph.arrays, name)].add(name)
        self._siblings: dict[tuple[Node, ...], Siblings] = {}
        self._inputs: dict[tuple[tuple[Node, ...], str], ConflictIndex[None]] = {}

    def overwritten(self, access: Access, nodes: Sequence[Node], scope: Scope) -> bool:
        """Whether `nodes`, run in `scope`, write all of `access` before they read what it now holds."""
        try:
            region = self._footprints.of_access(access, True, scope, self._bound.place(scope))
            return region is None or self._fate(region, self._block(access, scope), nodes, scope) is True
        except ExprError:
            return False

    def is_dead(self, node: Node, access: Access, scope: Scope, dead: Container[Node] = ()) -> bool:
        """Whether nothing can read what `access` holds after `node`: no later node, trip or call, no caller.

        What the `dead` nodes read need not count.
        """
        try:
            return self._is_dead(node, access, scope, dead)
        except (ExprError, GaveUpError):
            return False

    def defines(self, access: Access, nodes: Sequence[Node], scope: Scope) -> bool:
        """Whether `nodes` write all of `access`, and read nothing of its array but what they wrote."""
        coverage, block = self._coverage(access.array, scope), self._block(access, scope)
        return block is not None and not any(coverage.exposed(nodes, scope)) and coverage.covers(block)

    def siblings(self, scope: Scope) -> Siblings:
        """The nodes of a scope."""
        if scope.parents not in self._siblings:
            self._siblings[scope.parents] = Siblings(self._footprints, scope)
        return self._siblings[scope.parents]

    def _is_dead(self, node: Node, access: Access, scope: Scope, dead: Container[Node]) -> bool:
        level, block = scope, self._block(access, scope)
        region = self._footprints.of_access(access, True, scope, self._bound.place(scope))
        if self._bound.graph.arrays[access.array].view_of is not None:
            return region is None
        while region is not None:
            body = self.siblings(level)
            later = (body.nodes[at] for at in body.after(body.position[node], region))
            fate = self._fate(region, block, later, level, dead)
            if fate is not None:
                return fate
            if not level.parents:
                return self._next_call._dies_with_the_call(region)
            node, level = level.parents[-1], Scope(level.parents[:-1])
            region = self._footprints.of_access(access, True, scope, self._bound.place(level))
            if isinstance(node, Region) and node.kind != "state" and not self._bound.graph.complete:
                return False  # Its order of execution is not known.
            repeats = not isinstance(node, Region) or node.kind == "loop"
            if repeats and region is not None and self._inputs_of(body.scope, region.memory).meets([region]):
                return False
            block = block_around(region.box) if region and region.box else self._whole(access.array, level)
        return True

    def _dies_with_the_call(self, region: Footprint) -> bool:
        """A transient lives in the handle, and the next call may have other symbol values."""
        array = self._bound.array(region.memory)
        if not array.transient or array.name in self._used_in_regions:
            return False
        fixed = not any(span.symbols for span in region.box) and not any(s.symbols for s in array.strides)
        kept = Footprint(array.name, region.box if fixed else (), True)
        return not self._inputs_of(Scope(), array.name).meets([kept])

    @cached_property
    def _used_in_regions(self) -> set[str]:
        graph = self._bound.graph
        regions = [node for node in graph.body if isinstance(node, Region) and not graph.complete]
        return {owner_of(graph.arrays, access.array) for access, _ in body_accesses(regions)}

    def _fate(
        self,
        region: Footprint,
        block: Block | None,
        nodes: Iterable[Node],
        scope: Scope,
        dead: Container[Node] = (),
    ) -> bool | None:
        """True if `nodes` overwrite a region first, False if they may read it first, else None."""
        if region.memory not in self._bound.graph.arrays:
            return False
        coverage, place = self._coverage(region.memory, scope), self._bound.place(scope)
        count = 0
        for count, node in enumerate(nodes, 1):
            for access, inner in coverage.exposed([node], scope):
                read = None if node in dead else self._footprints.of_access(access, False, inner, place)
                if read is not None and region.conflicts(read, place.facts):
                    return block is not None and coverage.covers(block)
            # The test takes longer with each node, so it is made ever more rarely.
            if count.bit_count() == 1 and block is not None and coverage.covers(block):
                return True
        return True if count and block is not None and coverage.covers(block) else None

    def _inputs_of(self, scope: Scope, memory: str) -> ConflictIndex[None]:
        """What any one trip of a body may read from before it, as seen from outside the body."""
        key = scope.parents, memory
        if key not in self._inputs:
            outside = self._bound.place(Scope(scope.parents[:-1]))
            body = self.siblings(scope)
            exposed = self._coverage(memory, scope).exposed(
                [body.nodes[at] for at in body.users(memory)], scope
            )
            reads = (self._footprints.of_access(access, False, inner, outside) for access, inner in exposed)
            index: ConflictIndex[None] = ConflictIndex(outside.facts)
            index.add(None, filter(None, dict.fromkeys(reads)))
            self._inputs[key] = index
        return self._inputs[key]

    def _coverage(self, memory: str, scope: Scope) -> Coverage:
        bound = self._bound
        assigned = frozenset() if scope.in_state else bound.graph.unlisted
        facts = bound.place(scope).facts
        views, skipping = self._views[memory], bound.checked_as_used
        return Coverage(bound.array(memory), facts, bound.symbols, views, assigned, skipping)

    def _block(self, access: Access, scope: Scope) -> Block | None:
        if self._bound.graph.arrays[access.array].view_of is not None:
            return None
        return block_of(access.subs(self._bound.symbols).ranges, self._bound.place(scope).facts)

    def _whole(self, name: str, scope: Scope) -> Block | None:
        return self._block(Access.whole(self._bound.graph.arrays[name]), scope)
