"""Whether a graph has a meaning at given symbol values, decided by enumeration."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from copyplan.diagnostics import quoted
from copyplan.graph.graph import Graph
from copyplan.model.nodes import Copy, Map, Node, Tasklet, Transfer
from copyplan.model.scopes import accesses
from copyplan.symbolic import ExprError, Range
from copyplan.verification.indexing import (
    Batch,
    Strided,
    Values,
    as_batch,
    evaluate_batch,
    in_pairing_order,
    iterations,
    steps,
    subset,
    whole,
)


class IllegalError(Exception):
    """The graph has no meaning at these values. `code` is that of the diagnostic that says so."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class BadIndicesError(IllegalError):
    """The indices have no meaning. A call may find that late, and need not find every repeat."""


def check_symbols(graph: Graph, values: Values) -> None:
    """Raise `IllegalError` unless the values are allowed, and give every array a size."""
    try:
        for name in set(graph.symbols) - graph.signed:
            if values[name] < 0:
                raise IllegalError("invalid-graph", f"the symbol {quoted(name)} is negative")
        for fact in graph.assumptions:
            if any(expr.evaluate(values) < 0 for expr in fact.nonnegative):
                raise IllegalError("invalid-graph", f"the assumption {quoted(fact.text)} does not hold")
        for array in graph.arrays.values():
            whole(array, values)  # Its sizes must be defined.
            if not array.transient and any(extent.evaluate(values) < 0 for extent in array.shape):
                raise IllegalError("invalid-graph", f"the array {quoted(array.name)} has a negative extent")
    except ExprError as error:
        raise IllegalError("invalid-graph", str(error)) from None


def check_body(graph: Graph, values: Values) -> int:
    """Raise `IllegalError` for the first fault, or return how many copies and tasklets do anything."""
    return len(active_nodes(graph, values))


def active_nodes(graph: Graph, values: Values) -> set[int]:
    """Raise `IllegalError` for the first fault, or return the `id` of each node that does anything."""
    active: set[int] = set()
    try:
        _check_nodes(graph, graph.body, values, active)
    except ExprError as error:
        raise IllegalError("invalid-graph", str(error)) from None
    return active


def _check_nodes(graph: Graph, body: Sequence[Node], values: Values, active: set[int]) -> None:
    for node in body:
        if isinstance(node, Transfer):
            if _check_copy(graph, node, values):
                active.add(id(node))
        elif isinstance(node, Tasklet):
            _check_elements(graph, node, values)
            active.add(id(node))
        elif not isinstance(node, Map):
            _check_nodes(graph, node.body, values, active)
        elif batched := as_batch(node, values):
            batch, count = batched
            if count:
                _check_elements(graph, node.body[0], batch)
                active.add(id(node.body[0]))
        else:
            for inside in iterations(node, values):
                _check_nodes(graph, node.body, inside, active)


def _check_elements(graph: Graph, node: Node, batch: Batch) -> None:
    for access, _ in accesses(node):
        for axis, extent in zip(access.ranges, graph.arrays[access.array].shape, strict=True):
            index = evaluate_batch(axis.start, batch)
            if np.min(index) < 0 or np.max(index) >= extent.evaluate(batch):
                raise IllegalError("out-of-bounds", f"{quoted(node.name)} leaves {quoted(access.array)}")


def _check_copy(graph: Graph, node: Transfer, values: Values) -> bool:
    shapes, name = paired_shapes(node, values), quoted(node.name)
    if not any(map(prod, shapes)):
        return False
    by_index = isinstance(node, Copy) and node.reshape is None and len(shapes[0]) == len(shapes[1])
    if prod(shapes[0]) != prod(shapes[1]) or (by_index and shapes[0] != shapes[1]):
        raise IllegalError("shape-mismatch", f"{name} copies {shapes[0]} into {shapes[1]}")
    for end, _ in accesses(node):
        for axis, extent in zip(end.ranges, whole(graph.arrays[end.array], values).shape, strict=True):
            starts = steps(axis, values)
            low, high = sorted((starts[0], starts[-1])) if starts else (-1, -1)
            if low < 0 or high + axis.tile.evaluate(values) > extent:
                raise IllegalError("out-of-bounds", f"{name} leaves {quoted(end.array)}")
    array = graph.arrays[node.dst.array]
    dst = subset(array, node.dst, values)
    read = [end for end, written in accesses(node) if not written and end.array == array.name]
    if isinstance(node, Copy) and (node.src.indices or node.dst.indices):
        read = [end for end in read if end is not node.src]  # The indices decide.
    if (
        _repeats(dst)
        or prod(shapes[1]) > dst.size
        or any(_share(subset(array, e, values), dst) for e in read)
    ):
        raise IllegalError("overlap", f"{name} writes an element that it also reads or writes")
    return True


def paired_shapes(node: Transfer, values: Values) -> tuple[list[int], list[int]]:
    """For both ends, the extents of the axes that are not 1 as written. A fill's source fits any."""

    def shape(ranges: list[Range]) -> list[int]:
        kept = (axis for axis in ranges if axis.extent * axis.tile != 1)
        return [len(steps(axis, values)) * max(axis.tile.evaluate(values), 0) for axis in kept]

    dst = shape(in_pairing_order(node, node.dst, written=True))
    return (shape(in_pairing_order(node, node.src, written=False)) if isinstance(node, Copy) else dst), dst


def _repeats(elements: Strided) -> bool:
    reach = 0
    for stride, extent in sorted(zip(map(abs, elements.strides), elements.shape, strict=True)):
        if stride <= reach:
            return len(np.unique(elements.offsets())) < elements.size
        reach += (extent - 1) * stride
    return False


def _share(first: Strided, second: Strided) -> bool:
    if first.span.stop <= second.span.start or second.span.stop <= first.span.start:
        return False
    return bool(np.isin(first.offsets(), second.offsets()).any())
