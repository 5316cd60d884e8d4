"""Spelling the checks of index arrays, and the alarms for those that are checked as they are used."""

from __future__ import annotations

from collections.abc import Iterable

from copyplan.analysis.site import End
from copyplan.codegen import cpp, names
from copyplan.codegen.cpp import Lines
from copyplan.diagnostics import quoted
from copyplan.ir.steps import (
    Alarm,
    CallCopy,
    CheckIndices,
    CheckSlabsApart,
    IndexedNode,
    Launch,
    Lookup,
    Step,
)
from copyplan.ir.traversal import flattened

OWN_ALARM = "bad"
"""The parameter of a copy's function."""


def alarm_variable(alarm: Alarm) -> str:
    """The variable of an entry point or a kernel that points at an alarm."""
    return f"{names.stem(alarm.label)}_alarm"


def _alarms(steps: Iterable[Step]) -> list[Alarm]:
    return list(dict.fromkeys(step.alarm for step in steps if isinstance(step, CallCopy) and step.alarm))


def alarm_parameters(launch: Launch) -> list[str]:
    """The alarms that a kernel takes, after its other parameters."""
    steps = list(flattened(launch.body))
    own = any(isinstance(step, Lookup) for step in steps)
    return [OWN_ALARM] if own else list(map(alarm_variable, _alarms(steps)))


def declare_alarms(lines: Lines, steps: Iterable[Step]) -> None:
    """Ask the handle for the alarm of each copy that `steps` call."""
    for alarm in _alarms(steps):
        lines.add(f"BadIndex* {alarm_variable(alarm)};")
        with lines.block():
            declare_node(lines, alarm.node)
            lines.add(f"CP_TRY(alarm_for(cx, node, &{alarm_variable(alarm)}));")


def write_index_check(lines: Lines, check: CheckIndices | CheckSlabsApart) -> None:
    """One check, as a block."""
    lines.support.add("indices/check.h")
    with lines.block():
        declare_node(lines, check.node)
        if isinstance(check, CheckIndices):
            array, written = names.c_string(quoted(check.end.array.name)), cpp.condition(check.written)
            lines.add(f"CP_TRY(check_indices(cx, node, {array}, {_entries(check.end)}, {written}));")
        else:
            lines.add(f"CP_TRY(check_slabs_apart(cx, node, {_slabs(check.src)}, {_slabs(check.dst)}));")


def declare_node(lines: Lines, node: IndexedNode) -> None:
    """The constant `node`."""
    lines.add(f"static const IndexedNode node = {{{', '.join(map(names.c_string, node))}}};")


def _entries(end: End) -> str:
    assert end.indices is not None
    first = cpp.address(end.indices.array.name, end.indices.view.offset)
    sizes = ", ".join(map(cpp.expr, (*end.entries, end.indexed_axis.extent)))
    return f"{{{first}, {end.indices.view.itemsize}, {sizes}}}"


def _slabs(end: End) -> str:
    pointer = cpp.variable(end.array.name)
    if end.indices is None:
        return f"{{{cpp.view_arguments(pointer, end.view)}}}"
    return (
        f"{{{cpp.view_arguments(pointer, end.slab)}, {_entries(end)}, {cpp.expr(end.indexed_axis.stride)}}}"
    )
