"""One end of a copy, in bytes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from copyplan.symbolic import ZERO, Expr, ExprLike, Range


class Dim(NamedTuple):
    """An axis of one end: how many steps, and the bytes from one to the next."""

    extent: Expr
    stride: Expr


class View(NamedTuple):
    """Elements at `offset + sum(index*stride)` bytes from an array's pointer; outermost axis first."""

    itemsize: int
    offset: Expr
    dims: tuple[Dim, ...]

    @classmethod
    def of(cls, itemsize: int, strides: Sequence[Expr], ranges: Sequence[Range]) -> View:
        """A subset of an array whose strides count elements. Axes of extent 1 are dropped."""
        offset, dims = ZERO, []
        for elements, axis in zip(strides, ranges, strict=True):
            stride = elements * itemsize
            if axis.start.value != 0:
                offset += stride * axis.start
            if (extent := axis.extent).value != 1:
                dims.append(Dim(extent, stride * axis.step))
            if axis.tile.value != 1:
                dims.append(Dim(axis.tile, stride))
        return cls(itemsize, offset, tuple(dims))

    @property
    def extents(self) -> tuple[Expr, ...]:
        """The shape. An extent below 1 makes the view empty."""
        return tuple([dim.extent for dim in self.dims])

    def expressions(self) -> Iterator[Expr]:
        """The offset, and every extent and stride."""
        yield self.offset
        for dim in self.dims:
            yield from dim

    def subs(self, values: Mapping[str, ExprLike]) -> View:
        """Replace symbols. Axes stay, also those that become 1 long."""
        if not values:
            return self
        dims = tuple(Dim(dim.extent.subs(values), dim.stride.subs(values)) for dim in self.dims)
        return View(self.itemsize, self.offset.subs(values), dims)


def merged(dims: Sequence[Dim]) -> list[Dim]:
    """The same walk with neighbours joined where they are dense; innermost first, in and out."""
    joined: list[Dim] = []
    for dim in dims:
        if joined and dim.stride == joined[-1].extent * joined[-1].stride:
            joined[-1] = Dim(joined[-1].extent * dim.extent, joined[-1].stride)
        elif dim.extent != 1:
            joined.append(dim)
    return joined
