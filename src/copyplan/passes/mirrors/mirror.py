"""One mirror: its layout, and the copies that fill it and write it back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph
from copyplan.layout import View, pair
from copyplan.model.nodes import Access, Array, Copy, Map, Schedule, Storage, packed_strides
from copyplan.model.scopes import body_accesses, walk
from copyplan.passes.mirrors.regions import Regions, Window
from copyplan.passes.mirrors.uses import Group, Use
from copyplan.symbolic import ZERO, Expr, Range
from copyplan.symbolic.bounds import greatest
from copyplan.symbolic.facts import typical_value

HOST, DEVICE = Storage.CPU_Pinned, Storage.GPU_Global


@dataclass(frozen=True)
class Mirror:
    """The mirror of the region of `array` that `group` uses.

    With `distinct`, the array's elements provably have addresses of their own.
    """

    bound: BoundGraph
    array: Array
    group: Group
    regions: Regions
    distinct: bool

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        """What it holds of each axis."""
        return self.regions.windows(self.group.box)

    @cached_property
    def read_in(self) -> tuple[Range, ...] | None:
        """What is copied in first: everything, unless a write replaces it all before anything reads."""
        uses = self.group.uses
        reading = [use.sibling for use in uses if not use.written]
        for use in uses:
            first = (
                use.written and not use.access.indices and all(use.sibling < sibling for sibling in reading)
            )
            if first and self.regions.fills(use.access, use.place, self.windows):
                return None
        return self._unless_empty(self.windows)

    @cached_property
    def written_back(self) -> tuple[Range, ...] | None:
        """What is copied back last: a box around the writes."""
        if not self.group.written:
            return None
        if not self.distinct:
            # The copy's own overlap check then refuses a call in which two elements are one.
            return self._unless_empty(self.windows)
        regions = self.regions
        box = reduce(
            regions.union, (regions.touched(u.access, u.place) for u in self.group.uses if u.written)
        )
        spans = (span._replace(step=span.step or w.step) for span, w in zip(box, self.windows, strict=True))
        return self._unless_empty(list(map(regions.clamped, spans, self.array.shape)))

    def _unless_empty(self, windows: Sequence[Window]) -> tuple[Range, ...] | None:
        empty = any(self.regions.place.facts.proves(-window.length) for window in windows)
        return None if empty else tuple(window.in_array for window in windows)

    def translate(self, ranges: Sequence[Range]) -> tuple[Range, ...]:
        """A subset of the array, in the mirror's indices."""
        return tuple(window.translate(axis) for window, axis in zip(self.windows, ranges, strict=True))

    def transients(self, name: Callable[[str], str], *, staged: bool) -> list[Array]:
        """The arrays that the data passes through, the mirror last. `name` gives a fresh name for a role.

        With `staged`, packing and reordering get steps of their own where that leaves one CUDA call
        for the crossing.
        """
        own = sorted(range(len(self.windows)), key=lambda axis: -abs(typical_value(self.array.strides[axis])))
        if self.bound.memory[self.array.name] is Memory.GLOBAL:
            mirror = self._packed(HOST, sorted(own))
            stages = [] if not staged or self._one_call(mirror) else [replace(mirror, storage=DEVICE)]
        else:
            mirror, stages = self._packed(DEVICE, self._coalescing(own)), []
            if staged and not self._one_call(mirror):
                landing = self._packed(DEVICE, own)
                stages += [] if self._one_call(landing) else [replace(landing, storage=HOST)]
                stages += [] if landing.strides == mirror.strides else [landing]
        return [
            *(replace(stage, name=name("stage")) for stage in stages),
            replace(mirror, name=name("mirror")),
        ]

    def _packed(self, storage: Storage, order: Sequence[int]) -> Array:
        """A transient of the mirror's shape, whose axes run from slowest to fastest in `order`."""
        shape = tuple(greatest(self.regions.anywhere, window.length, ZERO) for window in self.windows)
        stride: dict[int, Expr] = dict(
            zip(order, packed_strides([self.windows[a].length for a in order]), strict=True)
        )
        strides = tuple(stride[axis] for axis in range(len(shape)))
        return Array("", self.array.dtype, shape, strides, storage, transient=True, origin=self.array.origin)

    def _coalescing(self, order: list[int]) -> list[int]:
        """`order`, with the axes along which neighbouring threads move made fastest."""
        for use in sorted(self.group.uses, key=lambda use: -len(use.place.loops)):
            threads, ranges = self._thread_variables(use), use.access.ranges
            ranks = [
                max((at for at, name in enumerate(threads, 1) if name in axis.symbols), default=0)
                for axis in ranges
            ]
            if any(ranks):
                return sorted(order, key=ranks.__getitem__)
        return order

    def _thread_variables(self, use: Use) -> list[str]:
        """The parameters that tell a use's threads apart, fastest last."""
        kernel = use.place.scope.kernel
        if kernel is None:
            return []
        blocks = any(_is_thread_block(node) for node, _ in walk(kernel.body)) or any(
            self.bound.memory.get(access.array) is Memory.SHARED for access, _ in body_accesses(kernel.body)
        )
        maps = (
            [node for node in use.place.scope.parents if _is_thread_block(node)][:1] if blocks else [kernel]
        )
        return [
            name for node in maps if isinstance(node, Map) for name, r in node.ranges.items() if r.extent != 1
        ]

    def _one_call(self, other: Array) -> bool:
        """Whether the copies between the array and `other` are dense or pitched."""
        itemsize = self.array.dtype.itemsize
        for ranges in filter(None, (self.read_in, self.written_back)):
            facts = self.regions.place.facts.assuming(axis.extent - 1 for axis in ranges)
            ends = (
                View.of(itemsize, self.array.strides, ranges),
                View.of(itemsize, other.strides, self.translate(ranges)),
            )
            if len(pair(*ends, None, facts).axes) > 1:
                return False
        return True

    def copies(
        self, transients: Sequence[Array], label: Callable[[str], str]
    ) -> tuple[list[Copy], list[Copy]]:
        """The copies before the run and after it. `label` gives a fresh label for a text."""
        whole = tuple(Range.of(0, window.length) for window in self.windows)
        origin = self.group.uses[0].node.origin

        def hops(ranges: tuple[Range, ...] | None) -> list[tuple[Access, Access]]:
            if ranges is None:
                return []
            first = Access(self.array.name, ranges), Access(transients[0].name, self.translate(ranges))
            return [first, *((Access(a.name, whole), Access(b.name, whole)) for a, b in pairwise(transients))]

        return (
            [Copy(label(f"fill_{far.array}"), near, far, origin=origin) for near, far in hops(self.read_in)],
            [
                Copy(label(f"flush_{far.array}"), far, near, origin=origin)
                for near, far in hops(self.written_back)[::-1]
            ],
        )


def _is_thread_block(node: object) -> bool:
    return isinstance(node, Map) and node.schedule is Schedule.GPU_ThreadBlock
