"""Copies inside kernels in wide words: by one thread, by a block, and past the registers."""

from __future__ import annotations

from dataclasses import replace

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.cost.banks import BANK
from copyplan.implementations.cells import Cutter
from copyplan.implementations.mapped import SHARED_COLLECTIVE
from copyplan.implementations.record import KNOTTED, Declined, Implementation, Match, Options
from copyplan.ir.steps import Steps
from copyplan.model.nodes import Map


def _unsuited(site: CopySite) -> Declined | None:
    if not site.scope.kernel:
        return Declined("it is for copies in kernels")
    if site.src.on_host or site.dst.on_host:
        return Declined("it needs two device ends")
    if site.layout.single:
        return Declined("it is for more than one element")
    return KNOTTED if site.layout.knot else None


def _in_words(cutter: Cutter) -> str:
    src, dst = cutter.words
    words = f"{src}-byte words" if src == dst else f"{src}-byte loads and {dst}-byte stores"
    tested = " where they are aligned" if max(src, dst) > cutter.site.src.array.dtype.alignment else ""
    return f"{cutter.site.layout}, in {words}{tested}"


def _match_vector(site: CopySite, options: Options) -> Match | Declined:
    if declined := _unsuited(site):
        return declined
    if site.src.memory is site.dst.memory is Memory.PRIVATE:
        return Declined("both ends are the thread's own")
    return Match(f"several loads in flight over {_in_words(Cutter(site, None, collective=False))}", 0)


def _lower_vector(site: CopySite, options: Options) -> Steps:
    """In a kernel of our own, a block shares what only its first thread would copy."""
    of_block = options.kernel is not None and options.kernel.per_block and not site.scope.in_thread_block
    collective = of_block and Memory.PRIVATE not in (site.src.memory, site.dst.memory)
    return Cutter(site, options.kernel, collective).steps()


def _match_tile(site: CopySite, options: Options) -> Match | Declined:
    found = _unsuited(site) or SHARED_COLLECTIVE.match(site, options)
    if isinstance(found, Declined):
        return found
    cutter = Cutter(site, None, collective=True)
    return Match(f"the block's threads {'turn' if cutter.turned else 'split'} {_in_words(cutter)}", 0)


def _lower_tile(site: CopySite, options: Options) -> Steps:
    return Cutter(site, options.kernel, collective=True).steps()


def _match_load(site: CopySite, options: Options) -> Match | Declined:
    found = _unsuited(site) or SHARED_COLLECTIVE.match(site, options)
    if isinstance(found, Declined):
        return found
    if site.src.memory is not Memory.GLOBAL:
        return Declined("it loads from global into shared memory")
    if not options.target.may_load_asynchronously:
        return Declined("asynchronous loads need sm_80 or later")
    cutter = Cutter(site, None, collective=True, deferred=True)
    if not cutter.defers:
        return Declined(f"the ends have no aligned word of {BANK} bytes in common")
    return Match(f"the block starts loading {_in_words(cutter)}, and waits at the first use", 0)


def _lower_load(site: CopySite, options: Options) -> Steps:
    return Cutter(site, options.kernel, collective=True, deferred=True).steps()


def passed_over(site: CopySite, record: Implementation) -> str | None:
    """Why `tuned` does not take an implementation that can do a copy in a kernel."""
    if record is not ASYNC_TILE_LOAD:
        return None
    # In a loop, the load may overlap the trip before.
    innermost, plain = site.scope.parents[-1], Cutter(site, None, collective=True)
    in_loop = isinstance(innermost, Map) and innermost is not site.scope.kernel
    if in_loop or replace(plain, deferred=True).words[0] == plain.words[0]:
        return None
    return "loads through registers are wider"


VECTOR_COPY = Implementation("VectorCopy", _match_vector, _lower_vector)
TILE_COPY = Implementation("TileCopy", _match_tile, _lower_tile)
ASYNC_TILE_LOAD = Implementation("AsyncTileLoad", _match_load, _lower_load)

PREFERRED = (ASYNC_TILE_LOAD, TILE_COPY, VECTOR_COPY)
"""What `tuned` tries in a kernel before the rules, in order."""
