"""The table of a run, its figures against the goals, and its chart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.copies.report import Row
from benchmarks.programs.names import CONTENDERS, OURS, PEERS

Results = Mapping[str, Any]
Figure = tuple[str, str, str, bool]
"""What is measured, its value, its goal and whether that is met."""
_LIMIT_GOALS = {"many": 1.4, "kinds": 1.5, "random": 1.7}
_MARKS = {
    "torch": ("D", "#E69F00"),
    "foreach": ("s", "#D55E00"),
    "graph": ("P", "#009E73"),
    "streams": ("v", "#56B4E9"),
    "staged": ("<", "#8C6D31"),
    "host_cast": (">", "#7B4173"),
    "cupy": ("^", "#CC79A7"),
    "batch": ("X", "#555555"),
    "tuned": ("o", "#0050A0"),
}


def suites(results: Results) -> dict[str, list[Row]]:
    """The programs of a results file, by suite."""
    rows: dict[str, list[Row]] = {}
    for program in results["programs"]:
        row = Row(program["name"], program["route"], program["results"])
        rows.setdefault(program["suite"], []).append(row)
    return rows


def faults(results: Results, among: Sequence[str]) -> Iterator[str]:
    """Each wrong result or failure of those contenders, and each graph that copyplan refused."""
    for program in results["programs"]:
        for name, result in program["results"].items():
            status, note = result["status"], result.get("note", "").partition("\n")[0]
            if name in among and (status in ("wrong", "failed") or (name, status) == ("tuned", "refused")):
                yield f"{program['name']} {name}: {status} {note[:200]}".rstrip()


def _ratios(rows: Sequence[Row], over: Sequence[str], under: Sequence[str]) -> dict[str, float]:
    return {row.case: ratio for row in rows if (ratio := row.ratio(over, under))}


def _none_beyond(label: str, rows: Sequence[Row], ours: str, others: Any, factor: float, us: float) -> Any:
    if ratios := _ratios(rows, [ours], others):
        raced = [row for row in rows if row.case in ratios]
        beyond = [row.case for row in raced if row.us(ours) > factor * row.us(*others) + us]
        listed = f" ({', '.join(f'{case} {ratios[case]:.2f}' for case in beyond)})" if beyond else ""
        yield label, f"{len(beyond)} of {len(raced)}{listed}", "0", not beyond and len(raced) == len(rows)


def figures(suite: str, rows: Sequence[Row]) -> Iterator[Figure]:
    """The suite's goals that have data. One that lacks a program's time is not met."""
    means = [("tuned / limit", ["tuned"], ["limit"], "<=", _LIMIT_GOALS.get(suite))]
    means += [("best peer / tuned", PEERS, ["tuned"], ">=", 4 if suite in ("many", "kinds") else None)]
    for label, over, under, sign, goal in means:
        if goal and (ratios := _ratios(rows, over, under)):
            mean = geometric_mean(ratios.values())
            met = (mean <= goal if sign == "<=" else mean >= goal) and len(ratios) == len(rows)
            counted = f"{label}, geometric mean of {len(ratios)} of {len(rows)}"
            yield counted, f"{mean:.2f}", f"{sign} {goal}", met
    if suite == "many":
        yield from _none_beyond("over 5% + 3 us slower than the best peer", rows, "tuned", PEERS, 1.05, 3)
        yield from _none_beyond("symbolic over 15% slower than literal", rows, "symbolic", ["tuned"], 1.15, 0)
    if suite == "kinds":
        yield from _none_beyond("slower than the best peer", rows, "tuned", PEERS, 1, 0)
        pages = [row for row in rows if row.case.startswith("kv_")]
        yield from _none_beyond("KV programs over 1.2 times the limit", pages, "tuned", ["limit"], 1.2, 0)


def _table(suite: str, rows: Sequence[Row], sizes: Mapping[str, Results]) -> list[list[str]]:
    columns = [name for name in CONTENDERS if any(row.us(name) for row in rows)]
    lines = [[suite, "steps", "MB", *columns, "/limit", "peer/"]]
    for row in rows:
        best = min(PEERS, key=lambda name: row.us(name) or float("inf"))
        times = [row.shown(name).replace("refused", "-") for name in columns]
        times = [f"*{t}" if n == best and row.us(n) else t for n, t in zip(columns, times, strict=True)]
        ratios = row.ratio(["tuned"], ["limit"]), row.ratio(PEERS, ["tuned"])
        size = [str(sizes[row.case]["steps"]), f"{sizes[row.case]['bytes'] / 1e6:.1f}"]
        lines.append([row.case, *size, *times, *(f"{ratio:.2f}" if ratio else "-" for ratio in ratios)])
    for label, under in ("over the limit", ["limit"]), ("over the best peer", PEERS):
        means = [_mean(rows, [name], under) for name in columns]
        if set(means) != {"-"}:
            lines.append([label, "", "", *means, "", ""])
    return lines


def _mean(rows: Sequence[Row], over: Sequence[str], under: Sequence[str]) -> str:
    ratios = _ratios(rows, over, under)
    return f"{geometric_mean(ratios.values()):.2f}" if ratios else "-"


def text(results: Results) -> str:
    """For each suite, the times in microseconds, their geometric means and the goals; then the faults."""
    sizes = {program["name"]: program for program in results["programs"]}
    lines = [f"Median microseconds on {results['machine']['gpu']}. * is the best peer, - does not apply."]
    for suite, rows in suites(results).items():
        table = _table(suite, rows, sizes)
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines += [
            "",
            *(" ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in table),
        ]
        if (peers := _mean(rows, PEERS, ["limit"])) != "-":
            lines.append(f"       best peer / limit, geometric mean: {peers}")
        for label, value, goal, met in figures(suite, rows):
            lines.append(f"{'met   ' if met else 'MISSED'} {label}: {value}; goal {goal}")
    return "\n".join(line.rstrip() for line in [*lines, *faults(results, CONTENDERS)])


def chart(results: Results, path: Path) -> None:
    """Draw each program's times as multiples of its limit."""
    from benchmarks.chart import draw_ratios

    rows = [row for suite in suites(results).values() for row in suite]
    series = {name: ((OURS | PEERS)[name], *mark) for name, mark in _MARKS.items()}
    ratios = {(name, row.case): row.ratio([name], ["limit"]) for name in series for row in rows}
    draw_ratios({"": ratios}, [row.case for row in rows], series, results["machine"]["gpu"], path)
