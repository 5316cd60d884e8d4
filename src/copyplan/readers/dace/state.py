"""One state's dataflow graph: its scopes, the paths of its memlets, and an order of execution."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from copyplan.diagnostics import quoted
from copyplan.readers.dace.fields import Json, Malformed, too_old, whole

Item = TypeVar("Item")


@dataclass(eq=False)
class Vertex:
    """A node of a state. Its edges leave out those that only order."""

    json: Json
    kind: str
    attributes: Json
    parent: Vertex | None = None
    exit: Vertex | None = None
    incoming: list[Edge] = field(default_factory=list)
    outgoing: list[Edge] = field(default_factory=list)
    inputs: dict[str, Edge] = field(default_factory=dict)
    outputs: dict[str, Edge] = field(default_factory=dict)

    @property
    def is_access(self) -> bool:
        """Whether this is an access node."""
        return self.kind == "AccessNode"

    @property
    def is_entry(self) -> bool:
        """Whether this opens a scope."""
        return self.kind.endswith("Entry")

    @property
    def is_exit(self) -> bool:
        """Whether this closes a scope."""
        return self.kind.endswith("Exit")

    @property
    def data(self) -> str:
        """The name of an access node's data."""
        return self.attributes.get("data", str)


@dataclass(eq=False)
class Edge:
    """An edge whose memlet is not empty."""

    json: Json
    memlet: Json
    data: str
    src: Vertex
    dst: Vertex
    src_connector: str
    dst_connector: str

    def first(self) -> Edge:
        """The edge at which this one's path starts."""
        edge, seen = self, set()
        while (edge.src.is_entry or edge.src.is_exit) and edge not in seen:
            seen.add(edge)
            edge = edge.src.inputs.get("IN_" + edge.src_connector.removeprefix("OUT_"), edge)
        return edge

    def last(self) -> Edge:
        """The edge at which this one's path ends."""
        edge, seen = self, set()
        while (edge.dst.is_entry or edge.dst.is_exit) and edge not in seen:
            seen.add(edge)
            edge = edge.dst.outputs.get("OUT_" + edge.dst_connector.removeprefix("IN_"), edge)
        return edge

    def end(self, is_source: bool) -> Vertex:
        """The node at which this edge's path starts or ends."""
        return self.first().src if is_source else self.last().dst

    def subset(self, is_source: bool) -> object:
        """The JSON of the subset at one end of this edge's path; None if it is omitted."""
        fields = self.memlet.fields
        names_source = self.memlet.flag("is_data_src", default=True)
        if "src_subset" in fields or "dst_subset" in fields:
            named, other = fields.get("src_subset"), fields.get("dst_subset")
            if not names_source:
                named, other = other, named
        else:
            named, other = fields.get("subset"), fields.get("other_subset")
        vertex, far = self.end(is_source), self.end(not is_source)
        if self.names(vertex) != self.names(far):
            return named if self.names(vertex) else other
        return named if not far.is_access or names_source == is_source else other

    def names(self, vertex: Vertex) -> bool:
        """Whether the memlet's data is an access node's, or a member of it."""
        return vertex.is_access and (self.data == vertex.data or self.data.startswith(vertex.data + "."))


class Index(Generic[Item]):
    """The nodes of a graph by the ids that its edges use."""

    def __init__(self, nodes: Iterable[tuple[Json, Item]]) -> None:
        self.items: dict[str, Item] = {}
        for position, (node, item) in enumerate(nodes):
            key = _key(node.fields.get("id", position))
            if key in self.items:
                raise Malformed(node.pointer, f"two nodes have the id {quoted(key)}")
            self.items[key] = item

    def get(self, value: object) -> Item | None:
        """The node with an id, if there is one."""
        return self.items.get(_key(value))

    def find(self, value: object, pointer: str) -> Item:
        """The node with an id."""
        try:
            return self.items[_key(value)]
        except KeyError:
            raise Malformed(pointer, f"no node has the id {quoted(_key(value))}") from None

    def ends(self, edge: Json) -> tuple[Item, Item]:
        """An edge's source and destination."""
        return self.find(edge.fields.get("src"), edge.pointer), self.find(
            edge.fields.get("dst"), edge.pointer
        )


