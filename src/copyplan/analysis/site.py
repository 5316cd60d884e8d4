"""A node in its surroundings: everything that checks and implementations may ask about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from copyplan.analysis.placement import Memory, place_arrays
from copyplan.diagnostics import quoted
from copyplan.layout import CopyLayout, View, pair
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access, Array, Copy, Map, Node, Order, Side
from copyplan.model.scopes import Scope, walk
from copyplan.symbolic import Expr, Facts, Range

_ON_HOST = frozenset(memory for memory in Memory if memory.side is Side.HOST)


class End(NamedTuple):
    """An access, with bound symbols replaced. The view keeps the axes that the subset was written with."""

    array: Array
    access: Access
    memory: Memory
    view: View

    @property
    def on_host(self) -> bool:
        """Whether this is host memory."""
        return self.memory in _ON_HOST

    @property
    def label(self) -> str:
        """The array and its storage, for messages."""
        return f"{quoted(self.array.name)} ({self.array.storage})"


@dataclass(frozen=True, eq=False)
class Place:
    """A scope with bound symbols replaced, and what is known inside it.

    Attributes:
        dead: Whether an enclosing map provably has no iterations.
    """

    scope: Scope
    loops: tuple[tuple[str, Range], ...]
    facts: Facts
    dead: bool = False


@dataclass(frozen=True, eq=False)
class CopySite:
    """A copy node, ready for checks and selection."""

    node: Copy
    place: Place
    src: End
    dst: End

    @property
    def scope(self) -> Scope:
        """The enclosing maps and regions."""
        return self.place.scope

    @property
    def order(self) -> Order | None:
        """The order in which elements pair by position, or None if they pair by logical index."""
        same_rank = len(self.src.view.dims) == len(self.dst.view.dims)
        return self.node.reshape or (None if same_rank else "C")

    @cached_property
    def extents(self) -> tuple[Expr, ...]:
        """The extents of both ends."""
        return self.src.view.extents + self.dst.view.extents

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols of both subsets, and of their arrays' shapes and strides."""
        sizes = (e.symbols for end in (self.src, self.dst) for e in (*end.array.shape, *end.array.strides))
        return self.src.access.symbols.union(self.dst.access.symbols, *sizes)

    @cached_property
    def empty(self) -> bool:
        """Whether provably no element moves."""
        if self.place.dead or any(self.place.facts.proves(-extent) for extent in self.extents):
            return True
        return bool(self.facts.conflict)

    @cached_property
    def facts(self) -> Facts:
        """What is known whenever the copy moves anything."""
        return self.place.facts.assuming(extent - 1 for extent in self.extents)

    @cached_property
    def layout(self) -> CopyLayout:
        """The normal form. Only a copy that is not `empty` has one."""
        return pair(self.src.view, self.dst.view, self.order, self.facts)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The symbols and map parameters that decide where the ends lie, sorted."""
        exprs = (*self.src.view.expressions(), *self.dst.view.expressions())
        return tuple(sorted(frozenset().union(*(expr.symbols for expr in exprs))))

    @property
    def crossing(self) -> bool:
        """Whether the ends are on different sides of the bus."""
        return self.src.on_host != self.dst.on_host

    @property
    def host_end(self) -> End:
        """The host end of a crossing copy."""
        return self.src if self.src.on_host else self.dst


class BoundGraph:
    """A graph seen with some symbols bound. The graph itself stays as it was written."""

    def __init__(self, graph: GraphData, symbols: Mapping[str, int]) -> None:
        self.graph = graph
        self.symbols = symbols
        self.memory = place_arrays(graph, symbols)
        self._arrays: dict[str, Array] = {}
        self._places: dict[tuple[int, ...], Place] = {}

    def with_graph(self, graph: GraphData) -> BoundGraph:
        """Another body over the same arrays, each of which stays in the memory where this graph has it."""
        other = object.__new__(BoundGraph)
        other.graph, other.symbols, other.memory = graph, self.symbols, self.memory
        other._arrays, other._places = self._arrays, {}
        return other

    def array(self, name: str) -> Array:
        """An array with its shape and strides bound."""
        if name not in self._arrays:
            array = self.graph.arrays[name]
            if self.symbols:
                shape, strides = (
                    tuple(e.subs(self.symbols) for e in part) for part in (array.shape, array.strides)
                )
                array = replace(array, shape=shape, strides=strides)
            self._arrays[name] = array
        return self._arrays[name]

    def end(self, access: Access) -> End:
        """Resolve an access."""
        written = self.graph.arrays[access.array]
        view = View.of(written.dtype.itemsize, written.strides, access.ranges).subs(self.symbols)
        bound = access.subs(self.symbols) if self.symbols else access
        return End(self.array(access.array), bound, self.memory[access.array], view)

    def place(self, scope: Scope) -> Place:
        """Resolve a scope."""
        key = tuple(map(id, scope.parents))
        if key not in self._places:
            self._places[key] = self._inner_place(scope) if key else self._top_place(scope)
        return self._places[key]

    def site(self, node: Copy, scope: Scope) -> CopySite:
        """Resolve a copy."""
        place = self.place(scope)
        # Where nothing runs, the bound values may make a subset undefined.
        ends = self.as_written if place.dead else self
        return CopySite(node, place, ends.end(node.src), ends.end(node.dst))

    @cached_property
    def as_written(self) -> BoundGraph:
        """The same graph with no symbol bound."""
        return BoundGraph(self.graph, {}) if self.symbols else self

    def live(self, body: Sequence[Node], scope: Scope) -> Iterator[tuple[Node, Scope]]:
        """Every node at any depth, but for maps without iterations and what they hold."""
        for node, inner in walk(body, scope):
            if self.runs(node, inner):
                yield node, inner

    def runs(self, node: Node, scope: Scope) -> bool:
        """False for a map that provably has no iterations, and for a node in one."""
        return not self.place(scope.enter(node) if isinstance(node, Map) else scope).dead

    def detached(self, site: CopySite) -> CopySite:
        """`site` compiled by itself: the parameters of its maps may then have any value.

        An entry point can check only assumptions about the symbols that it takes, so no others count.
        """
        assumed = self.place(Scope()).facts.known
        if site.place.dead or not (site.place.loops or assumed):
            return site
        if site.scope.kernel is None:
            taken = site.symbols
            assumed = tuple(fact for fact in assumed if fact.symbols <= taken)
        return replace(site, place=Place(site.scope, (), Facts(site.place.facts.signed, assumed)))

    def ranges(self, node: Map) -> tuple[tuple[str, Range], ...]:
        """A map's parameters with their ranges bound."""
        return tuple((name, values.subs(self.symbols)) for name, values in node.ranges.items())

    def _top_place(self, scope: Scope) -> Place:
        assumed = (e.subs(self.symbols) for fact in self.graph.assumptions for e in fact.nonnegative)
        return Place(scope, (), Facts(self.graph.signed).assuming(assumed))

    def _inner_place(self, scope: Scope) -> Place:
        *outside, parent = scope.parents
        place = replace(self.place(Scope(tuple(outside))), scope=scope)
        for name, values in parent.ranges.items() if isinstance(parent, Map) else ():
            if not place.dead:
                place = inside(place, name, values.subs(self.symbols))
        return place


def inside(place: Place, name: str, values: Range) -> Place:
    """`place` within one more loop."""
    # A zero step is an error, not an empty range.
    facts = place.facts.inside(name, values)
    dead = place.dead or (values.step != 0 and (place.facts.proves(-values.extent) or bool(facts.conflict)))
    return Place(place.scope, (*place.loops, (name, values)), facts, dead)
