"""Print the table and the figures of a run, and write them as Markdown and as a chart."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.copies.names import METHODS, PEERS, REPLAYED
from copyplan.files import write_atomic

SHORT = dict(zip(METHODS, ("1D", "2D", "3D", "St", "Zc", "Mp", "Tt"), strict=True))
SPEEDUP_CELLS = [
    (case, route) for case in ("interior", "x-face-pack") for route in ("pinned-gpu", "gpu-heap")
]
SHORT_US = 200
"""In longer cells, the noise is more than the cost of a call."""
_MOST_LISTED = 8
_CALLED_PEERS = [name for name in PEERS if name not in REPLAYED]
"""A replay saves microseconds that a call pays, so it is compared only with another."""


@dataclass(frozen=True)
class Row:
    """The results of one cell."""

    case: str
    route: str
    results: Mapping[str, Mapping[str, Any]]
    turns_bytes: bool = False
    """Whether it permutes the axes of an array of single bytes."""

    def us(self, *contenders: str) -> float | None:
        """The least time of those contenders that have one."""
        times = (self.results.get(name, {}).get("us") for name in contenders)
        return min((time for time in times if time is not None), default=None)

    def ratio(self, over: Sequence[str], under: Sequence[str]) -> float | None:
        """The best time of one group of contenders over that of another."""
        top, bottom = self.us(*over), self.us(*under)
        return top / bottom if top and bottom else None

    @property
    def chosen(self) -> str:
        """The implementation that `tuned` picked."""
        return (self.results.get("tuned") or self.results.get("tuned-graph", {})).get("implementation") or "-"

    @property
    def regret(self) -> float | None:
        """The time of the method that `tuned` picked over the time of copyplan's fastest."""
        picked = self.us(self.chosen) or self.us("tuned")
        if not picked or not self.us(*METHODS):
            return None
        return picked / min(picked, self.us(*METHODS, "rules") or picked)

    def shown(self, contender: str, separator: str = "") -> str:
        """A time in microseconds, or why there is none."""
        time = self.us(contender)
        if time is None:
            return str(self.results.get(contender, {}).get("status", "-"))
        return f"{time:{separator}.{int(time < 100)}f}"

    def __str__(self) -> str:
        return f"{self.case} {self.route}"


def _turns_bytes(case: Mapping[str, Any]) -> bool:
    return case.get("dtype") in ("uint8", "int8") and case["src"]["layout"] != case["dst"]["layout"]


def rows(results: Mapping[str, Any]) -> list[Row]:
    """The cells of a results file."""
    return [
        Row(cell["case"]["name"], cell["route"], cell["results"], _turns_bytes(cell["case"]))
        for cell in results["cells"]
    ]


def faults(table: Iterable[Row], peers: bool = False) -> Iterator[str]:
    """Each wrong result or failure of copyplan and the limit; with `peers`, each failure of a peer."""
    for row in table:
        for name, result in row.results.items():
            if (name in PEERS) == peers and result["status"] in ("failed", "failed" if peers else "wrong"):
                yield f"{row} {name}: {result['status']} {result.get('note', '')[:160]}".rstrip()


