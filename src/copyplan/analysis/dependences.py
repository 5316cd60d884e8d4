"""Which nodes, and which trips of a map, depend on each other. What cannot be proved independent depends.

Every answer rests on `accesses`, and takes distinct arguments to be apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations, product
from typing import TYPE_CHECKING, NamedTuple

from copyplan.analysis.footprints import ConflictIndex, Footprint, Footprints
from copyplan.analysis.regions import owner_of
from copyplan.analysis.site import BoundGraph, Place, inside
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access, Map, Node
from copyplan.model.scopes import Scope, accesses, body_accesses, walk
from copyplan.symbolic import ExprError, Range, symbol

if TYPE_CHECKING:
    import networkx

# No file can spell this name.
_TRIPS_BETWEEN = symbol("trips between")


class ArgumentsApart(NamedTuple):
    """That each `written` argument shares no memory with another one, written or only `read`.

    Those of them in `aligned` also start at a multiple of their dtype's alignment.
    """

    written: tuple[str, ...]
    read: tuple[str, ...]
    aligned: frozenset[str] = frozenset()

    def separates(self, one: str, other: str) -> bool:
        """Whether it says so of these two."""
        names = {one, other}
        return names <= {*self.written, *self.read} and not names.isdisjoint(self.written)

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The same pair by pair, which is quadratic."""
        yield from combinations(self.written, 2)
        yield from product(self.written, self.read)


def assumed_apart(graph: GraphData, nodes: Sequence[Node]) -> ArgumentsApart | None:
    """What a call must satisfy for the answers about `nodes` to hold; None if they always do."""
    written: dict[str, bool] = {}
    for access, writes in body_accesses(nodes):
        name = owner_of(graph.arrays, access.array)
        if name in graph.arrays and not graph.arrays[name].transient:
            written[name] = writes or written.get(name, False)
    if len(written) < 2 or not any(written.values()):
        return None
    names = sorted(written)
    return ArgumentsApart(tuple(n for n in names if written[n]), tuple(n for n in names if not written[n]))


def may_conflict(bound: BoundGraph, first: Node, second: Node, scope: Scope) -> bool:
    """Whether two siblings may touch one element that either writes, in one trip of the maps around them."""
    footprints = Footprints(bound)
    index: ConflictIndex[None] = ConflictIndex(bound.place(scope).facts)
    index.add(None, footprints.of(first, scope))
    return index.meets(footprints.of(second, scope))


def independent_trips(bound: BoundGraph, node: Map, scope: Scope) -> bool:
    """Whether provably no trip of a map touches an element that another writes."""
    return not carried_arrays(bound, node, scope)


def carried_arrays(
    bound: BoundGraph, node: Map, scope: Scope, parameters: Collection[str] | None = None
) -> set[str]:
    """The arrays through which trips of a map may depend on each other. A view counts as its owner.

    With `parameters`, only trips that differ in one of those are compared.
    """
    uses: dict[str, list[_Use]] = defaultdict(list)
    for leaf, inner in walk([node], scope):
        for access, written in accesses(leaf):
            uses[owner_of(bound.graph.arrays, access.array)].append(_Use(access, written, inner))
    trips = _Trips(bound, node, scope, node.ranges if parameters is None else parameters)
    return {name for name, own in uses.items() if any(use.written for use in own) and not trips.separate(own)}


class _Use(NamedTuple):
    access: Access
    written: bool
    scope: Scope


class _Trips:
    """Proves the trips of one map apart.

    It looks for a parameter whose values touch different elements whatever the others are. What remains
    is trips that agree in it, so it is fixed, and the search goes on among the others.
    """

    def __init__(self, bound: BoundGraph, node: Map, scope: Scope, parameters: Collection[str]) -> None:
        self.bound, self.node, self.scope, self.parameters = bound, node, scope, parameters
        self.footprints = Footprints(bound)

    def separate(self, uses: Sequence[_Use]) -> bool:
        """Whether no two trips conflict in `uses`."""
        try:
            place = self.bound.place(self.scope)
            if place.dead or self.bound.place(self.scope.enter(self.node)).dead:
                return True
            free = dict(self.bound.ranges(self.node))
            while any(name in self.parameters for name in free):
                ready = (loop for loop in free.items() if loop[1].symbols.isdisjoint(free))
                found = next((loop for loop in ready if self._tells_apart(*loop, place, uses)), None)
                if found is None:
                    return False
                place = inside(place, *found)
                del free[found[0]]
        except ExprError:
            return False
        return True

    def _tells_apart(self, name: str, values: Range, outer: Place, uses: Iterable[_Use]) -> bool:
        if values.step != 0 and outer.facts.proves(1 - values.extent):
            return True
        place, step = inside(outer, name, values), values.step
        later = symbol(name) + step * (1 + _TRIPS_BETWEEN)
        facts = place.facts
        # A step of zero is refused before anything runs.
        if facts.proves(step):
            facts = facts.assuming([step - 1, values.stop - 1 - later])
        elif facts.proves(-step):
            facts = facts.assuming([-step - 1, later - values.stop - 1])
        found = (self.footprints.of_access(*use, place) for use in uses)
        touched: list[Footprint] = [footprint for footprint in dict.fromkeys(found) if footprint]
        index: ConflictIndex[None] = ConflictIndex(facts)
        index.add(None, touched)
        return not index.meets([footprint.subs({name: later}) for footprint in touched])


def build_dependences(graph: GraphData) -> networkx.DiGraph:
    """The graph that `Graph.dependences` documents."""
    import networkx

    bound = BoundGraph(graph, {})
    footprints, top = Footprints(bound), bound.place(Scope())
    index: ConflictIndex[int] = ConflictIndex(top.facts)
    paths: list[tuple[Node, ...]] = []
    dependences = networkx.DiGraph(name=graph.name)
    for node, scope in walk(graph.body):
        dependences.add_node(node, scope=scope)
        found = (footprints.of_access(access, written, scope, top) for access, written in accesses(node))
        touched, path = [footprint for footprint in found if footprint], (*scope.parents, node)
        for earlier in sorted(index.conflicts(touched)):
            shared = sum(one is other for one, other in zip(paths[earlier], path, strict=False))
            dependences.add_edges_from(product(paths[earlier][shared:], path[shared:]))
        index.add(len(paths), touched)
        paths.append(path)
    return networkx.freeze(dependences)
