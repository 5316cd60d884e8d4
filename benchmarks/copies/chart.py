"""The chart: a panel for each route, a row for each case, and times as multiples of the limit."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.chart import draw_ratios

if TYPE_CHECKING:
    from benchmarks.copies.report import Row

SERIES = {
    "dace": ("DaCe", "s", "#009E73"),
    "cupy": ("CuPy", "^", "#CC79A7"),
    "torch": ("PyTorch", "D", "#E69F00"),
    "inductor": ("torch.compile, replayed", "x", "#D55E00"),
    "nvmath": ("nvmath-python", "v", "#56B4E9"),
    "tuned": ("copyplan, tuned", "o", "#0050A0"),
}


def draw(table: Sequence[Row], device: str, path: Path) -> None:
    """Write the chart in the format of `path`'s suffix."""
    panels: dict[str, dict[tuple[str, str], float | None]] = {}
    for row in table:
        ratios = panels.setdefault(row.route.replace("-", " to "), {})
        ratios |= {(name, row.case): row.ratio([name], ["limit"]) for name in SERIES}
    draw_ratios(panels, list(dict.fromkeys(row.case for row in table)), SERIES, device, path)
