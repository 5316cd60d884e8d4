"""An SDFG as copyplan's graphs, and the way back from their copies to its live nodes and edges."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import dace

from copyplan.graph.graph import Graph
from copyplan.readers.dace import read_for_rewriting, read_sdfg

SOURCE, DESTINATION = "_cpy_in", "_cpy_out"
"""The connectors of DaCe's copy nodes, and of the tasklets that replace copies."""

_Ends: TypeAlias = tuple[Any, str | None, Any, str | None]


class LiveCopy(NamedTuple):
    """A copy in its state: a node between two edges, or with no node, `edge` alone."""

    state: Any
    node: Any
    edge: Any = None

    @property
    def reading(self) -> Any:
        """The edge that reads the source."""
        return self.edge or next(self.state.in_edges_by_connector(self.node, SOURCE))

    @property
    def writing(self) -> Any:
        """The edge that writes the destination."""
        return self.edge or next(self.state.out_edges_by_connector(self.node, DESTINATION))

    @property
    def source(self) -> Any:
        """The node at which the reading path starts."""
        return self.state.memlet_path(self.reading)[0].src

    @property
    def target(self) -> Any:
        """The node at which the writing path ends."""
        return self.state.memlet_path(self.writing)[-1].dst

    @property
    def names(self) -> tuple[str, str]:
        """The data that is read and written."""
        if self.edge:
            return self.source.data, self.target.data
        return self.reading.data.data, self.writing.data.data

    @property
    def descriptors(self) -> tuple[Any, Any]:
        """Those of `names`."""
        src, dst = (self.state.sdfg.arrays[name] for name in self.names)
        return src, dst


class Reading:
    """An SDFG at one moment. Ask for live elements before editing it, as pointers count positions.

    Attributes:
        graph: The SDFG as the linter reads it, with the symbols of nested SDFGs replaced by their values.
        local_graph: The same with the symbols that are visible where each copy stands, to generate code from.
        spellings: What the SDFG calls the symbols of `local_graph`.
    """

    def __init__(self, sdfg: Any) -> None:
        self.sdfg = sdfg
        self._document = json.loads(dace.serialize.dumps(sdfg.to_json()))
        self.graph = read_sdfg(self._document)
        self.local_graph, self.spellings = read_for_rewriting(self._document)
        self._states: dict[str, tuple[Any, dict[str, list[Any]]]] = {}

    @cached_property
    def whole_local(self) -> tuple[Graph, Mapping[str, str]]:
        """`local_graph` and `spellings` of the whole reading."""
        return read_for_rewriting(self._document, whole=True)

    def block(self, pointer: str) -> Any | None:
        """The state or region at a JSON pointer; None for a node or an edge of a state."""
        if pointer.split("/")[-2] == "edges":
            return None
        found, _ = _follow(self.sdfg, self._document, pointer)
        return None if isinstance(found, dace.nodes.Node) else found

    def element(self, pointer: str) -> tuple[Any, Any]:
        """The state that a JSON pointer leads into, and the node or edge there."""
        path, kind, position = pointer.rsplit("/", 2)
        if path not in self._states:
            state, saved = _follow(self.sdfg, self._document, path)
            self._states[path] = state, {"nodes": list(state.nodes()), "edges": _edges(state, saved)}
        state, elements = self._states[path]
        return state, elements[kind][int(position)]

    def copy(self, pointer: str) -> LiveCopy | None:
        """The copy at a pointer; None unless it is a copy node, or an edge between arrays or scalars."""
        state, found = self.element(pointer)
        if isinstance(found, dace.nodes.Node):
            is_copy = isinstance(found, dace.nodes.LibraryNode) and SOURCE in found.in_connectors
            return LiveCopy(state, found) if is_copy else None
        copy = LiveCopy(state, None, found)
        if not all(isinstance(end, dace.nodes.AccessNode) for end in (copy.source, copy.target)):
            return None
        plain = all(isinstance(end, dace.data.Array | dace.data.Scalar) for end in copy.descriptors)
        return copy if plain else None


def _follow(sdfg: Any, document: dict[str, Any], pointer: str) -> tuple[Any, dict[str, Any]]:
    """The state at a pointer, and its JSON."""
    live: Any = sdfg
    saved: Any = document
    for step in pointer.split("/")[1:]:
        key = int(step) if step.isdigit() else step
        saved = saved[key]
        if isinstance(key, int):
            live = live[key]
        elif key == "nodes":
            live = live.nodes()
        elif key != "attributes":
            live = getattr(live, key)
    return live, saved


def _edges(state: Any, saved: dict[str, Any]) -> list[Any]:
    """A state's edges in the order of its JSON."""
    nodes = state.nodes()
    parallel: dict[_Ends, deque[Any]] = defaultdict(deque)
    for edge in state.edges():
        parallel[edge.src, edge.src_conn, edge.dst, edge.dst_conn].append(edge)
    return [
        parallel[
            nodes[int(edge["src"])], edge["src_connector"], nodes[int(edge["dst"])], edge["dst_connector"]
        ].popleft()
        for edge in saved["edges"]
    ]
