"""Whether iterations depend on each other through an array. Both tests prove, and fail where they cannot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from copyplan.model.nodes import Access, Array, Map
from copyplan.model.scopes import Scope, accesses, walk
from copyplan.symbolic import Facts, Range

_MOST_ELEMENTS_ONE_BY_ONE = 256

_Box = tuple[Range, ...]


def self_contained(array: Array, owner: Map) -> bool:
    """Whether each iteration of `owner` writes every element of `array` that it reads, before it does."""
    writes: list[tuple[Access, Scope]] = []
    for node, scope in walk(owner.body, Scope((owner,))):
        for access, written in accesses(node):
            if access.array != array.name:
                continue
            if written:
                writes.append((access, scope))
            elif not _covered(array, access.ranges, scope, writes):
                return False
    return True


def _covered(array: Array, read: _Box, scope: Scope, writes: Sequence[tuple[Access, Scope]]) -> bool:
    facts = Facts()
    for name, values in scope.loops:
        facts = facts.inside(name, values)
    facts = facts.assuming(axis.extent - 1 for axis in read)
    boxes = [box for write in writes if (box := _written_box(*write, scope, facts)) is not None]
    whole = Access.whole(array).ranges

    def in_one_box(wanted: _Box) -> bool:
        return any(box == whole or all(map(_within, wanted, box, [facts] * len(box))) for box in boxes)

    def element_by_element(wanted: _Box) -> bool:
        counts = [axis.extent.value for axis in wanted]
        known = [count for count in counts if count is not None]
        return (
            len(known) == len(counts)
            and prod(known) <= _MOST_ELEMENTS_ONE_BY_ONE
            and all(map(in_one_box, _elements(wanted)))
        )

    return in_one_box(read) or element_by_element(read) or element_by_element(whole)


def _elements(box: _Box) -> Iterator[_Box]:
    return product(
        *([Range.at(axis.start + axis.step * n) for n in range(axis.extent.constant)] for axis in box)
    )


def _within(inner: Range, outer: Range, facts: Facts) -> bool:
    ends = (inner.start, inner.last)
    inside = (facts.proves(end - outer.start) and facts.proves(outer.stop - 1 - end) for end in ends)
    return inner == outer or (outer.step == 1 and all(inside))


def _written_box(write: Access, scope: Scope, reader: Scope, facts: Facts) -> _Box | None:
    """What a write has filled once the loops around it that are not around the reader have ended."""
    shared = 0
    while (
        shared < min(len(scope.parents), len(reader.parents))
        and scope.parents[shared] is reader.parents[shared]
    ):
        shared += 1
    box = list(write.ranges)
    for name, values in reversed(Scope(scope.parents[shared:]).loops):
        moving = [at for at, axis in enumerate(box) if name in axis.symbols]
        if not moving and facts.proves(values.extent - 1):
            continue
        if len(moving) != 1:
            return None
        axis = box[moving[0]]
        line = axis.start.linear_in(name)
        # Successive pieces must adjoin.
        if (
            line is None
            or axis.step != 1
            or axis.extent != line[0] * values.step
            or not facts.proves(axis.extent - 1)
        ):
            return None
        box[moving[0]] = Range(axis.start.subs({name: values.start}), axis.stop.subs({name: values.last}))
    return tuple(box)


def separated_by(name: str, values: Range, axis: Range) -> bool:
    """Whether, all else being equal, `axis` holds other indices for each value of a map parameter."""
    line, width = axis.start.linear_in(name), axis.last - axis.start
    if line is None or line[0] == 0 or name in width.symbols:
        return False
    distance = line[0] * values.step
    return width == 0 or any(
        all(Facts().proves(d - w - 1) for w in (width, -width)) for d in (distance, -distance)
    )
