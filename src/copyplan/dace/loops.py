"""The waits that DaCe puts into each trip of a loop: freeing temporaries, and the end of each state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations
from pathlib import Path
from typing import Any

import dace
import networkx
import sympy
from dace import nodes
from dace.libraries.blas import Dot
from dace.sdfg.state import BreakBlock, LoopRegion, ReturnBlock
from dace.transformation.passes.analysis import loop_analysis

from copyplan.dace.dataflow import Dataflow, Operation, Use, is_plain, names_in, on_device, tested_names
from copyplan.dace.versions import DACE_1
from copyplan.diagnostics import quoted

_ONE_STREAM = Path(__file__).with_name("one_stream.h")
_ORDERED_LIBRARIES = tuple(f"dace.libraries.{name}." for name in ("blas", "lapack", "linalg", "standard"))
"""Their nodes work on the stream that DaCe gives them."""


def tune_loops(sdfg: Any) -> list[str]:
    """Take the waits out of the loops of the outermost SDFG, and say what was done."""
    # With `nosync`, somebody relies on which stream has which work, or on the wait in `cudaFree`.
    streams = int(dace.Config.get("compiler", "cuda", "max_concurrent_streams"))
    by_hand = any(state.nosync for each in sdfg.all_sdfgs_recursive() for state in each.states())
    loops = [] if streams < 0 or by_hand else list(_device_loops(sdfg))
    if loops:
        sdfg.append_global_code(_ONE_STREAM.read_text(encoding="utf-8"), "frame")
        sdfg.append_init_code("copyplan_dace::has_streams = true;\n")
    notes = []
    for loop, states in loops:
        _on_one_stream(loop, states)
        notes.append(f"put loop {quoted(loop.label)} on one stream, with one wait at its end")
    if not by_hand and (names := _allocate_once(sdfg)):
        listed = ", ".join(map(quoted, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")
        notes.append(f"allocated {listed} once a call, not in each trip")
    return notes


def regions_around(block: Any) -> Iterator[Any]:
    """The regions around a block, innermost first."""
    while not isinstance(block := block.parent_graph, dace.SDFG):
        yield block


def repeats(block: Any) -> bool:
    """Whether a state stands in a loop of its SDFG, or on a cycle of states."""
    for each in (block, *regions_around(block)):
        region = each.parent_graph
        if isinstance(region, LoopRegion):
            return True
        if not hasattr(region, "branches") and any(
            networkx.has_path(region.nx, following, each) for following in region.successors(each)
        ):
            return True
    return False


def _allocate_once(sdfg: Any) -> list[str]:
    """DaCe allocates an array that one state uses in that state, and `cudaFree` waits for the device."""
    places = defaultdict(list)
    for state in sdfg.states():
        for node in state.data_nodes():
            places[node.data].append((state, node))
    fixed, hoisted = {*map(str, sdfg.free_symbols), *sdfg.constants} - assigned_in(sdfg), []
    for name, found in places.items():
        array = sdfg.arrays[name]
        if "." in name or not (is_plain(array) and array.transient and on_device(array)):
            continue
        if array.lifetime is not dace.AllocationLifetime.Scope or getattr(array, "pool", False):
            continue
        state = found[0][0]
        if any(other is not state or node.setzero or state.entry_node(node) for other, node in found):
            continue
        if not repeats(state) or _divides(array) or _kernel_reaches_host(Dataflow(state)):
            continue
        # A branch may be there to spare the memory.
        if array.free_symbols and any(hasattr(r, "branches") for r in regions_around(state)):
            continue
        if names_in(*array.free_symbols) <= fixed or (len(found) == 1 and _widen(*found[0], fixed)):
            if any(sympy.sympify(extent).has(sympy.Add) for extent in array.shape):
                # A loop that does not run may have temporaries of negative size.
                array.total_size = sympy.Max(array.total_size, 1)
            array.lifetime = dace.AllocationLifetime.SDFG
            hoisted.append(name)
    return hoisted


def _divides(array: Any) -> bool:
    """Whether its size has a divisor that may be 0 where the loop does not run."""
    parts = sympy.preorder_traversal(sympy.sympify(array.total_size))
    divisions = (dace.symbolic.int_floor, dace.symbolic.int_ceil, sympy.Mod)
    return any(
        (isinstance(part, divisions) and part.args[1].free_symbols) or (part.is_Pow and part.exp.is_negative)
        for part in parts
    )


def _kernel_reaches_host(flow: Dataflow) -> bool:
    """Only `cudaFree` may then keep the host from overtaking the kernel."""
    names = (flow.owner(use.node) for each in flow.operations if each.is_kernel for use in each.uses)
    return any(name and flow.arrays[name].storage is dace.StorageType.CPU_Pinned for name in names)


def assigned_in(region: Any, skip: Any = None) -> set[str]:
    """The symbols that get values within a region, other than from the header of the loop `skip`."""
    found: set[str] = set()
    for inner in region.all_control_flow_regions():
        found.update(name for edge in inner.edges() for name in edge.data.assignments)
        if isinstance(inner, LoopRegion) and inner is not skip:
            for statement in filter(None, (inner.init_statement, inner.update_statement)):
                found |= {part.partition("=")[0].strip() for part in statement.as_string.split("\n")}
            found.add(inner.loop_variable)
    return found


def _widen(state: Any, node: Any, fixed: set[str]) -> bool:
    """Give a vector whose length moves with the loops' variables the length of its longest trip."""
    flow, array = Dataflow(state), state.sdfg.arrays[node.data]
    users = [each for each in flow.operations if any(use.node is node for use in each.uses)]
    edges = sum(use.node is node for each in users for use in each.uses)
    if tuple(array.strides) != (1,) or array.total_size != array.shape[0] or array.start_offset != 0:
        return False
    if edges != state.degree(node) or not all(_ignores_shapes(flow, each) for each in users):
        return False
    lengths = [sympy.sympify(array.shape[0])]
    for loop in regions_around(state):
        if isinstance(loop, LoopRegion) and loop.loop_variable in names_in(*lengths):
            if (ends := _ends(loop)) is None:
                return False
            moving = {s for each in lengths for s in each.free_symbols if str(s) == loop.loop_variable}
            if not all(each.is_polynomial() and each.diff(s, 2) == 0 for each in lengths for s in moving):
                return False
            lengths = [each.subs(dict.fromkeys(moving, end)) for each in lengths for end in ends]
    longest = sympy.Max(*lengths, 1)
    if not names_in(*longest.free_symbols) <= fixed:
        return False
    array.shape, array.total_size = (longest,), longest
    return True


