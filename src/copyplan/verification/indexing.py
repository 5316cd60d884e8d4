"""Arrays, subsets and maps as plain integers, once every symbol has a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from copyplan.model.nodes import Access, Array, Copy, Map, Node, Order, Tasklet, Transfer
from copyplan.symbolic import Call, Expr, ExprError, Range

Values: TypeAlias = Mapping[str, int]
Batch: TypeAlias = Mapping[str, Any]
"""Values of which some are arrays, with an item for each of several iterations."""

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": np.floor_divide,
    "%": np.mod,
    "cmod": np.fmod,
    "**": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "()": np.add,  # It has one argument, so `reduce` applies nothing.
}


class Strided(NamedTuple):
    """Elements of an array. `first` and `strides` count elements from the array's index 0."""

    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def span(self) -> range:
        """From the lowest offset to the highest."""
        if not self.size:
            return range(0)
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return range(
            self.first + sum(min(r, 0) for r in reaches), self.first + sum(max(r, 0) for r in reaches) + 1
        )

    def offsets(self) -> np.ndarray[Any, Any]:
        """The offset of every element, in row-major order."""
        offsets = np.array([self.first])
        for extent, stride in zip(self.shape, self.strides, strict=True):
            offsets = np.add.outer(offsets, np.arange(extent) * stride).ravel()
        return offsets


def whole(array: Array, values: Values) -> Strided:
    """All of an array. A negative extent counts as 0."""
    shape = tuple(max(extent.evaluate(values), 0) for extent in array.shape)
    return Strided(0, shape, tuple(stride.evaluate(values) for stride in array.strides))


def steps(axis: Range, values: Values) -> range:
    """Where the steps of a range start."""
    start, stop, step = (part.evaluate(values) for part in axis[:3])
    if step == 0:
        raise ExprError("a step is zero")
    return range(start, stop, step)


def subset(array: Array, access: Access, values: Values, order: Order = "C") -> Strided:
    """The elements of an access, without unit axes. A tile is an axis that varies faster in `order`."""
    first = 0
    axes: list[tuple[int, int]] = []
    for axis, stride in zip(access.ranges, whole(array, values).strides, strict=True):
        starts = steps(axis, values)
        first += starts.start * stride
        pair = [(len(starts), starts.step * stride), (max(axis.tile.evaluate(values), 0), stride)]
        axes += [each for each in (pair if order == "C" else pair[::-1]) if each[0] != 1]
    return Strided(first, tuple(extent for extent, _ in axes), tuple(stride for _, stride in axes))


def in_pairing_order(node: Transfer, access: Access, *, written: bool) -> list[Range]:
    """One end's ranges as they pair: permuted by `axes`, and an index array's in the place of its axis."""
    order = node.axes if isinstance(node, Copy) and node.axes and not written else range(len(access.ranges))
    axis, entries = access.indices or (None, access)
    return [part for at in order for part in (entries.ranges if at == axis else [access.ranges[at]])]


def evaluate_batch(expr: Expr, batch: Batch) -> Any:
    """`Expr.evaluate` for all the iterations of a batch at once."""

    def factor_value(factor: str) -> Any:
        if not isinstance(factor, Call):
            return batch[factor]
        operands = [evaluate_batch(arg, batch) for arg in factor.args]
        if factor.op in ("//", "%", "cmod") and not np.all(operands[1]):
            raise ExprError("division by zero")
        return reduce(_OPERATIONS[factor.op], operands)

    return sum(prod(map(factor_value, monomial), start=scale) for monomial, scale in expr.terms)


def element_offsets(array: Array, access: Access, batch: Batch, count: int) -> np.ndarray[Any, Any]:
    """The offset of a one-element access in each iteration of a batch."""
    offsets = np.zeros(count, np.int64)
    for axis, stride in zip(access.ranges, array.strides, strict=True):
        offsets += evaluate_batch(axis.start, batch) * stride.evaluate(batch)
    return offsets


def iterations(node: Map, values: Values) -> Iterator[Values]:
    """The values inside a map, for each iteration in order."""

    def nest(ranges: list[tuple[str, Range]], outer: Values) -> Iterator[Values]:
        if not ranges:
            yield outer
            return
        (name, axis), *inner = ranges
        for value in steps(axis, outer):
            yield from nest(inner, {**outer, name: value})

    return nest(list(node.ranges.items()), values)


def _is_elementwise(node: Node) -> bool:
    if isinstance(node, Copy) and node.src.array != node.dst.array:
        if node.convert or node.src.indices or node.dst.indices:
            return False
        return all(axis.extent == 1 == axis.tile == axis.step for axis in node.src.ranges + node.dst.ranges)
    return isinstance(node, Tasklet)


def as_batch(node: Map, values: Values) -> tuple[Batch, int] | None:
    """All iterations as a batch, and their number; None unless the map is simple enough.

    It is if it is rectangular, and holds just a tasklet, or a copy of one element to another array.
    """
    rectangular = not any(axis.symbols & node.ranges.keys() for axis in node.ranges.values())
    if not (rectangular and len(node.body) == 1 and _is_elementwise(node.body[0])):
        return None
    axes = [steps(axis, values) for axis in node.ranges.values()]
    grids = np.meshgrid(*(np.arange(axis.start, axis.stop, axis.step) for axis in axes), indexing="ij")
    batch = {**values, **{name: grid.ravel() for name, grid in zip(node.ranges, grids, strict=True)}}
    return batch, prod(map(len, axes))
