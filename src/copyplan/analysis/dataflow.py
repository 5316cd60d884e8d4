"""The SDFG-style view of a graph, in networkx. Its edges follow from who reads and writes what.

Nodes are integers, with the attributes `kind` (`access`, `copy`, `tasklet`, `map_entry` or
`map_exit`), `label`, `item` (the `Array`, `Copy`, `Fill`, `Tasklet` or `Map`) and `scope`. Edges have a
`memlet`, which is None where the edge only orders, and a tasklet's `connector`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import networkx

from copyplan.analysis.blocks import within
from copyplan.analysis.regions import ends_of, owner_of
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access, Array, Leaf, Map, Node, Region, Tasklet, Transfer
from copyplan.model.scopes import Scope, accesses, walk
from copyplan.symbolic import Facts, Range

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True)
class Memlet:
    """The elements that an edge carries. Outside a map, a box around those of all its iterations."""

    access: Access

    @property
    def array(self) -> str:
        """The array's name."""
        return self.access.array

    @property
    def subset(self) -> tuple[tuple[sympy.Expr, sympy.Expr, sympy.Expr], ...]:
        """A half-open `(start, stop, step)` for each axis, over `sympy.Symbol(name, integer=True)`."""
        from copyplan.symbolic.sympy_bridge import to_sympy

        return tuple((to_sympy(a.start), to_sympy(a.stop), to_sympy(a.step)) for a in self.access.ranges)

    def __str__(self) -> str:
        return str(self.access)


def build_dataflow(graph: GraphData) -> networkx.MultiDiGraph:
    """The frozen, acyclic dataflow graph. The regions of a DaCe graph show only in the nodes' scopes."""
    builder = _Builder(graph)
    builder.body(graph.body, Scope(), None)
    return networkx.freeze(builder.flow)


class _Use(NamedTuple):
    """A read or a write as the body around a node sees it."""

    access: Access
    written: bool
    connector: str | None = None


class _Boundary(NamedTuple):
    """The map around a body: its two nodes, and the arrays that live outside it."""

    entry: int
    exit: int
    outer_arrays: frozenset[str]


@dataclass
class _Version:
    """One piece of memory since its last write: its access nodes by array, and who has read it."""

    nodes: dict[str, int] = field(default_factory=dict)
    readers: list[int] = field(default_factory=list)


def _flattened(body: Sequence[Node], scope: Scope) -> Iterator[tuple[Leaf | Map, Scope]]:
    for node in body:
        if isinstance(node, Region):
            yield from _flattened(node.body, scope.enter(node))
        else:
            yield node, scope