def _ignores_shapes(flow: Dataflow, operation: Operation) -> bool:
    """Whether only its memlets say what an operation touches."""
    if operation.is_kernel:
        return not any(isinstance(n, nodes.NestedSDFG | nodes.LibraryNode) for n in flow.inside(operation))
    # A dot product gets a View then, which DaCe may put on another stream.
    is_dot = isinstance(operation.first, Dot) and flow.state.nosync
    return is_dot or isinstance(operation.first, nodes.Tasklet)


def _ends(loop: Any) -> tuple[Any, Any] | None:
    """Two values between which a loop's variable stays, if the loop goes all the way by steps of 1."""
    first, last = loop_analysis.get_init_assignment(loop), loop_analysis.get_loop_end(loop)
    step, test = loop_analysis.get_loop_stride(loop), loop.loop_condition.as_string
    if first is None or last is None or loop.inverted or step != (1 if "<" in test else -1):
        return None
    if any(isinstance(block, BreakBlock | ReturnBlock) for block in loop.all_control_flow_blocks()):
        return None
    changed = assigned_in(loop, skip=loop)
    if loop.loop_variable in changed | names_in(first, last) or changed & names_in(first, last):
        return None
    return sympy.sympify(first), sympy.sympify(last)


class _Needs(IntEnum):
    """What work asks of the loop around it."""

    NOTHING = 0
    ORDER = 1
    """Device work, which one stream keeps in order."""
    WAIT = 2
    """An element crosses the bus, so this state keeps its wait."""
    STREAMS = 3
    """Work that may gain from DaCe's streams, or that is not known to keep to them."""


def _device_loops(region: Any) -> Iterator[tuple[Any, list[Any]]]:
    """The outermost loops that one stream serves, each with its states that need no wait."""
    blocks = [body for _, body in region.branches] if hasattr(region, "branches") else region.nodes()
    for block in blocks:
        if isinstance(block, LoopRegion) and (states := _without_waits(block)):
            yield block, states
        elif hasattr(block, "all_control_flow_regions"):
            yield from _device_loops(block)


