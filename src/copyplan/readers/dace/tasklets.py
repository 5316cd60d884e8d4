"""The memory that a tasklet is certain to touch."""

from __future__ import annotations

import re

from copyplan.model.nodes import Access, Origin, Storage, Tasklet
from copyplan.readers.dace.arrays import Data
from copyplan.readers.dace.containers import Containers, Place
from copyplan.readers.dace.copies import rough_access
from copyplan.readers.dace.state import Edge, Vertex
from copyplan.symbolic import Range

_PAGEABLE = (Storage.CPU_Heap, Storage.CPU_ThreadLocal)


def read_tasklet(node: Vertex, containers: Containers, place: Place, origin: Origin) -> Tasklet:
    """A tasklet with only the connectors that it dereferences."""

    def dereferenced(edges: dict[str, Edge], reads: bool) -> dict[str, Access]:
        found = ((name, _access(node, name, edge, reads, containers, place)) for name, edge in edges.items())
        return {name: access for name, access in found if access}

    return Tasklet(
        node.json.label, dereferenced(node.inputs, True), dereferenced(node.outputs, False), None, origin
    )


def in_python(node: Vertex) -> bool:
    """Whether a tasklet's code is Python."""
    return node.attributes.child("code").member("language") in ("Python", "Default")


def _access(
    node: Vertex, connector: str, edge: Edge, reads: bool, containers: Containers, place: Place
) -> Access | None:
    end = edge.end(reads)
    if not connector or not end.is_access or containers.is_constant(end.data):
        return None
    declared = node.attributes.get("in_connectors" if reads else "out_connectors", dict).get(connector)
    if isinstance(declared, dict) and declared.get("type") in ("pointer", "opaque", "callback"):
        return None
    data = containers.at_end(edge, is_source=reads)
    if data.obstacle:
        return None
    access = rough_access(data, edge.subset(reads), place.symbols)
    if any(axis.stop - axis.start != 1 or axis.tile != 1 for axis in access.ranges):
        # DaCe passes a pointer, which the code may only hand on. One pinned element is in any side's reach.
        subscripted = in_python(node) and re.search(
            rf"\b{re.escape(connector)}\s*\[", node.attributes.code("code")
        )
        return access if subscripted and data.array.storage is not Storage.CPU_Pinned else None
    by_pointer = (
        not reads and not declared and edge.memlet.flag("dynamic") and not edge.memlet.fields.get("wcr")
    )
    if by_pointer and not in_python(node) and data.kind != "Scalar":
        return None
    return launch_access(data, access, place) if reads else access


def launch_access(data: Data, access: Access, place: Place) -> Access:
    """A kernel's read of one host element, in terms that show whether it is fixed at launch.

    Behind a View that moves with a map parameter it is not, although the View's own index is.
    """
    if not place.defaults.in_kernel or data.array.storage not in _PAGEABLE:
        return access
    while data.window:
        data, window = data.window
        if any(not axis.start.symbols.isdisjoint(place.kernel_parameters) for axis in window.ranges):
            return Access(window.array, tuple(Range.at(axis.start) for axis in window.ranges))
    return access
