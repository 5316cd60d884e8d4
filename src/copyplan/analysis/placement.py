"""Which memory each array really is, once `Register` and `Default` are resolved."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, StrEnum, auto
from functools import cached_property
from itertools import chain, combinations_with_replacement, count, product

from copyplan.analysis.sharing import (
    Level,
    Use,
    covered,
    elements,
    may_collide,
    may_feed,
    may_meet,
    repeated,
    same_thread,
)
from copyplan.analysis.unrolling import stay_in_their_iteration
from copyplan.model.data import GraphData
from copyplan.model.nodes import Array, Map, Node, Schedule, Side, Storage
from copyplan.model.scopes import accesses, walk
from copyplan.model.targets import STATIC_SHARED_BYTES
from copyplan.symbolic import ExprError, Facts, Range

PRIVATE_BYTES = 512 * 1024
LOCAL_ALIGNMENT = 16


class Memory(StrEnum):
    """The kinds of memory that selection tells apart."""

    PAGEABLE = "pageable"
    PINNED = "pinned"
    GLOBAL = "global"
    SHARED = "shared"
    PRIVATE = "private"
    """A device thread's own."""

    @property
    def side(self) -> Side:
        """The side of the bus."""
        return Side.HOST if self in (Memory.PAGEABLE, Memory.PINNED) else Side.DEVICE


_FIXED = {
    Storage.CPU_Heap: Memory.PAGEABLE,
    Storage.CPU_ThreadLocal: Memory.PAGEABLE,
    Storage.CPU_Pinned: Memory.PINNED,
    Storage.GPU_Global: Memory.GLOBAL,
    Storage.GPU_Shared: Memory.SHARED,
}


class Flow(Enum):
    """A way for values to travel that the memory of a thread or block does not allow."""

    BETWEEN_KERNELS = auto()
    BETWEEN_THREADS = auto()
    UNKNOWN = auto()
    """They may come from another kernel, launch or call, and no other memory keeps the graph's meaning."""


class Placement(dict[str, Memory]):
    """The memory of every array, and the values that would be lost in it.

    A `Register` or `Default` transient that only kernels use is private to each thread where that is
    harmless. Else it is global memory if no two iterations write one element, and a `Default` one is
    shared memory if values pass only between the threads of a block. Where none of this is proved, it is
    global memory and its maps run `in_turn`, which is program order. The rest are `losses`.
    """

    def __init__(self, graph: GraphData, symbols: Mapping[str, int]) -> None:
        super().__init__(_sides(graph))
        self.losses: dict[int, dict[str, Flow]] = defaultdict(dict)
        """For the `id` of a kernel, the arrays whose values it would miss."""
        self.in_turn: dict[int, str] = {}
        """For the `id` of a parallel map whose iterations must run one by one, the array that needs it."""
        local = [
            name
            for name, array in sorted(graph.arrays.items())
            if self[name] in (Memory.SHARED, Memory.PRIVATE) and array.transient and array.side is None
        ]
        if graph.separate_copies or not local:
            return
        try:
            found = _transients(graph, local, symbols)
        except ExprError:  # Selection reports it.
            found = _transients(graph, local, {})
        self._shared: Counter[int] = Counter()
        for each in sorted(found, key=lambda each: each.array.storage is not Storage.GPU_Shared):
            name = each.array.name
            memory = self._place(each, graph.arrays[name])
            losses = list(each.losses(memory))
            sizeless = each.array.storage is Storage.Default and local_bytes(each.array) is None
            needed = losses or (sizeless and memory is not Memory.GLOBAL and each.moves_with_its_maps)
            if needed and each.may_run_in_turn(losses, found):
                memory, losses = Memory.GLOBAL, []
                self.in_turn |= {id(node): name for node in each.contested_maps()}
            self[name] = memory
            if memory is Memory.SHARED:
                self._shared.update(dict.fromkeys(each.kernels, local_bytes(each.array) or 0))
            for read, flow in sorted(losses, key=lambda loss: loss[1] is Flow.UNKNOWN):
                self.losses[id(read.levels[read.kernel - 1].node)].setdefault(name, flow)

    def _place(self, transient: _Transient, as_written: Array) -> Memory:
        storage, size = as_written.storage, local_bytes(transient.array)
        if storage is Storage.GPU_Shared:
            return Memory.SHARED
        free = storage is Storage.Default
        unfit = local_bytes(as_written) is None or (size or 0) > PRIVATE_BYTES
        if transient.writes and (transient.open_reads or (free and unfit)) and transient.dealt_out:
            return Memory.GLOBAL
        if not free or not transient.reads_across_threads:
            return Memory.PRIVATE
        room = STATIC_SHARED_BYTES - max(self._shared[kernel] for kernel in transient.kernels)
        if (size is None or size > room) and transient.dealt_out:
            return Memory.GLOBAL
        return Memory.SHARED if transient.dealt_to_threads else Memory.PRIVATE