def _without_waits(loop: Any) -> list[Any]:
    arrays = loop.sdfg.arrays
    if any(isinstance(block, ReturnBlock) for block in loop.all_control_flow_blocks()):
        return []
    if any(on_device(arrays[name]) for name in tested_names(loop) if name in arrays):
        return []
    states = (block for block in loop.all_control_flow_blocks() if isinstance(block, dace.SDFGState))
    needs = {state: _state_needs(Dataflow(state)) for state in states}
    if _Needs.STREAMS in needs.values():
        return []
    return [state for state, need in needs.items() if need is _Needs.ORDER]


def _state_needs(flow: Dataflow) -> _Needs:
    state = flow.state
    if state.instrument is not dace.InstrumentationType.No_Instrumentation:
        return _Needs.STREAMS
    for node in state.data_nodes():
        watched = node.instrument is not dace.DataInstrumentationType.No_Instrumentation
        if watched or flow.owner(node) is None or getattr(flow.arrays[node.data], "pool", False):
            return _Needs.STREAMS
    needs = [(each, _operation_needs(flow, each)) for each in flow.operations]
    # An elementwise kernel is either short or fills the device. One with loops may want company.
    long = [each for each, _ in needs if each.is_kernel and not _is_elementwise(flow, each)]
    if any(not flow.are_ordered(a, b) for a, b in combinations(long, 2)):
        return _Needs.STREAMS
    return max((need for _, need in needs), default=_Needs.NOTHING)


def _is_elementwise(flow: Dataflow, kernel: Operation) -> bool:
    return all(isinstance(node, nodes.Tasklet | nodes.AccessNode) for node in flow.inside(kernel))


def _operation_needs(flow: Dataflow, operation: Operation) -> _Needs:
    node = operation.first
    on_host = [use for use in operation.uses if not on_device(flow.arrays[flow.owner(use.node)])]
    if operation.is_kernel:
        by_value = all(type(flow.arrays[u.node.data]) is dace.data.Scalar and not u.written for u in on_host)
        dynamic = any(not (use.written or use.edge.dst_conn.startswith("IN_")) for use in operation.uses)
        return _Needs.ORDER if by_value and not dynamic else _Needs.STREAMS
    if isinstance(node, nodes.Tasklet) and node.language is dace.Language.Python:
        plain = len(on_host) == len(operation.uses) and not node.has_side_effects(flow.state.sdfg)
        return _Needs.NOTHING if plain else _Needs.STREAMS
    if isinstance(node, nodes.Tasklet):
        ordered = "__dace_current_stream" in node.code.as_string and not node.side_effects
    else:
        ordered = bool(operation.edge) or type(node).__module__.startswith(_ORDERED_LIBRARIES)
    if not ordered:
        return _Needs.STREAMS
    if len(on_host) == len(operation.uses):
        return _Needs.NOTHING if operation.edge else _Needs.STREAMS
    if not on_host:
        return _Needs.ORDER
    single = all(use.edge.data.num_elements() == 1 and _is_done(flow, operation, use) for use in on_host)
    return _Needs.WAIT if single else _Needs.STREAMS


def _is_done(flow: Dataflow, operation: Operation, use: Use) -> bool:
    """Whether the host may use its end of a transfer without a wait, which DaCe may leave to the next state.

    The driver is done with pageable memory when its call returns, but a caller may have pinned an array.
    """
    host = flow.arrays[flow.owner(use.node)]
    is_own = host.transient or type(host) is dace.data.Scalar
    if is_own and host.storage is not dace.StorageType.CPU_Pinned:
        return True
    return use.written and bool(operation.edge) and not DACE_1


def _on_one_stream(loop: Any, states: list[Any]) -> None:
    region = loop.parent_graph
    before = region.add_state_before(loop, f"{loop.label}_one_stream", region.start_block is loop)
    after = region.add_state_after(loop, f"{loop.label}_wait")
    for state, code in (
        (before, "copyplan_dace::merge_streams(__state);"),
        (after, "const cudaError_t error = copyplan_dace::part_streams(__state);"),
    ):
        check = "\nDACE_GPU_CHECK(error);" if state is after else ""
        state.add_node(
            nodes.Tasklet(state.label, code=code + check, language=dace.Language.CPP, side_effects=True)
        )
    for state in states:
        state.nosync = True