class _Builder:
    def __init__(self, graph: GraphData) -> None:
        self.graph = graph
        self.flow = networkx.MultiDiGraph(name=graph.name)
        self.map_uses: dict[int, list[_Use]] = {}
        # For each piece of memory, the maps that hold all its uses. Only a transient stays inside them.
        self.holders: dict[str, set[int]] = {}
        parameters = (name for node, _ in walk(graph.body) if isinstance(node, Map) for name in node.ranges)
        self.facts = Facts(graph.signed.union(parameters))
        for node, scope in walk(graph.body):
            for access, _ in accesses(node):
                around = set(map(id, scope.parents))
                self.holders.setdefault(self.memory(access.array), around).intersection_update(around)

    def memory(self, name: str) -> str:
        """The array that owns the memory: `name`, unless that is a view."""
        owner = owner_of(self.graph.arrays, name)
        return owner if owner in self.graph.arrays else name

    def over_iterations(self, access: Access, node: Map) -> Access:
        """A box around what all iterations touch: the whole axis where its ends would not be plain."""
        loops, shape = list(node.ranges.items()), self.graph.arrays[access.array].shape
        facts, axes = within(loops, self.facts), []
        for axis, size in zip(access.ranges, shape, strict=False):
            if axis.symbols.isdisjoint(node.ranges):
                axes.append(axis)
            elif any(end.linear_in(name) is None for end in (axis.start, axis.stop) for name in node.ranges):
                axes.append(Range.of(0, size))
            else:
                low, high = ends_of(axis, size, loops, facts)
                axes.append(Range.of(low, high + 1))
        return Access(access.array, tuple(axes))

    def uses(self, node: Leaf | Map) -> list[_Use]:
        """Reads first. A map's are those that cross its boundary."""
        if isinstance(node, Transfer):
            return [_Use(*use) for use in accesses(node)]
        if isinstance(node, Tasklet):
            sides = ((node.inputs, False), (node.outputs, True))
            return [_Use(side[name], written, name) for side, written in sides for name in sorted(side)]
        if id(node) not in self.map_uses:
            outer = dict.fromkeys(
                _Use(self.over_iterations(use.access, node), use.written)
                for child, _ in _flattened(node.body, Scope())
                for use in self.uses(child)
                if not self.lives_in(use.access.array, node)
            )
            self.map_uses[id(node)] = sorted(outer, key=lambda use: use.written)
        return self.map_uses[id(node)]

    def lives_in(self, name: str, node: Map) -> bool:
        memory = self.memory(name)
        return self.graph.arrays[memory].transient and id(node) in self.holders[memory]

    def add(self, kind: str, item: Array | Node, scope: Scope) -> int:
        number = len(self.flow)
        self.flow.add_node(number, kind=kind, label=item.name, item=item, scope=scope)
        return number

    def carry(self, source: int, target: int, access: Access, connector: str | None = None) -> None:
        self.flow.add_edge(source, target, memlet=Memlet(access), connector=connector)

    def order(self, first: int, then: int) -> None:
        if not self.flow.has_edge(first, then):
            self.flow.add_edge(first, then, memlet=None, connector=None)

    def body(self, body: Sequence[Node], scope: Scope, boundary: _Boundary | None) -> None:
        children = list(_flattened(body, scope))
        last_user = {
            self.memory(use.access.array): index
            for index, (child, _) in enumerate(children)
            for use in self.uses(child)
        }
        versions = {memory: _Version() for memory in last_user}
        own_from = len(self.flow)
        for index, (child, child_scope) in enumerate(children):
            uses = [(use, self.memory(use.access.array)) for use in self.uses(child)]
            reads = [(use, versions[memory]) for use, memory in uses if not use.written]
            sources = [self.source(use.access, version, child_scope, boundary) for use, version in reads]
            first, last = self.unit(child, child_scope)
            for (use, version), source in zip(reads, sources, strict=True):
                self.carry(source, first, use.access, use.connector)
                version.readers.append(last)
            writes = [(use, memory) for use, memory in uses if use.written]
            for memory in dict.fromkeys(memory for _, memory in writes):
                self.overwrite(versions[memory], first, last)
            for use, memory in writes:
                self.write(use, last, versions[memory], child_scope, boundary, last_user[memory] > index)
        if boundary:
            self.enclose(range(own_from, len(self.flow)), boundary)

    def unit(self, node: Leaf | Map, scope: Scope) -> tuple[int, int]:
        """Add a node, and a map's body. Returns where its data goes in and where it comes out."""
        if not isinstance(node, Map):
            number = self.add(type(node).__name__.lower(), node, scope)
            return number, number
        outer_arrays = frozenset(use.access.array for use in self.uses(node))
        boundary = _Boundary(
            self.add("map_entry", node, scope), self.add("map_exit", node, scope), outer_arrays
        )
        self.body(node.body, scope.enter(node), boundary)
        return boundary.entry, boundary.exit

    def source(self, access: Access, version: _Version, scope: Scope, boundary: _Boundary | None) -> int:
        """The node that a read takes its data from."""
        if boundary and access.array in boundary.outer_arrays and not version.nodes:
            return boundary.entry
        if access.array not in version.nodes:
            number = self.add("access", self.graph.arrays[access.array], scope)
            for alias in version.nodes.values():
                self.order(alias, number)
            version.nodes[access.array] = number
        return version.nodes[access.array]

    def overwrite(self, version: _Version, first: int, last: int) -> None:
        """Order a writer after the readers and the writer before it, and start the next version."""
        for earlier in version.readers or version.nodes.values():
            if earlier != last:
                self.order(earlier, first)
        version.nodes.clear()
        version.readers.clear()

    def write(
        self,
        use: _Use,
        writer: int,
        version: _Version,
        scope: Scope,
        boundary: _Boundary | None,
        used_later: bool,
    ) -> None:
        name = use.access.array
        leaves_by = boundary.exit if boundary and name in boundary.outer_arrays else None
        if leaves_by is not None and not used_later:
            self.carry(writer, leaves_by, use.access, use.connector)
            return
        if name not in version.nodes:
            version.nodes[name] = self.add("access", self.graph.arrays[name], scope)
        self.carry(writer, version.nodes[name], use.access, use.connector)
        if leaves_by is not None:
            self.carry(version.nodes[name], leaves_by, use.access)

    def enclose(self, inside: range, boundary: _Boundary) -> None:
        """Put every node of a map's body on a path from its entry to its exit."""
        for number in inside:
            if not self.flow.in_degree(number):
                self.order(boundary.entry, number)
            if not self.flow.out_degree(number):
                self.order(number, boundary.exit)
        if not inside:
            self.order(boundary.entry, boundary.exit)
