"""The copies of a DaCe graph, each as a graph that can run by itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from copyplan.analysis.placement import Memory
from copyplan.graph.graph import Graph
from copyplan.model.nodes import Access, Array, Copy, Map, Node, Schedule, Storage, Transfer, packed_strides
from copyplan.model.scopes import Scope, accesses
from copyplan.symbolic import ExprLike, Range, symbol
from copyplan.verification.indexing import Values

_LOCAL = {Memory.SHARED: Storage.GPU_Shared, Memory.PRIVATE: Storage.Register}
_ARGUMENT = {
    Memory.GLOBAL: Storage.GPU_Global,
    Memory.PINNED: Storage.CPU_Pinned,
    Memory.PAGEABLE: Storage.CPU_Heap,
}


def size_symbols(arrays: Iterable[Array]) -> set[str]:
    """The symbols in the shapes and strides of arrays."""
    return {name for array in arrays for size in (*array.shape, *array.strides) for name in size.symbols}


def alone(graph: Graph, copy: Transfer, scope: Scope) -> Graph:
    """Just the copy, for the reference. Its arrays are arguments, and enclosing variables are symbols."""
    arrays = {end.array: replace(graph.arrays[end.array], transient=False) for end, _ in accesses(copy)}
    variables = {name for name, _ in scope.loops}
    names = variables.union(
        *(end.symbols for end, _ in accesses(copy)),
        size_symbols(arrays.values()),
        *(axis.symbols for _, axis in scope.loops),
    )
    facts = tuple(fact for fact in graph.assumptions if all(e.symbols <= names for e in fact.nonnegative))
    signed = frozenset(names & (graph.signed | variables))
    return Graph(copy.name, tuple(sorted(names)), arrays, (copy,), assumptions=facts, signed=signed)


def in_kernel(
    single: Graph, scope: Scope, memory: Mapping[str, Memory], values: Values, fixed: Iterable[str], tag: str
) -> tuple[Graph, dict[str, int]]:
    """The copy of `alone` inside a kernel of one iteration, and the values of that graph's symbols.

    Shared and private arrays are filled from arguments and written back, so all their bytes are
    compared. Symbols in their sizes, and those in `fixed`, are replaced by their values. Every
    other name starts with `tag`, so that the graphs of several copies can be joined.
    """
    (copy,) = single.body
    assert isinstance(copy, Copy)
    literal = size_symbols(a for name, a in single.arrays.items() if memory[name] in _LOCAL).union(fixed)
    renamed: dict[str, ExprLike] = {n: values[n] if n in literal else symbol(tag + n) for n in single.symbols}
    arrays: list[Array] = []
    before: list[Node] = []
    after: list[Node] = []
    for name, array in single.arrays.items():
        shape, strides = (tuple(size.subs(renamed) for size in part) for part in (array.shape, array.strides))
        storage = (_LOCAL | _ARGUMENT)[memory[name]]
        own = Array(tag + name, array.dtype, shape, strides, storage, transient=memory[name] in _LOCAL)
        arrays.append(own)
        if own.transient:
            outside = Array(
                f"{own.name} outside", own.dtype, shape, packed_strides(shape), Storage.GPU_Global
            )
            arrays.append(outside)
            before.append(Copy(f"fill {own.name}", Access.whole(outside), Access.whole(own)))
            after.append(Copy(f"save {own.name}", Access.whole(own), Access.whole(outside)))

    src, dst = (Access(tag + end.array, end.subs(renamed).ranges) for end in (copy.src, copy.dst))
    # Binding symbols can make unit axes and so change the ranks, which must not change the pairing.
    body: list[Node] = [replace(copy, src=src, dst=dst, reshape=copy.reshape or ("C" if literal else None))]
    if scope.in_thread_block:
        private = {array.name for array in arrays if array.storage is Storage.Register}
        if dst.array in private:  # Each thread has its own, so it is saved by the thread that wrote it.
            body += [node for node in after if isinstance(node, Copy) and node.src.array == dst.array]
            after = [node for node in after if node not in body]
        body = [
            Map(f"{tag}threads", Schedule.GPU_ThreadBlock, {f"{tag}_thread": Range.of(0, 1)}, tuple(body))
        ]
    kernel = Map(
        f"{tag}kernel", Schedule.GPU_Device, {f"{tag}_block": Range.of(0, 1)}, (*before, *body, *after)
    )
    kept = {tag + name: values[name] for name in single.symbols if name not in literal}
    signed = frozenset(tag + name for name in single.signed - literal)
    return Graph(copy.name, tuple(kept), {a.name: a for a in arrays}, (kernel,), signed=signed), kept


def joined(name: str, graphs: list[Graph]) -> Graph:
    """Graphs that share no name, one after the other."""
    return Graph(
        name,
        tuple(each for graph in graphs for each in graph.symbols),
        {key: array for graph in graphs for key, array in graph.arrays.items()},
        tuple(node for graph in graphs for node in graph.body),
        signed=frozenset().union(*(graph.signed for graph in graphs)),
    )
