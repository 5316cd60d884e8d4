"""A plan as a table for people, and as JSON."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from copyplan.analysis.executions import figure
from copyplan.analysis.tasks import repeats_of, tasks_of
from copyplan.diagnostics import Diagnostic, duration, has_error, quoted
from copyplan.implementations.policies import Alternative
from copyplan.model.nodes import Map, Node
from copyplan.model.scopes import starts_kernel, walk
from copyplan.plan import Batch, CopyChoice, Overlap, Plan
from copyplan.reports.formats import records
from copyplan.reports.terminal import cells, paint
from copyplan.reports.words import counted, printable
from copyplan.symbolic import Expr
from copyplan.totals import Total, executions_of, plan_total, planned_batch, saved_us

_FIELDS = ("name", "pointer", "src", "dst", "kernel", "implementation", "calls", "reason", "predicted_us")
_ALTERNATIVE_FIELDS = ("implementation", "chosen", "possible", "reason", "predicted_us")
_HEADINGS = ("COPY", "IMPLEMENTATION", "CALLS", "PREDICTED")
_WIDEST_COLUMNS = (28, 22, 14, 9)
_INDENT = "  "
_MOST_LISTED = 6
_FIRST_NAMED = 3
_ROUTES = {
    "device": "on the device",
    "pinned_upload": "from pinned memory to the device",
    "pinned_download": "from the device to pinned memory",
    "pageable_upload": "from pageable memory to the device",
    "pageable_download": "from the device to pageable memory",
}
_DURATION = re.compile(r"(\d) ([um]?s)\b")
_GLUE = "\N{NO-BREAK SPACE}"
REFUSED = "refused"
LEFT_ALONE = "left alone"


def plan_json(plan: Plan | None, findings: Iterable[Diagnostic], why: bool = False) -> str:
    """The copies, the findings and the total. With `why`, each copy also lists its alternatives."""
    copies = [_copy_record(plan, choice, why) for choice in plan.copies] if plan else []
    cost = plan_total(plan) if plan else Total(None, None, None)
    total = {
        "calls": _number(cost.calls),
        "bus_bytes": _number(cost.bus_bytes),
        "predicted_us": cost.predicted_us,
    }
    return json.dumps({"copies": copies, "diagnostics": records(findings), "total": total}, indent=2)


def _copy_record(plan: Plan, choice: CopyChoice, why: bool) -> dict[str, Any]:
    batch = plan.batch_of(choice)
    fields = {name: getattr(choice, name) for name in _FIELDS}
    fields |= {"executions": _number(executions_of(plan, choice)), "batch": batch and batch.number}
    if why:
        fields["lane"] = plan.lane_of(choice)
        fields["unbatched"] = _unbatched(plan, choice)
        fields["alternatives"] = [
            {name: getattr(other, name) for name in _ALTERNATIVE_FIELDS} for other in _alternatives(choice)
        ]
    return fields


def _number(value: Expr | None) -> int | str | None:
    return None if value is None else str(value) if value.value is None else value.value


def _alternatives(choice: CopyChoice) -> tuple[Alternative, ...]:
    return choice.runs_as.alternatives if choice.runs_as else ()


def _unbatched(plan: Plan, choice: CopyChoice) -> str | None:
    """What kept a copy that runs at host level out of a batch, where batches were looked for."""
    runs_as = choice.runs_as
    return plan.unbatched.get(runs_as.site.node) if runs_as else None


def verdicts(plan: Plan) -> list[str]:
    """For each copy its implementation, or else `REFUSED` or `LEFT_ALONE`."""
    errors = {finding.pointer for finding in plan.diagnostics if finding.severity == "error"}
    return [
        choice.implementation or (REFUSED if choice.pointer in errors else LEFT_ALONE)
        for choice in plan.copies
    ]


class _Entry(NamedTuple):
    """A row of the table, and the lines below it."""

    cells: tuple[str, str, str, str]
    details: list[str]
    others: list[str]


def plan_text(
    plan: Plan, why: bool = False, width: int = 80, colour: bool = False, every: bool = False
) -> str:
    """A row for each copy, with its ends and its reason below it, and then the total.

    Many copies that go as one share a row, unless `every` one is asked for. No text is cut short.
    """
    title = f"{printable(plan.graph.name)}: {counted(len(plan.copies), 'copy', 'copies')}"
    lines = _wrap(f"{title}, {format_options(plan)}", width, "")
    if not plan.copies:
        return "\n".join(lines)
    entries = list(_entries(plan, why, width, every))
    columns = zip(_HEADINGS, *(entry.cells for entry in entries), strict=True)
    widths = [
        max(cells(cell) for cell in column if cells(cell) <= widest)
        for column, widest in zip(columns, _WIDEST_COLUMNS, strict=True)
    ]
    lines += ["", _row(_HEADINGS, widths, ("faint",) * 4, colour)]
    for row, details, others in entries:
        verdict_style = {REFUSED: "error", LEFT_ALONE: "warning"}.get(row[1], "good")
        lines.append(_row(row, widths, ("strong", verdict_style, "strong", "strong"), colour))
        lines += [*details, *(paint(line, "faint", colour) for line in others), ""]
    for overlap in plan.running.overlaps:
        lines += [*_overlap_lines(plan, overlap, width), ""]
    if not has_error(plan.diagnostics):
        lines += _wrap(f"Total: {_total_text(plan_total(plan))}", width, "")
    if unbound := _needed_for_times(plan):
        lines += _wrap(f"For predicted times, bind {', '.join(map(quoted, unbound))} with -D.", width, "")
    return "\n".join(lines).rstrip("\n")


def _entries(plan: Plan, why: bool, width: int, every: bool) -> Iterator[_Entry]:
    """In program order, but copies that go as one stand together, at the first of them."""
    together: dict[Batch | int, list[tuple[CopyChoice, str]]] = {}
    for choice, verdict in zip(plan.copies, verdicts(plan), strict=True):
        shared = plan.batch_of(choice) or id(choice.runs_as or choice)
        together.setdefault(shared, []).append((choice, verdict))
    batched = sum(len(members) for shared, members in together.items() if isinstance(shared, Batch))
    for shared, members in together.items():
        alike = batched if isinstance(shared, Batch) and not why else len(members)
        listed = every or alike <= _MOST_LISTED
        brief = [] if listed else _brief([choice for choice, _ in members], width)
        if isinstance(shared, Batch):
            yield _batch_entry(plan, shared, len(members), brief, width)
        elif not listed:
            first = _copy_entry(plan, *members[0], why, width)
            name = counted(len(members), "copy", "copies")
            yield _Entry(
                (name, *first.cells[1:]), [*_wrap(members[0][0].reason, width, _INDENT), *brief], first.others
            )
        if listed:
            yield from (_copy_entry(plan, choice, verdict, why, width) for choice, verdict in members)


def _copy_entry(plan: Plan, choice: CopyChoice, verdict: str, why: bool, width: int) -> _Entry:
    details, others, batch = (
        list(_details(choice, width)),
        list(_others(choice, why, width)),
        plan.batch_of(choice),
    )
    runs = None if choice.kernel or not choice.runs_as else executions_of(plan, choice)
    notes = [f"runs {figure(runs)} times"] if runs is not None and runs != 1 else []
    if batch:
        notes.append(f"goes in batch {batch.number}; its row is for the copy by itself")
    elif why and (reason := _unbatched(plan, choice)):
        notes.append(f"not batched: {reason}")
    details += _wrap("; ".join(notes), width, _INDENT)
    row = printable(choice.name), verdict, format_calls(choice), _duration(choice.predicted_us)
    return _Entry(row, details, others)


def _batch_entry(plan: Plan, batch: Batch, count: int, members: list[str], width: int) -> _Entry:
    """Like a copy's, its row is for one execution."""
    total, runs = planned_batch(plan, batch)
    times = (runs.value if runs is not None else None) or 0
    calls = (
        "1"
        if total.busy_us is None or total.calls is None or not times
        else f"{total.calls.constant // times:,}"
    )
    time = total.busy_us / times + total.latency_us if total.busy_us is not None and times else None
    looped = any(isinstance(member, Map) and member not in plan.running.collapsed for member in batch.members)
    notes = [_ROUTES[batch.route] + (", with all trips of the loops" if looped else "")]
    notes.append("each call finds out which are independent" if batch.tested else "independent")
    notes += [f"runs {figure(runs)} times"] if runs is not None and runs != 1 else []
    row = f"batch {batch.number}", counted(count, "copy", "copies"), calls, _duration(time)
    return _Entry(row, [*_wrap("; ".join(notes), width, _INDENT), *members], [])


