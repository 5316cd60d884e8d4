"""Both ends of a copy as one value, and its normal form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from copyplan.layout.view import Dim
from copyplan.symbolic import ONE, ZERO, Expr, Facts, minimum, product
from copyplan.symbolic.facts import typical_value


class Axis(NamedTuple):
    """An axis that both ends share, with each end's stride in bytes."""

    extent: Expr
    src: Expr
    dst: Expr


class Knot(NamedTuple):
    """The part of a reshape whose axes do not factor into each other, such as 2x3 into 3x2.

    One position counts through it, and each end splits that position by its own axes, which are
    listed innermost first.
    """

    src: tuple[Dim, ...]
    dst: tuple[Dim, ...]

    @property
    def positions(self) -> Expr:
        """The number of positions."""
        return product(dim.extent for dim in self.src)

    def segment(self, position: Expr) -> Expr:
        """How far from `position` both ends stay on their innermost axis."""
        return minimum(*(end[0].extent - position % end[0].extent for end in (self.src, self.dst)))


def _offset_at(dims: Sequence[Dim], position: Expr) -> Expr:
    offset, below = ZERO, ONE
    for number, (extent, stride) in enumerate(dims, start=1):
        index = position // below
        offset += (index if number == len(dims) else index % extent) * stride
        below *= extent
    return offset


@dataclass(frozen=True)
class CopyLayout:
    """A non-empty copy: `run` contiguous bytes at every index of `axes` and position of `knot`.

    Offsets count bytes from the two arrays' pointers. Axes are listed innermost first. As the
    destination's elements are distinct from each other and from the source's, the order of the
    moves is free, and `normalized` makes use of that. In an `elementwise` layout a run stays one
    element, whose size in the source may be another.
    """

    itemsize: int
    src_offset: Expr
    dst_offset: Expr
    run: Expr
    axes: tuple[Axis, ...] = ()
    knot: Knot | None = None
    elementwise: bool = False

    @property
    def dense(self) -> bool:
        """Whether one contiguous run is all there is."""
        return not self.axes and self.knot is None

    @property
    def single(self) -> bool:
        """Whether one element is all there is."""
        return self.dense and self.run == self.itemsize

    @property
    def runs(self) -> Expr:
        """The number of runs."""
        return product(axis.extent for axis in self.axes) * (self.knot.positions if self.knot else 1)

    @cached_property
    def literal(self) -> bool:
        """Whether all extents and strides are numbers. Offsets may still hold symbols."""
        return all(expr.value is not None for expr in self.sizes())

    def sizes(self) -> Iterator[Expr]:
        """The run, and every extent and stride."""
        yield self.run
        for part in (*self.axes, *(self.knot.src + self.knot.dst if self.knot else ())):
            yield from part

    def ends(self) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        """The axes of the source and of the destination, such that their runs pair in order."""
        knot = self.knot or Knot((), ())
        return (
            (*knot.src, *(Dim(axis.extent, axis.src) for axis in self.axes)),
            (*knot.dst, *(Dim(axis.extent, axis.dst) for axis in self.axes)),
        )

    def at(self, axis: Axis, index: Expr) -> CopyLayout:
        """The part of the copy at one index of `axis`."""
        others = list(self.axes)
        others.remove(axis)
        return replace(
            self,
            src_offset=self.src_offset + index * axis.src,
            dst_offset=self.dst_offset + index * axis.dst,
            axes=tuple(others),
        )

    def untied(self, position: Expr, length: Expr = ONE) -> CopyLayout:
        """The part at `length` positions of the knot, which must lie within one segment."""
        assert self.knot is not None
        src, dst = self.knot
        along = () if length == 1 else (Axis(length, src[0].stride, dst[0].stride),)
        return replace(
            self,
            src_offset=self.src_offset + _offset_at(src, position),
            dst_offset=self.dst_offset + _offset_at(dst, position),
            axes=(*along, *self.axes),
            knot=None,
        )

    def normalized(self, facts: Facts) -> CopyLayout:
        """Pair the same bytes with as few axes as can be proved enough.

        Unit axes go, axes run forwards in the destination, neighbours that are dense on both ends
        merge, and what is left is ordered by destination stride.
        """
        src_offset, dst_offset, run = self.src_offset, self.dst_offset, self.run
        axes = []
        for extent, src, dst in self.axes:
            if extent.value == 1:
                continue
            if not facts.proves(dst) and facts.proves(-dst):
                src_offset, dst_offset = src_offset + (extent - 1) * src, dst_offset + (extent - 1) * dst
                src, dst = -src, -dst
            axes.append(Axis(extent, src, dst))
        axes.sort(key=lambda a: (abs(typical_value(a.dst)), abs(typical_value(a.src)), a.dst.terms))
        while _merge_one_pair(axes):
            pass
        while not self.elementwise and (dense := [axis for axis in axes if axis.src == run == axis.dst]):
            axes.remove(dense[0])
            run *= dense[0].extent
        return CopyLayout(
            self.itemsize, src_offset, dst_offset, run, tuple(axes), self.knot, self.elementwise
        )

    def __str__(self) -> str:
        counts = [axis.extent.operand_text() for axis in reversed(self.axes)]
        if self.knot:
            counts.append(self.knot.positions.operand_text())
        if self.elementwise:
            return f"{' x '.join(counts)} elements" if counts else "one element"
        return f"{' x '.join(counts)} runs of {self.run} bytes" if counts else f"{self.run} bytes"


def _is_product(whole: Expr, one: Expr, other: Expr) -> bool:
    # The constant terms rule most products out before they are expanded.
    return whole.constant == one.constant * other.constant and whole == one * other


def _merge_one_pair(axes: list[Axis]) -> bool:
    # Symbolic strides have no certain order, so any two axes may be neighbours.
    for inner, outer in permutations(range(len(axes)), 2):
        extent, src, dst = axes[inner]
        if _is_product(axes[outer].dst, extent, dst) and _is_product(axes[outer].src, extent, src):
            axes[inner] = Axis(extent * axes[outer].extent, src, dst)
            del axes[outer]
            return True
    return False
