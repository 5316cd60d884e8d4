"""Warnings for copies that DaCe 2.0 lowers to wrong data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from copyplan.diagnostics import Diagnostic, quoted
from copyplan.graph.graph import Graph
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Copy, Map, Schedule
from copyplan.model.scopes import Scope
from copyplan.readers.dace import lowering
from copyplan.readers.dace.geometry import Footprint, is_packed
from copyplan.readers.dace.lowering import Expansion, Hint
from copyplan.readers.dace.symbols import is_negative
from copyplan.symbolic import ONE, Facts

if TYPE_CHECKING:
    from copyplan.plan import CopyChoice

_USE_THE_PASS = "apply `copyplan.dace.PlanCopies` before compiling, or "
_ORDERS = {"C": "row-major", "F": "column-major"}


class Fault(NamedTuple):
    """What DaCe would do wrong, and how to avoid it."""

    effect: str
    help: str


def findings(graph: Graph, choices: Iterable[CopyChoice]) -> Iterator[Diagnostic]:
    """A warning for each legal copy that DaCe would get wrong."""
    for choice in choices:
        copy, scope, found = choice.site.node, choice.site.scope, None
        if not isinstance(copy, Copy) or Hint.FROM_MAP in copy.hints:
            continue
        if Hint.CONVERTS in copy.hints:
            if scope.kernel is None and not choice.site.empty:
                found = _conversion_fault(*_ends(graph, copy))
        elif choice.implementation not in (None, "NoOp"):
            found = fault(graph, copy, scope)
        if found:
            message = f"DaCe 2.0 would give wrong data for copy {quoted(copy.name)}: {found.effect}"
            yield graph.diagnostic("dace-miscompile", copy.origin, message, found.help)


def chosen_by_dace(graph: Graph, copy: Copy, scope: Scope) -> Expansion | None:
    """The implementation that DaCe would use; None if it refuses to choose."""
    return _choice(copy, scope, *_ends(graph, copy))


def _choice(copy: Copy, scope: Scope, src: Footprint, dst: Footprint) -> Expansion | None:
    if copy.implementation and copy.implementation in Expansion.__members__:
        return Expansion(copy.implementation)
    parallel = any(isinstance(p, Map) and p.schedule is Schedule.CPU_Multicore for p in scope.parents)
    return lowering.expansion(
        src,
        dst,
        in_kernel=scope.kernel is not None,
        in_thread_block=scope.in_thread_block,
        in_parallel=parallel,
    )


def fault(graph: Graph, copy: Copy, scope: Scope) -> Fault | None:
    """How DaCe's code for a legal copy differs from the copy's meaning. A refusal by DaCe is no fault."""
    if Hint.THIRD_PARTY in copy.hints:
        return None
    if found := _misread(copy):
        return found
    src, dst = _ends(graph, copy)
    chosen = _choice(copy, scope, src, dst)
    if chosen is None or not lowering.expands(chosen, src, dst):
        return None
    if chosen in lowering.FLAT:
        return _flat_fault(copy, src, dst)
    if found := _reversal_fault(src, dst):
        return found
    if chosen is Expansion.MappedTasklet:
        return _mapped_fault(copy, src, dst)
    if chosen is Expansion.MemcpyCUDA2D and (found := _pitch_fault(src, dst, _facts(graph, scope))):
        return found
    return _extent_fault(src, dst)


def _facts(graph: Graph, scope: Scope) -> Facts:
    facts = Facts(graph.signed)
    for name, values in scope.loops:
        facts = facts.inside(name, values)
    return facts


def refused_by_dace(graph: Graph, copy: Copy, scope: Scope) -> bool:
    """Whether DaCe gives no code for a copy, or none that compiles."""
    chosen = chosen_by_dace(graph, copy, scope)
    return chosen is None or not lowering.expands(chosen, *_ends(graph, copy))


def _ends(graph: Graph, copy: Copy) -> tuple[Footprint, Footprint]:
    return Footprint.of(graph.arrays[copy.src.array], copy.src), Footprint.of(
        graph.arrays[copy.dst.array], copy.dst
    )


def _misread(copy: Copy) -> Fault | None:
    """Faults that come before any implementation is chosen."""
    if Hint.FALSE_STRIDES in copy.hints:
        return Fault(
            "it trusts the strides of a View that DaCe 1.0 saved without the slice's step",
            "build the SDFG again from its source with DaCe 2.0, or multiply the View's strides by the steps",
        )
    if Hint.OMITTED_ELSEWHERE in copy.hints:
        return Fault(
            "it fills in the omitted subset with the other end's indices, where DaCe 1.0 counts from 0",
            f"state both subsets in the memlet: {quoted(str(copy.src))} and {quoted(str(copy.dst))}",
        )
    if Hint.WHOLE_SOURCE in copy.hints:
        return Fault(
            "it takes the omitted source to be a full tile, and writes past the end of a partial one",
            f"state the source in the memlet: {quoted(str(copy.src))}",
        )
    return None


def _conversion_fault(src: Footprint, dst: Footprint) -> Fault | None:
    """On the host and in kernels, DaCe's code for such an edge does not compile, which is no fault."""
    before, after = src.array.dtype, dst.array.dtype
    if _keeps_bits(before, after) or not lowering.edge_is_memcpy(src, dst):
        return None
    effect = f"its memcpy does not convert {quoted(before.name)} to {quoted(after.name)}"
    if after.itemsize != before.itemsize:
        effect += f", and reads {after.itemsize} bytes for each element of {before.itemsize}"
    return Fault(
        effect, "copy between arrays of one type, and convert with a map on one side; the pass cannot do it"
    )


