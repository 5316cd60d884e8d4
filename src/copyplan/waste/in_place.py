"""Whether a kernel may read and write one array at once."""

from __future__ import annotations

from collections.abc import Sequence

from copyplan.analysis.regions import has_distinct_addresses, owner_of
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Access, Map, Node, Schedule, Tasklet
from copyplan.waste.kinds import Redirect


def works_in_place(bound: BoundGraph, kernel: Node, redirects: Sequence[Redirect]) -> bool:
    """Whether, after the redirects, no thread of a kernel reads what another writes.

    Only a tasklet of an SDFG is known to load all its inputs before it stores a result.
    """
    if not (bound.graph.complete and isinstance(kernel, Map) and kernel.schedule is Schedule.GPU_Device):
        return False
    if len(kernel.body) != 1 or not isinstance(node := kernel.body[0], Tasklet) or not redirects:
        return False
    for each in redirects:
        changed = each.applied_to(node)
        assert isinstance(changed, Tasklet)
        node = changed
    if len(node.outputs) != 1 or any(name.startswith(" ") for name in (*node.inputs, *node.outputs)):
        return False
    (written,), arrays = node.outputs.values(), bound.graph.arrays
    threads = [name for name, values in kernel.ranges.items() if values.extent != 1]
    rivals = {a for a in node.inputs.values() if owner_of(arrays, a.array) == owner_of(arrays, written.array)}
    if not threads:
        return True
    distinct = has_distinct_addresses(bound.array(written.array), bound.place(redirects[0].scope).facts)
    return distinct and rivals <= {written} and all(_tells(written, name, threads) for name in threads)


def _tells(element: Access, name: str, threads: Sequence[str]) -> bool:
    """Whether an element's index gives away the value of one parameter."""
    indices = (axis.start for axis in element.ranges if axis.start.symbols.intersection(threads) == {name})
    return any((line := index.linear_in(name)) and line[0].value for index in indices)
