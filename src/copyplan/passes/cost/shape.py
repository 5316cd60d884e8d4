"""The features of a copy that its cost depends on.

support/shape.h measures the same features at call time; a test holds the two together.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from math import gcd
from typing import NamedTuple

from copyplan.layout import CopyLayout, Dim

MAX_PITCH = 2**31 - 1
WIDEST_WORD = 16
LONG_ROW = 64
"""From this many bytes on, a row moves in the widest words whatever its alignment."""
_LINE_SLACK = 56
"""Bytes that memory fetches beside a chunk, on average, as it moves whole cache lines."""
_LEAST_TILE = 256
_SECTOR = 32

_Axis = tuple[int, int, int]


class Shape(NamedTuple):
    """A copy of known size.

    Attributes:
        bytes: The payload.
        rows: The runs that are contiguous on both ends.
        calls: The fewest flat, 2-D and 3-D memcpy calls that do it.
        deep: 1 if those are 3-D calls.
        words: The loads of a kernel that uses the widest words it can.
        ragged: The long runs, if they do not start and end at multiples of the widest word.
        tiled: 1 if it transposes axes that are long enough to fill a tile.
        scattered: If it does, the bytes of the sectors that a kernel without tiles would read.
        src_chunks: The source's contiguous pieces, taken in its own order.
        src_touched: The bytes of the cache lines that hold them.
        src_gaps: 1 if there is more than one piece.
    """

    bytes: int
    rows: int
    calls: int
    deep: int
    words: int
    ragged: int
    tiled: int
    scattered: int
    src_chunks: int
    src_touched: int
    src_gaps: int
    dst_chunks: int
    dst_touched: int
    dst_gaps: int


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
    for stride, extent in sorted((abs(dim.stride.constant), dim.extent.constant) for dim in dims):
        if stride != chunk:
            pitch = stride
            break
        chunk *= extent
    count = total // chunk
    return count, count * min(max(pitch, chunk), chunk + _LINE_SLACK), int(count > 1)


def _worth_tiling(run: int, axes: Sequence[_Axis]) -> bool:
    if len(axes) < 2 or WIDEST_WORD % run:
        return False
    along_src = min(axes, key=lambda axis: abs(axis[1]))
    return along_src is not axes[0] and along_src[1] != 0 and along_src[0] * axes[0][0] >= _LEAST_TILE


def measure(layout: CopyLayout) -> Shape:
    """The features of a literal layout."""
    run, rows = layout.run.constant, layout.runs.constant
    axes = [(axis.extent.constant, axis.src.constant, axis.dst.constant) for axis in layout.axes]
    total = run * rows
    per_call, deep = _rows_per_call(run, axes)
    src, dst = layout.ends()
    word = gcd(WIDEST_WORD, run, *(dim.stride.constant for dim in src + dst))
    aligned = gcd(word, layout.src_offset.content, layout.dst_offset.content) == WIDEST_WORD
    words, ragged = (total // WIDEST_WORD, 0 if aligned else rows) if run >= LONG_ROW else (total // word, 0)
    tiled = layout.knot is None and _worth_tiling(run, axes)
    scattered = rows * min(abs(axes[0][1]), _SECTOR) if tiled else 0
    ends = (*_chunks(run, total, src), *_chunks(run, total, dst))
    return Shape(total, rows, rows // per_call, int(deep), words, ragged, int(tiled), scattered, *ends)
