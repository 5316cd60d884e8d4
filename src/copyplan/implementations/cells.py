"""Cutting a copy in a kernel into cells: wide words where they are aligned, and narrower ways elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import gcd, inf, prod
from operator import mul
from typing import NamedTuple

from copyplan.analysis.placement import LOCAL_ALIGNMENT, Memory
from copyplan.analysis.site import CopySite, End
from copyplan.checks.kernels import literal_span
from copyplan.cost.banks import BANK
from copyplan.cost.shape import WIDEST_WORD
from copyplan.implementations.record import OwnKernel
from copyplan.ir.cells import Aligned, Cell, CellAxis, DeferredWord, RowEnds, ShiftedWords, Team, Words
from copyplan.ir.operands import DST, SRC, Address, local
from copyplan.ir.steps import Branch, Loop, MoveCells, Step, Steps, branch
from copyplan.symbolic import ONE, ZERO, Expr, Facts, Range, as_expr
from copyplan.symbolic.conditions import nonzero
from copyplan.symbolic.facts import typical_value

_LINE = 128
_SHIFTED_WORD = 8
_SHIFTED_BELOW = 4
_SHORTEST_SHIFTED_ROW = 48
_BYTES_IN_FLIGHT = 64
_MOST_IN_FLIGHT = 8
_MOST_UNROLLED = 64
_USUAL_THREADS = 256
_LARGEST_BOUND = 1 << 20


class _Box(NamedTuple):
    """Part of a copy, with the axis that threads walk first at the front."""

    src: Address
    dst: Address
    axes: tuple[CellAxis, ...]

    def with_axis(self, at: int, axis: CellAxis) -> _Box:
        return self._replace(axes=(*self.axes[:at], axis, *self.axes[at + 1 :]))

    def moved(self, axis: CellAxis, steps: Expr) -> _Box:
        src, dst = (
            end._replace(offset=end.offset + steps * stride)
            for end, stride in ((self.src, axis.src), (self.dst, axis.dst))
        )
        return self._replace(src=src, dst=dst)


class _Side(NamedTuple):
    """One end: where it starts, its stride along each axis, and the axis along which it is contiguous."""

    end: End
    address: Address
    strides: tuple[Expr, ...]
    fast: int | None

    @property
    def sizes(self) -> tuple[Expr, ...]:
        """What must be a multiple of a word, beside the array's pointer."""
        return self.address.offset, *(stride for at, stride in enumerate(self.strides) if at != self.fast)


