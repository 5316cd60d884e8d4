"""Spelling a table of copies: a line for each, and one call or loop that runs them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby

from copyplan.codegen import cpp, names, variant_rows
from copyplan.codegen.cpp import Lines
from copyplan.ir.steps import RunTable, TableRow
from copyplan.symbolic import Expr, Range
from copyplan.symbolic.conditions import comparisons

_COLUMNS = "route, way, variant,  source, offset,  destination, offset,  run, rank,  extent, strides, ..."
_RUNS = {
    "in_turn": ("run_in_turn", "batch/in_turn.h"),
    "batch": ("run_batch", "batch/batch.h"),
    "tested": ("run_where_independent", "batch/independent.h"),
}
"""The routine for each order, and its support file."""
_VARIANT_RUNS = {
    "in_turn": ("run_any_in_turn", "variants/mixed.h"),
    "batch": ("run_variants", "variants/variants.h"),
    "tested": ("run_any_where_independent", "variants/mixed.h"),
}
_SITES_PER_BATCH = 8
"""`run_where_independent` gives its groups that many sites, from that multiple of its own."""


def write_table(lines: Lines, table: RunTable) -> None:
    """The step, in a block of its own."""
    with lines.block():
        pointers: Mapping[Hashable, str]
        if table.rows[0].variant:
            pointers = variant_rows.pointers(lines, table.rows)
        else:
            pointers = {name: cpp.variable(name) for row in table.rows for name in (row.src, row.dst)}
        slots = {name: at for at, name in enumerate(pointers)}
        lines.add(f"char* const arrays[] = {{{', '.join(pointers.values())}}};")
        if table.order == "calls":
            _write_calls(lines, table, slots)
        else:
            _write_words(lines, table, slots)


def _sizes(row: TableRow) -> Iterator[Expr]:
    layout = variant_rows.at_index_zero(row.layout) if row.variant else row.layout
    yield from (layout.src_offset, layout.dst_offset, *layout.sizes())
    yield from variant_rows.index_sizes(row)


def _symbols(row: TableRow) -> frozenset[str]:
    """Those that decide a row's words, from outside its own loops."""
    sides = (side for test in comparisons(row.when) for side in (test.left, test.right))
    parts: list[Expr | Range] = [*_sizes(row), *sides, *(values for _, values in row.loops)]
    return frozenset().union(*(part.symbols for part in parts)).difference(dict(row.loops))


def _is_literal(row: TableRow) -> bool:
    return row.when is True and not row.loops and all(size.value is not None for size in _sizes(row))


def _ends(row: TableRow, slots: Mapping[Hashable, int]) -> str:
    """The words that both kinds of table have: the ends, and the run, which is 0 if nothing moves."""
    layout, run = row.layout, cpp.expr(row.layout.run)
    ends = (
        f"{slots[row.src]}, {cpp.expr(layout.src_offset)},  {slots[row.dst]}, {cpp.expr(layout.dst_offset)}"
    )
    return f"{ends},  {run if row.when is True else f'{cpp.condition(row.when)} ? {run} : 0'}"


def _axes(row: TableRow) -> str:
    return "".join(f",  {', '.join(map(cpp.expr, axis))}" for axis in row.layout.axes)


def _words(row: TableRow, slots: Mapping[Hashable, int]) -> str:
    how = f"{names.enumerator(row.route or 'within_host')}, {names.enumerator(f'by_{row.way}')}"
    more = variant_rows.words(row, slots)
    if more:
        row = row._replace(layout=variant_rows.at_index_zero(row.layout))
    plain = f"{how}, {sum(map(len, more))},  {_ends(row, slots)}, {len(row.layout.axes)}{_axes(row)}"
    return ",  ".join([plain, *map(", ".join, more)])


