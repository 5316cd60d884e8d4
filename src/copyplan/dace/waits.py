"""The waits that DaCe omits around copies across the bus, which may return before their bytes have moved.

That holds for any host array: CUDA does not promise to block on pageable memory, and a caller may
pass pinned memory for a `CPU_Heap` array.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import dace
import networkx
from dace import nodes
from dace.sdfg import utils

from copyplan.dace.reading import SOURCE, LiveCopy
from copyplan.dace.versions import DACE_1


class HostWrites:
    """Where host code writes each array. An SDFG is searched when first asked about."""

    def __init__(self) -> None:
        self._found: dict[int, dict[str | None, list[tuple[Any, Any]]]] = {}

    def may_overtake(self, upload: LiveCopy) -> bool:
        """Whether host code may write the upload's source before DaCe next waits for its stream.

        DaCe does not wait within a state, nor before a state that starts with work on the same stream.
        """
        state = upload.state
        writes = self._in(state.sdfg)[_owner(state, upload.source)]
        if not writes:
            return False
        start = upload.node or upload.reading.src
        while state.entry_node(start):
            start = state.entry_node(start)
        earlier = {start, *networkx.ancestors(state.nx, start)}
        return any(
            (other is state and node not in earlier) or _starts_on_device(other) for other, node in writes
        )

    def _in(self, sdfg: Any) -> dict[str | None, list[tuple[Any, Any]]]:
        if id(sdfg) not in self._found:
            writes = self._found[id(sdfg)] = defaultdict(list)
            for state in sdfg.states():
                for node in state.data_nodes():
                    if _host_writes(state, node):
                        writes[_owner(state, node)].append((state, node))
        return self._found[id(sdfg)]


def omitted_by_dace(copy: LiveCopy, is_upload: bool, host_writes: HostWrites) -> str | None:
    """The wait that DaCe's own code for a copy across the bus lacks, if the host end is pinned."""
    if int(dace.Config.get("compiler", "cuda", "max_concurrent_streams")) < 0:
        return "DaCe waits for no copy on the default stream"
    if is_upload:
        return "DaCe lets the host overwrite the source too soon" if host_writes.may_overtake(copy) else None
    too_soon = copy.state.out_degree(copy.target) > 0 if DACE_1 else target_beyond_map(copy) is not None
    return "DaCe lets the host read the destination too soon" if too_soon else None


def target_beyond_map(download: LiveCopy) -> Any | None:
    """The access node that a download reaches through a map's exit. DaCe waits only where none is between."""
    state, edge = download.state, download.writing
    leaves_map = False
    while True:
        leaves_map |= isinstance(edge.dst, nodes.ExitNode)
        target = state.memlet_path(edge)[-1].dst
        edge = utils.get_view_edge(state, target) if _is_view(state, target) else None
        if edge is None or edge.src is not target:
            return target if leaves_map else None


def wait_after(state: Any, target: Any) -> None:
    """Wait for the device between an access node and what follows it: once, not in each iteration."""
    code = "DACE_GPU_CHECK(cudaDeviceSynchronize());"
    wait = nodes.Tasklet("wait_for_copies", code=code, language=dace.Language.CPP, side_effects=True)
    for successor in list(state.successors(target)):
        state.add_nedge(wait, successor, dace.Memlet())
    state.add_nedge(target, wait, dace.Memlet())


def _is_view(state: Any, node: Any) -> bool:
    return isinstance(node, nodes.AccessNode) and isinstance(node.desc(state.sdfg), dace.data.View)


def _owner(state: Any, node: Any) -> str | None:
    viewed = utils.get_last_view_node(state, node) if _is_view(state, node) else node
    return getattr(viewed, "root_data", None)


def _on_device(state: Any, edge: Any) -> bool:
    return (
        not edge.data.is_empty() and state.sdfg.arrays[edge.data.data].storage == dace.StorageType.GPU_Global
    )


def _host_writes(state: Any, node: Any) -> bool:
    """Whether anything but a download, which the streams order, writes through an access node."""
    for edge in state.in_edges(node):
        if edge.data.is_empty() or (_is_view(state, node) and utils.get_view_edge(state, node) is edge):
            continue
        writer = state.memlet_path(edge)[0].src
        if isinstance(writer, nodes.AccessNode):
            is_download = writer.desc(state.sdfg).storage == dace.StorageType.GPU_Global
        else:
            reads = state.in_edges_by_connector(writer, SOURCE)
            is_download = any(_on_device(state, read) for read in reads)
        if not is_download:
            return True
    return False


def _starts_on_device(state: Any) -> bool:
    first = [node for source in state.source_nodes() for node in (source, *state.successors(source))]
    kernels = (
        isinstance(node, nodes.EntryNode) and node.schedule in dace.dtypes.GPU_SCHEDULES for node in first
    )
    arrays = (node.desc(state.sdfg) for node in first if isinstance(node, nodes.AccessNode))
    return (
        any(kernels)
        or any(array.storage == dace.StorageType.GPU_Global for array in arrays)
        or any(_on_device(state, edge) for node in first for edge in state.all_edges(node))
    )
