"""What nodes may touch, and an index that finds the conflicts among them.

Two footprints *conflict* if they may share an element and one is written. Distinct arguments are taken
to be apart: `dependences.assumed_apart` names those that an answer relies on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from copyplan.analysis.box_index import BoxIndex
from copyplan.analysis.regions import Box, Span, boxes_apart, has_distinct_addresses, owner_of, span_of
from copyplan.analysis.site import BoundGraph, Place
from copyplan.model.nodes import Access, Node, Region
from copyplan.model.scopes import Scope, accesses, walk
from copyplan.symbolic import ZERO, Expr, ExprError, Facts

Key = TypeVar("Key", bound=Hashable)


class Footprint(NamedTuple):
    """The elements that one access may touch in all its executions, as seen from a place around it.

    Attributes:
        memory: The array that owns them.
        box: Their indices. It has no axes where indices say nothing about addresses: through a view,
            or under strides that may repeat.
        given: Expressions that are at least 0 if anything is touched at all.
    """

    memory: str
    box: Box
    written: bool
    given: tuple[Expr, ...] = ()

    def subs(self, values: Mapping[str, Expr]) -> Footprint:
        """Replace symbols."""
        box = tuple(span.subs(values) for span in self.box)
        return self._replace(box=box, given=tuple(expr.subs(values) for expr in self.given))

    def conflicts(self, other: Footprint, facts: Facts) -> bool:
        """Whether the two may share an element that one of them writes."""
        if self.memory != other.memory or not (self.written or other.written):
            return False
        if not self.box or not other.box:
            return True
        try:
            return not boxes_apart(self.box, other.box, facts) and not (
                (self.given or other.given)
                and boxes_apart(self.box, other.box, facts.assuming(self.given + other.given))
            )
        except ExprError:
            return True


class Footprints:
    """Gives the footprints of a graph's nodes. `trust_indices` is for guesses: it ignores the strides."""

    def __init__(self, bound: BoundGraph, *, trust_indices: bool = False) -> None:
        self.bound, self._trust_indices = bound, trust_indices
        self._indexed: dict[str, bool] = {}

    def of(self, node: Node, scope: Scope, seen_from: Place | None = None) -> list[Footprint]:
        """Those of `node` and all that it holds.

        They are over the iterations of every map whose parameter `seen_from` lacks. By default that is
        the node's own place, so they compare with those of its siblings in one trip of the maps around.
        """
        outer = seen_from or self.bound.place(scope)
        found = (
            self.of_access(access, written, inner, outer)
            for leaf, inner in walk([node], scope)
            for access, written in accesses(leaf)
        )
        return [footprint for footprint in found if footprint]

    def of_access(self, access: Access, written: bool, scope: Scope, seen_from: Place) -> Footprint | None:
        """That of one access in `scope`; None if it provably touches nothing."""
        fixed = len(seen_from.scope.parents), *(name for name, _ in seen_from.loops)
        known, key = self.bound.footprints, (access, scope.parents, fixed, self._trust_indices)
        found: Footprint | None = known.get(key)
        if found is None:
            found = known[key] = self._derived(access, written, scope, seen_from)
        return found._replace(written=written) if found and found.written != written else found

    def _derived(self, access: Access, written: bool, scope: Scope, seen_from: Place) -> Footprint | None:
        memory = owner_of(self.bound.graph.arrays, access.array)
        try:
            inner = self.bound.place(scope)
            if inner.dead:
                return None
            ranges = access.subs(self.bound.symbols).ranges if self.bound.symbols else access.ranges
            if any(axis.step != 0 and inner.facts.proves(-axis.extent) for axis in ranges):
                return None
            if not (self._trust_indices or self._is_indexed(access.array)):
                return Footprint(memory, (), written)
            fixed = dict(seen_from.loops)
            loops = [loop for loop in inner.loops if loop[0] not in fixed]
            varying = self._assigned(seen_from.scope, scope).difference(fixed).union(dict(loops))
            box = []
            for axis, size in zip(ranges, self.bound.array(access.array).shape, strict=True):
                span = span_of(axis, size, loops, inner.facts)
                if not varying.isdisjoint(span.symbols):
                    if not varying.isdisjoint(size.symbols):
                        return Footprint(memory, (), written)
                    span = Span(ZERO, size - 1)
                box.append(span)
            extents = (axis.extent for axis in (*ranges, *(values for _, values in loops)))
            given = tuple(e - 1 for e in extents if e.symbols and varying.isdisjoint(e.symbols))
            return Footprint(memory, tuple(box), written, given)
        except ExprError:
            return Footprint(memory, (), written)

    def _is_indexed(self, name: str) -> bool:
        """Whether different indices are different elements, in every use. A view's window may move."""
        if name not in self._indexed:
            array, facts = self.bound.array(name), self.bound.place(Scope()).facts
            self._indexed[name] = array.view_of is None and has_distinct_addresses(array, facts)
        return self._indexed[name]

    def _assigned(self, outer: Scope, inner: Scope) -> frozenset[str]:
        """The symbols that control flow between two scopes may give new values."""
        between = [parent for parent in inner.parents[len(outer.parents) :] if isinstance(parent, Region)]
        if not between:
            return frozenset()
        unlisted = frozenset() if outer.in_state else self.bound.graph.unlisted
        return unlisted.union(*(region.variables for region in between))


class ConflictIndex(Generic[Key]):
    """Footprints seen from one place, under keys. Adding and asking take time by the answer, not the size.

    To split siblings into independent runs:

        index = ConflictIndex(bound.place(scope).facts)
        for number, node in enumerate(siblings):
            touched = footprints.of(node, scope)
            earlier = set(index.conflicts(touched))
            index.add(number, touched)
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._boxes: dict[tuple[str, bool], BoxIndex[tuple[Key, Footprint]]] = defaultdict(BoxIndex)

    def add(self, key: Key, footprints: Iterable[Footprint]) -> None:
        """Remember footprints under `key`."""
        for footprint in footprints:
            self._boxes[footprint.memory, footprint.written].add(footprint.box, (key, footprint), self.facts)

    def conflicts(self, footprints: Sequence[Footprint]) -> Iterator[Key]:
        """The keys that conflict with any of `footprints`: each once, lazily, in no promised order."""
        found: set[Key] = set()
        for own in footprints:
            for written in (True, False) if own.written else (True,):
                boxes = self._boxes.get((own.memory, written))
                for key, other in boxes.near(own.box, self.facts) if boxes else ():
                    if key not in found and own.conflicts(other, self.facts):
                        found.add(key)
                        yield key

    def meets(self, footprints: Sequence[Footprint]) -> bool:
        """Whether anything conflicts with any of `footprints`."""
        return any(True for _ in self.conflicts(footprints))
