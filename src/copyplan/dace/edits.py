"""Taking a copy out of a state.

The finders of `waste/` see a state in one order, with its arguments apart. DaCe may run it in any order that
its edges allow, on any arguments, so an edit that the edges do not prove safe is declined.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import dace
import sympy
from dace import nodes

from copyplan.dace.dataflow import Dataflow, Operation, Use, is_plain, names_in, on_device
from copyplan.dace.reading import SOURCE


class _Axis(NamedTuple):
    """An index of a copy's far end: `scale` times the temporary's index on its `axis`, plus `offset`."""

    axis: int | None
    scale: Any
    offset: Any


def can_drop(flow: Dataflow, copy: Operation) -> bool:
    """Whether the operation is just a copy to a transient, and orders nothing else."""
    if (ends := _ends(flow, copy)) is None:
        return False
    source, target = (use.node for use in ends)
    # An empty memlet could not stand in for it: DaCe makes no stream, and not the host, wait for one.
    array = flow.arrays[target.data]
    orders = flow.state.out_degree(target) and (flow.state.in_degree(source) or not on_device(array))
    return not orders and _is_own(array)


def drop(flow: Dataflow, copy: Operation) -> None:
    """Remove a copy whose result is not used."""
    flow.remove(copy)
    _sweep(flow.state, *(use.node for use in copy.uses))


def read_in_place(flow: Dataflow, copy: Operation, readers: Collection[Operation | None]) -> bool:
    """Let the `readers` of a copy's destination read its source. False if the state stays as it is."""
    if (ends := _ends(flow, copy)) is None:
        return False
    state, (far, near) = flow.state, ends
    source, temporary = flow.arrays[far.node.data], flow.arrays[near.node.data]
    uses = [(each, use) for each in flow.operations for use in each.uses if use.node is near.node]
    uses = [(each, use) for each, use in uses if not use.written]
    if state.in_degree(near.node) != 1 or state.out_degree(near.node) != len(uses) or not _is_own(temporary):
        return False
    if {id(each) for each, _ in uses} != set(map(id, readers)):
        return False
    axes = _paired(flow, copy, near, far)
    if axes is None or not all(_can_take(flow, each, use, axes, source) for each, use in uses):
        return False
    # A relay through the host is the whole program's to shorten, which can test its arguments.
    if not on_device(temporary) and not all(each.is_kernel for each, _ in uses):
        return False
    for writer in _touching(flow, far.node, copy, only_writers=True):
        after = (flow.precedes(each, writer) or _may_do_both(flow, each, writer, far) for each, _ in uses)
        if not (flow.precedes(writer, copy) or all(after)):
            return False
    for each, use in uses:
        _redirect(flow, each, use, far.node, axes)
    flow.remove(copy)
    _sweep(state, near.node)
    return True


def write_in_place(flow: Dataflow, copy: Operation, writers: Collection[Operation | None]) -> bool:
    """Let the kernel that fills a copy's source write its destination. False if the state stays as it is."""
    if (ends := _ends(flow, copy)) is None:
        return False
    state, (near, far) = flow.state, ends
    uses = [(each, use) for each in flow.operations for use in each.uses if use.node is near.node]
    uses = [(each, use) for each, use in uses if use.written]
    if state.degree(near.node) != 2 or len(uses) != 1 or not _is_own(flow.arrays[near.node.data]):
        return False
    (kernel, use), axes = uses[0], _paired(flow, copy, near, far)
    if {id(kernel)} != set(map(id, writers)) or not kernel.is_kernel or axes is None:
        return False
    if not _can_take(flow, kernel, use, axes, flow.arrays[far.node.data]):
        return False
    for other in _touching(flow, far.node, copy, only_writers=False):
        if not (
            flow.precedes(other, kernel)
            or flow.precedes(copy, other)
            or _may_do_both(flow, kernel, other, far)
        ):
            return False
    _redirect(flow, kernel, use, far.node, axes)
    flow.remove(copy)
    _sweep(state, near.node)
    return True


def keep_on_device(flow: Dataflow, download: Operation) -> bool:
    """Move a scalar that only kernels read to the device. False if the state stays as it is."""
    if (ends := _ends(flow, download)) is None:
        return False
    state, node = flow.state, ends[1].node
    scalar = flow.arrays[node.data]
    uses = [
        (each, use) for each in flow.operations for use in each.uses if use.node is node and not use.written
    ]
    if (
        not _is_own(scalar)
        or _access_nodes(state.sdfg, node.data) != [node]
        or state.degree(node) != len(uses) + 1
    ):
        return False
    if not all(each.is_kernel and _by_elements(flow, use) for each, use in uses):
        return False
    # The download's wait also holds up the writers that no edge orders.
    writers = _touching(flow, ends[0].node, download, only_writers=True)
    if not all(flow.are_ordered(download, writer) for writer in writers):
        return False
    scalar.storage = dace.StorageType.GPU_Global
    return True


