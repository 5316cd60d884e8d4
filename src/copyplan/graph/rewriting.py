"""Making a graph from another node by node, and naming whoever made a malformed one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from copyplan.diagnostics import CopyPlanError, Diagnostic, quoted
from copyplan.graph.field_types import type_faults
from copyplan.graph.graph import Graph, require_graph
from copyplan.graph.validate import validate, validate_references
from copyplan.model.nodes import Leaf, Node
from copyplan.suggest import excerpt


class MalformedGraphError(CopyPlanError):
    """A pass or a function made a graph that is malformed, as opposed to refusing one."""


def blamed(faults: Iterable[Diagnostic], maker: str) -> list[Diagnostic]:
    """The faults, each naming `maker`, such as "the pass `Fuse`", as their cause."""
    note = f"in the graph that {maker} made"
    return [replace(f, message=f"{maker}: {f.message}", notes=(*f.notes, note)) for f in faults]


def faults_of(graph: Graph) -> list[Diagnostic]:
    """What is malformed in a graph that was made in Python."""
    return type_faults(graph) or _structural_faults(graph)


def _structural_faults(graph: Graph) -> list[Diagnostic]:
    native = not (graph.from_dace or graph.separate_copies)
    return list(validate(graph) if native else validate_references(graph))


def rewrite(graph: Graph, function: Callable[[Node], Node | Iterable[Node] | None]) -> Graph:
    """A graph in which each node is replaced by what `function` returns for it.

    Nodes are visited in program order, a map after its body, so it arrives with that body rewritten.
    What `function` returns is not visited again.

    Args:
        graph: It is not changed. Declare the arrays that new nodes need first, with `Graph.with_array`.
        function: Returns the node to keep it, another node, several in order, or None to remove it.

    Raises:
        CopyPlanError: The result is malformed. The code is `invalid-graph`, and the message names `function`.
    """
    require_graph(graph)
    sound: dict[int, object] = {}
    if faults := type_faults(graph, sound=sound):
        raise MalformedGraphError(faults)
    maker = f"the function {quoted(getattr(function, '__qualname__', type(function).__name__))}"

    def replacements(node: Node) -> tuple[Node, ...]:
        result: Any = function(node)
        if result is node:
            return (node,)
        if result is None:
            return ()
        several = isinstance(result, Iterable) and not isinstance(result, str | dict)
        nodes = tuple(result) if several else (result,)
        if faults := [fault for new in nodes for fault in type_faults(new, Node, "node", sound)]:
            raise MalformedGraphError(blamed(faults, f"{maker}, given {excerpt(node.name)}"))
        return nodes

    def rewritten(body: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(new for node in body for new in replacements(_with_body(node, rewritten)))

    result = replace(graph, body=rewritten(graph.body))
    if faults := _structural_faults(result):
        raise MalformedGraphError(blamed(faults, maker))
    return with_distinct_nodes(result)


def with_distinct_nodes(graph: Graph) -> Graph:
    """An equal graph in which no node object stands twice: analyses tell nodes apart by identity."""
    seen: set[int] = set()

    def distinct(body: tuple[Node, ...]) -> tuple[Node, ...]:
        nodes = []
        for node in body:
            nodes.append(_with_body(replace(node) if id(node) in seen else node, distinct))
            seen.add(id(node))
        return tuple(nodes)

    body = distinct(graph.body)
    return graph if _same_objects(body, graph.body) else replace(graph, body=body)


def _with_body(node: Node, change: Callable[[tuple[Node, ...]], tuple[Node, ...]]) -> Node:
    """`node` with its body changed. It stays the same object if its children do."""
    if isinstance(node, Leaf):
        return node
    body = change(node.body)
    return node if _same_objects(body, node.body) else replace(node, body=body)


def _same_objects(one: tuple[Node, ...], other: tuple[Node, ...]) -> bool:
    return list(map(id, one)) == list(map(id, other))
