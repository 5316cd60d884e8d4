"""What becomes of each copy, followed through edits that change its pointer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from copyplan.dace.decisions import Decisions
from copyplan.dace.reading import Reading
from copyplan.dace.removal import Change
from copyplan.dace.report import Outcome
from copyplan.plan import CopyChoice


def _mark(element: Any) -> Any:
    """What lasts of a node or an edge: an edge that moves keeps its memlet."""
    return element.data if hasattr(element, "src_conn") else element


class Ledger:
    """The copies of an SDFG as the pass found it, by their live nodes and edges."""

    def __init__(self, reading: Reading, decisions: Decisions) -> None:
        self._marks = {pointer: _mark(reading.element(pointer)[1]) for pointer in decisions.outcomes}
        self._outcomes = {id(self._marks[pointer]): found for pointer, found in decisions.outcomes.items()}
        self._free = {id(self._marks[pointer]) for pointer in decisions.free}
        self._settled: set[int] = set()

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """In program order, with the first names and pointers."""
        return tuple(self._outcomes.values())

    def is_free(self, element: Any) -> bool:
        """Whether the pass may change the copy at a node or an edge."""
        return id(_mark(element)) in self._free

    def filter_for(self, reading: Reading) -> Callable[[CopyChoice], bool]:
        """The user's filter for a later reading, in which a copy may have another name."""
        return lambda choice: self.is_free(reading.element(choice.pointer)[1])

    def note_changes(self, changes: Iterable[Change]) -> None:
        """Record what removal did."""
        for element, action, reason in changes:
            key = id(_mark(element))
            planned_us = 0.0 if action == "removed" else None
            self._outcomes[key] = replace(
                self._outcomes[key], action=action, reason=reason, planned_us=planned_us
            )
            self._settled.add(key)

    def note_decisions(self, reading: Reading, decisions: Decisions) -> None:
        """Record the decisions on the copies that remain, before they are carried out."""
        for pointer, now in decisions.outcomes.items():
            key = id(_mark(reading.element(pointer)[1]))
            if key in self._free and (now.changed or key not in self._settled):
                first = self._outcomes[key]
                self._outcomes[key] = replace(now, name=first.name, pointer=first.pointer)
