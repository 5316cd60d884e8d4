"""Whether a value can still be read. Distinct arguments are taken to be apart, as in dependences.py."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from copyplan.analysis.blocks import Block, block_around, block_of
from copyplan.analysis.coverage import Coverage
from copyplan.analysis.footprints import ConflictIndex, Footprint, Footprints
from copyplan.analysis.regions import owner_of
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Access, Node, Region
from copyplan.model.scopes import Scope
from copyplan.symbolic import ExprError


class _Siblings:
    """The nodes of one body, by what they touch."""

    def __init__(self, footprints: Footprints, scope: Scope) -> None:
        self.nodes = scope.parents[-1].body if scope.parents else footprints.bound.graph.body
        self.position = {node: at for at, node in enumerate(self.nodes)}
        self.index: ConflictIndex[int] = ConflictIndex(footprints.bound.place(scope).facts)
        self.users: dict[str, list[Node]] = defaultdict(list)
        for at, node in enumerate(self.nodes):
            touched = footprints.of(node, scope)
            self.index.add(at, touched)
            for memory in {footprint.memory for footprint in touched}:
                self.users[memory].append(node)

    def after(self, node: Node, written: Footprint) -> list[Node]:
        """The later ones that may touch `written`, in order."""
        own = self.position[node]
        return [self.nodes[at] for at in sorted(self.index.conflicts([written])) if at > own]


class Liveness:
    """Answers for one graph, sharing its work between questions. A value that may be read is live."""

    def __init__(self, bound: BoundGraph) -> None:
        self._bound, self._footprints = bound, Footprints(bound)
        self._views: dict[str, set[str]] = defaultdict(set)
        for name, array in bound.graph.arrays.items():
            if array.view_of is not None:
                self._views[owner_of(bound.graph.arrays, name)].add(name)
        self._siblings: dict[tuple[Node, ...], _Siblings] = {}
        self._inputs: dict[tuple[tuple[Node, ...], str], ConflictIndex[None]] = {}

    def overwritten(self, access: Access, nodes: Sequence[Node], scope: Scope) -> bool:
        """Whether `nodes`, run in `scope`, write all of `access` before they read what it now holds."""
        try:
            region = self._footprints.of_access(access, True, scope, self._bound.place(scope))
            return region is None or self._fate(region, self._block(access, scope), nodes, scope) is True
        except ExprError:
            return False

    def is_dead(self, node: Node, access: Access, scope: Scope) -> bool:
        """Whether nothing can read what `node` writes to `access`: no later node, trip or call, no caller."""
        try:
            return self._is_dead(node, access, scope)
        except ExprError:
            return False

    def _is_dead(self, node: Node, access: Access, scope: Scope) -> bool:
        level, block = scope, self._block(access, scope)
        region = self._footprints.of_access(access, True, scope, self._bound.place(scope))
        if self._bound.graph.arrays[access.array].view_of is not None:
            return region is None
        while region is not None:
            fate = self._fate(region, block, self._body(level).after(node, region), level)
            if fate is not None:
                return fate
            if not level.parents:
                return self._dies_with_the_call(region)
            body, node, level = level, level.parents[-1], Scope(level.parents[:-1])
            region = self._footprints.of_access(access, True, scope, self._bound.place(level))
            if isinstance(node, Region):
                if node.kind != "state":  # Its order of execution is not known.
                    return False
            elif region is not None and self._inputs_of(body, region.memory).meets([region]):
                return False
            block = block_around(region.box) if region and region.box else self._whole(access.array, level)
        return True

    def _dies_with_the_call(self, region: Footprint) -> bool:
        """A transient lives in the handle, and the next call may have other symbol values."""
        array = self._bound.array(region.memory)
        if not array.transient or any(
            isinstance(node, Region) for node in self._body(Scope()).users[array.name]
        ):
            return False
        fixed = not any(span.symbols for span in region.box) and not any(s.symbols for s in array.strides)
        kept = Footprint(array.name, region.box if fixed else (), True)
        return not self._inputs_of(Scope(), array.name).meets([kept])

    def _fate(
        self, region: Footprint, block: Block | None, nodes: Sequence[Node], scope: Scope
    ) -> bool | None:
        """True if `nodes` overwrite a region first, False if they may read it first, else None."""
        if region.memory not in self._bound.graph.arrays:
            return False
        coverage, place = self._coverage(region.memory, scope), self._bound.place(scope)
        for access, inner in coverage.exposed(nodes, scope):
            read = self._footprints.of_access(access, False, inner, place)
            if read is not None and region.conflicts(read, place.facts):
                return block is not None and coverage.covers(block)
        return True if block is not None and coverage.covers(block) else None

    def _inputs_of(self, scope: Scope, memory: str) -> ConflictIndex[None]:
        """What any one trip of a body may read from before it, as seen from outside the body."""
        key = scope.parents, memory
        if key not in self._inputs:
            outside = self._bound.place(Scope(scope.parents[:-1]))
            exposed = self._coverage(memory, scope).exposed(self._body(scope).users[memory], scope)
            reads = (self._footprints.of_access(access, False, inner, outside) for access, inner in exposed)
            index: ConflictIndex[None] = ConflictIndex(outside.facts)
            index.add(None, filter(None, reads))
            self._inputs[key] = index
        return self._inputs[key]

    def _body(self, scope: Scope) -> _Siblings:
        if scope.parents not in self._siblings:
            self._siblings[scope.parents] = _Siblings(self._footprints, scope)
        return self._siblings[scope.parents]

    def _coverage(self, memory: str, scope: Scope) -> Coverage:
        bound = self._bound
        assigned = frozenset() if scope.in_state else bound.graph.signed
        facts = bound.place(scope).facts
        return Coverage(bound.array(memory), facts, bound.symbols, self._views[memory], assigned)

    def _block(self, access: Access, scope: Scope) -> Block | None:
        if self._bound.graph.arrays[access.array].view_of is not None:
            return None
        return block_of(access.subs(self._bound.symbols).ranges, self._bound.place(scope).facts)

    def _whole(self, name: str, scope: Scope) -> Block | None:
        return self._block(Access.whole(self._bound.graph.arrays[name]), scope)
