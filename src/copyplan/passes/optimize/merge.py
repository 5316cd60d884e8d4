"""Merging neighbours: independent copies whose subsets lie side by side on both ends are one copy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from copyplan.analysis.dependences import ArgumentsApart, assumed_apart
from copyplan.analysis.footprints import Footprints
from copyplan.analysis.loop_nests import host_loop
from copyplan.analysis.neighbours import joined
from copyplan.analysis.site import CopySite
from copyplan.implementations.together import may_merge
from copyplan.model.nodes import Copy, Node, Transfer
from copyplan.model.scopes import Scope
from copyplan.passes.optimize.versions import Replacement, with_graph
from copyplan.plan import Plan
from copyplan.symbolic import ExprError

_FARTHEST = 32
"""How many copies back a neighbour is looked for."""


@dataclass(frozen=True)
class MergeCopies:
    """Merges a copy into the last one between the same arrays, if only independent copies lie between."""

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Plan:
        """The plan with its neighbours merged."""
        running = plan.running
        merger = _Merger(running)
        body = merger.body(running.graph.body, Scope())
        if not merger.replaced:
            return plan
        return with_graph(plan, replace(running.graph, body=body), merger.apart, merger.replaced)


class _Entry(NamedTuple):
    """A node of the new body. One that may merge has its site, and the copies whose work it does."""

    node: Node
    site: CopySite | None
    parts: list[Copy]


class _Merger:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.bound, self.footprints = plan, plan.bound, Footprints(plan.bound)
        self.replaced: dict[Transfer, Replacement] = {}
        self.apart: set[ArgumentsApart | None] = set()

    def body(self, body: tuple[Node, ...], scope: Scope) -> tuple[Node, ...]:
        entries: list[_Entry] = []
        for node in body:
            entries.append(self._entry(node, scope))
            # Tiles first merge into a row, which then meets the row before it.
            at: int | None = len(entries) - 1
            while at is not None:
                at = self._merge_back(entries, at, scope)
        for node, _, parts in entries:
            if isinstance(node, Copy) and len(parts) > 1:
                reason = f"{len(parts):,} adjacent copies go as one, {node.src} -> {node.dst}"
                self.replaced |= dict.fromkeys(parts, Replacement(node, reason))
        return tuple(entry.node for entry in entries)

    def _entry(self, node: Node, scope: Scope) -> _Entry:
        if isinstance(node, Copy):
            choice = self.plan.choice_of[node]
            if choice.lowering and may_merge(choice.site, choice.lowering, self.plan.options):
                return _Entry(node, choice.site, [node])
        elif loop := host_loop(self.bound, node, scope):
            count = len(self.replaced)
            body = self.body(loop.body, scope.enter(loop))
            node = replace(loop, body=body) if len(self.replaced) > count else loop
        return _Entry(node, None, [])

    def _merge_back(self, entries: list[_Entry], at: int, scope: Scope) -> int | None:
        """Merge an entry into an earlier one, and return the place of that."""
        node, site, parts = entries[at]
        if site is None:
            return None
        for earlier in reversed(range(max(at - _FARTHEST, 0), at)):
            other = entries[earlier]
            if not isinstance(other.node, Copy):
                break
            if other.site and (other.node.src.array, other.node.dst.array) == (
                site.src.array.name,
                site.dst.array.name,
            ):
                both, passed = self._joined(other.site, site), (entry.node for entry in entries[earlier:at])
                if both is None or not self._can_pass(node, list(passed), scope):
                    break
                other.parts.extend(parts)
                entries[earlier] = _Entry(both.node, both, other.parts)
                del entries[at]
                return earlier
        return None

    def _joined(self, one: CopySite, other: CopySite) -> CopySite | None:
        try:
            node = joined(one, other)
            site = node and self.bound.site(node, one.scope)
            return site if site and not (site.empty or site.layout.knot) else None
        except ExprError:
            return None

    def _can_pass(self, node: Node, others: list[Node], scope: Scope) -> bool:
        """Whether `node` is independent of `others`, which the call must then see to."""
        facts, own = self.bound.place(scope).facts, self.footprints.of(node, scope)
        theirs = (footprint for other in others for footprint in self.footprints.of(other, scope))
        if any(mine.conflicts(footprint, facts) for footprint in theirs for mine in own):
            return False
        self.apart.add(assumed_apart(self.plan.graph, [*others, node]))
        return True
