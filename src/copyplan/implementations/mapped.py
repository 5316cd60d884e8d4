"""Copies by code of our own: assignments, loop nests and kernels."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.implementations.base import (
    HOST_LEVEL_ONLY,
    Declined,
    Lowering,
    Match,
    Options,
    loop_nest,
)
from copyplan.implementations.elementwise import spread_steps, thread_steps
from copyplan.implementations.kernels import first_that_fits, kernel_steps, tile_kernel, word_kernels
from copyplan.implementations.memcpy import needs_dense
from copyplan.ir.steps import Describe, MoveBytes, Steps
from copyplan.layout import CopyLayout
from copyplan.symbolic import ONE, ZERO

_CANNOT_CROSS = Declined("neither side's code can address both ends")


def _host_steps(layout: CopyLayout) -> Steps:
    return loop_nest(layout, lambda run: (MoveBytes(run.src_offset, run.dst_offset, run.run),))


def _thread_steps(site: CopySite) -> Steps:
    # A pageable source arrives by value, so `src` points at the element itself.
    layout = replace(site.layout, src_offset=ZERO) if site.src.memory is Memory.PAGEABLE else site.layout
    return thread_steps(layout, site.src.array.dtype.alignment)


def no_op(site: CopySite, options: Options) -> Match:
    """Nothing at all."""
    return (
        Lowering("NoOp", "no element moves", ZERO, lambda: ())
        if site.empty
        else Declined("elements may move")
    )


def tasklet(site: CopySite, options: Options) -> Match:
    """One assignment."""
    if not site.layout.single:
        return Declined("it moves exactly one element")
    if site.scope.kernel:
        reason = "one element"
        if Memory.PINNED in (site.src.memory, site.dst.memory):
            reason = "one pinned element, addressed across the bus"
        elif site.src.on_host:
            reason = "one host element whose index is fixed at launch, passed by value"
        return Lowering("Tasklet", reason, ZERO, lambda: _thread_steps(site))
    if not (site.src.on_host and site.dst.on_host):
        return Declined("host code cannot address device memory")
    return Lowering("Tasklet", "one element of host memory", ZERO, lambda: _host_steps(site.layout))


def memcpy_cpu(site: CopySite, options: Options) -> Match:
    """One `memcpy` on the host."""
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    if not (site.src.on_host and site.dst.on_host):
        return Declined("host code cannot address device memory")
    reason = f"both ends are one contiguous run of {site.layout.run} bytes of host memory"
    return needs_dense(site) or Lowering("MemcpyCPU", reason, ZERO, lambda: _host_steps(site.layout))


def mapped_tasklet(site: CopySite, options: Options) -> Match:
    """A loop nest on the host or in a thread, or a kernel."""
    layout = site.layout
    if site.scope.kernel:
        return Lowering("MappedTasklet", f"one thread loops over {layout}", ZERO, lambda: _thread_steps(site))
    if site.crossing:
        return _CANNOT_CROSS
    if site.src.on_host:
        return Lowering("MappedTasklet", f"a host loop nest over {layout}", ZERO, lambda: _host_steps(layout))
    return Lowering("MappedTasklet", f"a kernel over {layout}", ONE, lambda: kernel_steps(layout), "kernel")


def shared_collective(site: CopySite, options: Options) -> Match:
    """The block's threads split the copy. The kernel puts barriers around it."""
    memories = (site.src.memory, site.dst.memory)
    if Memory.SHARED not in memories:
        return Declined("it needs a GPU_Shared end")
    if Memory.PRIVATE in memories:
        return Declined("a Register end belongs to one thread")
    if site.crossing:
        return Declined("it needs two device ends")
    if site.scope.in_thread_block:
        return Declined("inside a GPU_ThreadBlock map each thread copies for itself")
    return Lowering(
        "SharedMemoryCollective",
        f"the block's threads split {site.layout}",
        ZERO,
        lambda: spread_steps(site.layout, "block_threads", site.src.array.dtype.alignment),
    )


def tiled_transpose(site: CopySite, options: Options) -> Match:
    """A kernel that turns tiles in shared memory, so that both its reads and its writes coalesce."""
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    if site.src.on_host or site.dst.on_host:
        return Declined("it needs two device ends")
    layout = site.layout
    tiles = tile_kernel(layout)
    if tiles is None:
        return Declined("it is for short runs whose ends run fastest along different axes")
    return Lowering(
        "TiledTranspose",
        "the ends run fastest along different axes",
        ONE,
        lambda: (Describe(layout), *first_that_fits([tiles, word_kernels(layout)[-1]])),
        "tiles",
    )