def _listed(items: Sequence[str], joint: str = ", ") -> str:
    more = [f"and {len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
    return joint.join([*items[:_MOST_LISTED], *more])


def _replay_figures(table: Sequence[Row]) -> Iterator[tuple[str, str, str, bool]]:
    if raced := [
        (row, ours, peer) for row in table if (ours := row.us("tuned-graph")) and (peer := row.us("inductor"))
    ]:
        lost = [f"{row.case} {ours / peer:.2f}" for row, ours, peer in raced if ours > 1.05 * peer + 1]
        value = f"{len(lost)} of {len(raced)}" + (f" ({_listed(lost)})" if lost else "")
        yield "replayed cells over 5% + 1 us slower than torch.compile", value, "0", not lost
    if ratios := {
        row.case: ratio
        for row in table
        if row.turns_bytes and (ratio := row.ratio(["tuned-graph"], ["limit", "limit-graph"]))
    }:
        value = _listed([f"{case} {ratio:.2f}" for case, ratio in ratios.items()])
        yield "replayed byte transposes / the faster limit", value, "<= 1.4", max(ratios.values()) <= 1.4


def figures(table: Sequence[Row]) -> Iterator[tuple[str, str, str, bool]]:
    """What is measured, its value, its goal and whether that is met, for each figure that has data."""
    short = [row for row in table if (row.us("tuned") or SHORT_US) < SHORT_US]
    on_device = [row for row in table if row.route == "gpu-gpu"]
    for label, cells, over, under, sign, goal in (
        ("best peer / tuned", table, _CALLED_PEERS, ["tuned"], ">=", 2.0),
        ("tuned / limit", table, ["tuned"], ["limit"], "<=", 1.55),
        ("PyTorch / tuned, device to device", on_device, ["torch"], ["tuned"], ">=", 1.15),
        ("torch.compile / tuned, both replayed", on_device, ["inductor"], ["tuned-graph"], ">=", 1.0),
        ("symbolic / literal", table, ["symbolic"], ["tuned"], "<=", 1.1),
        ("better of CuPy and PyTorch / copy", table, ["cupy", "torch"], ["copy"], ">=", 1.8),
        ("tuned / baseline", table, ["tuned"], ["baseline"], "<=", 1.03),
        (f"tuned / baseline, under {SHORT_US} us", short, ["tuned"], ["baseline"], "<=", 1.03),
    ):
        if ratios := [ratio for row in cells if (ratio := row.ratio(over, under))]:
            mean = geometric_mean(ratios)
            met = mean >= goal if sign == ">=" else mean <= goal
            yield f"{label}, geometric mean of {len(ratios)}", f"{mean:.3f}", f"{sign} {goal}", met
    if extra := sorted(
        (time - (row.us("tuned") or 0), str(row)) for row in short if (time := row.us("copy"))
    ):
        (most, where), middle = extra[-1], median(time for time, _ in extra)
        label = f"copy - tuned in the {len(extra)} cells under {SHORT_US} us"
        yield label, f"median {middle:.1f} us, most {most:.1f} us ({where})", "<= 15 us", most <= 15
    if raced := [
        (row, ours, peer) for row in table if (ours := row.us("tuned")) and (peer := row.us(*_CALLED_PEERS))
    ]:
        lost = [f"{row} {ours / peer:.2f}" for row, ours, peer in raced if ours > 1.1 * peer + 3]
        value = f"{len(lost)} of {len(raced)}" + (f" ({_listed(lost)})" if lost else "")
        yield "cells over 10% + 3 us slower than the best peer", value, "0", not lost
    yield from _replay_figures(table)
    if regrets := [regret for row in table if (regret := row.regret)]:
        good = sum(regret <= 1.15 for regret in regrets)
        met = 10 * good >= 9 * len(regrets)
        yield "picks within 15% of copyplan's fastest", f"{good} of {len(regrets)}", ">= 90%", met
    for row in table:
        if (row.case, row.route) in SPEEDUP_CELLS and (ratio := row.ratio(["rules"], ["tuned"])):
            yield f"rules / tuned, {row}", f"{ratio:.1f}", ">= 20", ratio >= 20


def text(table: Sequence[Row], predictions: bool = False) -> str:
    """A compact table in microseconds, then the figures. `!` marks a pick over 15% behind the fastest."""
    order = ("limit", "limit-graph", "tuned", "tuned-graph", "symbolic", "copy", "baseline", "rules", *PEERS)
    columns = [name for name in order if any(name in row.results for row in table)]
    lines = [" ".join([" " * 11, *(f"{name[:7]:>7}" for name in columns), "forced (* is tuned's pick)"])]
    for at, row in enumerate(table):
        if at == 0 or table[at - 1].case != row.case:
            lines.append(row.case)
        forced = [_forced(row, name, predictions) for name in METHODS if row.us(name) or name == row.chosen]
        times = (f"{row.shown(name):>7}" for name in columns)
        lines.append(" ".join([f" {row.route:10}", *times, *forced]) + " !" * ((row.regret or 1) > 1.15))
    lines.append(", ".join(f"{short} {name}" for name, short in SHORT.items()))
    for label, value, goal, met in figures(table):
        lines.append(f"{'met   ' if met else 'MISSED'} {label}: {value}; goal {goal}")
    lines += [_listed(found, "\n") for peers in (False, True) if (found := list(faults(table, peers)))]
    return "\n".join(lines)


def _forced(row: Row, method: str, predictions: bool) -> str:
    predicted = row.results.get(method, {}).get("predicted_us")
    shown = f"{'*' * (method == row.chosen)}{SHORT[method]}={row.shown(method)}"
    return f"{shown}({predicted:.0f})" if predictions and predicted else shown


def markdown(table: Sequence[Row]) -> str:
    """The figures, then each cell's times in microseconds."""
    titles = {"limit": "Limit", "tuned": "`tuned`", "symbolic": "Symbolic", "copy": "`copy`"}
    titles |= {"baseline": "Baseline", "rules": "`rules`", "dace": "DaCe", "cupy": "CuPy", "torch": "PyTorch"}
    titles |= {"nvmath": "nvmath", "limit-graph": "Limit, replayed", "tuned-graph": "`tuned`, replayed"}
    titles |= {"inductor": "`torch.compile`, replayed"}
    columns = [name for name in titles if any(name in row.results for row in table)]
    summary = [
        ["Figure", "Measured"],
        ["---"] * 2,
        *([label, value] for label, value, _, _ in figures(table)),
    ]
    cells = [
        ["Case", "Route", "Method", *(titles[name] for name in columns)],
        ["---"] * 3 + ["---:"] * len(columns),
    ]
    for row in table:
        times = (row.shown(name, ",") for name in columns)
        cells.append([row.case, row.route.replace("-", " to "), row.chosen, *times])
    return "\n".join("".join(f"| {' | '.join(line)} |\n" for line in part) for part in (summary, cells))


def main(arguments: Sequence[str] | None = None) -> None:
    """Report on one results file."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.copies.report", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that a run wrote")
    parser.add_argument(
        "--predictions", action="store_true", help="show the cost model's time for each method"
    )
    parser.add_argument("--markdown", type=Path, help="write the tables here")
    parser.add_argument("--chart", type=Path, help="write the chart here, as .svg or .png")
    options = parser.parse_args(arguments)
    try:
        results = json.loads(options.results.read_text(encoding="utf-8"))
        table = rows(results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the results: {type(error).__name__}: {error}")
    print(text(table, options.predictions))
    if options.markdown:
        write_atomic(options.markdown, markdown(table))
    if options.chart:
        from benchmarks.copies.chart import draw

        draw(table, results["machine"]["gpu"], options.chart)


if __name__ == "__main__":
    main()
