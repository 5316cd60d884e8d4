"""Spelling the words that support/variants/row.h adds to a row."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from copyplan.analysis.site import DST_ENTRY, SRC_ENTRY
from copyplan.codegen import cpp, names
from copyplan.codegen.cpp import Lines
from copyplan.codegen.index_arrays import OWN_ALARM, declare_node
from copyplan.ir.steps import IndexArray, TableRow
from copyplan.layout import Axis, CopyLayout
from copyplan.symbolic import ZERO, Expr


def pointers(lines: Lines, rows: Sequence[TableRow]) -> dict[Hashable, str]:
    """Those of the rows' arrays, by name, and of their alarms, by node. It asks the handle for the alarms."""
    found: dict[Hashable, str] = {}
    for row in rows:
        assert row.variant is not None
        indices, node = row.variant.indices, row.variant.node
        for name in (row.src, row.dst, *(each.pointer for each in indices)):
            found[name] = f"(char*){cpp.variable(name)}"
        if indices and node not in found:
            alarm = f"alarm{len(found)}" if node else OWN_ALARM
            found[node] = f"(char*){alarm}"
            if node:
                lines.add(f"BadIndex* {alarm};")
                with lines.block():
                    declare_node(lines, node)
                    lines.add(f"CP_TRY(alarm_for(cx, node, &{alarm}));")
    return found


def _listed(layout: CopyLayout) -> tuple[Axis, ...]:
    """A knot's axes come first, each for one end."""
    src, dst = layout.knot or ((), ())
    return (
        *(Axis(*dim, ZERO) for dim in src),
        *(Axis(dim.extent, ZERO, dim.stride) for dim in dst),
        *layout.axes,
    )


def at_index_zero(layout: CopyLayout) -> CopyLayout:
    """The offsets and the axes that the row has."""

    def rest(expr: Expr) -> Expr:
        return expr.subs({SRC_ENTRY: 0, DST_ENTRY: 0})

    axes = tuple(Axis(*map(rest, axis)) for axis in _listed(layout))
    offsets = rest(layout.src_offset), rest(layout.dst_offset)
    return replace(layout, src_offset=offsets[0], dst_offset=offsets[1], axes=axes, knot=None)


def _sizes(indices: IndexArray, layout: CopyLayout) -> list[Expr]:
    """From the offset of `RowIndices` to its entry, and then the entries of each axis."""
    end, held = indices.end, indices.end.indices
    assert held is not None
    read = indices.entry == SRC_ENTRY
    places = [
        layout.src_offset if read else layout.dst_offset,
        *(a.src if read else a.dst for a in _listed(layout)),
    ]
    entries = (place.subs({indices.entry: 1}) - place.subs({indices.entry: 0}) for place in places)
    return [held.view.offset, ZERO + held.view.itemsize, *end.entries, *end.indexed_axis, *entries]


def index_sizes(row: TableRow) -> Iterator[Expr]:
    """All that describes a row's index arrays."""
    return (
        size for each in (row.variant.indices if row.variant else ()) for size in _sizes(each, row.layout)
    )


def words(row: TableRow, slots: Mapping[Hashable, int]) -> list[list[str]]:
    """Those that follow a row's axes, in groups. A plain copy has none."""
    if (variant := row.variant) is None:
        return []
    value = (variant.fill or b"").ljust(16, b"\0")
    halves = (int.from_bytes(value[at : at + 8], "little") for at in (0, 8))
    groups = [
        [
            *(names.enumerator(dtype.name) for dtype in (variant.src_dtype, variant.dst_dtype)),
            str(int(variant.fill is not None)),
            *(f"int64_t({half:#x}u)" if half else "0" for half in halves),
            *(str(len(dims)) for dims in row.layout.knot or ((), ())),
            str(len(variant.indices)),
        ]
    ]
    for each in variant.indices:
        assert each.end.indices is not None
        which = "kSrc" if each.entry == SRC_ENTRY else "kDst"
        sizes = [cpp.expr(size) for size in _sizes(each, row.layout)]
        on_host, alarm = str(int(each.end.indices.on_host)), str(slots[variant.node])
        groups.append([which, on_host, str(slots[each.pointer]), *sizes[:7], alarm, *sizes[7:]])
    return groups
