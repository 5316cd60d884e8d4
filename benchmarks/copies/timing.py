"""What a contender is, and how one is checked and timed."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import Any

from benchmarks.copies.cases import Cell
from benchmarks.copies.memory import Buffers
from benchmarks.copies.names import PEERS, REPLAYED
from benchmarks.timing import Call, Result, in_turns, recording
from copyplan.model.nodes import Storage


class Contender:
    """One way to do the copies."""

    name: str
    checked = True
    """Whether its result is compared with NumPy's."""

    def start_builds(self, pool: Executor) -> list[Future[Any]]:
        """Queue whatever has to be compiled before any timing starts."""
        return []

    def enters(self, cell: Cell) -> bool:
        """Whether the cell gets a result from this contender."""
        return True

    def details(self, cell: Cell) -> dict[str, Any]:
        """What to record beside the time."""
        return {}

    def storage(self, cell: Cell) -> Storage:
        """Where the call leaves its result."""
        return cell.route.dst

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        """A call that does the copy and returns when it is complete. May raise `NotRun`."""
        raise NotImplementedError

    def is_right(self, cell: Cell, buffers: Buffers) -> bool:
        """Whether the call left the right bytes."""
        return buffers.holds_copy(self.storage(cell))


def measure(
    contenders: Sequence[Contender], cell: Cell, buffers: Buffers, budget_s: float
) -> dict[str, Result]:
    """Check one call of each contender, then time warm ones. A contender's failure becomes its result."""
    results: dict[str, Result] = {}
    calls: dict[str, Call] = {}
    for contender in contenders:
        with recording(results, contender.name):
            call = contender.bind(cell, buffers)
            if contender.checked:
                buffers.reset(contender.storage(cell))
            call()
            if not contender.checked or contender.is_right(cell, buffers):
                calls[contender.name] = call
            else:
                results[contender.name] = {"status": "wrong"}
    # A peer's threads go on spinning after its call, which slows ours for milliseconds.
    last = {name: calls.pop(name) for name in PEERS if name in calls and name not in REPLAYED}
    results |= in_turns(calls, budget_s, rewarm=True)
    results |= in_turns(last, budget_s)
    return {each.name: results[each.name] for each in contenders}
