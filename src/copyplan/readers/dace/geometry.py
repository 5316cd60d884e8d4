"""A copy's ends as DaCe's code generator sees them."""

from __future__ import annotations

from dataclasses import dataclass

from copyplan.model.nodes import Access, Array, Order, packed_strides
from copyplan.readers.dace.symbols import is_negative
from copyplan.symbolic import ONE, Expr, product


@dataclass(frozen=True)
class Footprint:
    """One end without its unit axes. A tiled axis counts as two: the steps, then the tile."""

    array: Array
    access: Access
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]

    @classmethod
    def of(cls, array: Array, access: Access) -> Footprint:
        """The footprint of a subset of `array`."""
        extents, strides = [], []
        for axis, stride in zip(access.ranges, array.strides, strict=True):
            if (extent := axis.extent).value != 1:
                extents.append(extent)
                strides.append(stride * axis.step)
            if axis.tile.value != 1:
                extents.append(axis.tile)
                strides.append(stride)
        return cls(array, access, tuple(extents), tuple(strides))

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.extents)

    @property
    def count(self) -> Expr:
        """The number of elements."""
        return product(self.extents)

    @property
    def tiled(self) -> bool:
        """Whether any step takes more than one element."""
        return any(axis.tile.value != 1 for axis in self.access.ranges)

    def as_counted(self) -> Footprint:
        """The axes that DaCe's strided copies walk. They measure a descending range two indices short."""
        if all(axis.step.value == 1 for axis in self.access.ranges):
            return self
        ranges = tuple(r._replace(stop=r.stop + 2) if is_negative(r.step) else r for r in self.access.ranges)
        return Footprint.of(self.array, Access(self.access.array, ranges))

    def dense_order(self) -> tuple[int, ...] | None:
        """The axes from fastest to slowest, if the elements are one contiguous run without tiles."""
        if self.tiled:
            return None
        order: list[int] = []
        run = ONE
        while len(order) < self.rank:
            axis = next(
                (at for at, stride in enumerate(self.strides) if stride == run and at not in order), None
            )
            if axis is None:
                return None
            order.append(axis)
            run = run * self.extents[axis]
        return tuple(order)

    def is_dense_in(self, order: Order) -> bool:
        """Whether walking the elements in `order` walks one contiguous run upwards."""
        return not self.tiled and self.strides == packed_strides(self.extents, order)


def is_packed(array: Array, order: Order) -> bool:
    """Whether a whole array has no padding in `order`. A 1-D array is packed in both."""
    return array.strides == packed_strides(array.shape, order)


def shared_order(src: Array, dst: Array) -> Order | None:
    """The order in which both arrays are packed; row-major if they are in both."""
    orders: tuple[Order, ...] = ("C", "F")
    return next((order for order in orders if is_packed(src, order) and is_packed(dst, order)), None)
