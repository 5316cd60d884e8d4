"""Timing contenders in turns, and recording why one has no time."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Literal

_STARTED = perf_counter()
LEAST_CALLS, MOST_CALLS = 3, 1000
SLOW_CALL_S = 0.3
TURNS = 4

Call = Callable[[], object]
Result = dict[str, Any]


class NotRun(Exception):
    """A contender has no time for a case: it `refused` it, or was `skipped` as too slow."""

    def __init__(self, status: Literal["refused", "skipped"], note: str) -> None:
        super().__init__(status, note)
        self.status, self.note = status, note


def progress(text: str) -> None:
    """Say how far the run is."""
    print(f"[{perf_counter() - _STARTED:4.0f} s] {text}", file=sys.stderr, flush=True)


def in_turns(
    calls: Mapping[str, Call], budget_s: float, before: Call | None = None, rewarm: bool = False
) -> dict[str, Result]:
    """Time each call for about `budget_s`. `before` runs ahead of each call, and is not timed.

    The contenders take turns, so that a change in the machine's load meets them all alike.
    Every other round goes backwards, so that none always follows the same rival.
    With `rewarm` a turn starts with an untimed call: one so slow that it fills a turn would
    otherwise only ever be timed on the caches that its rival left.
    """
    failures: dict[str, Result] = {}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(TURNS):
        for name, call in reversed(calls.items()) if turn % 2 else calls.items():
            if name not in failures and not _has_enough(times[name], budget_s):
                with recording(failures, name):
                    if rewarm:
                        call()
                    times[name] += _times(call, budget_s / TURNS, before)
    return {name: failures.get(name) or _summary(times[name]) for name in calls}


def median_us(calls: Mapping[str, Call], budget_s: float) -> dict[str, float]:
    """The times of `in_turns`, for calls that must not fail."""
    results = in_turns(calls, budget_s)
    if failures := {name: result["note"] for name, result in results.items() if "us" not in result}:
        raise RuntimeError(failures)
    return {name: result["us"] for name, result in results.items()}


@contextmanager
def recording(results: dict[str, Result], name: str) -> Iterator[None]:
    """Make a failure in the block the result of the contender `name`."""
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


def _times(call: Call, budget_s: float, before: Call | None) -> list[float]:
    times: list[float] = []
    end = deadline = perf_counter() + budget_s
    while not times or (end < deadline and len(times) < MOST_CALLS // TURNS):
        if before:
            before()
        start = perf_counter()
        call()
        end = perf_counter()
        times.append(end - start)
    return times


def _summary(seconds: list[float]) -> Result:
    times = sorted(1e6 * time for time in seconds)
    spread = [round(times[(len(times) - 1) * quarter // 4], 2) for quarter in range(5)]
    return {"status": "ok", "us": round(statistics.median(times), 2), "runs": len(times), "quartiles": spread}
