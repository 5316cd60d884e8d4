"""Putting a C++ tasklet in the place of a copy node, or of a whole program of copies."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import dace
from dace.codegen.targets.cpp import cpp_offset_expr
from dace.sdfg import utils

from copyplan.dace.dataflow import Dataflow
from copyplan.dace.programs import Program
from copyplan.dace.reading import DESTINATION, SOURCE, LiveCopy
from copyplan.dace.versions import CUDA_ENVIRONMENT, DACE_1
from copyplan.ir.signature import ArrayParameter
from copyplan.model.dtypes import DTYPES, DType
from copyplan.model.scopes import body_accesses


def array_pointers(copy: LiveCopy) -> tuple[str, str]:
    """C++ for the two arrays' addresses. DaCe points each connector at the subset's first element."""

    def base(connector: str, memlet: Any) -> str:
        offset = cpp_offset_expr(copy.state.sdfg.arrays[memlet.data], memlet.subset)
        return connector if offset == "0" else f"{connector} - ({offset})"

    return base(copy.reading.dst_conn, copy.reading.data), base(copy.writing.src_conn, copy.writing.data)


def replace_node(copy: LiveCopy, code: str, dtype: DType, environments: Collection[str] = ()) -> None:
    """Replace the node with a tasklet of `code`, whose two connectors are pointers."""
    state, node = copy.state, copy.node
    src, dst = (dace.pointer(descriptor.dtype) for descriptor in copy.descriptors)
    if dtype.name not in DTYPES:
        code = f'static_assert(sizeof(*{SOURCE}) == {dtype.itemsize}, "the size of an element");\n{code}'
    tasklet = dace.nodes.Tasklet(
        node.label,
        {**node.in_connectors, SOURCE: src},
        {DESTINATION: dst},
        code,
        dace.Language.CPP,
        debuginfo=node.debuginfo,
    )
    tasklet.instrument, tasklet.environments = node.instrument, set(environments)
    if DACE_1 and environments and not all(_is_array(state, edge) for edge in state.out_edges(node)):
        tasklet = _nested(copy, tasklet)
    else:
        state.add_node(tasklet)
    utils.change_edge_dest(state, node, tasklet)
    utils.change_edge_src(state, node, tasklet)
    state.remove_node(node)


def connector(array: str, written: bool) -> str:
    """The connector by which the tasklet of a program gets an array."""
    return f"_copyplan_{'out' if written else 'in'}_{array}"


def replace_program(program: Program, arrays: Sequence[ArrayParameter], code: str) -> None:
    """Put a tasklet of `code` in the place of a loop or of some operations. It gets whole arrays."""
    state = program.block if program.operations else _state_in_place_of(program.block)
    uses = [use for each in program.operations for use in each.uses]
    targets = list(dict.fromkeys(use.node for use in uses if use.written))
    sources = list(dict.fromkeys(use.node for use in uses if use.node not in targets))
    for operation in program.operations:
        Dataflow(state).remove(operation)
    tasklet = dace.nodes.Tasklet("copies", code=code, language=dace.Language.CPP)
    tasklet.environments = {CUDA_ENVIRONMENT}
    state.add_node(tasklet)
    read = {access.array for access, written in body_accesses(program.plans[0].graph.body) if not written}
    for parameter in arrays:
        name = parameter.array.name
        for written, found in ((False, sources), (True, targets)):
            ends = [node for node in found if node.data == name]
            if not program.operations and (parameter.written if written else name in read):
                ends = [state.add_access(name)]
            for at, node in enumerate(ends):
                label = connector(name, written) + (f"_copyplan{at}" if at else "")
                memlet = dace.Memlet.from_array(name, state.sdfg.arrays[name])
                memlet.dynamic = True
                pointer = dace.pointer(state.sdfg.arrays[name].dtype)
                if written:
                    tasklet.add_out_connector(label, pointer)
                    state.add_edge(tasklet, label, node, None, memlet)
                else:
                    tasklet.add_in_connector(label, pointer)
                    state.add_edge(node, None, tasklet, label, memlet)
    for node in targets:  # The program keeps a relay's temporaries, whose nodes may still order others.
        if state.out_degree(node) and not state.edges_between(tasklet, node):
            state.add_nedge(tasklet, node, dace.Memlet())
    state.remove_nodes_from([node for node in (*sources, *targets) if not state.degree(node)])


def _state_in_place_of(loop: Any) -> Any:
    region = loop.parent_graph
    start = region.start_block
    state = region.add_state(f"{loop.label}_copies")
    utils.change_edge_dest(region, loop, state)
    utils.change_edge_src(region, loop, state)
    region.remove_node(loop)
    region.start_block = region.node_id(state if start is loop else start)
    state.sdfg.reset_cfg_list()
    return state


def _is_array(state: Any, edge: Any) -> bool:
    """Whether an edge ends at an access node that is no View, or leads there through Views."""
    node = edge.dst
    if not isinstance(node, dace.nodes.AccessNode):
        return False
    if not isinstance(node.desc(state.sdfg), dace.data.View):
        return True
    return any(_is_array(state, following) for following in state.out_edges(node)[:1])


def _nested(copy: LiveCopy, tasklet: Any) -> Any:
    """The tasklet in an SDFG of its own. DaCe 1.0 fails on one that has a stream and leads to no array."""
    outer, inner = copy.state, dace.SDFG(tasklet.label)
    state, connectors = inner.add_state(), ("copyplan_source", "copyplan_destination")
    for name, descriptor in zip(connectors, copy.descriptors, strict=True):
        inner.add_array(name, [1], descriptor.dtype, descriptor.storage)
    state.add_edge(state.add_read(connectors[0]), None, tasklet, SOURCE, dace.Memlet(f"{connectors[0]}[0]"))
    state.add_edge(
        tasklet, DESTINATION, state.add_write(connectors[1]), None, dace.Memlet(f"{connectors[1]}[0]")
    )
    visible = outer.symbols_defined_at(copy.node)
    used = sorted(dace.symbolic.symbols_in_code(tasklet.code.as_string, set(visible)))
    for name in used:
        inner.add_symbol(name, visible[name])
    reading, writing = copy.reading, copy.writing
    reading.dst_conn, writing.src_conn = connectors
    inputs = {connectors[0]: tasklet.in_connectors[SOURCE]}
    outputs = {connectors[1]: tasklet.out_connectors[DESTINATION]}
    return outer.add_nested_sdfg(inner, outer.sdfg, inputs, outputs, {name: name for name in used})
