"""Fitting the cost model's coefficients to measured times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from copyplan.cost.model import Arithmetic, Formula, Route, predict
from copyplan.cost.shape import Shape

_FINEST_NANOSECONDS = 1e-6
_FACTORS = (8.0, 3.0, 1.6, 1.2, 1.07, 1.02)
_SWEEPS = 12
_NOISE = 0.1
_PULL = 0.002


def fit(
    method: Formula,
    route: Route,
    start: Mapping[str, float],
    samples: Sequence[tuple[Shape, float]],
    base: Sequence[float] = (0.0,),
) -> dict[str, float]:
    """The coefficients that best predict the samples' nanoseconds, searched from `start`.

    `base` is the part of each sample's time that other formulas explain.
    The loss is in ratios, as times span six orders of magnitude, and grows only linearly for
    outliers. A slight pull keeps a coefficient that no sample depends on where it started.
    """
    columns = np.array([shape for shape, _ in samples], dtype=np.float64).T
    features = dict(zip(Shape._fields, columns, strict=True))
    measured = np.array([time for _, time in samples])
    first = {name: max(value, _FINEST_NANOSECONDS) for name, value in start.items()}

    def loss(trial: Mapping[str, float]) -> float:
        predicted = np.add(base, predict(method, route, trial, features, Arithmetic(np.minimum, np.maximum)))
        drift = sum(abs(np.log(trial[name] / value)) for name, value in first.items())
        return float(np.hypot(np.log(predicted / measured), _NOISE).sum() + _PULL * drift)

    best, least = first, loss(first)
    for factor in _FACTORS * 2:
        for _ in range(_SWEEPS):
            before = least
            for name in first:
                for scale in (factor, 1 / factor):
                    trial = {**best, name: max(best[name] * scale, _FINEST_NANOSECONDS)}
                    if (found := loss(trial)) < least:
                        best, least = trial, found
            if least == before:
                break
    return {name: float(f"{value:.4g}") for name, value in best.items()}
