"""Taking the waste out of a native graph until none is left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice

from copyplan.analysis.dependences import ArgumentsApart, assumed_apart
from copyplan.analysis.site import BoundGraph
from copyplan.diagnostics import quoted
from copyplan.implementations.record import Options
from copyplan.model.data import GraphData
from copyplan.model.nodes import Copy, Node, Tasklet, Transfer
from copyplan.model.scopes import accesses, walk
from copyplan.waste.dead import unchanging, unused
from copyplan.waste.edits import Edit
from copyplan.waste.kinds import Bypassed, Repeated, Unused, Waste
from copyplan.waste.loops import invariant, overwritten
from copyplan.waste.survey import Survey
from copyplan.waste.temporaries import forwarded, written_in_place

FINDERS: tuple[Callable[[Survey], Iterable[Waste]], ...] = (
    unused,
    unchanging,
    forwarded,
    written_in_place,
    invariant,
    overwritten,
)
_MOST_ROUNDS = 12
"""A round deals with chains of any length. Another is needed for each level of loops that a copy leaves."""


def can_trim(graph: GraphData) -> bool:
    """Whether a graph is a whole program that shows all its accesses. An SDFG's first reading hides some."""
    return graph.complete or not (graph.from_dace or graph.separate_copies)


class Trimmed:
    """What remains of a legal native graph.

    Attributes:
        body: The nodes to run in the place of the graph's.
        waste: For the written copies that go or run more rarely, all that was found about them, in order.
        relies_on: For those of them that have one, an array whose other copies had to change first.
        steps: For the written copies that go or change, what happened, in words.
        successors: The copies that those have become; None for one that is gone.
    """

    def __init__(self, bound: BoundGraph, options: Options) -> None:
        self._written = graph = bound.graph
        self.waste: dict[Node, list[Waste]] = defaultdict(list)
        self.relies_on: dict[Node, str] = {}
        self.steps: dict[Transfer, list[str]] = defaultdict(list)
        self.successors: dict[Transfer, Transfer | None] = {}
        self._originals: dict[Transfer, Transfer] = {}
        self._changed: dict[tuple[str, bool], set[Transfer]] = defaultdict(set)
        self._aligned: set[str] = set()
        self._needs_apart = False
        written = survey = Survey(bound, options)
        fruitless = 0
        for finder in islice(cycle(FINDERS), _MOST_ROUNDS * len(FINDERS)):
            if found := list(finder(survey)):
                edit = Edit(graph, found)
                self._relate(found)
                self._record(found, edit)
                graph = replace(graph, body=edit.body)
                survey, fruitless = Survey(bound.with_graph(graph), options, written), 0
            elif (fruitless := fruitless + 1) == len(FINDERS):
                break
        self.body = graph.body

    @property
    def apart(self) -> ArgumentsApart | None:
        """What a call must satisfy for `body` to do what the graph does."""
        graph, aligned = self._written, frozenset(self._aligned)
        found = assumed_apart(graph, graph.body) if self._needs_apart else None
        if not aligned:
            return found
        return (found or ArgumentsApart((), tuple(sorted(aligned))))._replace(aligned=aligned)

    def _relate(self, found: Iterable[Waste]) -> None:
        """What a finder reports may hold only since earlier ones changed the copies that conflict with it."""
        uses = [
            (self._originals.get(copy, copy), access.array, written)
            for waste in found
            for copy in _copies(waste)
            for access, written in accesses(copy)
        ]
        for original, array, written in uses:
            rivals = (self._changed[array, writes] for writes in (True, False) if writes or written)
            if any(other is not original for each in rivals for other in each):
                self.relies_on[original] = array
        for original, array, written in uses:
            self._changed[array, written].add(original)

    def _record(self, found: Iterable[Waste], edit: Edit) -> None:
        arrays = self._written.arrays
        for waste in found:
            self._needs_apart |= not (isinstance(waste, Unused) and arrays[waste.copy.dst.array].transient)
            done = f"runs {waste.when}" if isinstance(waste, Repeated) else "removed"
            for copy in _copies(waste):
                self.waste[self._note(copy, f"{done}: {waste.reason}")].append(waste)
            for each in waste.redirects if isinstance(waste, Bypassed) else ():
                array = arrays[each.new.array]
                typed = each.scope.kernel is not None or isinstance(each.node, Tasklet)
                if typed and not array.transient and array.dtype.alignment > 1:
                    self._aligned.add(array.name)
                if isinstance(each.node, Copy):
                    verb = "writes" if each.written else "reads"
                    self._note(each.node, f"{verb} {quoted(str(each.new))} directly")
        for old, new in edit.successors.items():
            if isinstance(old, Transfer):
                assert not isinstance(new, Tasklet)
                original = self._originals.get(old, old)
                self.successors[original] = new
                if new is not None:
                    self._originals[new] = original

    def _note(self, copy: Transfer, step: str) -> Transfer:
        original = self._originals.get(copy, copy)
        self.steps[original].append(step)
        self.successors.setdefault(original, copy)
        return original


def _copies(waste: Waste) -> Iterator[Transfer]:
    node = waste.node if isinstance(waste, Repeated) else waste.copy
    return (inner for inner, _ in walk([node]) if isinstance(inner, Transfer))