@dataclass(frozen=True)
class Cutter:
    """The steps of one copy.

    Attributes:
        collective: Whether the threads of a block share it.
        deferred: Whether loads go past the registers, where their words allow that.
    """

    site: CopySite
    kernel: OwnKernel | None
    collective: bool
    deferred: bool = False

    def steps(self) -> Steps:
        """Wide words if a test finds them aligned, or none is needed; else the way that suits any address."""
        if max(self.words) == self._grain or (self._shifts and max(self.words) < _SHIFTED_BELOW):
            return self._anywhere()
        tests = [part for pair in zip(self._sides, self.words, strict=True) for part in self._tests(*pair)]
        wide = self._wide()
        return (Branch(Aligned(tuple(dict.fromkeys(tests))), wide, self._anywhere()),) if tests else wide

    @cached_property
    def words(self) -> tuple[int, int]:
        """The widest words of the source and of the destination."""
        src, dst = widths = [self._width(side) for side in self._sides]
        lead, other = self._lead, 1 - self._lead
        if self.turned and (self.collective or min(widths) > self._grain):
            widths[other] = min(widths[other], max(BANK, self._grain))
        elif self.collective:
            # Neighbouring threads must reach neighbouring words of global memory.
            widths[other] = min(src, dst)
            if self._sides[other].end.memory is self._sides[lead].end.memory:
                widths[lead] = widths[other]
        if self.deferred:
            common = self._grain if self.turned else min(widths)
            if common >= BANK:
                return common, common
        return widths[0], widths[1]

    @property
    def turned(self) -> bool:
        """Whether the ends are contiguous along different axes, or only one is at all."""
        return self._sides[0].fast != self._sides[1].fast

    @property
    def defers(self) -> bool:
        """Whether the widest way goes past the registers."""
        return (
            self.deferred
            and self.words[0] == self.words[1] >= BANK
            and not (self.turned and self._grain < BANK)
        )

    @property
    def _grain(self) -> int:
        return self.site.src.array.dtype.alignment

    @property
    def _lead(self) -> int:
        """The end in whose order threads walk: the one in the slower memory, or else the destination."""
        order = (Memory.GLOBAL, Memory.SHARED, Memory.PRIVATE)
        return int(order.index(self.site.dst.memory) <= order.index(self.site.src.memory))

    @cached_property
    def _whole(self) -> _Box:
        """The copy in pieces of the size to which its elements are aligned."""
        layout, grain, lead = self.site.layout, as_expr(self._grain), self._lead
        rest = sorted(layout.axes, key=lambda axis: abs(typical_value(axis[1 + lead])) or inf)
        along_run = [(layout.run // grain, grain, grain)] if layout.run != grain or not rest else []
        if not along_run:
            # The other end's own fast axis comes second.
            rest[1:] = sorted(rest[1:], key=lambda axis: axis[2 - lead] != grain)
        axes = (CellAxis(upper_bound(axis[0], self._facts), *axis) for axis in (*along_run, *rest))
        return _Box(Address(SRC, layout.src_offset), Address(DST, layout.dst_offset), tuple(axes))

    @cached_property
    def _facts(self) -> Facts:
        """A subset that is longer than its array is out of bounds."""
        ends = (end for end in (self.site.src, self.site.dst) if end.memory is not Memory.GLOBAL)
        pairs = (pair for end in ends for pair in zip(end.array.shape, end.access.ranges, strict=True))
        return self.site.facts.assuming(size - axis.extent for size, axis in pairs)

    @cached_property
    def _sides(self) -> tuple[_Side, _Side]:
        def side(end: End, address: Address, strides: tuple[Expr, ...]) -> _Side:
            fast = next((at for at, stride in enumerate(strides) if stride == self._grain), None)
            return _Side(end, address, strides, fast)

        whole = self._whole
        return (
            side(self.site.src, whole.src, tuple(axis.src for axis in whole.axes)),
            side(self.site.dst, whole.dst, tuple(axis.dst for axis in whole.axes)),
        )

    def _width(self, side: _Side) -> int:
        """The widest word that is aligned, or that may be if the array is."""
        # Once a `Register` array is in registers, its elements cost nothing to reach.
        if side.fast is None or side.end.memory is Memory.PRIVATE:
            return self._grain
        longest = (self._whole.axes[side.fast].bound or WIDEST_WORD) * self._grain
        width = min(WIDEST_WORD, 1 << longest.bit_length() - 1)
        if (start := self._known_start(side)) is not None:
            return gcd(width, start, *(size.content for size in side.sizes))
        # Threads that each test an address of their own should agree.
        own = frozenset() if self.collective else self.site.scope.kernel_variables
        for size in side.sizes:
            width = gcd(width, *(c for term, c in size.terms if term and own.issuperset(term)))
            while size.constant % gcd(width, (size - size.constant).content):
                width //= 2
        return max(width, self._grain)

    def _known_start(self, side: _Side) -> int | None:
        """What the array's pointer is a multiple of, if the kernel itself declares the array."""
        span = literal_span(side.end.array) if self.kernel and side.end.memory is Memory.SHARED else None
        return None if span is None else gcd(LOCAL_ALIGNMENT, span[0])

    def _tests(self, side: _Side, word: int) -> list[tuple[Address | Expr, int]]:
        if word == self._grain or self._known_start(side) is not None:
            return []
        return [(side.address, word), *((size, word) for size in side.sizes[1:] if size.content % word)]

    def _wide(self) -> Steps:
        """Whole cells, and then what they leave at the end of an axis."""
        (src, dst), (src_word, dst_word), grain, whole = self._sides, self.words, self._grain, self._whole
        cell: Cell
        if not self.turned:
            size = max(self.words)
            cell = Words(size, src_word, dst_word, as_expr(src_word), as_expr(dst_word))
            lengths = {src.fast: size // grain}
        else:
            src_step = ZERO if dst.fast is None else src.strides[dst.fast]
            dst_step = ZERO if src.fast is None else dst.strides[src.fast]
            turned = grain if min(self.words) > grain else 0
            cell = Words(src_word * dst_word // grain, src_word, dst_word, src_step, dst_step, turned)
            lengths = {src.fast: src_word // grain, dst.fast: dst_word // grain}
        cells = whole
        rests: list[Step] = []
        for at, length in lengths.items():
            if at is None or length == 1:
                continue
            axis = whole.axes[at]
            count, left = axis.extent // length, axis.extent % length
            bound = axis.bound and axis.bound // length
            rest = whole.moved(axis, count * length)
            rest = rest.with_axis(at, axis._replace(bound=left.value or length - 1, extent=left))
            rests += branch(nonzero(left, self.site.facts), self._pieces(rest)) if left != 0 else ()
            whole = whole.with_axis(at, axis._replace(extent=count * length))
            cells = cells.with_axis(at, CellAxis(bound, count, axis.src * length, axis.dst * length))
        lanes = _LINE // self.words[self._lead] if self.turned and self.collective else 0
        return (*self._move(cells, DeferredWord(src_word) if self.defers else cell, lanes), *rests)

    @property
    def _shifts(self) -> bool:
        """Whether rows are long enough, and elements small enough, to shift words into line."""
        if not self.collective or self._grain >= _SHIFTED_BELOW or any(s.fast != 0 for s in self._sides):
            return False
        return (self._whole.axes[0].bound or inf) * self._grain >= _SHORTEST_SHIFTED_ROW

    def _anywhere(self) -> Steps:
        """A way that needs no more alignment than the elements have."""
        whole, grain, word = self._whole, self._grain, _SHIFTED_WORD
        if not self._shifts:
            return self._pieces(whole)
        row, length = whole.axes[0], self.site.layout.run
        words = CellAxis(row.bound and row.bound * grain // word, length // word, ZERO, ZERO)
        left = (2 * word if length % word == 0 else 3 * word - grain) // grain
        # Without a bound, positions are counted in 64 bits.
        bounded = all((axis.bound or inf) <= _LARGEST_BOUND for axis in whole.axes)
        ends = CellAxis(left if bounded else None, as_expr(left), ZERO, ZERO)
        if not bounded:
            words = words._replace(bound=None)
        return (
            *self._by_columns(whole.with_axis(0, words), ShiftedWords(word, length)),
            *self._by_columns(whole.with_axis(0, ends), RowEnds(grain, word, length)),
        )

    def _by_columns(self, box: _Box, cell: ShiftedWords | RowEnds) -> Steps:
        """Rows that lie a whole number of words apart are shifted alike, so a thread takes such rows."""
        if len(box.axes) < 2:
            return self._move(box, cell)
        (columns, rows), period = box.axes[:2], _SHIFTED_WORD // self._grain
        team = self._team(cell, None)
        threads = team.threads or _USUAL_THREADS
        step = period * max(threads // (period * (columns.bound or threads)), 1)
        if rows.bound:
            step = min(step, rows.bound)
            team = team._replace(batch=min(team.batch, -(-rows.bound // step)))
        axes = box.with_axis(1, rows._replace(bound=step, extent=as_expr(step))).axes
        return (MoveCells(box.src, box.dst, cell, axes, team, rows=rows.extent),)

    def _pieces(self, box: _Box) -> Steps:
        grain = self._grain
        deferred = self.deferred and grain >= BANK
        return self._move(box, DeferredWord(grain) if deferred else Words(grain, grain, grain, ZERO, ZERO))

    def _move(self, box: _Box, cell: Cell, lanes: int = 0) -> Steps:
        counts_in_row = isinstance(cell, ShiftedWords | RowEnds)
        axes = [axis for at, axis in enumerate(box.axes) if axis.extent != 1 or (counts_in_row and at == 0)]
        axes = axes or [CellAxis(1, ONE, ZERO, ZERO)]
        count = _count(axes)
        if not self.collective and len(axes) > 1 and (count is None or count > _MOST_UNROLLED):
            # A thread by itself counts faster in loops than by division.
            index, outer = local(f"i{len(axes) - 1}"), axes.pop()
            inner = self._move(box.moved(outer, index)._replace(axes=tuple(axes)), cell)
            return (Loop(str(index), Range.of(0, outer.extent), inner),)
        first = axes[0].bound
        if not (lanes and len(axes) > 1 and first and first > lanes and first % lanes == 0):
            lanes = 0
        team = self._team(cell, count)
        team = team._replace(in_step=_in_step(axes, lanes, team.threads))
        return (MoveCells(box.src, box.dst, cell, tuple(axes), team, lanes),)

    def _team(self, cell: Cell, count: int | None) -> Team:
        threads = 1 if not self.collective else self.kernel.threads if self.kernel else None
        held = 1 if isinstance(cell, DeferredWord) else cell.size
        batch = min(max(_BYTES_IN_FLIGHT // held, 1), _MOST_IN_FLIGHT)
        if count is None:
            return Team(threads, batch)
        # An array stays in registers only if every index is a constant.
        if Memory.PRIVATE in (self.site.src.memory, self.site.dst.memory) and count <= _MOST_UNROLLED:
            return Team(threads, count)
        each = -(-count // (threads or _USUAL_THREADS))
        rounds = -(-each // batch)
        return Team(threads, -(-each // rounds))


def _in_step(axes: Sequence[CellAxis], lanes: int, threads: int | None) -> bool:
    """Whether adding a multiple of `threads` to a thread's number carries no digit of the cell's index."""
    bases = [axis.bound or 0 for axis in axes]
    if lanes:
        bases[:2] = lanes, bases[1], bases[0] // lanes
    if threads is None or threads == 1 or not all(bases):
        return False
    return all(gcd(size, threads) in (size, threads) for size in accumulate(bases[:-1], mul))


def _count(axes: Sequence[CellAxis]) -> int | None:
    return prod(axis.bound or 0 for axis in axes) or None


def upper_bound(extent: Expr, facts: Facts) -> int | None:
    """The least number that provably `extent` does not exceed."""
    if extent.value is not None or not facts.proves(_LARGEST_BOUND - extent):
        return extent.value
    low, high = 0, _LARGEST_BOUND
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if facts.proves(middle - extent) else (middle, high)
    return high
