"""What a contender is, and how one is checked and timed."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Literal

from benchmarks.copies.cases import Cell
from benchmarks.copies.memory import Buffers
from copyplan.model.nodes import Storage

LEAST_CALLS, MOST_CALLS = 3, 1000
SLOW_CALL_S = 0.3
TURNS = 4

Call = Callable[[], object]
Result = dict[str, Any]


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


def measure(
    contenders: Sequence[Contender], cell: Cell, buffers: Buffers, budget_s: float
) -> dict[str, Result]:
    """Check one call of each contender, then time warm ones. A contender's failure becomes its result.

    The contenders take turns, so that a change in the machine's load meets them all alike.
    """
    results: dict[str, Result] = {}
    calls: dict[str, Call] = {}
    for contender in contenders:
        with _recording(results, contender.name):
            call = contender.bind(cell, buffers)
            buffers.reset(contender.storage(cell))
            call()
            if contender.is_right(cell, buffers):
                calls[contender.name] = call
            else:
                results[contender.name] = {"status": "wrong"}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(TURNS):
        for name, call in calls.items():
            if name not in results and not _has_enough(times[name], budget_s):
                with _recording(results, name):
                    times[name] += _times(call, budget_s / TURNS)
    return {each.name: results.get(each.name) or _summary(times[each.name]) for each in contenders}


@contextmanager
def _recording(results: dict[str, Result], name: str) -> Iterator[None]:
    try:
        yield
    except NotRun as outcome:
        results[name] = {"status": outcome.status, "note": outcome.note}
    except Exception as error:
        results[name] = {"status": "failed", "note": f"{type(error).__name__}: {error}"[:4000]}


def _has_enough(times: list[float], budget_s: float) -> bool:
    """Whether a slow contender may sit out the remaining turns."""
    return bool(times) and (
        min(times) > SLOW_CALL_S or (len(times) >= LEAST_CALLS and min(times) > budget_s / TURNS)
    )


def _times(call: Call, budget_s: float) -> list[float]:
    times: list[float] = []
    end = deadline = perf_counter() + budget_s
    while not times or (end < deadline and len(times) < MOST_CALLS // TURNS):
        start = perf_counter()
        call()
        end = perf_counter()
        times.append(end - start)
    return times


def _summary(seconds: list[float]) -> Result:
    times = sorted(1e6 * time for time in seconds)
    spread = [round(times[(len(times) - 1) * quarter // 4], 2) for quarter in range(5)]
    return {"status": "ok", "us": round(statistics.median(times), 2), "runs": len(times), "quartiles": spread}
