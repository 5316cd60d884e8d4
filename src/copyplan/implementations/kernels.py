"""Which of the support code's kernels a copy may want. The runtime picks among them (support/copy/)."""

from __future__ import annotations

from math import gcd, inf

from copyplan.analysis.site import CopySite
from copyplan.cost.shape import LONG_ROW, SECTOR, WIDEST_WORD
from copyplan.implementations.nests import spread_steps
from copyplan.implementations.own_code import launch
from copyplan.ir.copy_kernels import COMPACT, NARROW_TILE_KERNELS, WIDE, WORDS, CopyKernel, kernel_for
from copyplan.ir.operands import DST, SRC
from copyplan.ir.steps import KernelName, RunCopy, Steps
from copyplan.layout import CopyLayout
from copyplan.symbolic.facts import typical_value


def word_kernels(layout: CopyLayout, *, exact: bool = True) -> frozenset[CopyKernel]:
    """The kernels without tiles that may suit, as the pointers' alignment is known only at call time.

    Without `exact`, they will move parts of one end to or from scratch, and only the rank and the
    element size carry over.
    """
    rank = max(map(len, layout.ends())) + 1
    known = exact and layout.literal
    narrowest = gcd(layout.itemsize, WIDEST_WORD)
    sizes = (layout.run, *(stride for axis in layout.axes for stride in axis[1:])) if known else ()
    widest = gcd(WIDEST_WORD, *(size.constant for size in sizes))
    kernels = {WIDE}
    if narrowest <= 4 and not (known and layout.run.constant < LONG_ROW):
        kernels.add(kernel_for("rows", 0, rank))
    for word in WORDS:
        # A run of one word is no axis of its own.
        word_rank = rank - 1 if known and layout.run == word else rank
        if word == narrowest <= 2:
            kernels.add(kernel_for("gather", word, word_rank))
        if narrowest <= word <= widest:
            kernels.add(kernel_for("words", word, word_rank))
    return frozenset(kernels)


def tile_kernel(layout: CopyLayout) -> CopyKernel | None:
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
    return kernel_for("tiles", word, len(layout.axes) + (layout.run != word))


def tile_kernels(layout: CopyLayout) -> frozenset[CopyKernel]:
    """The transposing kernel, those that move several of its words at once, and the fallback."""
    kernel = tile_kernel(layout)
    if kernel is None:
        return frozenset([WIDE])
    # Packs may split two axes, and not every rank has a kernel.
    axes = len(layout.axes) + (layout.run != kernel.word)
    kernels = {
        k for k in NARROW_TILE_KERNELS if k.word == kernel.word and k.rank in (0, *range(axes, axes + 5))
    }
    return frozenset([kernel, WIDE, *kernels])


def _gap_kernels(layout: CopyLayout) -> frozenset[CopyKernel]:
    """The one that reads gaps with their runs, where `compacts` of copy/on_device.h may hold."""
    if layout.knot or not layout.axes or layout.itemsize > 2:
        return frozenset()
    run, gap = layout.run.value, (layout.axes[0].src - layout.run).value
    may_suit = (run is None or run < LONG_ROW) and (gap is None or 0 < gap <= 4)
    return frozenset([COMPACT] if may_suit else [])


def all_kernels(layout: CopyLayout, *, exact: bool = True) -> frozenset[CopyKernel]:
    """The kernels that may suit, with tiles or without."""
    return word_kernels(layout, exact=exact) | tile_kernels(layout) | _gap_kernels(layout)


def kernel_steps(site: CopySite) -> Steps:
    """Any copy within device memory, by one launch."""
    layout = site.layout
    if layout.knot:
        count = layout.runs * (layout.run // layout.itemsize)
        return launch(site, KernelName("reshape", ""), count, spread_steps(layout, "grid_threads", None))
    return (RunCopy("kernel", "device", SRC, DST, layout, word_kernels(layout) | _gap_kernels(layout)),)
