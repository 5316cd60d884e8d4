"""The nodes of one body that conflict with a footprint, nearest first.

All questions about a body together take time in proportion to its size. One that would exceed that
raises `GaveUpError`, and whoever asked must assume the worst.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from heapq import merge

from copyplan.analysis.box_index import BoxIndex
from copyplan.analysis.footprints import Footprint, Footprints
from copyplan.analysis.regions import owner_of
from copyplan.analysis.site import Place
from copyplan.model.scopes import Scope, body_accesses

_NEAREST = 2
"""So many users of an array are tested one by one, which spares most questions the index."""
_FREE_STEPS = 32
_SPARE_STEPS_PER_ACCESS = 16
_SPARE_STEPS = 4096


class GaveUpError(Exception):
    """An answer would take too long."""


class Siblings:
    """A body's nodes by position. Footprints are seen from within one trip, or else from `seen_from`."""

    def __init__(self, footprints: Footprints, scope: Scope, seen_from: Place | None = None) -> None:
        bound = footprints.bound
        self.scope, self.place = scope, seen_from or bound.place(scope)
        self.nodes = scope.parents[-1].body if scope.parents else bound.graph.body
        self.position = {node: at for at, node in enumerate(self.nodes)}
        self._footprints = footprints
        self._users: dict[tuple[str, bool], list[int]] = defaultdict(list)
        self._sizes = []
        self._read: set[str] = set()
        for at, node in enumerate(self.nodes):
            uses = [(owner_of(bound.graph.arrays, a.array), writes) for a, writes in body_accesses([node])]
            self._sizes.append(len(uses))
            self._read.update(memory for memory, writes in uses if not writes)
            for key in {(memory, only) for memory, writes in uses for only in (False, writes)}:
                self._users[key].append(at)
        self._spare = _SPARE_STEPS + _SPARE_STEPS_PER_ACCESS * sum(self._sizes)
        self._touched: dict[int, list[Footprint]] = {}
        self._indexes: dict[tuple[str, bool], BoxIndex[tuple[Footprint, list[int]]]] = {}
        self._answers: dict[Footprint, list[list[int]]] = {}

    def users(self, memory: str, *, only_writers: bool = False) -> Sequence[int]:
        """The nodes that name an array or one of its views."""
        return self._users.get((memory, only_writers), ())

    def touched(self, at: int) -> list[Footprint]:
        """The footprints of a node."""
        if at not in self._touched:
            self._touched[at] = self._footprints.of(self.nodes[at], self.scope, self.place)
        return self._touched[at]

    def meets(self, at: int, footprint: Footprint, *, written: bool) -> bool:
        """Whether a node may write, or else read, an element of `footprint`."""
        wanted = footprint._replace(written=True)
        return any(f.written == written and wanted.conflicts(f, self.place.facts) for f in self.touched(at))

    def after(self, at: int, footprint: Footprint) -> Iterator[int]:
        """The later nodes that may write `footprint`, or if that is written, touch it."""
        return self._conflicts(at, footprint, backwards=False)

    def before(self, at: int, footprint: Footprint) -> Iterator[int]:
        """The earlier ones."""
        return self._conflicts(at, footprint, backwards=True)

    def _conflicts(self, at: int, footprint: Footprint, backwards: bool) -> Iterator[int]:
        free = _FREE_STEPS
        if footprint.memory not in self._read:
            # The writers are all the users, so both kinds of question share an index and their answers.
            footprint = footprint._replace(written=False)

        def spend(steps: int) -> None:
            nonlocal free
            if steps > free + self._spare:
                raise GaveUpError
            self._spare -= max(steps - free, 0)
            free = max(free - steps, 0)

        users = self.users(footprint.memory, only_writers=not footprint.written)
        nearest = 0 if (footprint.memory, not footprint.written) in self._indexes else _NEAREST
        for count, user in enumerate(_beyond(users, at, backwards)):
            if count == nearest or self._sizes[user] > _FREE_STEPS:
                break
            at = user
            if any(footprint.conflicts(other, self.place.facts) for other in self.touched(at)):
                yield at
        else:
            return
        lists = self._answer(footprint, spend)
        spend(len(lists))
        for found in merge(*(_beyond(each, at, backwards) for each in lists), reverse=backwards):
            if found != at:
                # Whoever asked will look through the node.
                spend(self._sizes[at := found])
                yield at

    def _answer(self, footprint: Footprint, spend: Callable[[int], None]) -> list[list[int]]:
        """For each footprint that conflicts, the nodes that have it."""
        if footprint not in self._answers:
            found, facts = [], self.place.facts
            for other, holders in self._index(footprint.memory, not footprint.written).near(
                footprint.box, facts
            ):
                spend(1)
                if footprint.conflicts(other, facts):
                    found.append(holders)
            self._answers[footprint] = found
        return self._answers[footprint]

    def _index(self, memory: str, only_writes: bool) -> BoxIndex[tuple[Footprint, list[int]]]:
        if (memory, only_writes) not in self._indexes:
            holders = defaultdict(list)
            for at in self.users(memory, only_writers=only_writes):
                for each in dict.fromkeys(self.touched(at)):
                    if each.memory == memory and (each.written or not only_writes):
                        holders[each].append(at)
            index = self._indexes[memory, only_writes] = BoxIndex()
            for item in holders.items():
                index.add(item[0].box, item, self.place.facts)
        return self._indexes[memory, only_writes]


def _beyond(positions: Sequence[int], at: int, backwards: bool) -> Iterator[int]:
    if backwards:
        return (positions[k] for k in reversed(range(bisect_left(positions, at))))
    return (positions[k] for k in range(bisect_right(positions, at), len(positions)))
