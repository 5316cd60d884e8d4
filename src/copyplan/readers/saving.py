"""Writing a native graph file: a line for each array, copy and tasklet, so that diffs are short."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from copyplan.diagnostics import CopyPlanError
from copyplan.files import write_atomic
from copyplan.graph import notation
from copyplan.graph.graph import Graph
from copyplan.graph.problems import NotationError, Place, Problem
from copyplan.graph.validate import validate
from copyplan.model.nodes import Access, Array, Copy, Map, Node, Tasklet, packed_strides
from copyplan.symbolic import Expr


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write `graph` as a native file, which `load` reads back as an equal graph.

    The file is replaced in one step; on failure an existing one is left whole.

    Raises:
        CopyPlanError: The graph came from DaCe, or is not valid.
        OSError: The file cannot be written.
    """
    write_atomic(path, dumps(graph))


def dumps(graph: Graph) -> str:
    """The text that `save` writes."""
    from copyplan.graph.assemble import assemble  # Imports pydantic, which DaCe files do not need.

    try:
        document = _document(graph)
    except NotationError as error:
        file = graph.source.file if graph.source else None
        raise CopyPlanError([Problem(Place(), error.message, error.help).diagnostic(file)]) from None
    if problems := assemble(document, Graph)[1]:
        raise CopyPlanError(problem.diagnostic() for problem in problems)
    arrays = [f"{_json(name)}: {_json(entry)}" for name, entry in document.pop("arrays").items()]
    body = _body_text(document.pop("body"), "  ")
    members = [f"{_json(key)}: {_json(value)}" for key, value in document.items()]
    return _block("{}", [*members, f'"arrays": {_block("{}", arrays, "  ")}', f'"body": {body}'], "") + "\n"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block(brackets: str, items: Sequence[str], indent: str) -> str:
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}" if items else brackets


def _body_text(nodes: Sequence[dict[str, Any]], indent: str) -> str:
    items = []
    for node in nodes:
        line = _json({key: value for key, value in node.items() if key != "body"})
        if "body" in node:
            line = f'{line[:-1]}, "body": {_body_text(node["body"], indent + "  ")}}}'
        items.append(line)
    return _block("[]", items, indent)


def _document(graph: Graph) -> dict[str, Any]:
    from copyplan.graph.schema import FORMAT_VERSION

    if graph.separate_copies or graph.signed or any(a.view_of or a.side for a in graph.arrays.values()):
        raise NotationError(
            "a DaCe graph cannot be saved: native files have no control flow, views or Python tasklets",
            "keep the SDFG as the source; `copyplan.dace.PlanCopies` rewrites its copies in DaCe",
        )
    # A graph that was loaded leniently lacks its faulty nodes, and saving it would lose them.
    if faults := [f for f in graph.findings if f.code == "invalid-graph"] or validate(graph):
        raise CopyPlanError(faults)
    return _present(
        copyplan=FORMAT_VERSION,
        name=graph.name,
        symbols=list(graph.symbols) or None,
        assume=[assumption.text for assumption in graph.assumptions] or None,
        disjoint=[list(pair) for pair in graph.disjoint] or None,
        arrays={name: _array(graph.arrays[name]) for name in sorted(graph.arrays)},
        body=[_node(node, graph) for node in graph.body],
    )


def _present(**members: object) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value is not None}


def _numbers(values: Sequence[Expr]) -> list[int | str]:
    return [str(value) if value.value is None else value.value for value in values]


def _array(array: Array) -> dict[str, Any]:
    row_major = array.strides == packed_strides(array.shape, "C")
    column_major = not row_major and array.strides == packed_strides(array.shape, "F")
    return _present(
        dtype=array.dtype.name,
        shape=_numbers(array.shape),
        storage=str(array.storage),
        layout="F" if column_major else None,
        strides=None if row_major or column_major else _numbers(array.strides),
        transient=array.transient or None,
    )


def _node(node: Node, graph: Graph) -> dict[str, Any]:
    def text(access: Access) -> str:
        return notation.write_access(access, graph.arrays[access.array], graph.arrays)

    if isinstance(node, Copy):
        src, dst = text(node.src), text(node.dst)
        return _present(
            copy=node.name, src=src, dst=dst, reshape=node.reshape, implementation=node.implementation
        )
    if isinstance(node, Tasklet):
        inputs, outputs = (
            {name: text(side[name]) for name in sorted(side)} for side in (node.inputs, node.outputs)
        )
        return _present(tasklet=node.name, inputs=inputs, outputs=outputs, code=node.code)
    assert isinstance(node, Map), "`validate` refuses regions"
    ranges = {name: notation.write_map_range(values) for name, values in node.ranges.items()}
    body = [_node(child, graph) for child in node.body]
    return _present(map=node.name, schedule=str(node.schedule), range=ranges, body=body)