def _brief(members: list[CopyChoice], width: int) -> list[str]:
    """A line for each, or for the first few and the last."""
    few = len(members) <= _MOST_LISTED
    *first, last = (
        _wrap(f"{choice.name}: {choice.src} -> {choice.dst}", width, _INDENT)
        for choice in (members if few else (*members[:_FIRST_NAMED], members[-1]))
    )
    more = f"{_INDENT}... {len(members) - _FIRST_NAMED - 1:,} more, which --all lists ..."
    return [*chain.from_iterable(first), *([] if few else [more]), *last]


def _overlap_lines(plan: Plan, overlap: Overlap, width: int) -> Iterator[str]:
    saved = saved_us(plan, overlap)
    gain = "" if saved is None else f", which saves about {duration(saved)}"
    when = ", in calls that are large enough" if overlap.load else ""
    yield from _wrap(f"Overlap on {overlap.lanes} streams{when}{gain}", width, "")
    for lane in range(overlap.lanes):
        nodes = (node for task, _ in tasks_of(overlap.items) if task.lane == lane for node in task.nodes)
        names = list(dict.fromkeys(name for node in nodes for name in _work_names(node)))
        more = [f"and {len(names) - _MOST_LISTED:,} more"] * (len(names) > _MOST_LISTED)
        yield from _wrap(f"lane {lane}: {', '.join(names[:_MOST_LISTED] + more)}", width, _INDENT)
    if rotated := sorted({name for each in repeats_of(overlap.items) for name in each.rotated}):
        yield from _wrap(
            f"trips take turns with spare buffers for {', '.join(map(quoted, rotated))}", width, _INDENT
        )