def _write_words(lines: Lines, table: RunTable, slots: Mapping[Hashable, int]) -> None:
    """Rows as support/copy/table.h has them. Those that hold symbols are computed at the call."""
    variants = table.rows[0].variant is not None
    routine, header = (_VARIANT_RUNS if variants else _RUNS)[table.order]
    lines.support |= {header} if variants else {header, "copy/dispatch.h"}
    batch = table.order != "in_turn"
    site = table.site * (1 if table.order == "tested" else _SITES_PER_BATCH)

    def run(words: str) -> str:
        sites = [str(site)] * (batch and routine != "run_variants")
        arguments = ["cx", *sites, words, *[cpp.condition(table.zero_copy)] * (batch or variants)]
        return f"CP_TRY({routine}({', '.join(arguments)}));"

    def literal_words(rows: Iterator[TableRow]) -> None:
        with lines.block("static const int64_t words[] =", ";"):
            for row in rows:
                lines.noted(f"{_words(row, slots)},", row.name)

    lines.comment(_COLUMNS)
    if all(map(_is_literal, table.rows)):
        literal_words(iter(table.rows))
        lines.add(run(f"{{words, sizeof words / sizeof *words, arrays, {len(slots)}}}"))
        return
    grown = f"rows.over(arrays, {len(slots)})"

    def add_rows() -> None:
        for literal, rows in groupby(table.rows, _is_literal):
            if literal:
                with lines.block():
                    literal_words(rows)
                    lines.add("CP_TRY(rows.add(words, sizeof words / sizeof *words));")
                continue
            for row in rows:
                with ExitStack() as loops:
                    for name, values in row.loops:
                        loops.enter_context(lines.loop(name, values))
                    lines.noted(f"CP_TRY(rows.add({{{_words(row, slots)}}}));", row.name)
                    if row.loops:
                        with lines.block("if (rows.full())"):
                            lines.add(run(grown))
                            lines.add("rows.clear();")

    if batch and table.touched:
        values = ", ".join(map(cpp.variable, sorted(frozenset().union(*map(_symbols, table.rows)))))
        lines.add("static char identity;")
        lines.add(f"GrowingTable rows(cx, {table.site}, &identity, {{{values}}});")
        with lines.block("if (!rows.whole())"):
            add_rows()
            lines.add("rows.finish();")
    else:
        lines.add("GrowingTable rows;")
        add_rows()
    lines.add(run(grown))


def _write_calls(lines: Lines, table: RunTable, slots: Mapping[Hashable, int]) -> None:
    """One loop around the flat or the pitched call that all rows share."""
    first = table.rows[0]
    pitched = bool(first.layout.axes)
    columns = "src, src_offset, dst, dst_offset, " + (
        "width, height, src_pitch, dst_pitch" if pitched else "bytes"
    )
    constant = "static const" if all(map(_is_literal, table.rows)) else "const"
    with lines.block(f"{constant} struct {{ int64_t {columns}; }} rows[] =", ";"):
        for row in table.rows:
            lines.noted(f"{{{_ends(row, slots)}{_axes(row)}}},", row.name)
    assert first.route is not None
    upload, run = first.route.endswith("upload"), "row.width" if pitched else "row.bytes"
    kind = "DeviceToDevice" if first.route == "device" else "HostToDevice" if upload else "DeviceToHost"
    with lines.block("for (const auto& row : rows)"):
        if any(row.when is not True for row in table.rows):
            lines.add(f"if ({run} == 0) continue;")
        lines.add("char *src = arrays[row.src] + row.src_offset, *dst = arrays[row.dst] + row.dst_offset;")
        if first.route != "device":
            end, access = ("src", "kRead") if upload else ("dst", "kWrite")
            rows = f"{{row.height, row.{end}_pitch}}" if pitched else ""
            lines.add(f"CP_TRY(cx.queued(span({end}, 0, {run}, {{{rows}}}), {access}));")
        call = (
            f"cudaMemcpy2DAsync(dst, row.dst_pitch, src, row.src_pitch, {run}, row.height"
            if pitched
            else f"cudaMemcpyAsync(dst, src, {run}"
        )
        lines.add(f"CP_CUDA({call}, cudaMemcpy{kind}, cx.stream));")
