"""Cells as copyplan graphs, with literal or symbolic sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.copies.cases import Cell, Operand
from copyplan.graph.graph import Graph
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Access, Array, Copy, packed_strides
from copyplan.symbolic import Expr, Range, as_expr, symbol


class Sizes:
    """Makes sizes literal or symbolic, and keeps the values of the symbols."""

    def __init__(self, symbolic: bool) -> None:
        self.symbolic = symbolic
        self.values: dict[str, int] = {}

    def __call__(self, name: str, value: int) -> Expr:
        if not self.symbolic:
            return as_expr(value)
        self.values[name] = value
        return symbol(name)


class CellGraph(NamedTuple):
    """A graph with an entry point for each cell, and the values of its symbols."""

    graph: Graph
    symbols: Mapping[str, int]


def cell_graph(name: str, cells: Mapping[str, Cell], symbolic: bool) -> CellGraph:
    """The entry point `KEY` copies the array `KEY_src` to `KEY_dst`."""
    sizes, arrays, body = Sizes(symbolic), {}, []
    for key, (case, route) in cells.items():
        ends = []
        for array, end, storage in zip(
            (f"{key}_src", f"{key}_dst"), (case.src, case.dst), route, strict=True
        ):
            shape, ranges = _axes(end, key, array, sizes)
            packed = packed_strides([shape[axis] for axis in end.order])
            strides = tuple(packed[end.order.index(axis)] for axis in range(len(shape)))
            arrays[array] = Array(array, DTYPES[case.dtype], shape, strides, storage)
            ends.append(Access(array, ranges))
        body.append(Copy(key, ends[0], ends[1]))
    return CellGraph(
        Graph(name, tuple(sizes.values), arrays, tuple(body), separate_copies=True), sizes.values
    )


def _axes(end: Operand, key: str, array: str, sizes: Sizes) -> tuple[tuple[Expr, ...], tuple[Range, ...]]:
    """The shape and the subset. Both ends share the symbols of the extents; steps stay literal."""
    shape, ranges, paired = [], [], 0
    for axis, (size, span) in enumerate(zip(end.shape, end.ranges, strict=True)):
        paired += len(span) > 1
        extent = sizes(f"{key}_extent{paired}", len(span)) if len(span) > 1 else as_expr(1)
        whole = span == range(size)
        shape.append(extent if whole else sizes(f"{array}_size{axis}", size))
        start = as_expr(0) if whole else sizes(f"{array}_start{axis}", span.start)
        ranges.append(Range.of(start, start + extent * span.step, span.step))
    return tuple(shape), tuple(ranges)
