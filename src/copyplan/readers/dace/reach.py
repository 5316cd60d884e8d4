"""All that a node may touch, for the whole reading. What is not understood reaches all that it can.

Every write here is certain: one that may not happen is a read and a write of the same elements.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from copyplan.model.nodes import Access, Array, Origin, Tasklet
from copyplan.readers.dace.containers import Containers
from copyplan.readers.dace.state import Edge, State, Vertex
from copyplan.readers.dace.tasklets import in_python
from copyplan.symbolic import ExprError

_WORD = re.compile(r"\w+")
_SUBSETS = ("subset", "other_subset", "src_subset", "dst_subset")
_PLAIN_KINDS = ("Array", "Scalar", "ArrayView", "View")
_WRITE_ALL_OUTPUTS = ("Dot", "Gemm", "Gemv", "MatMul", "BatchedMatMul", "Transpose", "Reduce")


def touching(name: str, read: Iterable[Array], changed: Iterable[Array], origin: Origin) -> Tasklet:
    """A tasklet that reads whole arrays, and may change some. No connector starts with a space."""
    outputs = {f" {array.name}": Access.whole(array) for array in changed}
    return Tasklet(
        name, {f" {array.name}": Access.whole(array) for array in read} | outputs, outputs, "", origin
    )


def named_in(text: str, containers: Containers) -> list[Array]:
    """The data that code or an expression names. A pointer may lead anywhere."""
    names = sorted(containers.names.intersection(_WORD.findall(text)))
    if any(containers.kind(name) not in ("Array", "Scalar") for name in names):
        return containers.everything()
    return [containers.named(name, None, "").array for name in names]


def is_understood(state: State, containers: Containers) -> bool:
    """Whether a state's data are plain arrays, and no index or size in it depends on data that change."""
    for node in state.vertices:
        if node.is_access:
            ends = (*((edge, True) for edge in node.outgoing), *((edge, False) for edge in node.incoming))
            found = [containers.at_end(*end) for end in ends]
            if any(
                d.kind not in _PLAIN_KINDS or d.obstacle or d.array.dtype.name.endswith("*") for d in found
            ):
                return False
    words = _WORD.findall(
        " ".join(text for node in state.vertices for text in _expressions(node, containers))
    )
    return containers.changing.isdisjoint(words)


def _expressions(node: Vertex, containers: Containers) -> Iterator[str]:
    if node.is_access:
        sizes = containers.descriptor(node.data, node.json.pointer).attributes.fields
        yield from (str(sizes.get(key)) for key in ("shape", "strides", "offset"))
    subsets = [edge.memlet.fields.get(key) for edge in node.incoming for key in _SUBSETS]
    for subset in (*subsets, node.attributes.fields.get("range")):
        fields = subset if isinstance(subset, dict) else {}
        yield str(fields.get("indices", ""))
        for axis in axes if isinstance(axes := fields.get("ranges"), list) else ():
            yield from map(str, axis.values() if isinstance(axis, dict) else [axis])
    yield from map(str, node.attributes.get("symbol_mapping", dict).values())


def read_node(node: Vertex, containers: Containers, origin: Origin) -> Tasklet:
    """A tasklet or a library node."""
    code, is_tasklet = node.attributes.code("code"), node.kind == "Tasklet"
    foreign = is_tasklet and not in_python(node)
    calls_out = foreign or node.attributes.flag("side_effects") or "__pystate" in node.outputs
    reached = named_in(" ".join(set(_WORD.findall(code)) - {*node.inputs, *node.outputs}), containers)
    reached += containers.arguments_of_program() if calls_out else []
    inputs, outputs = dict[str, Access](), dict[str, Access]()
    for reads, edges in ((True, node.incoming), (False, node.outgoing)):
        for edge in edges:
            connector = edge.dst_connector if reads else edge.src_connector
            array, side = containers.at_end(edge, reads).array, inputs if reads else outputs
            access = None if calls_out else _stated(node, edge, reads, containers)
            if access is None or not connector or connector in side:
                if reads and not calls_out:
                    inputs[f" {array.name}"] = Access.whole(array)
                else:
                    reached.append(array)
                continue
            side[connector] = access
            if not reads and not _writes_all(node, edge):
                inputs[f" old {connector}"] = access
    rest = touching("", (), reached, origin)
    return Tasklet(node.json.label, {**rest.inputs, **inputs}, {**rest.outputs, **outputs}, "", origin)


def _stated(node: Vertex, edge: Edge, reads: bool, containers: Containers) -> Access | None:
    """The memlet's subset, unless the node gets a pointer with which it could leave it."""
    try:
        ranges = containers.places[node.parent].symbols.subset(edge.subset(reads)).ranges
        access = containers.at_end(edge, reads).access(ranges)
    except ExprError:
        return None
    connectors = node.attributes.get("in_connectors" if reads else "out_connectors", dict)
    declared = connectors.get(edge.dst_connector if reads else edge.src_connector)
    by_value = _is_single(access) and not isinstance(declared, dict)
    return access if by_value or _class_of(node) in _WRITE_ALL_OUTPUTS else None


def _is_single(access: Access) -> bool:
    return all(axis.stop - axis.start == 1 == axis.tile for axis in access.ranges)


def _class_of(node: Vertex) -> str:
    path = node.json.get("classpath", str)
    return path.rpartition(".")[2] if path.startswith("dace.libraries.") else ""


def _writes_all(node: Vertex, edge: Edge) -> bool:
    if edge.memlet.flag("dynamic") or edge.memlet.fields.get("wcr"):
        return False
    fields = node.attributes.fields
    if node.kind != "Tasklet":
        starts_afresh = _class_of(node) != "Reduce" or fields.get("identity") not in (None, "None")
        return (
            _class_of(node) in _WRITE_ALL_OUTPUTS
            and starts_afresh
            and str(fields.get("beta", 0)) in ("0", "0.0")
        )
    code = node.attributes.code("code")
    assigned = re.search(rf"^{re.escape(edge.src_connector)}\s*=(?!=)", code, re.MULTILINE)
    return bool(assigned) and not re.search(r"\breturn\b|'''|\"\"\"", code)
