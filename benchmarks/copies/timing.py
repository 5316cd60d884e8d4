"""What a contender is, and how one is checked and timed."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from concurrent.futures import Executor, Future
from time import perf_counter
from typing import Any, Literal

from benchmarks.copies.cases import Cell
from benchmarks.copies.memory import Buffers
from copyplan.graph.model import Storage

LEAST_CALLS, MOST_CALLS = 3, 1000
SLOW_CALL_S = 0.3

Call = Callable[[], object]


class NotRun(Exception):
    """A contender has no time for a cell: it `refused` the copy, or was `skipped` as too slow."""

    def __init__(self, status: Literal["refused", "skipped"], note: str) -> None:
        super().__init__(status, note)
        self.status, self.note = status, note


class Contender:
    """One way to do the copies."""

    name: str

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


def measure(contender: Contender, cell: Cell, buffers: Buffers, budget_s: float) -> dict[str, Any]:
    """Check one call, then time warm ones. A contender's failure becomes its result."""
    try:
        call = contender.bind(cell, buffers)
        buffers.reset(contender.storage(cell))
        call()
        if not contender.is_right(cell, buffers):
            return {"status": "wrong"}
        times = sorted(1e6 * seconds for seconds in _times(call, budget_s))
    except NotRun as outcome:
        return {"status": outcome.status, "note": outcome.note}
    except Exception as error:
        return {"status": "failed", "note": f"{type(error).__name__}: {error}"[:4000]}
    spread = [round(times[(len(times) - 1) * quarter // 4], 2) for quarter in range(5)]
    return {"status": "ok", "us": round(statistics.median(times), 2), "runs": len(times), "quartiles": spread}


def _times(call: Call, budget_s: float) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + budget_s
    while len(times) < MOST_CALLS:
        start = perf_counter()
        call()
        end = perf_counter()
        times.append(end - start)
        if min(times[:LEAST_CALLS]) > SLOW_CALL_S or (end > deadline and len(times) >= LEAST_CALLS):
            break
    return times
