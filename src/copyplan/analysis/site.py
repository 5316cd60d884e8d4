"""A node in its surroundings: everything that checks and implementations may ask about it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from copyplan.analysis.placement import Memory, place_arrays
from copyplan.diagnostics import quoted
from copyplan.layout import CopyLayout, View, pair
from copyplan.layout.view import Dim
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access, Array, Copy, Fill, Map, Node, Order, Side, Transfer
from copyplan.model.scopes import Scope, body_accesses, walk
from copyplan.model.values import value_bytes, value_text
from copyplan.symbolic import ONE, ZERO, Expr, Facts, Range, symbol

_ON_HOST = frozenset(memory for memory in Memory if memory.side is Side.HOST)

SRC_ENTRY, DST_ENTRY = "source entry", "destination entry"
"""Symbols that no file can spell. In a layout they are the strides of the axes that index arrays give.

So the algebra carries such an axis like any other, and merges it with none. In an offset, the symbol's
coefficient is the position in the index array, and the rest is the offset at index 0.
"""


class End(NamedTuple):
    """An access, with bound symbols replaced. The view keeps the axes that the subset was written with.

    With `indices`, the entries of its index array, the view holds all that they may reach.
    """

    array: Array
    access: Access
    memory: Memory
    view: View
    indices: End | None = None

    @property
    def indexed_axis(self) -> Dim:
        """The extent and the stride in bytes of the axis that the index array selects from."""
        assert self.access.indices is not None
        axis = self.access.indices.axis
        return Dim(self.array.shape[axis], self.array.strides[axis] * self.array.dtype.itemsize)

    @property
    def slab(self) -> View:
        """The elements at index 0 of that axis."""
        assert self.access.indices is not None
        axis = self.access.indices.axis
        ranges = [Range.at(0) if at == axis else part for at, part in enumerate(self.access.ranges)]
        return View.of(self.view.itemsize, self.array.strides, ranges)

    @property
    def entries(self) -> Dim:
        """The number of the index array's entries, and their stride in bytes."""
        assert self.indices is not None
        return self.indices.view.dims[0] if self.indices.view.dims else Dim(ONE, ZERO)

    @property
    def parameters(self) -> frozenset[str]:
        """The symbols that decide where its elements lie. A view leaves out an indexed axis of extent 1."""
        exprs = (*self.view.expressions(), *(self.indexed_axis if self.indices else ()))
        return frozenset().union(*(expr.symbols for expr in exprs))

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
    """A copy or fill, ready for checks and selection. A fill's `src` is its `dst`, and is not read.

    Attributes:
        views: The elements that pair: the source's in the order of `axes`, and an index array's axis with
            its number of entries, at the stride `SRC_ENTRY` or `DST_ENTRY`.
    """

    node: Transfer
    place: Place
    src: End
    dst: End
    views: tuple[View, View]

    @property
    def subject(self) -> str:
        """The node, for messages."""
        return f"{'fill' if isinstance(self.node, Fill) else 'copy'} {quoted(self.node.name)}"

    @property
    def fill(self) -> bytes | None:
        """The element that a legal fill writes; None for a copy."""
        return value_bytes(self.node.value, self.dst.array.dtype) if isinstance(self.node, Fill) else None

    @property
    def converts(self) -> bool:
        """Whether the ends have different dtypes, and may."""
        node = self.node
        return isinstance(node, Copy) and node.convert and self.src.array.dtype != self.dst.array.dtype

    @property
    def indexed(self) -> bool:
        """Whether an end has an index array."""
        return bool(self.src.indices or self.dst.indices)

    @property
    def changes(self) -> list[str]:
        """In words, what it does beside moving elements to where the subsets say."""
        node, dtypes = self.node, (self.src.array.dtype.name, self.dst.array.dtype.name)
        if isinstance(node, Fill):
            return [f"fill with {value_text(node.value)}"]
        return [f"axes {node.axes}"] * bool(node.axes) + [" to ".join(dtypes)] * self.converts

    @property
    def plain(self) -> bool:
        """Whether it is a copy of unchanged bytes, whose addresses `layout` gives in full."""
        return isinstance(self.node, Copy) and not (self.converts or self.indexed)

    @property
    def ends(self) -> list[tuple[End, bool]]:
        """All that it may touch, in the order of `accesses`, each with whether it is written."""
        own = (self.dst,) if isinstance(self.node, Fill) else (self.src, self.dst)
        read = (*own[:-1], *(end.indices for end in own if end.indices))
        return [*((end, False) for end in read), (self.dst, True)]

    @property
    def scope(self) -> Scope:
        """The enclosing maps and regions."""
        return self.place.scope

    @property
    def order(self) -> Order | None:
        """The order in which elements pair by position, or None if they pair by logical index."""
        if isinstance(self.node, Copy) and self.node.reshape:
            return self.node.reshape
        return None if len(self.views[0].dims) == len(self.views[1].dims) else "C"

    @cached_property
    def extents(self) -> tuple[Expr, ...]:
        """The extents of both ends."""
        return self.views[0].extents + self.views[1].extents

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols of both subsets, and of their arrays' shapes and strides."""
        sizes = (e.symbols for end, _ in self.ends for e in (*end.array.shape, *end.array.strides))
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
        return pair(*self.views, self.order, self.facts, elementwise=self.converts)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The symbols and map parameters that decide where the ends lie, sorted."""
        return tuple(sorted({name for end, _ in self.ends for name in end.parameters}))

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
        self.footprints: dict[Hashable, Any] = {}
        """What footprints.py has worked out, which holds for every body over these arrays."""

    def with_graph(self, graph: GraphData) -> BoundGraph:
        """Another body over the same arrays, each of which stays in the memory where this graph has it.

        Their strides may differ.
        """
        other = object.__new__(BoundGraph)
        other.graph, other.symbols, other.memory = graph, self.symbols, self.memory
        same = graph.arrays is self.graph.arrays
        other._arrays, other.footprints = (self._arrays, self.footprints) if same else ({}, {})
        other._places = {}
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
        indices = self.end(access.indices.entries) if access.indices else None
        return End(self.array(access.array), bound, self.memory[access.array], view, indices)

    def _paired(self, end: End, access: Access, entry: str, axes: Sequence[int] | None = None) -> View:
        """One of `CopySite.views`."""
        if axes is None and access.indices is None:
            return end.view
        written = self.graph.arrays[access.array]
        itemsize, parts = written.dtype.itemsize, []
        for axis in axes or range(len(access.ranges)):
            if access.indices and end.indices and axis == access.indices.axis:
                parts += [Dim(dim.extent, symbol(entry)) for dim in end.indices.view.dims]
            else:
                parts += (
                    View.of(itemsize, [written.strides[axis]], [access.ranges[axis]]).subs(self.symbols).dims
                )
        return end.view._replace(dims=tuple(parts))

    def place(self, scope: Scope) -> Place:
        """Resolve a scope."""
        key = tuple(map(id, scope.parents))
        if key not in self._places:
            self._places[key] = self._inner_place(scope) if key else self._top_place(scope)
        return self._places[key]

    def site(self, node: Transfer, scope: Scope) -> CopySite:
        """Resolve a copy or fill."""
        place = self.place(scope)
        # Where nothing runs, the bound values may make a subset undefined.
        ends = self.as_written if place.dead else self
        dst = ends.end(node.dst)
        written = ends._paired(dst, node.dst, DST_ENTRY)
        if isinstance(node, Fill):
            return CopySite(node, place, dst, dst, (written, written))
        src = ends.end(node.src)
        return CopySite(node, place, src, dst, (ends._paired(src, node.src, SRC_ENTRY, node.axes), written))

    @cached_property
    def as_written(self) -> BoundGraph:
        """The same graph with no symbol bound."""
        return BoundGraph(self.graph, {}) if self.symbols else self

    @cached_property
    def checked_as_used(self) -> frozenset[str]:
        """The index arrays that a call cannot check first: all but host arguments that nothing writes."""
        uses = list(body_accesses(self.graph.body))
        written = {access.array for access, writes in uses if writes}
        return frozenset(
            name
            for name in {access.indices.entries.array for access, _ in uses if access.indices}
            if name in written or self.graph.arrays[name].transient or self.memory[name] not in _ON_HOST
        )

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