def place_arrays(graph: GraphData, symbols: Mapping[str, int] | None = None) -> Placement:
    """Resolve every array. Bound symbols serve the proofs, and never change an array's side."""
    return Placement(graph, symbols or {})


def local_bytes(array: Array) -> int | None:
    """What an array takes of a kernel's own memory, if that is a number."""
    if any(extent.value is None for extent in array.shape):
        return None
    axes = [(e.constant, s.value) for e, s in zip(array.shape, array.strides, strict=True) if e != 1]
    if any(stride is None for _, stride in axes):
        return None
    if any(extent < 1 for extent, _ in axes):
        return 0
    size = (1 + sum((extent - 1) * abs(stride or 0) for extent, stride in axes)) * array.dtype.itemsize
    return -(-size // LOCAL_ALIGNMENT) * LOCAL_ALIGNMENT


def _empty(ranges: Sequence[Range]) -> bool:
    return any(axis.extent.value is not None and axis.extent.value < 1 for axis in ranges)


def _sides(graph: GraphData) -> dict[str, Memory]:
    """The placement in which every transient that only kernels use is private."""
    on_host, in_kernels = set[str](), set[str]()
    for node, scope in walk(graph.body):
        for access, _ in accesses(node):
            if graph.arrays[access.array].storage not in _FIXED and not _empty(access.ranges):
                (in_kernels if scope.kernel else on_host).add(access.array)

    def place(array: Array) -> Memory:
        if array.storage in _FIXED:
            return _FIXED[array.storage]
        if array.side is not None:
            return Memory.PAGEABLE if array.side is Side.HOST else Memory.PRIVATE
        private = array.transient and array.name in in_kernels and array.name not in on_host
        return Memory.PRIVATE if private else Memory.PAGEABLE

    return {name: place(array) for name, array in graph.arrays.items()}


def _transients(graph: GraphData, names: Sequence[str], symbols: Mapping[str, int]) -> list[_Transient]:
    """Those of the arrays that a kernel may touch, with the symbols bound."""
    uses: dict[str, list[Use]] = {name: [] for name in names}
    facts = Facts(graph.signed).assuming(e.subs(symbols) for a in graph.assumptions for e in a.nonnegative)
    order = count()

    def visit(body: Sequence[Node], levels: tuple[Level, ...], kernel: int | None, block: int | None) -> None:
        for node in body:
            if isinstance(node, Map):
                loops = [(name, values.subs(symbols)) for name, values in node.ranges.items()]
                if not _empty([values for _, values in loops]):
                    depth = len(levels) + 1
                    launches = depth if node.schedule is Schedule.GPU_Device else None
                    deals = depth if kernel and node.schedule is Schedule.GPU_ThreadBlock else None
                    visit(node.body, (*levels, Level(node, loops)), kernel or launches, block or deals)
            for access, written in accesses(node):
                if kernel and access.array in uses and not _empty((bound := access.subs(symbols)).ranges):
                    uses[access.array].append(Use(bound, written, next(order), levels, facts, kernel, block))

    def sized(array: Array) -> Array:
        shape, strides = (tuple(e.subs(symbols) for e in part) for part in (array.shape, array.strides))
        return replace(array, shape=shape, strides=strides)

    visit(graph.body, (), None, None)
    return [_Transient(sized(graph.arrays[name]), own) for name, own in uses.items() if own]


def _kernel(use: Use) -> int:
    return id(use.levels[use.kernel - 1])


class _Transient:
    """How values travel through an array that only kernels use."""

    def __init__(self, array: Array, uses: Sequence[Use]) -> None:
        self.array, self.uses = array, uses
        self.writes = [use for use in uses if use.written]
        self.kernels: dict[int, list[Use]] = {}
        self.block_maps: dict[int, list[Use]] = {}
        for use in uses:
            self.kernels.setdefault(_kernel(use), []).append(use)
            if use.block:
                self.block_maps.setdefault(id(use.levels[use.block - 1]), []).append(use)

    def losses(self, memory: Memory) -> Iterator[tuple[Use, Flow]]:
        """The reads that would miss values in `memory`."""
        if memory is Memory.GLOBAL:
            return
        inherited = list(filter(self._may_inherit, self.open_reads))
        if inherited and not stay_in_their_iteration(self.uses):
            for read in inherited:
                yield read, Flow.BETWEEN_KERNELS if self._handed_on(read) else Flow.UNKNOWN
        if memory is Memory.PRIVATE:
            yield from ((read, Flow.BETWEEN_THREADS) for read in self.reads_across_threads)

    def may_run_in_turn(self, losses: Sequence[tuple[Use, Flow]], everyone: Sequence[_Transient]) -> bool:
        """Whether global memory may replace a storage that was chosen, and one thread a block's many."""
        storage = self.array.storage
        kept = storage is Storage.Register and self.open_reads and self.moves_with_its_maps
        if storage is not Storage.Default and not kept and any(f is not Flow.UNKNOWN for _, f in losses):
            return False
        crowded = (uses[0] for uses in self.block_maps.values() if _contested(uses, uses[0].block or 0))
        return not any(each.stays_in_threads(_kernel(use)) for use in crowded for each in everyone)

    def contested_maps(self) -> Iterator[Map]:
        """The parallel maps whose iterations are not proved to keep to elements of their own."""
        kernels = ((uses, uses[0].kernel) for uses in self.kernels.values())
        for uses, depth in chain(kernels, ((uses, uses[0].block or 0) for uses in self.block_maps.values())):
            if _contested(uses, depth):
                yield uses[0].levels[depth - 1].node

    def stays_in_threads(self, kernel: int) -> bool:
        """Whether threads change it, and may each bring a value of their own into a thread-block map."""
        writes = [use for use in self.kernels.get(kernel, ()) if use.written]
        if self.array.storage is Storage.GPU_Shared or not any(write.block for write in writes):
            return False
        return any(
            may_feed(write, read, read.kernel)
            for uses in self.block_maps.values()
            if _kernel(uses[0]) == kernel
            for read in self._uncovered(uses, uses[0].block or 0)
            for write in writes
            if write not in uses or read.block != read.kernel + 1
        )

    @cached_property
    def open_reads(self) -> list[Use]:
        """The reads that may want more than their iteration of the kernel has written."""
        return [read for uses in self.kernels.values() for read in self._uncovered(uses, uses[0].kernel)]

    @cached_property
    def moves_with_its_maps(self) -> bool:
        """Whether it is written, and nowhere as scratch."""
        return bool(self.writes) and not any(map(_is_scratch, self.writes))

    @cached_property
    def dealt_to_threads(self) -> bool:
        """Whether the threads of a block can share one array."""
        return all(_dealt_out(uses, uses[0].block or 0) for uses in self.block_maps.values())

    @cached_property
    def dealt_out(self) -> bool:
        """Whether all threads can share one array."""
        return self.dealt_to_threads and all(
            _dealt_out(uses, uses[0].kernel) for uses in self.kernels.values()
        )

    @cached_property
    def reads_across_threads(self) -> list[Use]:
        """The reads that may want what another thread of the block has written."""
        found = []
        for uses in self.kernels.values():
            writes = [use for use in uses if use.written and use.block]
            for read in uses if writes else ():
                if not read.written and any(self._crosses(write, read, uses) for write in writes):
                    found.append(read)
        return found

    def _uncovered(self, uses: Sequence[Use], depth: int) -> list[Use]:
        if covered(self.array, uses, depth):
            return []
        return [use for use in uses if not use.written and not self._covers(uses, use, depth)]

    def _covers(self, uses: Sequence[Use], read: Use, depth: int) -> bool:
        before = [u for u in uses if u.written and u.order < read.order and u.depth_with(read) >= depth]
        return covered(self.array, [*before, read], depth)

    def _crosses(self, write: Use, read: Use, uses: Sequence[Use]) -> bool:
        assert write.block is not None
        depth = min(write.depth_with(read), write.block - 1)
        # The iterations of one map are independent, so it feeds itself only from trip to trip.
        earlier = write.order < read.order and write.depth_with(read) == depth
        if not earlier and depth == write.kernel:
            return False
        if self._covers([use for use in uses if not earlier or use.order > write.order], read, depth):
            return False
        if not self._covers(uses, read, depth):
            depth = write.kernel
        if not may_meet(write, read, depth) or same_thread(write, read, depth):
            return False
        # Threads that overwrite each other's elements each mean an array of their own.
        beside = (u for u in uses if u.written and u.depth_with(write) >= write.block)
        own = [u for u in beside if same_thread(u, read, depth)]
        return not (self._covers(own, read, depth) and any(may_collide(u, write, write.block) for u in own))

    def _handed_on(self, read: Use) -> bool:
        """Whether a kernel plainly counts on an earlier one, and not on values of its own."""
        uses = self.kernels[_kernel(read)]
        leading = uses[:1] if self.array.storage is Storage.GPU_Shared else uses
        return self.writes[0].order < uses[0].order and not any(use.written for use in leading)

    def _may_inherit(self, read: Use) -> bool:
        """Whether a read that is not provably covered may need more than its iteration's own array.

        Iterations are independent. So where they all write the same elements, each reads its own values
        or ones that nothing defines, such as an accumulator's first or the tail of a tile.
        """
        sources = [write for write in self.writes if may_meet(write, read, 0)]
        feeding = [write for write in sources if may_feed(write, read, read.kernel)]
        foreign = [write for write in sources if _kernel(write) != _kernel(read)]
        scratch = all(map(_is_scratch, sources))
        # Only an earlier call could have left the values, and a chosen storage does not outlast one.
        afresh = self.array.storage is not Storage.Default and not foreign and read.kernel == 1
        if afresh and scratch:
            return False
        if (sources and not feeding) or not all(map(self._read_at_home, foreign)):
            return True
        for element in elements(read) if foreign else ():
            unfed = not any(may_meet(write, element, read.kernel) for write in feeding)
            if unfed and any(may_meet(write, element, 0) for write in foreign):
                return True
        return not (afresh or scratch)

    def _read_at_home(self, write: Use) -> bool:
        return any(not u.written and may_feed(write, u, write.kernel) for u in self.kernels[_kernel(write)])


def _is_scratch(write: Use) -> bool:
    return any(repeated(write, depth) for depth in (write.kernel, write.block) if depth)


def _contested(uses: Sequence[Use], depth: int) -> bool:
    distinct = {(u.access, u.written, id(u.levels[-1])): u for u in uses}.values()
    pairs = combinations_with_replacement(distinct, 2)
    return any(may_collide(one, other, depth) for one, other in pairs if one.written or other.written)


def _dealt_out(uses: Sequence[Use], depth: int) -> bool:
    """Whether the iterations of the parallel map at `depth` need no array of their own.

    One that never reads its own values back has no use for scratch, and the map says that they do not
    conflict. Any other must be proved to keep to elements of its own.
    """
    writes = list({(u.access, id(u.levels[-1])): u for u in uses if u.written}.values())
    if any(repeated(write, depth) for write in writes):
        return False
    fed = [
        read
        for read in uses
        if not read.written and any(may_feed(write, read, depth) for write in uses if write.written)
    ]
    pairs = chain(combinations_with_replacement(writes, 2), product(writes, fed))
    return not fed or not any(may_collide(*pair, depth) for pair in pairs)
