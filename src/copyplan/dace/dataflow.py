"""What the top level of a live state does, and in which order its edges make it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import dace
import networkx
from dace import nodes
from dace.sdfg import utils

_NAME = re.compile(r"[A-Za-z_]\w*")


class Use(NamedTuple):
    """An operation's edge from or to an access node."""

    edge: Any
    node: Any
    written: bool


class Operation(NamedTuple):
    """A map from its entry to its exit, a code node, or a copy `edge` between two access nodes."""

    first: Any
    last: Any
    uses: tuple[Use, ...]
    edge: Any = None

    def is_at(self, element: Any) -> bool:
        """Whether a node or an edge is the operation itself, and not something within it."""
        return element is (self.edge or self.first)

    @property
    def is_kernel(self) -> bool:
        """Whether it is a map that runs on the device."""
        return isinstance(self.first, nodes.MapEntry) and self.first.schedule is dace.ScheduleType.GPU_Device


def is_plain(descriptor: Any) -> bool:
    """Whether data is an array or scalar with memory of its own, indexed from 0."""
    return type(descriptor) in (dace.data.Array, dace.data.Scalar) and all(
        at == 0 for at in descriptor.offset
    )


def on_device(descriptor: Any) -> bool:
    """Whether data says that it is in device memory."""
    return descriptor.storage is dace.StorageType.GPU_Global


def names_in(*things: object) -> set[str]:
    """The identifiers in the text of code, subsets or expressions."""
    return {name for thing in things for name in _NAME.findall(str(getattr(thing, "as_string", thing)))}


def tested_names(region: Any) -> set[str]:
    """The identifiers that the control flow of a region reads or assigns, at any depth."""
    found = set()
    for inner in region.all_control_flow_regions():
        for edge in inner.edges():
            found |= names_in(edge.data.condition, *edge.data.assignments, *edge.data.assignments.values())
        headers = ("init_statement", "loop_condition", "update_statement")
        found |= names_in(*(getattr(inner, header, "") for header in headers))
        for block in inner.nodes():
            found |= names_in(*(condition for condition, _ in getattr(block, "branches", ())))
    return found


class Dataflow:
    """A state at one moment."""

    def __init__(self, state: Any) -> None:
        self.state, self.arrays = state, state.sdfg.arrays
        self._below: dict[Any, set[Any]] = {}

    @cached_property
    def operations(self) -> list[Operation]:
        """Those outside every map. Binding a View is none."""
        return list(self._operations())

    def _operations(self) -> Iterator[Operation]:
        state = self.state
        for node in state.scope_children()[None]:
            if isinstance(node, nodes.AccessNode):
                for edge in state.out_edges(node):
                    if isinstance(edge.dst, nodes.AccessNode) and not (
                        edge.data.is_empty() or self._binds(edge)
                    ):
                        yield Operation(
                            node, edge.dst, (Use(edge, node, False), Use(edge, edge.dst, True)), edge
                        )
            else:
                last = state.exit_node(node) if isinstance(node, nodes.EntryNode) else node
                uses = [Use(edge, edge.src, False) for edge in state.in_edges(node)]
                uses += [Use(edge, edge.dst, True) for edge in state.out_edges(last)]
                data = (
                    u for u in uses if isinstance(u.node, nodes.AccessNode) and not u.edge.data.is_empty()
                )
                yield Operation(node, last, tuple(data))

    def _binds(self, edge: Any) -> bool:
        views = (end for end in (edge.src, edge.dst) if isinstance(self.arrays[end.data], dace.data.View))
        return any(utils.get_view_edge(self.state, view) is edge for view in views)

    def holding(self, element: Any) -> Operation | None:
        """The operation that is or holds a node or an edge."""
        if not isinstance(element, nodes.Node):
            if own := next((each for each in self.operations if each.edge is element), None):
                return own
            element = element.dst
        while self.state.entry_node(element) is not None:
            element = self.state.entry_node(element)
        return next((each for each in self.operations if each.first is element and not each.edge), None)

    def precedes(self, earlier: Operation, later: Operation) -> bool:
        """Whether a path of edges makes one operation end before another starts."""
        if earlier.last not in self._below:
            self._below[earlier.last] = {earlier.last, *networkx.descendants(self.state.nx, earlier.last)}
        return earlier is not later and later.first in self._below[earlier.last]

    def are_ordered(self, one: Operation, other: Operation) -> bool:
        """Whether either precedes the other."""
        return self.precedes(one, other) or self.precedes(other, one)

    def inside(self, operation: Operation) -> list[Any]:
        """The nodes within a map, at any depth."""
        if not isinstance(operation.first, nodes.EntryNode):
            return []
        return list(self.state.scope_subgraph(operation.first, False, False).nodes())

    def owner(self, node: Any) -> str | None:
        """The data whose memory an access node reaches; None if that may be any."""
        if isinstance(self.arrays[node.data], dace.data.View):
            node = utils.get_last_view_node(self.state, node)
        if not isinstance(node, nodes.AccessNode) or "." in node.data:
            return None
        return node.data if type(self.arrays[node.data]) in (dace.data.Array, dace.data.Scalar) else None

    def may_share(self, one: Any, other: Any) -> bool:
        """Whether two access nodes may reach the same memory, as any two arguments may."""
        first, second = self.owner(one), self.owner(other)
        if first is None or second is None or first == second:
            return True
        return all(self._is_lent(name) for name in (first, second))

    def _is_lent(self, name: str) -> bool:
        descriptor = self.arrays[name]
        by_value = isinstance(descriptor, dace.data.Scalar) and not on_device(descriptor)
        if by_value and self.state.sdfg.parent_sdfg is None:
            return False
        return not descriptor.transient or descriptor.lifetime is dace.AllocationLifetime.External

    def remove(self, operation: Operation) -> None:
        """Take an operation out of the state. Its access nodes stay."""
        if operation.edge:
            self.state.remove_edge(operation.edge)
        else:
            self.state.remove_nodes_from(list({operation.first, operation.last, *self.inside(operation)}))

    def has_ordering_edges(self, operation: Operation) -> bool:
        """Whether an empty memlet leads to an operation or to what it writes, or follows its last node."""
        targets = (use.node for use in operation.uses if use.written)
        edges = [edge for node in targets for edge in self.state.in_edges(node)]
        if not operation.edge:
            edges += [*self.state.in_edges(operation.first), *self.state.out_edges(operation.last)]
        return any(edge.data.is_empty() for edge in edges)
