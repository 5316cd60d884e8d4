"""Timing calls against each other."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping


def median_us(calls: Mapping[str, Callable[[], None]], seconds: float) -> dict[str, float]:
    """Time each call for `seconds`, in turns, so that a drift of the machine falls on all alike."""
    samples: dict[str, list[float]] = {key: [] for key in calls}
    for _ in range(3):
        for key, call in calls.items():
            deadline = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < deadline:
                call()
                samples[key].append(time.perf_counter() - start)
    return {key: 1e6 * statistics.median(times) for key, times in samples.items()}