def _key(value: object) -> str:
    number = whole(value)
    return value if isinstance(value, str) else "" if number is None else str(number)


class State:
    """A state's nodes, grouped by scope (None for the top level) and ordered by their dependencies."""

    def __init__(self, json: Json) -> None:
        index = Index((node, Vertex(node, node.kind, node.attributes)) for node in json.children("nodes"))
        self.vertices = list(index.items.values())
        for vertex in self.vertices:
            _check_age(vertex.attributes)
        links = [_link(edge, *index.ends(edge)) for edge in json.children("edges")]
        _set_parents(json, index)
        self.children: dict[Vertex | None, list[Vertex]] = {None: []}
        for vertex in dependency_order(self.vertices, links):
            self.children.setdefault(vertex.parent, []).append(vertex)
        reached = sum(1 for _ in self.below(None))
        if reached < len(self.vertices):
            raise Malformed(json.pointer, "the scopes of this state contain each other")

    def below(self, entry: Vertex | None) -> Iterator[Vertex]:
        """The nodes of a scope at any depth."""
        waiting = [entry]
        while waiting:
            inside = self.children.get(waiting.pop(), [])
            waiting += inside
            yield from inside


def _check_age(node: Json) -> None:
    for key in "in_connectors", "out_connectors":
        if isinstance(node.fields.get(key), list):
            raise too_old(node.pointer_to(key), "its connectors are lists")


def _link(json: Json, src: Vertex, dst: Vertex) -> tuple[Vertex, Vertex]:
    memlet = json.attributes.child("data").attributes
    if data := memlet.get("data", str):
        edge = Edge(
            json, memlet, data, src, dst, json.get("src_connector", str), json.get("dst_connector", str)
        )
        src.outgoing.append(edge)
        dst.incoming.append(edge)
        src.outputs.setdefault(edge.src_connector, edge)
        dst.inputs.setdefault(edge.dst_connector, edge)
    return src, dst


def _set_parents(state: Json, index: Index[Vertex]) -> None:
    scopes = state.child("scope_dict")
    parents: dict[Vertex, object] = {v: v.json.fields.get("scope_entry") for v in index.items.values()}
    for entry in scopes.fields:
        parents.update((index.find(child, scopes.pointer), entry) for child in scopes.get(entry, list))
    for vertex, parent in parents.items():
        if _key(parent) not in ("", "-1"):
            vertex.parent = index.find(parent, vertex.json.pointer)
            if not vertex.parent.is_entry:
                raise Malformed(vertex.json.pointer, "this node's scope is no map")
            if vertex.is_exit:
                vertex.parent.exit = vertex


def dependency_order(items: Sequence[Item], links: Iterable[tuple[Item, Item]]) -> list[Item]:
    """Each item after those that link to it, else in the given order. A cycle is cut where it is entered."""
    position = {item: at for at, item in enumerate(items)}
    followers: list[list[int]] = [[] for _ in items]
    waits_for = [0] * len(items)
    for before, after in links:
        followers[position[before]].append(position[after])
        waits_for[position[after]] += 1
    # Ready items come first, then those that something before has led to, then any other.
    queue = [(2 if waits else 0, at) for at, waits in enumerate(waits_for)]
    heapq.heapify(queue)
    done: dict[int, None] = {}
    while len(done) < len(items):
        _, at = heapq.heappop(queue)
        if at not in done:
            done[at] = None
            for follower in followers[at]:
                waits_for[follower] -= 1
                heapq.heappush(queue, (1 if waits_for[follower] else 0, follower))
    return [items[at] for at in done]


def view_binding(view: Vertex) -> Edge | None:
    """The edge that tells what a View's access node is a view of."""
    incoming = [edge for edge in view.incoming if len(view.incoming) == 1 and edge.first().src.is_access]
    outgoing = [edge for edge in view.outgoing if len(view.outgoing) == 1 and edge.last().dst.is_access]
    marked = [view.inputs.get("views"), view.outputs.get("views")]
    candidates = incoming + outgoing
    if len(candidates) == 1:
        return candidates[0]
    preferred = (
        *(edge for edge in marked if edge),
        *(edge for edge in candidates if edge.data != view.data),
    )
    return next(iter(preferred), None)
