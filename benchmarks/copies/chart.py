"""The chart: a panel for each route, a row for each case, and times as multiples of the limit."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from benchmarks.copies.report import Row

LEAST, MOST = 0.7, 300
SERIES = {
    "dace": ("DaCe", "s", "#009E73"),
    "cupy": ("CuPy", "^", "#CC79A7"),
    "torch": ("PyTorch", "D", "#E69F00"),
    "tuned": ("copyplan, tuned", "o", "#0050A0"),
}


def draw(table: Sequence[Row], device: str, path: Path) -> None:
    """Write the chart in the format of `path`'s suffix."""
    cases = list(dict.fromkeys(row.case for row in table))
    routes = list(dict.fromkeys(row.route for row in table))
    figure = Figure(figsize=(max(7, 1.5 + 2.1 * len(routes)), 1.5 + 0.28 * len(cases)))
    panels = figure.subplots(1, len(routes), sharey=True, squeeze=False)[0]
    figure.set_layout_engine("constrained", wspace=0.08)
    legend = {}
    for panel, route in zip(panels, routes, strict=True):
        for name, (label, marker, colour) in SERIES.items():
            points = [
                (min(max(ratio, LEAST), MOST), cases.index(row.case))
                for row in table
                if row.route == route and (ratio := row.ratio([name], ["limit"]))
            ]
            if points:
                style = {"color": colour, "markerfacecolor": colour if name == "tuned" else "none"}
                (legend[label],) = panel.plot(*zip(*points, strict=True), marker, clip_on=False, **style)
        panel.axvline(1, color="#555555", linewidth=0.8, zorder=1.6)
        panel.set(title=route.replace("-", " to "), xscale="log", xlim=(LEAST, MOST), ylim=(len(cases), -1))
        panel.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
        panel.set_yticks(range(len(cases)), cases, parse_math=False)
        panel.tick_params(which="both", length=0)
        panel.grid(color="#E8E8E8")
        panel.spines[:].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(SERIES), frameon=False)
    figure.supxlabel(
        f"Time over that of one flat transfer of as many bytes, {device}. Left is faster.\n"
        f"Cut off at {MOST}. No mark: wrong data, refused, or too slow to time.",
        fontsize="medium",
    )
    with matplotlib.rc_context({"svg.hashsalt": "copies", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
