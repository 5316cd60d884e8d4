"""A chart of times as multiples of the limit: panels side by side, with a row for each case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

LEAST, MOST = 0.7, 300
Series = Mapping[str, tuple[str, str, str]]
"""The label, marker and colour of each contender. That of `tuned` is filled."""
Ratios = Mapping[tuple[str, str], float | None]
"""By contender and case."""


def draw_ratios(
    panels: Mapping[str, Ratios], cases: Sequence[str], series: Series, device: str, path: Path
) -> None:
    """Write the chart in the format of `path`'s suffix."""
    figure = Figure(
        figsize=(max(9 if len(series) > 4 else 7, 1.5 + 2.1 * len(panels)), 1.5 + 0.28 * len(cases))
    )
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    figure.set_layout_engine("constrained", wspace=0.08)
    legend = {}
    for panel, (title, ratios) in zip(axes, panels.items(), strict=True):
        for name, (label, marker, colour) in series.items():
            points = [
                (min(max(ratio, LEAST), MOST), at)
                for at, case in enumerate(cases)
                if (ratio := ratios.get((name, case)))
            ]
            if points:
                style = {"color": colour, "markerfacecolor": colour if name == "tuned" else "none"}
                (legend[label],) = panel.plot(*zip(*points, strict=True), marker, clip_on=False, **style)
        panel.axvline(1, color="#555555", linewidth=0.8, zorder=1.6)
        panel.set(title=title, xscale="log", xlim=(LEAST, MOST), ylim=(len(cases), -1))
        panel.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
        panel.set_yticks(range(len(cases)), cases, parse_math=False)
        panel.tick_params(which="both", length=0)
        panel.grid(color="#E8E8E8")
        panel.spines[:].set_visible(False)
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=3 if len(legend) > 4 else 4, frameon=False
    )
    figure.supxlabel(
        f"Time over that of one flat transfer of as many bytes, {device}. Left is faster.\n"
        f"Cut off at {MOST}. No mark: wrong data, refused, or too slow to time.",
        fontsize="medium",
    )
    with matplotlib.rc_context({"svg.hashsalt": "copies", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
