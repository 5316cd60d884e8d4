"""Lowering copies to the rows of a table."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from copyplan.analysis.loop_nests import over_trips
from copyplan.analysis.site import CopySite
from copyplan.implementations.record import Declined
from copyplan.implementations.together import TableWay, table_way
from copyplan.ir.operands import Operand
from copyplan.ir.steps import IndexedNode, RunTable, TableOrder, TableRow, Variant
from copyplan.model.scopes import Scope
from copyplan.plan import CopyChoice
from copyplan.symbolic.conditions import nonempty

FEWEST_ROWS = 8
"""Fewer copies in a row read better as a function each."""


def _way(choice: CopyChoice) -> TableWay | Declined:
    assert choice.lowering is not None
    return table_way(choice.site, choice.lowering, choice.options)


def likeness(choice: CopyChoice) -> Hashable | None:
    """What consecutive copies must share to be one table; None if the copy can be in none.

    Under `rules` that is their CUDA call, which stays in the text.
    """
    if isinstance(way := _way(choice), Declined):
        return None
    if choice.options.policy == "tuned":
        return "any way", choice.site.plain
    return (way.route, len(choice.site.layout.axes)) if way.one_call else None


def _in_entry(variant: Variant, site: CopySite) -> Variant:
    """With the arrays' own names, and an alarm of its own."""
    indices = (
        each._replace(pointer=each.end.indices.array.name) for each in variant.indices if each.end.indices
    )
    return variant._replace(indices=tuple(indices), node=IndexedNode.of(site) if site.indexed else None)


def table(choices: Sequence[CopyChoice], scope: Scope, order: TableOrder, site: int = 0) -> RunTable:
    """The step that runs copies, each with the loops between `scope` and itself."""
    rows, touched = [], []
    for choice in choices:
        way, at = _way(choice), choice.site
        assert isinstance(way, TableWay)
        loops = at.place.loops[len(scope.loops) :]
        ends = at.src.array.name, at.dst.array.name
        moves = nonempty(at.views[0].extents, at.place.facts)
        row = TableRow(choice.name, way.route, way.way, *ends, at.layout, moves, loops, way.kernels)
        rows.append(row._replace(variant=way.variant and _in_entry(way.variant, at)))
        for end, written in at.ends:
            touched.append(Operand.of(over_trips(end, loops, at.place.facts), written))
    return RunTable(order, tuple(rows), tuple(touched), site, choices[0].options.zero_copy)
