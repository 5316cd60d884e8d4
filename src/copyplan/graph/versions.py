"""What needs which version of the file format."""

from __future__ import annotations

from copyplan.model.data import GraphData
from copyplan.model.nodes import Array, Copy, Fill, Node
from copyplan.model.scopes import walk


def array_feature(array: Array) -> str | None:
    """What about an array needs version 2, as messages name it."""
    return f"the dtype {array.dtype.name}" if array.dtype.name.startswith("float8") else None


def node_feature(node: Node) -> str | None:
    """What about a node needs version 2, as messages name it."""
    if isinstance(node, Fill):
        return "a fill"
    if not isinstance(node, Copy):
        return None
    if node.src.indices or node.dst.indices:
        return "an index array"
    return "the key `axes`" if node.axes is not None else "the key `convert`" if node.convert else None


def lowest_version(graph: GraphData) -> int:
    """The first version of the format that holds `graph`."""
    features = (*map(array_feature, graph.arrays.values()), *(node_feature(n) for n, _ in walk(graph.body)))
    return 2 if any(features) else 1
