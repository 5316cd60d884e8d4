"""The graph of only those copies that the pass replaces."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from copyplan.graph.graph import Graph
from copyplan.model.nodes import Access, Array, Copy, Leaf, Node, Storage
from copyplan.model.scopes import walk
from copyplan.readers.dace.symbols import Names
from copyplan.symbolic import maximum


def subgraph(graph: Graph, pointers: Collection[str], arguments: frozenset[str]) -> Graph:
    """`graph` with just the copies at `pointers`, in their maps and regions.

    DaCe does not ask callers for a symbol that only gives an array's extent, and neither may the
    pass. Unless such a symbol is among the program's `arguments`, the array ends where the copy does.
    """
    copies = [
        node for node, _ in walk(graph.body) if isinstance(node, Copy) and node.origin.pointer in pointers
    ]
    ends = [end for copy in copies for end in (copy.src, copy.dst)]
    unknown = set(graph.symbols).difference(
        arguments,
        *(end.symbols for end in ends),
        *(stride.symbols for end in ends for stride in graph.arrays[end.array].strides),
    )
    arrays: dict[str, Array] = {}
    names = Names()
    names.taken.update(graph.arrays, graph.symbols)

    def sized(copy: Copy) -> Copy:
        renamed = {}
        for name in dict.fromkeys((copy.src.array, copy.dst.array)):
            array = _ending_at(
                graph.arrays[name], [e for e in (copy.src, copy.dst) if e.array == name], unknown
            )
            if arrays.get(name, array) != array:
                array = replace(array, name=names.fresh(name), view_of=array.view_of or name)
            arrays[array.name], renamed[name] = array, array.name
        src, dst = (end._replace(array=renamed[end.array]) for end in (copy.src, copy.dst))
        # Other copies are here because DaCe's implementation fails, be it forced or not.
        on_device = any(arrays[end.array].storage is Storage.GPU_Global for end in (src, dst))
        return replace(copy, src=src, dst=dst, implementation=copy.implementation if on_device else None)

    def kept(body: Sequence[Node]) -> Iterator[Node]:
        for node in body:
            if isinstance(node, Copy):
                if node.origin.pointer in pointers:
                    yield sized(node)
            elif not isinstance(node, Leaf) and (inside := tuple(kept(node.body))):
                yield replace(node, body=inside)

    return replace(graph, body=tuple(kept(graph.body)), arrays=arrays, findings=())


def _ending_at(array: Array, accesses: list[Access], unknown: set[str]) -> Array:
    shape = list(array.shape)
    for at, extent in enumerate(shape):
        if not unknown.isdisjoint(extent.symbols):
            axes = [access.ranges[at] for access in accesses]
            shape[at] = maximum(*(index + axis.tile for axis in axes for index in (axis.start, axis.last)))
    return replace(array, shape=tuple(shape))
