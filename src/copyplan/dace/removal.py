"""Removing what the finders of `waste/` find in an SDFG, until they find no more."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

from copyplan.analysis.site import BoundGraph
from copyplan.dace import edits
from copyplan.dace.dataflow import Dataflow, Operation
from copyplan.dace.loops import repeats
from copyplan.dace.reading import Reading
from copyplan.dace.report import Action
from copyplan.diagnostics import quoted
from copyplan.implementations.record import Options
from copyplan.model.nodes import Copy, Node, Transfer
from copyplan.model.scopes import accesses, walk
from copyplan.waste.dead import unused
from copyplan.waste.kinds import Bypassed
from copyplan.waste.subsets import pairs_by_index
from copyplan.waste.survey import Survey
from copyplan.waste.temporaries import forwarded, written_in_place

_MOST_ROUNDS = 4


class Change(NamedTuple):
    """What became of the copy at a live node or edge."""

    element: Any
    action: Action
    reason: str


def remove_copies(reading: Reading, options: Options, is_free: Callable[[Any], bool]) -> list[Change]:
    """Edit the SDFG of `reading`. Only copies whose live element `is_free` go or change."""
    changes: list[Change] = []
    sweep, fruitless = _Sweep(reading, options, is_free), 0
    steps = (_Sweep.dead, _Sweep.to_temporaries, _Sweep.from_temporaries)
    for step in islice(cycle(steps), _MOST_ROUNDS * len(steps)):
        if found := list(step(sweep)):
            changes += found
            sweep, fruitless = _Sweep(Reading(reading.sdfg), options, is_free), 0
        elif (fruitless := fruitless + 1) == len(steps):
            break
    return [*changes, *sweep.through_host()]


class _Sweep:
    """The findings on one reading. The first step that changes the SDFG is the last to use it."""

    def __init__(self, reading: Reading, options: Options, is_free: Callable[[Any], bool]) -> None:
        self._reading, self._is_free = reading, is_free
        self._bound = BoundGraph(reading.graph.whole_program, {})
        self._survey = Survey(self._bound, options)
        self._flows: dict[Any, Dataflow] = {}

    def _element(self, node: Node) -> tuple[Any, Any]:
        """A reading remembers a state's elements as they were when it was first asked about the state."""
        return self._reading.element(node.origin.pointer)

    def _live(self, copy: Transfer) -> tuple[Dataflow, Operation] | None:
        """The copy as its state has it now, if it is an operation by itself."""
        state, element = self._element(copy)
        if (flow := self._flows.get(state)) is None:
            flow = self._flows[state] = Dataflow(state)
        found = flow.holding(element)
        return (flow, found) if found and found.is_at(element) else None

    def _is_open(self, copy: Copy) -> bool:
        site = self._survey.site(copy)
        on_host = site.src.on_host and site.dst.on_host
        return not on_host and self._is_free(self._element(copy)[1]) and self._live(copy) is not None

    def dead(self) -> Iterator[Change]:
        """Drop the copies to transients that nothing uses."""

        def can_go(copy: Transfer) -> bool:
            is_open = isinstance(copy, Copy) and self._survey.is_temporary(copy.dst) and self._is_open(copy)
            live = is_open and self._live(copy)
            return bool(live and edits.can_drop(*live))

        # Dropping a copy leaves the other operations of its state as they are.
        for found in list(unused(self._survey, can_go)):
            live = self._live(found.copy)
            assert live is not None
            edits.drop(*live)
            yield Change(self._element(found.copy)[1], "removed", found.reason)

    def to_temporaries(self) -> Iterator[Change]:
        """Let readers read in place."""
        return self._bypass(list(forwarded(self._survey, self._can_go)), edits.read_in_place)

    def from_temporaries(self) -> Iterator[Change]:
        """Let kernels write in place."""
        return self._bypass(list(filter(self._can_go, written_in_place(self._survey))), edits.write_in_place)

    def _bypass(self, findings: list[Bypassed], edit: Callable[..., bool]) -> Iterator[Change]:
        edited: set[Node] = set()
        for found in findings:
            users = [each.node for each in found.redirects]
            # A copy that has changed waits for the next reading.
            if any(isinstance(node, Copy) and node in edited for node in (found.copy, *users)):
                continue
            live = self._live(found.copy)
            assert live is not None
            if edit(*live, [live[0].holding(self._element(node)[1]) for node in users]):
                del self._flows[live[0].state]
                edited.update([found.copy, *users])
                yield Change(self._element(found.copy)[1], "removed", found.reason)

    def _can_go(self, found: Bypassed) -> bool:
        """Whether it is about the copy's own ends and state, and all that it changes may change."""
        ends = {found.copy.src.array, found.copy.dst.array}
        if not (self._is_open(found.copy) and pairs_by_index(self._survey.site(found.copy))):
            return False
        for each in found.redirects:
            if {each.old.array, each.new.array} != ends or self._reading.block(
                each.node.origin.pointer
            ) is not None:
                return False
            if self._element(each.node)[0] is not self._element(found.copy)[0]:
                return False
            if isinstance(each.node, Copy) and not each.scope.kernel:
                is_free = self._is_free(self._element(each.node)[1])
                if not (is_free and pairs_by_index(self._bound.site(each.node, each.scope))):
                    return False
        return _covers_its_users(found)

    def through_host(self) -> Iterator[Change]:
        """Keep on the device the scalars that a loop downloads only for kernels, where the copy must stay."""
        used_on_host = [
            access.array
            for node, scope in walk(self._bound.graph.body)
            for access, written in accesses(node)
            if written or not scope.kernel
        ]
        for copy in self._survey.copies:
            site = self._survey.site(copy)
            if not (site.crossing and site.dst.on_host and all(size == 1 for size in site.dst.array.shape)):
                continue
            state, element = self._element(copy)
            if used_on_host.count(copy.dst.array) > 1 or not (repeats(state) and self._is_open(copy)):
                continue
            if (live := self._live(copy)) and edits.keep_on_device(*live):
                reason = f"only kernels read {quoted(copy.dst.array)}, so it stays on the device"
                yield Change(element, "replaced", reason)


def _covers_its_users(found: Bypassed) -> bool:
    """Whether the users touch nothing else of the temporary. An edit moves all that an edge carries."""
    first, moved = found.redirects[0], {(each.node, each.old) for each in found.redirects}
    users = list({each.scope.kernel or each.node for each in found.redirects})
    return all(
        (node, access) in moved
        for node, _ in walk(users)
        for access, written in accesses(node)
        if access.array == first.old.array and written == first.written
    )
