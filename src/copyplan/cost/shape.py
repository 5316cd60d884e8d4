"""The features of a copy that its cost depends on.

support/copy/shape.h measures the same features at call time; a test holds the two together.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from math import gcd, inf, prod
from typing import NamedTuple

from copyplan.layout import CopyLayout, Dim

MAX_PITCH = 2**31 - 1
WIDEST_WORD = 16
LONG_ROW = 192
"""From this many bytes on, a row moves in the widest words whatever its alignment."""
_LINE = 64
_LINE_SLACK = 56
"""Bytes that memory fetches beside a chunk, on average, as it moves whole cache lines."""
SECTOR = 32
"""The least that a kernel fetches. Runs this long gain nothing from tiles."""
_BLOCK_ROWS = 256
"""The short runs that a block of a kernel without tiles loads together, one for each thread."""
_LONGEST_PERIOD = 16
"""The most packs from one that starts with a run to the next."""
_MOST_PACKED_AXES = 4

_Axis = tuple[int, int, int]


class Shape(NamedTuple):
    """A copy of known size.

    Attributes:
        bytes: The payload.
        rows: The runs that are contiguous on both ends.
        calls: The fewest flat, 2-D and 3-D memcpy calls that do it.
        deep: 1 if those are 3-D calls.
        same_line_rows: The runs over the source bytes that each touches. Runs in one cache line are
            read in turn.
        partial_word_rows: The strided runs, if they exceed the widest word and do not fill whole ones of the
            destination. The driver moves such rows of pageable memory one at a time.
        words: The loads of a kernel that uses the widest words it can.
        unaligned_rows: The runs, if they fill a cache line and do not start and end at multiples of the
            widest word.
        tiled: 1 if `scattered` is enough for tiles to pay.
        packed: 1 if it permutes axes, and its tiles can be read and written several narrow words at a time.
        scattered: If it permutes axes, the bytes that a kernel without tiles fetches more than once.
        src_chunks: The source's contiguous pieces, taken in its own order.
        src_touched: The bytes of the cache lines that hold them.
        src_gaps: 1 if there is more than one piece.
    """

    bytes: int
    rows: int
    calls: int
    deep: int
    same_line_rows: int
    partial_word_rows: int
    words: int
    unaligned_rows: int
    tiled: int
    packed: int
    scattered: int
    src_chunks: int
    src_touched: int
    src_gaps: int
    dst_chunks: int
    dst_touched: int
    dst_gaps: int

    @property
    def suits_tiles(self) -> bool:
        """Whether a kernel with tiles may beat one without."""
        return bool(self.tiled or self.packed)


def _rows_per_call(run: int, axes: Sequence[_Axis]) -> tuple[int, bool]:
    """The most runs that one call can move, and whether it takes a 3-D call."""
    pitched = [run <= src <= MAX_PITCH and run <= dst <= MAX_PITCH for _, src, dst in axes]
    flat = max((axis[0] for axis, legal in zip(axes, pitched, strict=True) if legal), default=1)
    deep = 0
    for inner, outer in permutations(range(len(axes)), 2):
        height, *pitches = axes[inner]
        depth, *slices = axes[outer]
        if pitched[inner] and all(
            s % p == 0 and s // p >= height for p, s in zip(pitches, slices, strict=True)
        ):
            deep = max(deep, height * depth)
    return max(flat, deep), deep > flat


def _chunks(run: int, total: int, dims: Sequence[Dim]) -> tuple[int, int, int]:
    chunk = pitch = run
    for dim in sorted(dims, key=lambda dim: abs(dim.stride.constant)):
        stride, extent = abs(dim.stride.constant), dim.extent.constant
        if stride != chunk:
            pitch = stride
            break
        chunk *= extent
    count = total // chunk
    return count, count * min(max(pitch, chunk), chunk + _LINE_SLACK), int(count > 1)


def _fetched(run: int, axes: Sequence[_Axis], block_rows: int) -> int:
    """The bytes of the source's sectors, if each `block_rows` runs are fetched by themselves."""
    rows, box = 1, []
    for extent, src, _ in axes:
        side = min(extent, block_rows // rows)
        rows *= side
        box.append((abs(src), side))
    span, pieces = run, 1
    for stride, side in sorted(box, key=lambda axis: axis[0]):
        if stride <= max(span, SECTOR):
            span += (side - 1) * stride
        else:
            pieces *= side
    return prod(axis[0] for axis in axes) // rows * pieces * max(span, SECTOR)


def _permutes(run: int, axes: Sequence[_Axis]) -> bool:
    return len(axes) > 1 and run < SECTOR and min(axes, key=lambda axis: abs(axis[1]) or inf) is not axes[0]


def _fills_packs(run: int, offset: int, dims: Sequence[Dim], width: int) -> bool:
    """Whether an end falls into whole aligned packs of `width` bytes, whose pattern soon repeats."""
    chunk = run
    for dim in sorted(dims, key=lambda dim: abs(dim.stride.constant) or inf):
        stride = dim.stride.constant
        if chunk % width:
            if stride != chunk or chunk > _LONGEST_PERIOD * gcd(chunk, width):
                return False
            chunk *= dim.extent.constant
        elif stride % width or 0 < abs(stride) < chunk:
            return False
    return offset % width == chunk % width == 0


def _packed(layout: CopyLayout, word: int) -> bool:
    run, width = layout.run.constant, WIDEST_WORD if word == 4 else 4
    if word > 4 or len(layout.axes) + (run != word) > _MOST_PACKED_AXES:
        return False
    ends = zip((layout.src_offset, layout.dst_offset), layout.ends(), strict=True)
    return all(_fills_packs(run, offset.content, dims, width) for offset, dims in ends)


@lru_cache(maxsize=64)
def measure(layout: CopyLayout) -> Shape:
    """The features of a literal layout."""
    run, rows = layout.run.constant, layout.runs.constant
    axes = [(axis.extent.constant, axis.src.constant, axis.dst.constant) for axis in layout.axes]
    total = run * rows
    per_call, deep = _rows_per_call(run, axes)
    src, dst = layout.ends()
    word = gcd(WIDEST_WORD, run, *(dim.stride.constant for dim in src + dst))
    aligned = gcd(word, layout.src_offset.content, layout.dst_offset.content) == WIDEST_WORD
    dst_word = gcd(WIDEST_WORD, run, layout.dst_offset.content, *(dim.stride.constant for dim in dst))
    permutes = not layout.knot and _permutes(run, axes)
    scattered = max(_fetched(run, axes, _BLOCK_ROWS) - _fetched(run, axes, rows), 0) if permutes else 0
    src_chunks, src_touched, src_gaps = _chunks(run, total, src)
    dst_chunks, dst_touched, dst_gaps = _chunks(run, total, dst)
    return Shape(
        bytes=total,
        rows=rows,
        calls=rows // per_call,
        deep=int(deep),
        same_line_rows=rows // max(src_touched // rows, 1),
        partial_word_rows=rows if axes and run > WIDEST_WORD and dst_word < WIDEST_WORD else 0,
        words=total // (WIDEST_WORD if run >= LONG_ROW else word),
        unaligned_rows=rows if run >= _LINE and not aligned else 0,
        tiled=int(2 * scattered >= total),
        packed=int(permutes and _packed(layout, word)),
        scattered=scattered,
        src_chunks=src_chunks,
        src_touched=src_touched,
        src_gaps=src_gaps,
        dst_chunks=dst_chunks,
        dst_touched=dst_touched,
        dst_gaps=dst_gaps,
    )
