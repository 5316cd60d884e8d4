"""Loops that fill, convert or look up indices, element by element."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import DST_ENTRY, SRC_ENTRY, CopySite, End
from copyplan.implementations.nests import Innermost, addresses
from copyplan.ir.operands import DST_INDICES, SRC_INDICES, Address, local
from copyplan.ir.steps import ConvertElement, FillElement, Lookup, MoveBytes, MoveElement, Steps
from copyplan.layout import CopyLayout
from copyplan.model.nodes import Copy
from copyplan.symbolic import ZERO, Expr


def one_element(site: CopySite, *, on_host: bool) -> Innermost:
    """The steps for a layout of one element, which is aligned to its dtype if device code touches it."""
    src, dst, value = site.src.array.dtype, site.dst.array.dtype, site.fill

    def steps(element: CopyLayout) -> Steps:
        at = addresses(element)
        if value is not None:
            return (FillElement(at[1], value, dst.alignment, on_host),)
        if site.converts:
            return (ConvertElement(*at, src, dst, on_host),)
        return (MoveBytes(*at, element.run) if on_host else MoveElement(*at, dst.itemsize, dst.alignment),)

    return looked_up(site, steps, on_host=on_host)


def looked_up(site: CopySite, innermost: Innermost, *, on_host: bool) -> Innermost:
    """`innermost` with true offsets. It is for layouts in which no axis of an index array is left."""

    def steps(part: CopyLayout) -> Steps:
        lookups = []
        if site.src.indices and isinstance(site.node, Copy):
            lookup, offset = _lookup(site, site.src, SRC_INDICES, SRC_ENTRY, part.src_offset)
            lookups, part = [lookup], replace(part, src_offset=offset)
        if site.dst.indices:
            lookup, offset = _lookup(site, site.dst, DST_INDICES, DST_ENTRY, part.dst_offset)
            lookups, part = [*lookups, lookup], replace(part, dst_offset=offset)
        body = innermost(part)
        for lookup in reversed(lookups):
            body = (replace(lookup, on_host=on_host, body=body),)
        return body

    return steps


def _lookup(site: CopySite, end: End, pointer: str, entry: str, offset: Expr) -> tuple[Lookup, Expr]:
    """The lookup for an offset of the layout, and the offset that it makes of that."""
    line, entries = offset.linear_in(entry), end.indices
    assert line is not None and entries is not None
    position, rest = line
    by_value = site.scope.kernel and entries.memory is Memory.PAGEABLE
    address = Address(pointer, ZERO if by_value else entries.view.offset + position * end.entries.stride)
    index, axis = local("from" if pointer == SRC_INDICES else "to"), end.indexed_axis
    return Lookup(
        str(index), address, entries.array.dtype, axis.extent, False, ()
    ), rest + index * axis.stride
