"""A plan as a table for people, and as JSON."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from copyplan.diagnostics import Diagnostic, duration, quoted
from copyplan.reports.formats import records
from copyplan.reports.terminal import cells, paint
from copyplan.reports.words import counted, printable

if TYPE_CHECKING:
    from copyplan.implementations.policies import Alternative
    from copyplan.plan import CopyChoice, Plan

_FIELDS = ("name", "pointer", "src", "dst", "kernel", "implementation", "calls", "reason")
_ALTERNATIVE_FIELDS = ("implementation", "chosen", "possible", "reason", "predicted_us")
_HEADINGS = ("COPY", "IMPLEMENTATION", "CALLS", "PREDICTED")
_WIDEST_COLUMNS = (28, 22, 14, 9)
_INDENT = "  "
_DURATION = re.compile(r"(\d) ([um]?s)\b")
_GLUE = "\N{NO-BREAK SPACE}"
REFUSED = "refused"
LEFT_ALONE = "left alone"


def plan_json(copies: Iterable[CopyChoice], findings: Iterable[Diagnostic], why: bool = False) -> str:
    """The copies and the findings. With `why`, each copy also lists its alternatives."""

    def record(choice: CopyChoice) -> dict[str, Any]:
        fields = {name: getattr(choice, name) for name in _FIELDS}
        if why:
            fields["alternatives"] = [
                {name: getattr(other, name) for name in _ALTERNATIVE_FIELDS} for other in choice.alternatives
            ]
        return fields

    return json.dumps({"copies": [record(c) for c in copies], "diagnostics": records(findings)}, indent=2)


def verdicts(plan: Plan) -> list[str]:
    """For each copy its implementation, or else `REFUSED` or `LEFT_ALONE`."""
    errors = {finding.pointer for finding in plan.diagnostics if finding.severity == "error"}
    return [
        choice.implementation or (REFUSED if choice.pointer in errors else LEFT_ALONE)
        for choice in plan.copies
    ]


def plan_text(plan: Plan, why: bool = False, width: int = 80, colour: bool = False) -> str:
    """A row for each copy, with its ends and its reason below it. Nothing is cut short."""
    title = f"{printable(plan.graph.name)}: {counted(len(plan.copies), 'copy', 'copies')}"
    lines = _wrap(f"{title}, {format_options(plan)}", width, "")
    if not plan.copies:
        return "\n".join(lines)
    rows = [
        (printable(choice.name), verdict, format_calls(choice), _duration(choice.predicted_us))
        for choice, verdict in zip(plan.copies, verdicts(plan), strict=True)
    ]
    widths = [
        max(cells(cell) for cell in column if cells(cell) <= widest)
        for column, widest in zip(zip(_HEADINGS, *rows, strict=True), _WIDEST_COLUMNS, strict=True)
    ]
    lines += ["", _row(_HEADINGS, widths, ("faint",) * 4, colour)]
    for choice, row in zip(plan.copies, rows, strict=True):
        verdict_style = {REFUSED: "error", LEFT_ALONE: "warning"}.get(row[1], "good")
        lines.append(_row(row, widths, ("strong", verdict_style, "strong", "strong"), colour))
        lines += _details(choice, width)
        lines += (paint(line, "faint", colour) for line in _others(choice, why, width))
        lines.append("")
    if unbound := _needed_for_times(plan):
        lines += _wrap(f"For predicted times, bind {', '.join(map(quoted, unbound))} with -D.", width, "")
    return "\n".join(lines).rstrip("\n")


def _needed_for_times(plan: Plan) -> list[str]:
    """The symbols in the extents and strides of the copies that lack a predicted time."""
    untimed = (choice.site for choice in plan.copies if choice.calls and choice.predicted_us is None)
    dims = (dim for site in untimed for dim in site.src.view.dims + site.dst.view.dims)
    needed = {name for dim in dims for name in dim.extent.symbols | dim.stride.symbols}
    return [name for name in plan.graph.symbols if name in needed]


def _row(texts: Iterable[str], widths: list[int], styles: Iterable[str], colour: bool) -> str:
    """Align cells to their columns. One that is too wide moves the rest to the next line."""
    line, start, used = "", 0, 0
    for text, width, style in zip(texts, widths, styles, strict=True):
        if used > max(start - 2, 0):
            line, used = line + "\n", 0
        line += " " * (start - used) + paint(text, style, colour)
        start, used = start + width + 2, start + cells(text)
    return line


def _details(choice: CopyChoice, width: int) -> Iterator[str]:
    src = f"{printable(choice.src)} ({choice.site.src.array.storage})"
    dst = f"-> {printable(choice.dst)} ({choice.site.dst.array.storage})"
    for end in [f"{src} {dst}"] if cells(f"{_INDENT}{src} {dst}") <= width else [src, dst]:
        yield from _wrap(end, width, _INDENT)
    kernel = "" if choice.kernel is None else f"in kernel {quoted(choice.kernel)}: "
    yield from _wrap(kernel + choice.reason, width, _INDENT)


def _others(choice: CopyChoice, why: bool, width: int) -> Iterator[str]:
    """The implementations that lost: with `why` all and their reasons, else the times of the possible."""
    others = sorted((other for other in choice.alternatives if not other.chosen), key=_rank)
    if why:
        by_reason: dict[str, list[str]] = {}
        for other in others:
            time = "" if other.predicted_us is None else f" ({_duration(other.predicted_us)})"
            by_reason.setdefault(other.reason, []).append(other.implementation + time)
        for reason, names in by_reason.items():
            yield from _wrap(f"{', '.join(names)}: {reason}", width, f"{_INDENT}- ")
    elif timed := [other for other in others if other.predicted_us is not None]:
        times = ", ".join(f"{other.implementation} ({_duration(other.predicted_us)})" for other in timed)
        yield from _wrap(f"others: {times}", width, _INDENT)


def _rank(other: Alternative) -> tuple[bool, bool, float]:
    return not other.possible, other.predicted_us is None, other.predicted_us or 0.0


def format_options(plan: Plan) -> str:
    """The policy and the bound symbols."""
    return ", ".join([f"policy {plan.policy}", *(f"{name}={value}" for name, value in plan.symbols.items())])


def format_calls(choice: CopyChoice) -> str:
    """The number of calls, or its expression."""
    calls = choice.calls
    return f"{calls:,}" if isinstance(calls, int) else printable(calls or "-")


def _duration(microseconds: float | None) -> str:
    return "-" if microseconds is None else duration(microseconds)


def _wrap(text: str, width: int, lead: str) -> list[str]:
    lines = textwrap.wrap(
        _DURATION.sub(rf"\1{_GLUE}\2", printable(text)),
        width,
        initial_indent=lead,
        subsequent_indent=_INDENT * 2,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]