def _is_own(descriptor: Any) -> bool:
    shared = (dace.AllocationLifetime.Global, dace.AllocationLifetime.External)
    return descriptor.transient and descriptor.lifetime not in shared


def _ends(flow: Dataflow, copy: Operation) -> tuple[Use, Use] | None:
    """The source and the destination, if both are plain and no empty memlet or instrument is at stake."""
    if [use.written for use in copy.uses] != [False, True]:
        return None
    source, target = copy.uses
    if not all("." not in use.node.data and is_plain(flow.arrays[use.node.data]) for use in copy.uses):
        return None
    if any(use.node.instrument is not dace.DataInstrumentationType.No_Instrumentation for use in copy.uses):
        return None
    zeroes = source.node.setzero or target.node.setzero
    return None if zeroes or flow.has_ordering_edges(copy) else (source, target)


def _subset(flow: Dataflow, copy: Operation, use: Use) -> Any | None:
    """That of a copy edge or node at one end. One that is omitted is known only between equal arrays."""
    edge = use.edge
    if not copy.edge:
        return edge.data.subset if edge.data.data == use.node.data else None
    read, written = edge.data.get_src_subset(edge, flow.state), edge.data.get_dst_subset(edge, flow.state)
    own, other = (written, read) if use.written else (read, written)
    whole = dace.subsets.Range.from_array(flow.arrays[use.node.data])
    if own is None and (whole.num_elements() == 1 or str(other) == str(whole)):
        return whole
    return own


def _indices(flow: Dataflow, copy: Operation, use: Use) -> tuple[list[Any], list[Any]] | None:
    """The element that a copy moves at one end, and the parameters on which that depends."""
    if isinstance(copy.first, nodes.MapEntry):
        if len(flow.inside(copy)) != 1:
            return None
        (leaf,) = _leaves(flow, use)
        ranges = dict(zip(copy.first.map.params, copy.first.map.range.ndrange(), strict=True))
        values = {
            name: low if low == high else sympy.Symbol(f"@{name}") for name, (low, high, _) in ranges.items()
        }
        index = [sympy.sympify(low) for low, _, _ in leaf.data.subset.ndrange()]
        index = [at.subs({s: values[str(s)] for s in at.free_symbols if str(s) in values}) for at in index]
        return index, [sympy.Symbol(f"@{name}") for name, (low, high, _) in ranges.items() if low != high]
    subset = _subset(flow, copy, use)
    if subset is None or any(tile != 1 for tile in getattr(subset, "tile_sizes", ())):
        return None
    index, parameters = [], list[Any]()
    for (low, _, step), size in zip(subset.ndrange(), subset.size(), strict=True):
        if size != 1:
            parameters.append(sympy.Symbol(f"@{len(parameters)}"))
        index.append(sympy.sympify(low) + (0 if size == 1 else step * parameters[-1]))
    return index, parameters


def _paired(flow: Dataflow, copy: Operation, near: Use, far: Use) -> list[_Axis] | None:
    """Where the temporary's elements lie in the far end, if its axes follow each other alike in both."""
    own, other = _indices(flow, copy, near), _indices(flow, copy, far)
    if own is None or other is None or own[1] != other[1]:
        return None
    moving = [(axis, at) for axis, at in enumerate(own[0]) if at.has(*own[1])] if own[1] else []
    axes = []
    for at in other[0]:
        if not (found := at.free_symbols.intersection(own[1])):
            axes.append(_Axis(None, 0, at))
            continue
        if len(found) > 1 or not moving:
            return None
        (parameter,), (axis, index) = found, moving.pop(0)
        scale = at.diff(parameter)
        if index.diff(parameter) != 1 or not (scale.is_Integer and scale > 0):
            return None
        axes.append(_Axis(axis, scale, at.subs(parameter, 0) - scale * index.subs(parameter, 0)))
    reads_data = not names_in(*(each.offset for each in axes)).isdisjoint(flow.arrays)
    return None if moving or reads_data else axes


def _moved(subset: Any, axes: Sequence[_Axis]) -> Any:
    ranges = subset.ndrange()
    return dace.subsets.Range(
        [
            (offset, offset, 1)
            if axis is None
            else (scale * ranges[axis][0] + offset, scale * ranges[axis][1] + offset, scale * ranges[axis][2])
            for axis, scale, offset in axes
        ]
    )


def _leaves(flow: Dataflow, use: Use) -> list[Any]:
    return list(flow.state.memlet_tree(use.edge).leaves())


