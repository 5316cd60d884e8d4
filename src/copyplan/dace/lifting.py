"""From the copies that the reader found in an SDFG's JSON to copy nodes of the live SDFG."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from dace.libraries.standard.nodes.copy import CopyLibraryNode
from dace.transformation.passes.insert_explicit_copies import InsertExplicitCopies

Ends: TypeAlias = tuple[Any, str | None, Any, str | None]


class Lifted(NamedTuple):
    """A copy node and its state."""

    state: Any
    node: Any

    @property
    def reading(self) -> Any:
        """The edge into the node."""
        return next(self.state.in_edges_by_connector(self.node, CopyLibraryNode.INPUT_CONNECTOR_NAME))

    @property
    def writing(self) -> Any:
        """The edge out of the node."""
        return next(self.state.out_edges_by_connector(self.node, CopyLibraryNode.OUTPUT_CONNECTOR_NAME))


def lift(sdfg: Any, document: dict[str, Any], pointers: Iterable[str]) -> tuple[dict[str, Lifted], int]:
    """Let DaCe give every implicit copy a node.

    `document` is the SDFG's JSON from before. Returns the node for each pointer that now has one,
    and the number of new nodes.
    """
    by_state: dict[str, list[str]] = defaultdict(list)
    for pointer in pointers:
        by_state[pointer.rsplit("/", 2)[0]].append(pointer)
    states = {path: _StateBefore(*_follow(sdfg, document, path)) for path in by_state}
    count = InsertExplicitCopies().apply_pass(sdfg, {}) or 0
    found = {}
    for path, before in states.items():
        nodes = before.copy_nodes()
        for pointer in by_state[path]:
            if node := nodes.get(pointer.removeprefix(path)):
                found[pointer] = Lifted(before.state, node)
    return found, count


def _follow(sdfg: Any, document: dict[str, Any], pointer: str) -> tuple[Any, dict[str, Any]]:
    """The state at a pointer, and its JSON."""
    live: Any = sdfg
    json: Any = document
    for step in pointer.split("/")[1:]:
        key = int(step) if step.isdigit() else step
        json = json[key]
        if isinstance(key, int):
            live = live[key]
        elif key == "nodes":
            live = live.nodes()
        elif key != "attributes":
            live = getattr(live, key)
    return live, json


class _StateBefore:
    """A state's nodes and edges in the order of its JSON, taken before lifting changes them."""

    def __init__(self, state: Any, json: dict[str, Any]) -> None:
        self.state = state
        self.nodes = list(state.nodes())
        parallel: dict[Ends, deque[Any]] = defaultdict(deque)
        for edge in state.edges():
            parallel[_ends(edge, edge)].append(edge)
        self.edges = [
            parallel[
                self.nodes[int(edge["src"])],
                edge["src_connector"],
                self.nodes[int(edge["dst"])],
                edge["dst_connector"],
            ].popleft()
            for edge in json["edges"]
        ]

    def copy_nodes(self) -> dict[str, Any]:
        """By pointer within the state: the copy nodes that were there, and those that replaced edges."""
        found = {f"/nodes/{at}": node for at, node in enumerate(self.nodes)}
        new: dict[Ends, deque[Any]] = defaultdict(deque)
        for node in self.state.nodes()[len(self.nodes) :]:
            lifted = Lifted(self.state, node)
            new[_ends(lifted.reading, lifted.writing)].append(node)
        remaining = {id(edge) for edge in self.state.edges()}
        for at, edge in enumerate(self.edges):
            if id(edge) not in remaining:
                found[f"/edges/{at}"] = new[_ends(edge, edge)].popleft()
        return found


def _ends(reading: Any, writing: Any) -> Ends:
    return reading.src, reading.src_conn, writing.dst, writing.dst_conn
