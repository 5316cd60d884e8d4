"""Padding shared tiles, so that the threads of a warp reach different banks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar, NamedTuple

from copyplan.analysis.cooperation import cooperates
from copyplan.analysis.placement import Memory, local_bytes
from copyplan.analysis.site import BoundGraph, CopySite
from copyplan.cost.banks import WARP, wavefronts
from copyplan.diagnostics import quoted
from copyplan.implementations.policies import by_cost
from copyplan.implementations.record import Options, OwnKernel
from copyplan.ir.cells import ShiftedWords, Words
from copyplan.ir.steps import MoveCells
from copyplan.ir.traversal import flattened
from copyplan.model.nodes import Array, Copy, Map, Node, Schedule, Transfer, packed_strides
from copyplan.model.scopes import Scope, accesses
from copyplan.passes.optimize.versions import Replacement, with_graph
from copyplan.plan import Plan
from copyplan.symbolic import Expr, ExprError, as_expr

_TYPICAL_SYMBOL = 1024
_WORTHWHILE = 0.97
_MOST_GROWTH = 1.5


@dataclass(frozen=True)
class PadTiles:
    """Gives each packed shared transient the strides under which its accesses take the fewest passes."""

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Plan:
        """The plan with padded tiles."""
        graph, bound = plan.running.graph, plan.running.bound
        if Memory.SHARED not in bound.memory.values():
            return plan
        uses: dict[str, list[_Use]] = defaultdict(list)
        room: dict[Map | None, int] = defaultdict(lambda: plan.options.target.shared_bytes_to_spend)
        for node, scope in bound.live(graph.body, Scope()):
            for name in dict.fromkeys(access.array for access, _ in accesses(node)):
                if bound.memory[name] is Memory.SHARED:
                    if all(use.scope.kernel is not scope.kernel for use in uses[name]):
                        room[scope.kernel] -= _size(bound.array(name))
                    uses[name].append(_Use(node, scope))
        notes: dict[Copy, list[str]] = defaultdict(list)
        for name, own in uses.items():
            array, kernels = bound.array(name), {use.scope.kernel for use in own}
            if any(kernel and cooperates(kernel) for kernel in kernels):
                continue
            padded = _best(bound, plan.options, array, own, min(room[kernel] for kernel in kernels))
            if padded is array:
                continue
            for kernel in kernels:
                room[kernel] -= _size(padded) - _size(array)
            graph = replace(graph, arrays={**graph.arrays, name: padded})
            bound = bound.with_graph(graph)
            for node in (use.node for use in own if isinstance(use.node, Copy)):
                notes[node].append(
                    f"{quoted(name)} is padded to strides {', '.join(map(str, padded.strides))}"
                )
        if graph is plan.running.graph:
            return plan
        return with_graph(
            plan, graph, (), {node: Replacement(node, "; ".join(n)) for node, n in notes.items()}
        )


class _Use(NamedTuple):
    node: Node
    scope: Scope


def _size(array: Array) -> int:
    return local_bytes(array) or 0


def _best(bound: BoundGraph, options: Options, array: Array, uses: Sequence[_Use], room: int) -> Array:
    """`array`, with each axis in turn padded by what helps most, if that fits into `room` more bytes."""
    orders = [order for order in ("C", "F") if array.strides == packed_strides(array.shape, order)]
    forced = any(isinstance(use.node, Transfer) and use.node.implementation for use in uses)
    if len(array.shape) < 2 or not orders or forced or not _size(array):
        return array

    def cost(candidate: Array) -> int:
        other = bound.with_graph(replace(bound.graph, arrays={**bound.graph.arrays, array.name: candidate}))
        return sum(_passes(other, options, array.name, use) for use in uses)

    axes = list(range(len(array.shape)))[:: -1 if orders[0] == "C" else 1]
    largest = min(_size(array) + room, _size(array) * _MOST_GROWTH)
    try:
        best, least = array, cost(array)
        for level in range(1, len(axes)):
            for candidate in _padded(best, axes[level:]):
                if _size(candidate) <= largest and (passes := cost(candidate)) < least * _WORTHWHILE:
                    best, least = candidate, passes
    except ExprError:
        return array
    return best


def _padded(array: Array, axes: Sequence[int]) -> Iterator[Array]:
    """`array` with longer strides along the first of `axes`, shortest first. The others stay packed."""
    itemsize = array.dtype.itemsize
    packed = array.strides[axes[0]].constant * itemsize
    longer = {(packed // word + more) * word for word in (4, 8, 16) for more in (1, 2)}
    for size in sorted(size for size in longer if size % itemsize == 0):
        strides, stride = list(array.strides), as_expr(size // itemsize)
        for axis in axes:
            strides[axis], stride = stride, stride * array.shape[axis]
        yield replace(array, strides=tuple(strides))


class _Warp:
    """The first warp that reaches a node: the values of each thread's variables, and how often warps come."""

    def __init__(self, bound: BoundGraph, scope: Scope) -> None:
        self.threads = [dict.fromkeys(bound.graph.symbols, _TYPICAL_SYMBOL)]
        self.visits = 1
        outside = Scope()
        for parent in (parent for parent in scope.parents if isinstance(parent, Map)):
            extents = []
            for name, values in bound.ranges(parent):
                extents.append(max(self.value(values.extent), 1))
                for thread in self.threads:
                    thread[name] = values.start.evaluate(thread)
            if outside.kernel and not outside.in_thread_block and parent.schedule is Schedule.GPU_ThreadBlock:
                self._deal(bound, parent, extents)
            elif outside.kernel:
                self.visits *= prod(extents)
            outside = outside.enter(parent)

    def value(self, expr: Expr) -> int:
        return expr.evaluate(self.threads[0])

    def _deal(self, bound: BoundGraph, node: Map, extents: Sequence[int]) -> None:
        self.visits *= -(-prod(extents) // WARP)
        self.threads = [dict(self.threads[0]) for _ in range(min(prod(extents), WARP))]
        for number, thread in enumerate(self.threads):
            for (name, values), digit in zip(
                bound.ranges(node), _digits(number, extents[::-1])[::-1], strict=True
            ):
                thread[name] += digit * values.step.evaluate(thread)

    def passes(self, offset: Expr, size: int) -> int:
        """Those of one access by each thread, and one more for issuing it."""
        return 1 + wavefronts([offset.evaluate(thread) for thread in self.threads], size)


def _digits(number: int, bases: Sequence[int]) -> list[int]:
    digits = []
    for base in bases:
        number, digit = divmod(number, base)
        digits.append(digit)
    return digits


def _passes(bound: BoundGraph, options: Options, name: str, use: _Use) -> int:
    """The time that one iteration of a kernel spends on a node's accesses to the array `name`."""
    warp = _Warp(bound, use.scope)
    ends = [bound.end(access) for access, _ in accesses(use.node)]
    move, repeats = None, 1
    if isinstance(use.node, Copy):
        site = bound.site(use.node, use.scope)
        if site.empty:
            return 0
        move, repeats = (
            _widest_move(site, options),
            prod(max(warp.value(e), 1) for e in site.src.view.extents),
        )
    total = 0
    for side, end in enumerate(ends):
        if end.array.name == name and move is None:
            total += repeats * warp.passes(end.view.offset, end.view.itemsize)
        elif end.array.name == name and move is not None:
            total += _passes_of_cells(warp, move, side, end.view.offset, repeats * end.view.itemsize)
    return total * warp.visits


def _widest_move(site: CopySite, options: Options) -> MoveCells | None:
    steps = by_cost(site, options).record.lower(site, replace(options, kernel=OwnKernel(WARP, True)))
    return next((step for step in flattened(steps) if isinstance(step, MoveCells)), None)


def _passes_of_cells(warp: _Warp, move: MoveCells, side: int, offset: Expr, size: int) -> int:
    """Those for `size` bytes of the source (0) or the destination (1)."""
    cell = move.cell
    word = (cell.src_word, cell.dst_word)[side] if isinstance(cell, Words) else cell.size
    if move.team.threads == 1:
        return -(-size // word) * warp.passes(offset, word)
    accesses = -(-size // (word * WARP))
    if isinstance(cell, ShiftedWords):
        return 3 * accesses * (1 + word)
    extents = [axis.bound or max(warp.value(axis.extent), 1) for axis in move.axes]
    extents[0] = move.lanes or extents[0]
    strides = [warp.value((axis.src, axis.dst)[side]) for axis in move.axes]
    cells = (_digits(number, extents) for number in range(min(prod(extents), WARP)))
    addresses = [sum(map(prod, zip(digits, strides, strict=True))) for digits in cells]
    return accesses * (1 + wavefronts(addresses, word))