def _by_elements(flow: Dataflow, use: Use) -> bool:
    """Whether a kernel takes or gives single values through an edge, so that no stride is built into it."""
    if not (use.written or use.edge.dst_conn.startswith("IN_")):
        return False
    for edge in _leaves(flow, use):
        node = edge.src if use.written else edge.dst
        if edge.data.data != use.node.data or edge.data.subset.num_elements() != 1 or edge.data.wcr:
            return False
        if isinstance(node, nodes.Tasklet):
            declared = (
                node.out_connectors[edge.src_conn] if use.written else node.in_connectors[edge.dst_conn]
            )
            if isinstance(declared, dace.pointer | dace.vector) or (use.written and edge.data.dynamic):
                return False
        elif (
            not isinstance(node, nodes.AccessNode)
            or flow.owner(node) != node.data
            or (edge.data.other_subset is None and flow.arrays[node.data].total_size != 1)
        ):
            return False
    return True


def _can_take(flow: Dataflow, user: Operation, use: Use, axes: Sequence[_Axis], array: Any) -> bool:
    """Whether a user of the temporary can be given a subset of `array`."""
    alike = (each.node for each in user.uses if each.written == use.written)
    if any(node is not use.node and node.data == use.node.data for node in alike):
        return False
    if user.is_kernel:
        entries = (node for node in (user.first, *flow.inside(user)) if isinstance(node, nodes.MapEntry))
        hidden = {name for entry in entries for name in (*entry.map.params, *entry.in_connectors)}
        needed = names_in(*(each.offset for each in axes), *array.strides)
        return on_device(array) and hidden.isdisjoint(needed) and _by_elements(flow, use)
    is_copy = user.edge or (isinstance(user.first, nodes.LibraryNode) and use.edge.dst_conn == SOURCE)
    return bool(is_copy) and all(_subset(flow, user, end) is not None for end in user.uses)


def _touching(flow: Dataflow, node: Any, copy: Operation, *, only_writers: bool) -> Iterator[Operation]:
    """The other operations that may reach a node's memory. C++ may write through an input."""
    for each in flow.operations:
        foreign = isinstance(each.first, nodes.Tasklet) and each.first.language is not dace.Language.Python
        uses = (use for use in each.uses if use.written or foreign or not only_writers)
        if each is not copy and any(flow.may_share(node, use.node) for use in uses):
            yield each


def _may_do_both(flow: Dataflow, user: Operation, other: Operation, far: Use) -> bool:
    """Whether one operation may read and write the far end's memory. The finder has judged its own name."""
    if user is not other:
        return False
    sharing = (
        use for use in user.uses if flow.may_share(far.node, use.node) and (use.written or far.written)
    )
    if all(use.node.data == far.node.data for use in sharing):
        return True
    # A lone thread has all its inputs before it stores its one result.
    inside = flow.inside(user)
    alone = user.is_kernel and user.first.map.range.num_elements() == 1 and len(inside) == 1
    return (
        alone
        and isinstance(inside[0], nodes.Tasklet)
        and flow.state.out_degree(inside[0]) == 1
        and all(_by_elements(flow, use) for use in user.uses)
    )


def _redirect(flow: Dataflow, user: Operation, use: Use, node: Any, axes: Sequence[_Axis]) -> None:
    """Memlets stay the same objects, by which the report knows their copies."""
    state, edge = flow.state, use.edge
    if user.edge:
        read, written = (_subset(flow, user, end) for end in user.uses)
        edge.data.data, edge.data.subset, edge.data.other_subset = (
            node.data,
            _moved(read, axes),
            deepcopy(written),
        )
    else:
        for each in state.memlet_tree(edge) if user.is_kernel else [edge]:
            each.data.data, each.data.subset = node.data, _moved(each.data.subset, axes)
            for end, connector, side in ((each.src, each.src_conn, "out"), (each.dst, each.dst_conn, "in")):
                if isinstance(end, nodes.EntryNode | nodes.ExitNode):
                    getattr(end, f"{side}_connectors")[connector] = dace.typeclass(None)
    state.remove_edge(edge)
    ends = (edge.src, edge.src_conn, node, None) if use.written else (node, None, edge.dst, edge.dst_conn)
    state.add_edge(*ends, edge.data)
    if user.edge:
        edge.data._is_data_src = True


def _access_nodes(sdfg: Any, name: str) -> list[Any]:
    return [node for state in sdfg.states() for node in state.data_nodes() if node.data == name]


def _sweep(state: Any, *members: Any) -> None:
    """Remove the access nodes that have no edge left. DaCe allocates nothing for a transient without any."""
    state.remove_nodes_from([node for node in members if not state.degree(node)])
