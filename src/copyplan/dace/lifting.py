"""Giving an implicit copy a node of its own."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import dace
import networkx
from dace import nodes

from copyplan.dace.reading import DESTINATION, SOURCE, LiveCopy


def lift(copies: Mapping[str, LiveCopy]) -> dict[str, LiveCopy]:
    """The same copies, each with a node. That of an edge is a tasklet without code."""
    ahead = {key: _copies_ahead(copy) for key, copy in copies.items() if copy.edge}
    lifted = {key: _with_node(copy) if copy.edge else copy for key, copy in copies.items()}
    for key in sorted(ahead, key=lambda key: len(ahead[key])):
        _keep_order(lifted[key], ahead[key])
    return lifted


def _copies_ahead(copy: LiveCopy) -> set[int]:
    """The memlets, by identity, of the implicit copies that DaCe does first out of the same node."""
    edges = copy.state.out_edges(copy.reading.src)
    earlier = edges[: [id(edge) for edge in edges].index(id(copy.edge))]
    return {id(edge.data) for edge in earlier if isinstance(edge.dst, nodes.AccessNode | nodes.ExitNode)}


def _with_node(copy: LiveCopy) -> LiveCopy:
    state, edge, (src, dst) = copy.state, copy.reading, copy.names
    path = state.memlet_path(edge)
    at = [id(step) for step in path].index(id(edge))
    read, written = _memlet(state, edge, src, True), _memlet(state, edge, dst, False)
    # The rest of the path may name the far end, which it no longer reaches.
    outer = [(step, _memlet(state, step, src, True)) for step in path[:at]]
    outer += [(step, _memlet(state, step, dst, False)) for step in path[at + 1 :]]
    for step, memlet in outer:
        if step.data.data != memlet.data:
            step.data = memlet
    node = nodes.Tasklet(f"copy_{src}_to_{dst}".replace(".", "_"), {SOURCE}, {DESTINATION})
    node.instrument = state.instrument
    state.remove_edge(edge)
    state.add_edge(edge.src, edge.src_conn, node, SOURCE, read)
    state.add_edge(node, DESTINATION, edge.dst, edge.dst_conn, written)
    if isinstance(edge.dst, nodes.AccessNode):  # What had to precede the write still must.
        for other in state.in_edges(edge.dst):
            if other.data.is_empty() and not state.edges_between(other.src, node):
                state.add_nedge(other.src, node, dace.Memlet())
    return LiveCopy(state, node)


def _memlet(state: Any, edge: Any, name: str, is_source: bool) -> Any:
    """One end of an edge. An omitted subset becomes some part of the whole array."""
    subset = (edge.data.get_src_subset if is_source else edge.data.get_dst_subset)(edge, state)
    whole = dace.subsets.Range.from_array(state.sdfg.arrays[name])
    dynamic = edge.data.dynamic or subset is None
    return dace.Memlet(
        data=name, subset=deepcopy(subset or whole), dynamic=dynamic, allow_oob=edge.data.allow_oob
    )


def _keep_order(copy: LiveCopy, ahead: set[int]) -> None:
    """DaCe does an implicit copy as soon as it has the source, so before rival writes that need it too."""
    state, source, writing = copy.state, copy.reading.src, copy.writing
    rivals = [
        edge
        for edge in state.in_edges(writing.dst)
        if edge is not writing and id(edge.data) not in ahead and _may_overlap(state, edge, writing)
    ]
    if not rivals:
        return
    earlier = {copy.node, *networkx.ancestors(state.nx, copy.node)}
    writers = {state.entry_node(e.src) if isinstance(e.src, nodes.ExitNode) else e.src for e in rivals}
    writers = (writers & networkx.descendants(state.nx, source)) - earlier
    if not isinstance(source, nodes.AccessNode) or isinstance(source.desc(state.sdfg), dace.data.View):
        for writer in filter(writers.__contains__, state.nodes()):
            state.add_nedge(copy.node, writer, dace.Memlet())
        return
    # They get the source from a second node: `canonicalize_memlet_trees` fails on an empty edge into a map.
    leading = writers.union(*(networkx.ancestors(state.nx, writer) for writer in writers)) - earlier
    moved = [edge for edge in state.out_edges(source) if edge.dst in leading or edge in rivals]
    if moved:
        again = state.add_access(source.data)
        state.add_nedge(copy.node, again, dace.Memlet())
        for edge in moved:
            state.remove_edge(edge)
            state.add_edge(again, edge.src_conn, edge.dst, edge.dst_conn, edge.data)


def _may_overlap(state: Any, edge: Any, writing: Any) -> bool:
    if edge.data.is_empty() or getattr(state.memlet_path(edge)[-1].dst, "data", None) != writing.data.data:
        return False
    subset = edge.data.get_dst_subset(edge, state)
    return subset is None or dace.subsets.intersects(subset, writing.data.subset) is not False
