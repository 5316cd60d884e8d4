"""What a copy node or a memlet between two arrays means."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from copyplan.diagnostics import quoted
from copyplan.model.nodes import Access, Copy, Order, Origin
from copyplan.readers.dace import lowering, omitted
from copyplan.readers.dace.arrays import Data
from copyplan.readers.dace.containers import Place
from copyplan.readers.dace.dtypes import casts_exactly
from copyplan.readers.dace.fields import Json
from copyplan.readers.dace.geometry import Footprint, shared_order
from copyplan.readers.dace.lowering import Expansion, Hint
from copyplan.readers.dace.symbols import Symbols
from copyplan.symbolic import ExprError, Facts, Range


class Stated(NamedTuple):
    """One end as the file has it. `subset` is JSON, and None if omitted."""

    data: Data
    subset: object
    memlet: Json


def read_copy(
    name: str, src: Stated, dst: Stated, node: Json | None, place: Place, version: int, origin: Origin
) -> Copy:
    """A copy, left alone if it is not understood. `node` holds a copy node's attributes."""
    reason, known = _obstacle(src, dst), frozenset[Hint]()
    before, after = src.data.array.dtype, dst.data.array.dtype
    if not reason and node is None and before != after:
        if not casts_exactly(before, after):
            reason = f"it converts {quoted(before.name)} to {quoted(after.name)}"
        known = frozenset({Hint.CONVERTS})
    try:
        source, target, hints = _accesses(src, dst, place.symbols, version)
        copy = Copy(name, source, target, left_alone=reason, hints=known | hints, origin=origin)
        copy = replace(copy, convert=True) if known and not reason else copy
        return copy if reason else _paired(_forced(copy, node), src, dst, place)
    except ExprError as error:
        source, target = (rough_access(end.data, end.subset, place.symbols) for end in (src, dst))
        reason = reason or f"a subset is not understood: {error}"
        return Copy(name, source, target, left_alone=reason, hints=known, origin=origin)


def rough_access(data: Data, subset: object, symbols: Symbols) -> Access:
    """A subset, or for one that is not understood, one unknown element or the whole array."""
    try:
        return data.access(symbols.subset(subset).ranges)
    except ExprError:
        axes = subset.get("ranges", []) if isinstance(subset, dict) else None
        single = isinstance(axes, list) and all(
            isinstance(a, dict) and a.get("start") == a.get("end") for a in axes
        )
        if not single:
            return Access.whole(data.array)
        return Access(data.array.name, (Range.at(symbols.lookup("unknown")),) * len(data.offset))


def _obstacle(src: Stated, dst: Stated) -> str | None:
    if src.memlet.fields.get("wcr") or dst.memlet.fields.get("wcr"):
        return "it resolves write conflicts, so it combines values instead of replacing them"
    if reason := src.data.obstacle or dst.data.obstacle:
        return reason
    if src.data.array.name == dst.data.array.name and src.data.window != dst.data.window:
        return f"both ends are the View {quoted(src.data.array.name)}, bound to different data"
    return None


def _accesses(src: Stated, dst: Stated, symbols: Symbols, version: int) -> tuple[Access, Access, set[Hint]]:
    hints = {Hint.FALSE_STRIDES} if src.data.false_strides or dst.data.false_strides else set()
    if src.subset is None and dst.subset is None:
        return Access.whole(src.data.array), Access.whole(dst.data.array), hints
    given, other = (dst, src) if src.subset is None else (src, dst)
    subset = symbols.subset(given.subset)
    access = given.data.access(subset.ranges)
    if subset.estimated:
        hints.add(Hint.ESTIMATED_SOURCE if given is src else Hint.WHOLE_SOURCE)
    if other.subset is not None:
        return access, other.data.access(symbols.subset(other.subset).ranges), hints
    footprint = Footprint.of(given.data.array, access)
    derived = omitted.whole_or_same(other.data, footprint, subset, other is src, symbols.names)
    if derived is None:
        hints.add(Hint.FROM_ZERO)
    elif version == 1 and any(axis.start != 0 or axis.step != 1 for axis in derived.ranges):
        hints.add(Hint.OMITTED_ELSEWHERE)
    if derived is None or version == 1:
        derived = omitted.from_zero(other.data.array, footprint)
    if Footprint.of(other.data.array, derived).count != footprint.count:
        hints.add(Hint.GUESSED_SOURCE if other is src else Hint.GUESSED_DESTINATION)
    return (access, derived, hints) if given is src else (derived, access, hints)


def _forced(copy: Copy, node: Json | None) -> Copy:
    name = node.get("implementation", str) if node else ""
    if name in Expansion.__members__:
        return replace(copy, implementation=name)
    return copy if name in ("", "Auto") else replace(copy, hints=copy.hints | {Hint.THIRD_PARTY})


def _paired(copy: Copy, src: Stated, dst: Stated, place: Place) -> Copy:
    """Decide how the elements of the two ends pair."""
    if copy.src == copy.dst:
        return replace(copy, left_alone="it copies each element onto itself, which changes nothing")
    source, target = Footprint.of(src.data.array, copy.src), Footprint.of(dst.data.array, copy.dst)
    if src.memlet.flag("allow_oob") or dst.memlet.flag("allow_oob"):
        if source.extents != target.extents:
            return replace(copy, left_alone="it has `allow_oob`, and its extents are not provably equal")
        # Leaving a copy alone is safe, so it is enough that it leaves for symbols that are not negative.
        if _leaves_array(source, Facts()) or _leaves_array(target, Facts()):
            certain = any(_leaves_array(end, place.symbols.names.facts()) for end in (source, target))
            verb = "reaches" if certain else "may reach"
            return replace(copy, left_alone=f"it has `allow_oob`, and {verb} outside an array")
    order = _reshape_order(source, target, copy.implementation, place)
    return replace(copy, reshape=order) if order else copy


def _leaves_array(end: Footprint, facts: Facts) -> bool:
    return any(
        facts.proves(-1 - index) or facts.proves(index + axis.tile - 1 - extent)
        for axis, extent in zip(end.access.ranges, end.array.shape, strict=True)
        for index in (axis.start, axis.last)
    )


def _reshape_order(src: Footprint, dst: Footprint, forced: str | None, place: Place) -> Order | None:
    if src.tiled or dst.tiled:
        same = src.extents == dst.extents
        return "F" if not same and shared_order(src.array, dst.array) == "F" else "C"
    if src.rank != dst.rank:
        return "F" if shared_order(src.array, dst.array) == "F" else None
    if src.rank < 2 or src.extents == dst.extents:
        return None
    # DaCe's own host memcpy needs equal extents, so whether a map is parallel makes no difference here.
    in_kernel, in_thread_block = place.defaults.in_kernel, place.defaults.in_thread_block
    chosen = forced or lowering.expansion(
        src, dst, in_kernel=in_kernel, in_thread_block=in_thread_block, in_parallel=False
    )
    orders: tuple[Order, ...] = ("C", "F") if chosen in lowering.FLAT else ()
    return next((order for order in orders if src.is_dense_in(order) and dst.is_dense_in(order)), None)
