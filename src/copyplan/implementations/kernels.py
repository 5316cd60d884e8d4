"""Choosing the kernels that copy between ends that the device can address."""

from __future__ import annotations

from math import gcd, inf

from copyplan.cost.shape import LONG_ROW, SECTOR, WIDEST_WORD
from copyplan.implementations.elementwise import spread_steps
from copyplan.ir.steps import Branch, Describe, Fits, Launch, LaunchOwn, MoveKernel, Steps
from copyplan.layout import CopyLayout
from copyplan.symbolic.facts import typical_value

_HIGHEST_SPECIALISED_RANK = 8


def word_kernels(layout: CopyLayout, *, exact: bool = True) -> list[MoveKernel]:
    """The kernels that may suit, best first. The last suits every copy.

    Alignment depends on the pointers, so it is tested at call time. Without `exact`, the kernels
    will move parts of one end to or from scratch, and only the rank and element size carry over.
    """
    rank = max(map(len, layout.ends())) + 1
    known = exact and layout.literal
    narrowest = gcd(layout.itemsize, WIDEST_WORD)
    widest = (
        gcd(WIDEST_WORD, layout.run.constant, *(s.constant for a in layout.axes for s in a[1:]))
        if known
        else WIDEST_WORD
    )
    kernels = []
    for word in (16, 8, 4, 2, 1) if rank <= _HIGHEST_SPECIALISED_RANK else (narrowest,):
        # A run of one word is no axis of its own.
        word_rank = max(rank - 1, 1) if known and layout.run == word else rank
        if word == 4 and narrowest <= word and not (known and layout.run.constant < LONG_ROW):
            kernels.append(MoveKernel("rows", 0, rank))
        if word == narrowest <= 2:
            kernels.append(MoveKernel("gather", word, word_rank))
        if narrowest <= word <= widest:
            kernels.append(MoveKernel("words", word, word_rank))
    return [*kernels, MoveKernel("wide", 0, rank)]


def tile_kernel(layout: CopyLayout) -> MoveKernel | None:
    """The transposing kernel, if the two ends run fastest along different axes."""
    if layout.knot or len(layout.axes) < 2 or (layout.run.value or 0) >= SECTOR:
        return None
    # Axes are ordered by destination stride. Where symbols leave an order open, it may be any.
    (src, *outer_src), (dst, *outer_dst) = (
        [abs(typical_value(d.stride)) for d in end] for end in layout.ends()
    )
    src_differs = any(0 < outer <= (src or inf) for outer in outer_src)
    if not (src_differs or (min(outer_dst) <= dst and not layout.literal)):
        return None
    strides = (stride for axis in layout.axes for stride in (axis.src, axis.dst))
    sizes = (layout.run, layout.src_offset, layout.dst_offset, *strides)
    word = gcd(WIDEST_WORD, *(size.content for size in sizes))
    return MoveKernel("tiles", word, len(layout.axes) + (layout.run != word))


def first_that_fits(kernels: list[MoveKernel]) -> Steps:
    """Launch the first kernel that suits the described copy."""
    first, *rest = kernels
    return (Branch(Fits(first), (Launch(first),), first_that_fits(rest)),) if rest else (Launch(first),)


def best_kernel(layout: CopyLayout, *, exact: bool = True) -> Steps:
    """Launch the transposing kernel where it pays, else the first of the others that suits."""
    others = word_kernels(layout, exact=exact)
    tiles = tile_kernel(layout)
    if tiles is None:
        return first_that_fits(others)
    return (Branch(Fits(tiles, if_worthwhile=True), (Launch(tiles),), first_that_fits(others)),)


def kernel_steps(layout: CopyLayout) -> Steps:
    """Any copy within device memory, by one launch."""
    if layout.knot:
        count = layout.runs * (layout.run // layout.itemsize)
        return (LaunchOwn(count, spread_steps(layout, "grid_threads", None)),)
    return (Describe(layout), *first_that_fits(word_kernels(layout)))
