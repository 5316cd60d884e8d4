"""The subset that a memlet leaves out. DaCe 1.0 and 2.0 fill it in differently."""

from __future__ import annotations

from copyplan.model.nodes import Access, Array
from copyplan.readers.dace.arrays import Data
from copyplan.readers.dace.geometry import Footprint
from copyplan.readers.dace.symbols import Namespace, Subset
from copyplan.symbolic import ONE, Expr, Facts, Range, Truth, product


def from_zero(array: Array, other: Footprint) -> Access:
    """The rule of 1.0: the other end's extents from index 0, or the whole array for a reshape."""
    extents = _fitted(array, other) if other.count != product(array.shape) else array.shape
    return Access(array.name, tuple(Range.of(0, extent) for extent in extents))


def _fitted(array: Array, other: Footprint) -> tuple[Expr, ...]:
    if other.rank == sum(extent != 1 for extent in array.shape):
        wide = iter(other.extents)
        return tuple(ONE if extent == 1 else next(wide) for extent in array.shape)
    if len(other.access.ranges) == len(array.shape):
        return tuple(axis.extent * axis.tile for axis in other.access.ranges)
    if other.rank == len(array.shape):
        return other.extents
    if other.rank == 0 or len(array.shape) == 1:
        return (other.count,) * len(array.shape)
    return array.shape


def whole_or_same(
    data: Data, other: Footprint, stated: Subset, is_source: bool, names: Namespace
) -> Access | None:
    """The rule of 2.0: the whole array, or the same indices where DaCe sees that the counts differ.

    DaCe sizes a transfer by its source. So where it takes a whole destination that is certain to
    be of another size, it really writes the source's extents from index 0. The result is then None.
    """
    array = data.array
    if stated.estimated:
        return from_zero(array, other)
    gap = other.count - product(array.shape)
    if gap == 0:
        return Access.whole(array)
    evident = gap.value is not None or gap.constant % (gap - gap.constant).content
    if evident and len(stated.ranges) == len(array.shape):
        return data.access(stated.ranges)
    if not evident and not is_source:
        # With one other extent, that is the whole array if the counts are equal, so signs need no proof.
        differing = sum(ours != its for ours, its in zip(_fitted(array, other), array.shape, strict=True))
        facts = Facts() if differing <= 1 else names.facts()
        facts = facts.assuming(extent - 1 for extent in (*other.extents, *array.shape))
        if facts.equal(other.count, product(array.shape)) is Truth.NO:
            return None
    return Access.whole(array)
