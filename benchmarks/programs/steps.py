"""A graph unrolled into steps on NumPy views, which the reference runs and the peers are derived from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from networkx.utils import UnionFind
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from benchmarks.programs.expressions import evaluate, index, subset

_CODE = re.compile(r"\s*\w+\s*=\s*([\w.]+)\s*([-+*])\s*([\w.]+)\s*;\s*")
_OPERATIONS = {"+": "add", "-": "subtract", "*": "multiply"}


@dataclass(frozen=True, eq=False)
class End:
    """The elements of `view`, or those that `indices` picks along `axis`."""

    view: np.ndarray
    indices: np.ndarray | None = None
    axis: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the elements picked."""
        shape = self.view.shape
        if self.indices is None:
            return shape
        return (*shape[: self.axis], self.indices.size, *shape[self.axis + 1 :])

    @property
    def key(self) -> Any:
        """The index of `view` that gives the elements."""
        return ... if self.indices is None else (*[slice(None)] * self.axis, self.indices)


@dataclass(frozen=True, eq=False)
class Copy:
    """Between ends of one shape, converting if their dtypes differ."""

    src: End
    dst: End

    @property
    def converts(self) -> bool:
        """Whether the dtypes differ."""
        return self.src.view.dtype != self.dst.view.dtype

    @property
    def is_plain(self) -> bool:
        """Whether it has no index array and converts nothing."""
        return self.src.indices is None and self.dst.indices is None and not self.converts

    @property
    def reads(self) -> list[np.ndarray]:
        return [each for each in (self.src.view, self.src.indices, self.dst.indices) if each is not None]

    def run(self) -> None:
        self.dst.view[self.dst.key] = self.src.view[self.src.key]


@dataclass(frozen=True, eq=False)
class Fill:
    """Sets each element."""

    value: Any
    dst: End

    @property
    def reads(self) -> list[np.ndarray]:
        return []

    def run(self) -> None:
        self.dst.view[...] = self.value


@dataclass(frozen=True, eq=False)
class Kernel:
    """One operation, under the name that NumPy, CuPy and PyTorch share, on two views or numbers."""

    operation: str
    operands: tuple[Any, Any]
    dst: End

    @property
    def reads(self) -> list[np.ndarray]:
        return [each for each in self.operands if isinstance(each, np.ndarray)]

    def run(self) -> None:
        getattr(np, self.operation)(*self.operands, out=self.dst.view)


Step = Copy | Fill | Kernel


class Inexpressible(Exception):
    """A node that is no step: a host tasklet, a kernel of several operations, or ends that no views pair."""


def unroll(body: Sequence[Mapping[str, Any]], names: Mapping[str, Any]) -> Iterator[Step | Inexpressible]:
    """The steps in program order. `names` holds the arrays and the symbols' values."""
    for node in body:
        if "map" in node and node.get("schedule") != "GPU_Device":
            for inside in _trips(list(node["range"].items()), names):
                yield from unroll(node["body"], inside)
            continue
        try:
            yield _step(node, names)
        except Inexpressible as reason:
            yield reason


def _step(node: Mapping[str, Any], names: Mapping[str, Any]) -> Step:
    if "copy" in node:
        return _copy(node, names)
    if "fill" in node:
        value = node["value"]
        number = complex(*value) if isinstance(value, list) else value
        return Fill(float(number) if isinstance(number, str) else number, _end(node["dst"], names))
    if "map" in node:
        return _kernel(node, names)
    raise Inexpressible(f"the tasklet {node['tasklet']!r} runs on the host")


def _range(text: str, names: Mapping[str, Any]) -> range:
    (bounds,) = index(text, names)
    return range(bounds.start, bounds.stop, bounds.step or 1)


def _trips(ranges: Sequence[tuple[str, str]], names: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if not ranges:
        yield names
        return
    (parameter, text), *inner = ranges
    for value in _range(text, names):
        yield from _trips(inner, {**names, parameter: value})


def _end(text: str, names: Mapping[str, Any]) -> End:
    name, key = subset(text, names)
    if not any(part is ... for part in key):
        key = (*key, ...)
    array, indices, axis, kept = names[name], None, 0, 0
    for part in key:
        if isinstance(part, np.ndarray):
            indices, axis = part, kept
        kept += array.ndim - len(key) + 1 if part is ... else not isinstance(part, int)
    return End(array[tuple(slice(None) if part is indices else part for part in key)], indices, axis)


def _copy(node: Mapping[str, Any], names: Mapping[str, Any]) -> Copy:
    src, dst = _end(node["src"], names), _end(node["dst"], names)
    if axes := node.get("axes"):
        src = End(src.view.transpose(axes), src.indices, axes.index(src.axis))
    if src.shape == dst.shape:
        return Copy(src, dst)
    order = node.get("reshape", "C")
    for reshaped, other in (src, dst), (dst, src):
        view = reshaped.view.reshape(other.shape, order=order) if reshaped.indices is None else None
        if view is not None and np.may_share_memory(view, reshaped.view):
            return Copy(End(view), dst) if reshaped is src else Copy(src, End(view))
    raise Inexpressible(f"no views pair the ends of {node['copy']!r}")


def _kernel(node: Mapping[str, Any], names: Mapping[str, Any]) -> Kernel:
    tasklet, *others = node["body"]
    code = _CODE.fullmatch(tasklet.get("code", ""))
    if others or not code or len(tasklet["outputs"]) != 1:
        raise Inexpressible(f"the kernel {node['map']!r} is not one sum, difference or product")
    ranges = {parameter: _range(text, names) for parameter, text in node["range"].items()}
    inputs = {name: _swept(text, ranges, names) for name, text in tasklet.get("inputs", {}).items()}
    (output,) = tasklet["outputs"].values()
    left, right = (evaluate(operand, {**names, **inputs}) for operand in (code[1], code[3]))
    return Kernel(_OPERATIONS[code[2]], (left, right), End(_swept(output, ranges, names)))


def _swept(text: str, ranges: Mapping[str, range], names: Mapping[str, Any]) -> np.ndarray:
    """The elements that an affine access touches, with an axis for each parameter of the map."""

    def element(**moved: int) -> np.ndarray:
        return _end(text, {**names, **{name: each.start for name, each in ranges.items()}, **moved}).view

    first = element()
    strides = [
        element(**{name: each[min(1, len(each) - 1)]}).ctypes.data - first.ctypes.data
        for name, each in ranges.items()
    ]
    span = sum(stride * (len(each) - 1) for stride, each in zip(strides, ranges.values(), strict=True))
    if element(**{name: each[-1] for name, each in ranges.items()}).ctypes.data != first.ctypes.data + span:
        raise Inexpressible(f"the access {text!r} is not affine")
    return as_strided(first, [len(each) for each in ranges.values()], strides)


def chains(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps in groups, each in program order, such that no group depends on another."""
    touched = [(at, view) for at, step in enumerate(steps) for view in (step.dst.view, *step.reads)]
    low, high = np.array([byte_bounds(view) for _, view in touched]).T
    groups = UnionFind(range(len(steps)))
    for at, step in enumerate(steps):
        start, stop = byte_bounds(step.dst.view)
        for other, view in (touched[near] for near in np.flatnonzero((low < stop) & (start < high))):
            if groups[at] != groups[other] and np.shares_memory(step.dst.view, view):
                groups.union(at, other)
    return [[steps[at] for at in group] for group in sorted(map(sorted, groups.to_sets()))]