def _work_names(node: Node) -> Iterator[str]:
    """Those of the kernels and the host-level copies."""
    at_host_level = ((each, scope) for each, scope in walk([node]) if scope.kernel is None)
    return (
        each.name for each, scope in at_host_level if not isinstance(each, Map) or starts_kernel(each, scope)
    )


def _total_text(total: Total) -> str:
    calls, size = total.calls, total.bus_bytes
    parts = ["an unknown number of calls" if calls is None else f"{figure(calls)} call{'s' * (calls != 1)}"]
    parts += [] if size is None else [f"{figure(size)} bytes across the bus"]
    parts += [f"about {duration(total.predicted_us)}"] if total.predicted_us else []
    return ", ".join(parts)


def _needed_for_times(plan: Plan) -> list[str]:
    """The symbols in the loops of the copies that make calls, and in the sizes of those that lack a time."""
    calling = [choice for choice in plan.running.copies if choice.calls]
    untimed = (choice.site for choice in calling if choice.predicted_us is None)
    dims = (dim for site in untimed for dim in site.src.view.dims + site.dst.view.dims)
    needed = {name for dim in dims for name in dim.extent.symbols | dim.stride.symbols}
    needed.update(*(values.symbols for choice in calling for _, values in choice.site.place.loops))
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
    others = sorted((other for other in _alternatives(choice) if not other.chosen), key=_rank)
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
