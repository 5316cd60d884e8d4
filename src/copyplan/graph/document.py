"""Between a native graph and its document: the content of its file, as dicts and lists."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, assert_never

from copyplan.diagnostics import CopyPlanError
from copyplan.graph import notation
from copyplan.graph.assemble import AnyGraph, assemble
from copyplan.graph.field_types import type_faults
from copyplan.graph.problems import NotationError, Place, Problem, refusal
from copyplan.graph.schema import FORMAT_VERSION, describe
from copyplan.graph.validate import validate
from copyplan.graph.versions import lowest_version
from copyplan.model.data import GraphData
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Access, Array, Copy, Fill, Map, Node, Region, Tasklet, packed_strides
from copyplan.model.values import Real
from copyplan.symbolic import Expr


def read_document(document: object, kind: type[AnyGraph]) -> AnyGraph:
    """The graph of a caller's document. Raises `CopyPlanError` with every fault."""
    try:
        plain = json.loads(json.dumps(document, ensure_ascii=False, default=_plain).encode())
    except (TypeError, ValueError, RecursionError) as error:
        help = "use dicts, lists, text, numbers and booleans, as `Graph.to_dict` does"
        raise refusal(f"no file could hold the document: {error}", help) from None
    if not isinstance(plain, dict):
        help = "pass a dict such as `Graph.to_dict` gives; `copyplan.loads` reads a file's text"
        raise refusal(f"expected a graph's document, found {describe(plain)}", help)
    graph, problems = assemble(plain, kind)
    if problems:
        raise CopyPlanError(problem.diagnostic() for problem in problems)
    return graph


def read_array(graph: GraphData, name: str, entry: Mapping[str, object]) -> Array:
    """The array that `entry` would describe in `graph`'s file. Raises `CopyPlanError`."""
    keys = {key: value.name if isinstance(value, DType) else value for key, value in entry.items()}
    document = {"copyplan": FORMAT_VERSION, "symbols": graph.symbols, "arrays": {name: keys}, "body": []}
    (array,) = read_document(document, GraphData).arrays.values()
    return array


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Expr):
        return str(value)
    raise TypeError(f"it has a value of the type {type(value).__name__}")


def write_document(graph: GraphData) -> dict[str, Any]:
    """The document that reads back as an equal graph. Raises `CopyPlanError` if there is none."""
    try:
        document = _document(graph)
    except NotationError as error:
        file = graph.source.file if graph.source else None
        raise CopyPlanError([Problem(Place(), error.message, error.help).diagnostic(file)]) from None
    if problems := assemble(document, GraphData)[1]:
        raise CopyPlanError(problem.diagnostic() for problem in problems)
    return document


def _document(graph: GraphData) -> dict[str, Any]:
    if faults := type_faults(graph):
        raise CopyPlanError(faults)
    if graph.separate_copies or graph.signed or any(a.view_of or a.side for a in graph.arrays.values()):
        raise NotationError(
            "a DaCe graph cannot be saved: native files have no control flow, views or Python tasklets",
            "keep the SDFG as the source; `copyplan.dace.PlanCopies` rewrites its copies in DaCe",
        )
    # A graph that was loaded leniently lacks its faulty nodes, and saving it would lose them.
    if faults := [f for f in graph.findings if f.code == "invalid-graph"] or list(validate(graph)):
        raise CopyPlanError(faults)
    return _present(
        copyplan=lowest_version(graph),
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


def _real(value: Real) -> object:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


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


def _node(node: Node, graph: GraphData) -> dict[str, Any]:
    def text(access: Access) -> str:
        return notation.write_access(access, graph.arrays)

    match node:
        case Copy():
            src, dst = text(node.src), text(node.dst)
            return _present(
                copy=node.name,
                src=src,
                dst=dst,
                axes=None if node.axes is None else notation.write_axes(node.axes, src, graph.arrays),
                reshape=node.reshape,
                convert=node.convert or None,
                implementation=node.implementation,
            )
        case Fill():
            value = list(map(_real, node.value)) if isinstance(node.value, tuple) else _real(node.value)
            return _present(
                fill=node.name, dst=text(node.dst), value=value, implementation=node.implementation
            )
        case Tasklet():
            inputs, outputs = (
                {name: text(side[name]) for name in sorted(side)} for side in (node.inputs, node.outputs)
            )
            return _present(tasklet=node.name, inputs=inputs, outputs=outputs, code=node.code)
        case Map():
            ranges = {name: notation.write_map_range(values) for name, values in node.ranges.items()}
            body = [_node(child, graph) for child in node.body]
            return _present(map=node.name, schedule=str(node.schedule), range=ranges, body=body)
        case Region():
            raise AssertionError("`validate` refuses regions")
        case _:
            assert_never(node)
