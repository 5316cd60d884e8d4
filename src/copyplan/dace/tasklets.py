"""Putting a C++ tasklet in the place of a copy node."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import dace
from dace.codegen.targets.cpp import cpp_offset_expr
from dace.sdfg import utils

from copyplan.dace.lifting import Lifted
from copyplan.model.dtypes import DTYPES, DType


def array_pointers(copy: Lifted) -> tuple[str, str]:
    """C++ for the two arrays' addresses. DaCe points each connector at the subset's first element."""

    def base(connector: str, memlet: Any) -> str:
        offset = cpp_offset_expr(copy.state.sdfg.arrays[memlet.data], memlet.subset)
        return connector if offset == "0" else f"{connector} - ({offset})"

    return base(copy.reading.dst_conn, copy.reading.data), base(copy.writing.src_conn, copy.writing.data)


def replace_node(copy: Lifted, code: str, dtype: DType, environments: Collection[str] = ()) -> None:
    """Replace the node with a tasklet of `code`, whose two connectors are pointers."""
    state, node, reading, writing = copy.state, copy.node, copy.reading, copy.writing
    pointer = dace.pointer(state.sdfg.arrays[reading.data.data].dtype)
    if dtype.name not in DTYPES:
        code = f"static_assert(sizeof(*{reading.dst_conn}) == {dtype.itemsize});\n{code}"
    tasklet = dace.nodes.Tasklet(
        node.label,
        {**node.in_connectors, reading.dst_conn: pointer},
        {writing.src_conn: pointer},
        code,
        dace.Language.CPP,
        debuginfo=node.debuginfo,
    )
    tasklet.instrument, tasklet.environments = node.instrument, set(environments)
    state.add_node(tasklet)
    utils.change_edge_dest(state, node, tasklet)
    utils.change_edge_src(state, node, tasklet)
    state.remove_node(node)