def _keeps_bits(before: DType, after: DType) -> bool:
    """Whether a C++ cast leaves the bytes as they are."""
    if before.name.endswith("*") and after.name.endswith("*"):
        return True
    kinds = before.name.removeprefix("u"), after.name.removeprefix("u")
    return kinds == ("bool", "int8") or (kinds[0] == kinds[1] and kinds[0].startswith("int"))


def _flat_fault(copy: Copy, src: Footprint, dst: Footprint) -> Fault | None:
    if Hint.ESTIMATED_SOURCE in copy.hints:
        return Fault(
            "its memcpy moves a full tile, also where the subset is a partial one",
            _USE_THE_PASS + "give the subset its exact bound without the over-estimate",
        )
    moved = lowering.flat_count(src)
    if moved != src.count:
        return Fault(
            f"its memcpy counts the elements that a step skips, and moves {moved} into room for {src.count}",
            _USE_THE_PASS + "write the axis that has one element as a plain index",
        )
    if src.rank == dst.rank and copy.reshape is None:
        keeps_pairs = src.dense_order() == dst.dense_order()
    else:
        keeps_pairs = src.is_dense_in(copy.reshape or "C") and dst.is_dense_in(copy.reshape or "C")
    if keeps_pairs:
        return None
    return Fault(
        f"one flat memcpy keeps the order in memory, which permutes the elements between "
        f"{quoted(src.array.name)} and {quoted(dst.array.name)}",
        _USE_THE_PASS + "give both arrays the same layout, and transpose with a map on one side",
    )


def _mapped_fault(copy: Copy, src: Footprint, dst: Footprint) -> Fault | None:
    if src.rank == dst.rank:
        return None
    walked, meant = "C" if is_packed(src.array, "C") else "F", copy.reshape or "C"
    if walked == meant or max(src.rank, dst.rank) < 2:
        return None
    return Fault(
        f"its loop fills {quoted(dst.array.name)} in {_ORDERS[walked]} order, although both arrays are "
        f"packed {_ORDERS[meant]}, as its memcpy would take them",
        _USE_THE_PASS + "copy through a View that has the destination's shape",
    )


def _reversal_fault(src: Footprint, dst: Footprint) -> Fault | None:
    if all(end.as_counted().extents == end.extents for end in (src, dst)):
        return None
    return Fault("it miscounts the elements of a descending range", _USE_THE_PASS + "reverse with a map")


def _pitch_fault(src: Footprint, dst: Footprint, facts: Facts) -> Fault | None:
    axis = lowering.pitched_axis(src, dst)
    if axis is None:
        return None
    is_rows = src.rank == 2 and src.strides[1 - axis] == dst.strides[1 - axis] == ONE
    width = src.extents[1 - axis] if is_rows else ONE
    for pitch in (src.strides[axis], dst.strides[axis]):
        if is_negative(pitch) or facts.proves(width - pitch - 1):
            return Fault(
                f"CUDA rejects its pitch of {pitch} elements for rows of {width}, and nothing checks",
                _USE_THE_PASS + "copy the elements densely, and rearrange them with a map on one side",
            )
    return None


def _extent_fault(src: Footprint, dst: Footprint) -> Fault | None:
    """These implementations walk the source's extents with the destination's strides."""
    if src.rank == dst.rank and not lowering.evidently_differ(src, dst):
        return None
    return Fault(
        f"it applies the source's extents to {quoted(dst.array.name)}, and writes outside the subset",
        _USE_THE_PASS + "copy through a View that has the destination's shape",
    )
