"""Sorting siblings into groups of one kind that do not depend on each other.

Each node takes the first level behind all that it depends on, and the nodes of one kind and level are a
group. The same from the end joins groups of which the earlier one can wait. Distinct arguments are taken
to be apart.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import NamedTuple

from copyplan.analysis.footprints import ConflictIndex, Footprint, Footprints
from copyplan.analysis.site import BoundGraph
from copyplan.model.nodes import Node
from copyplan.model.scopes import Scope
from copyplan.symbolic import ExprError, Facts

_MOST_LEVELS = 16
"""How many levels that use its arrays a node may pass. With the next, it keeps the time linear."""
_MOST_DOUBTS = 8


class Sibling(NamedTuple):
    """A node to sort.

    Attributes:
        kind: What it must share with the others of its group. Nodes without one keep their order.
        anchored: Whether it also keeps its place among the nodes without a kind.
    """

    node: Node
    kind: Hashable | None = None
    anchored: bool = False


class Group(NamedTuple):
    """Nodes in program order. If `doubtful`, they are independent only for some values of the symbols."""

    nodes: tuple[Node, ...]
    kind: Hashable | None
    doubtful: bool


class Grouping(NamedTuple):
    """Groups in an order that respects every dependence, and for some nodes one that they cannot pass."""

    groups: list[Group]
    obstacles: dict[Node, Node]


@dataclass(eq=False)
class _Unit:
    """Siblings that move together, by their numbers."""

    members: list[int]
    kind: Hashable | None
    anchored: bool
    doubtful: bool = False


@dataclass
class _Level:
    units: list[_Unit] = field(default_factory=list)
    of_kind: dict[Hashable, _Unit] = field(default_factory=dict)
    touched: dict[Hashable | None, ConflictIndex[int]] = field(default_factory=dict)


def grouped(
    bound: BoundGraph, scope: Scope, siblings: Sequence[Sibling], *, doubts: bool = False
) -> Grouping:
    """Sort the nodes of one body. With `doubts`, a group may hold nodes whose conflict depends on symbols."""
    sorter = _Sorter(bound, scope, [sibling.node for sibling in siblings], doubts)
    units = sorter.levelled([_Unit([at], each.kind, each.anchored) for at, each in enumerate(siblings)])
    kinds = [unit.kind for unit in units if unit.kind is not None]
    if len(set(kinds)) < len(kinds):
        units = min(units, sorter.levelled(units[::-1])[::-1], key=len)
    nodes = sorter.nodes
    groups = [Group(tuple(nodes[at] for at in sorted(u.members)), u.kind, u.doubtful) for u in units]
    return Grouping(groups, {nodes[at]: nodes[other] for at, other in sorter.obstacles.items()})


class _Sorter:
    def __init__(self, bound: BoundGraph, scope: Scope, nodes: list[Node], doubts: bool) -> None:
        self.scope, self.nodes, self.doubts = scope, nodes, doubts
        self.facts = bound.place(scope).facts
        footprints, self.by_index = Footprints(bound), Footprints(bound, trust_indices=True)
        self.footprints = [footprints.of(node, scope) for node in nodes]
        self.obstacles: dict[int, int] = {}

    def levelled(self, units: Sequence[_Unit]) -> list[_Unit]:
        """`units` by level, with those of one kind and level joined."""
        levels: dict[int, _Level] = defaultdict(_Level)
        using: dict[tuple[str, bool], list[int]] = defaultdict(list)
        noted: set[tuple[str, bool, int]] = set()
        fixed = anchored = 0
        for unit in units:
            floor = max(fixed, anchored) if unit.kind is None else fixed if unit.anchored else 0
            number, doubtful = floor, False
            for at in unit.members:
                own, doubt = self._level_of(at, unit.kind, floor, levels, using)
                if own >= number:
                    number, doubtful = own, doubt or (doubtful and own == number)
            if unit.kind is None:
                fixed = number
            elif unit.anchored:
                anchored = max(anchored, number)
            self._join(levels[number], unit, doubtful)
            for at in unit.members:
                for memory, _, written, _ in self.footprints[at]:
                    if (memory, written, number) not in noted:
                        noted.add((memory, written, number))
                        insort(using[memory, written], number)
        return [unit for number in sorted(levels) for unit in levels[number].units]

    def _join(self, level: _Level, unit: _Unit, doubtful: bool) -> None:
        if (joined := level.of_kind.get(unit.kind)) is None:
            level.units.append(joined := _Unit([], unit.kind, False))
            if unit.kind is not None:
                level.of_kind[unit.kind] = joined
        joined.members += unit.members
        joined.anchored |= unit.anchored
        joined.doubtful |= unit.doubtful or doubtful
        if unit.kind not in level.touched:
            level.touched[unit.kind] = ConflictIndex(self.facts)
        for at in unit.members:
            level.touched[unit.kind].add(at, self.footprints[at])

    def _level_of(
        self,
        at: int,
        kind: Hashable | None,
        floor: int,
        levels: dict[int, _Level],
        using: dict[tuple[str, bool], list[int]],
    ) -> tuple[int, bool]:
        """The first level for a node, and whether it may conflict with its kind there."""
        own = self.footprints[at]
        rivals = {(f.memory, written) for f in own for written in ((True, False) if f.written else (True,))}
        latest = {number for key in rivals for number in using.get(key, ())[-_MOST_LEVELS - 1 :]}
        for passed, number in enumerate(sorted(latest, reverse=True)):
            if number < floor:
                break
            if passed == _MOST_LEVELS:
                return number + 1, False
            doubtful = False
            for other_kind, index in levels[number].touched.items():
                for other in islice(index.conflicts(own), _MOST_DOUBTS):
                    if not (
                        self.doubts and kind is not None and kind == other_kind and self._may_part(at, other)
                    ):
                        self.obstacles.setdefault(at, other)
                        return number + 1, False
                    doubtful = True
            if doubtful:
                return number, True
        return floor, False

    def _may_part(self, one: int, other: int) -> bool:
        """Whether fitting symbols or strides would keep two nodes apart. No byte rests on this guess."""
        touched = (self.by_index.of(self.nodes[at], self.scope) for at in (one, other))
        try:
            return all(
                not a.conflicts(b, self.facts) or any(_open_gaps(a, b, self.facts))
                for a, b in product(*touched)
            )
        except ExprError:
            return False


def _open_gaps(one: Footprint, other: Footprint, facts: Facts) -> Iterator[bool]:
    """For each side of each axis, whether symbols can open a gap between two boxes with room to spare."""
    facts = facts.assuming(one.given + other.given)
    for a, b in zip(one.box, other.box, strict=False):
        for gap in (b.low - a.high - 1, a.low - b.high - 1):
            roomy = any(factor > (0 if symbols else 1) for symbols, factor in gap.terms)
            yield roomy and not facts.proves(-gap - 1)
