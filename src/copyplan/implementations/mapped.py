"""Copies by code of our own: assignments, loop nests and kernels."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.implementations.elements import looked_up, one_element
from copyplan.implementations.kernels import kernel_steps, tile_kernel, tile_kernels
from copyplan.implementations.memcpy import needs_dense
from copyplan.implementations.nests import addresses, loop_nest, spread_steps, thread_steps
from copyplan.implementations.own_code import launch
from copyplan.implementations.record import HOST_LEVEL_ONLY, Declined, Implementation, Match, Options
from copyplan.ir.operands import DST, SRC
from copyplan.ir.steps import KernelName, MoveBytes, RunCopy, Steps
from copyplan.symbolic import ZERO

_HOST_ENDS_ONLY = Declined("host code cannot address device memory")
_DEVICE_ENDS_ONLY = Declined("it needs two device ends")


def _lower_mapped(site: CopySite, options: Options) -> Steps:
    """A loop nest in a thread or on the host, or a kernel."""
    layout = site.layout
    if site.scope.kernel:
        # A pageable source arrives by value, so `src` points at the element itself.
        layout = replace(layout, src_offset=ZERO) if site.src.memory is Memory.PAGEABLE else layout
        return thread_steps(layout, None, one_element(site, on_host=False))
    if not site.src.on_host:
        if site.plain:
            return kernel_steps(site)
        body = spread_steps(layout, "grid_threads", None, one_element(site, on_host=False))
        return launch(site, KernelName("copy", ""), layout.runs * (layout.run // layout.itemsize), body)
    if site.fill is not None or site.converts:
        return thread_steps(layout, None, one_element(site, on_host=True))
    return loop_nest(
        layout, looked_up(site, lambda run: (MoveBytes(*addresses(run), run.run),), on_host=True)
    )


def _match_no_op(site: CopySite, options: Options) -> Match | Declined:
    return Match("no element moves", 0) if site.empty else Declined("elements may move")


def _match_tasklet(site: CopySite, options: Options) -> Match | Declined:
    if not site.layout.single:
        return Declined("it moves exactly one element")
    if not site.scope.kernel:
        return (
            Match("one element of host memory", 0)
            if all(end.on_host for end, _ in site.ends)
            else _HOST_ENDS_ONLY
        )
    if Memory.PINNED in (site.src.memory, site.dst.memory):
        return Match("one pinned element, addressed across the bus", 0)
    if site.src.on_host:
        return Match("one host element whose index is fixed at launch, passed by value", 0)
    return Match("one element", 0)


def _match_memcpy(site: CopySite, options: Options) -> Match | Declined:
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    if not (site.src.on_host and site.dst.on_host):
        return _HOST_ENDS_ONLY
    reason = f"both ends are one contiguous run of {site.layout.run} bytes of host memory"
    return needs_dense(site) or Match(reason, 0)


def _match_mapped(site: CopySite, options: Options) -> Match | Declined:
    layout = site.layout
    if site.scope.kernel:
        return Match(f"one thread loops over {layout}", 0)
    if site.crossing:
        return Declined("neither side's code can address both ends")
    if any(end.on_host != site.dst.on_host for end, _ in site.ends):
        return Declined("an index array is on the other side of the bus")
    return (
        Match(f"a host loop nest over {layout}", 0) if site.src.on_host else Match(f"a kernel over {layout}")
    )


def _match_collective(site: CopySite, options: Options) -> Match | Declined:
    memories = (site.src.memory, site.dst.memory)
    if Memory.SHARED not in memories:
        return Declined("it needs a GPU_Shared end")
    if any(end.memory is Memory.PRIVATE for end, _ in site.ends):
        return Declined("a Register end belongs to one thread")
    if site.crossing:
        return _DEVICE_ENDS_ONLY
    if site.scope.in_thread_block:
        return Declined("inside a GPU_ThreadBlock map each thread copies for itself")
    return Match(f"the block's threads split {site.layout}", 0)


def _lower_collective(site: CopySite, options: Options) -> Steps:
    return spread_steps(site.layout, "block_threads", None, one_element(site, on_host=False))


def _match_tiles(site: CopySite, options: Options) -> Match | Declined:
    if site.scope.kernel:
        return HOST_LEVEL_ONLY
    if site.src.on_host or site.dst.on_host:
        return _DEVICE_ENDS_ONLY
    if tile_kernel(site.layout) is None:
        return Declined("it is for short runs whose ends run fastest along different axes")
    return Match("the ends run fastest along different axes")


def _lower_tiles(site: CopySite, options: Options) -> Steps:
    return (RunCopy("tiles", "device", SRC, DST, site.layout, tile_kernels(site.layout)),)


NO_OP = Implementation("NoOp", _match_no_op, lambda site, options: (), plain_only=False)
TASKLET = Implementation("Tasklet", _match_tasklet, _lower_mapped, plain_only=False)
MEMCPY_CPU = Implementation("MemcpyCPU", _match_memcpy, _lower_mapped)
MAPPED_TASKLET = Implementation("MappedTasklet", _match_mapped, _lower_mapped, "kernel", plain_only=False)
SHARED_COLLECTIVE = Implementation(
    "SharedMemoryCollective", _match_collective, _lower_collective, plain_only=False
)
TILED_TRANSPOSE = Implementation("TiledTranspose", _match_tiles, _lower_tiles, "tiles")
