"""How many threads and blocks a kernel gets, and in which order they take its iterations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from copyplan.analysis.placement import Memory, local_bytes
from copyplan.analysis.site import BoundGraph, End
from copyplan.checks.kernels import MAX_BLOCK_THREADS
from copyplan.cost.banks import BANK, WARP
from copyplan.cost.shape import SECTOR, WIDEST_WORD
from copyplan.implementations.cells import upper_bound
from copyplan.ir.steps import Spread
from copyplan.model.nodes import Map, Tasklet
from copyplan.model.scopes import walk
from copyplan.passes.lower.nests import rectangular
from copyplan.symbolic import Expr, Facts, maximum, minimum
from copyplan.symbolic.facts import typical_value
from copyplan.symbolic.ranges import Loops, iterations

_DEFAULT_THREADS = 256
_FEWEST_THREADS = 64
_FEWEST_COMPUTING = 128
_SHARED_BYTES_PER_THREAD = 64
_THREADS_OF_A_DEVICE = 1 << 18
_BLOCKS_OF_A_DEVICE = 1 << 13
_LEAST_BYTES_OF_A_BLOCK = 2560
_MOST_PER_BLOCK = 8
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16
"""What a multiprocessor of every architecture holds."""
_MOST_BOUNDED = 1 << 14
_MOST_BLOCKS = 1 << 20
"""Of one launch, as `launch_over` has it."""


class Work(NamedTuple):
    """A kernel, with its outermost thread-block maps and all that it touches."""

    bound: BoundGraph
    kernel: Map
    block_maps: Sequence[Map]
    ends: Sequence[End]
    written: Sequence[End]
    """Those of `ends` that it writes."""
    keeps_registers: bool
    """Whether values pass between thread-block maps in a thread, so that each iteration needs its own."""

    @property
    def tile_bytes(self) -> int:
        """Those of its shared arrays."""
        shared = {end.array.name: end.array for end in self.ends if end.memory is Memory.SHARED}
        return sum(local_bytes(array) or 0 for array in shared.values())

    @property
    def only_moves_tiles(self) -> bool:
        """Whether it has shared arrays, and neither tasklets nor arrays of a thread's own."""
        computes = any(isinstance(node, Tasklet) for node, _ in walk(self.kernel.body))
        return bool(self.tile_bytes) and not (computes or any(e.memory is Memory.PRIVATE for e in self.ends))

    @property
    def splits_sectors(self) -> bool:
        """Whether rows of a global end provably start anywhere, and so go by whole elements."""
        views = (end.view for end in self.ends if end.memory is Memory.GLOBAL and end.view.itemsize >= BANK)
        strides = (abs(dim.stride.value or 0) for view in views for dim in view.dims)
        return any(stride > SECTOR and stride % WIDEST_WORD for stride in strides)

    def iterations(self, node: Map) -> int | None:
        """Those of a map that are dealt out, if they are a number."""
        return iterations(rectangular(self.bound.ranges(node))[0]).value


def usual_threads(work: Work) -> int:
    """A thread for each iteration of the longest thread-block map."""
    unknown = MAX_BLOCK_THREADS if work.keeps_registers else _DEFAULT_THREADS
    counts = map(work.iterations, work.block_maps)
    wanted = max((unknown if count is None else count for count in counts), default=_DEFAULT_THREADS)
    return min(max(-(-wanted // WARP), 1) * WARP, MAX_BLOCK_THREADS)


def fitted_threads(work: Work) -> int:
    """Few enough threads that many tiles are in flight on a multiprocessor, and enough to fill the device."""
    usual = usual_threads(work)
    if work.keeps_registers or (work.block_maps and not work.tile_bytes):
        return usual
    # The nearest power of two.
    for_tiles = 1 << max(work.tile_bytes * 4 // (3 * _SHARED_BYTES_PER_THREAD), 1).bit_length() - 1
    if work.splits_sectors:
        # Memory takes parts of sectors better from fewer tiles at a time.
        for_tiles *= 2
    blocks = work.iterations(work.kernel)
    for_device = 1 << (_THREADS_OF_A_DEVICE // blocks).bit_length() if blocks else 0
    if work.only_moves_tiles:
        return min(max(for_tiles, _FEWEST_THREADS, min(for_device, usual)), MAX_BLOCK_THREADS)
    # Threads without an iteration would take registers from those that compute.
    fewest = _FEWEST_THREADS if not work.tile_bytes else max(_FEWEST_COMPUTING, usual // 4)
    return min(max(for_tiles, fewest, for_device), max(usual, min(for_tiles, _DEFAULT_THREADS)))


def resident_blocks(work: Work, threads: int) -> int | None:
    """A kernel that only moves tiles gains more from blocks than from registers for its addresses."""
    return min(_RESIDENT_THREADS // threads, _RESIDENT_BLOCKS) if work.only_moves_tiles else None


def fitted_blocks(work: Work, grid: Loops) -> Expr:
    """One for each iteration, unless tiles are so small that starting the blocks would take longest."""
    count = iterations(grid)
    each = min(_LEAST_BYTES_OF_A_BLOCK // work.tile_bytes, _MOST_PER_BLOCK) if work.only_moves_tiles else 1
    return count if each < 2 else maximum(minimum(count, _BLOCKS_OF_A_DEVICE), count // each)


def in_memory_order(work: Work, grid: Spread) -> Spread:
    """Let neighbouring blocks reach neighbouring tiles: those that they write, or else those that they read.

    A sector that two blocks each write in part costs far more than one that both read.
    """
    nearest = _nearest_parameters(work.written, grid) or _nearest_parameters(work.ends, grid)
    return replace(grid, loops=tuple(sorted(grid.loops, key=lambda loop: loop[0] in nearest)))


def _nearest_parameters(ends: Sequence[End], grid: Spread) -> set[str]:
    """For each global end that several parameters move, the one that moves it least."""
    moving = {name: values.step for name, values in grid.loops if values.extent != 1}
    nearest = set()
    for end in (end for end in ends if end.memory is Memory.GLOBAL):
        lines = ((end.view.offset.linear_in(name), name) for name in moving)
        steps = [(abs(typical_value(line[0] * moving[n])), n) for line, n in lines if line and line[0] != 0]
        if len(steps) > 1:
            nearest.add(min(steps)[1])
    return nearest


def with_workers(spread: Spread, threads: int, facts: Facts | None = None) -> Spread:
    """Tell a loop of known length who shares it, which lets the compiler unroll or drop it.

    With `facts`, a bound of the length will do, so that a ragged tile needs no division by a variable.
    """
    extents = (values.extent for _, values in spread.loops)
    bounds = tuple(max((upper_bound(e, facts) if facts else e.value) or 0, 0) for e in extents)
    count, of_block = prod(bounds), spread.over == "block_threads"
    if not 0 < count <= (_MOST_BOUNDED if of_block else _MOST_BLOCKS):
        return spread
    return replace(spread, workers=threads if of_block else count, bounds=bounds)
