"""Lowering a `GPU_Device` map to a kernel.

In a kernel with a block for each iteration, every node outside the thread-block maps that touches
shared or global memory is followed by a barrier, and so is each thread-block map. All threads
reach those nodes together, so a tile can be reused in a loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import End
from copyplan.checks.kernels import MAX_BLOCK_THREADS, carries_registers
from copyplan.ir.module import Address, CallCopy, MapKernel, Once, RunTasklet, Scoped
from copyplan.ir.signature import ArrayParameter
from copyplan.ir.steps import LOCAL_MARK, Barrier, Spread, Steps
from copyplan.model.nodes import Copy, Map, Node, Schedule, Tasklet
from copyplan.model.scopes import Scope
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.nests import body_ends, ends, local_storage, rectangular, sequential
from copyplan.symbolic import ZERO
from copyplan.symbolic.ranges import iterations

_WARP = 32
_DEFAULT_THREADS = 256
_OWN = (Memory.PRIVATE, Memory.PAGEABLE)
"""What each thread has for itself; a pageable element arrives by value."""


def lower_kernel(functions: Functions, node: Map, scope: Scope) -> MapKernel:
    """The kernel of a `GPU_Device` map at host level."""
    return _KernelLowering(functions, node, scope).run()


class _KernelLowering:
    def __init__(self, functions: Functions, node: Map, scope: Scope) -> None:
        self.functions, self.bound, self.node, self.outside = functions, functions.bound, node, scope
        self.inside = scope.enter(node)
        self.touched = list(body_ends(functions, node.body, self.inside))
        self.arrays = {
            end.array.name: end for end, _ in sorted(self.touched, key=lambda use: use[0].array.name)
        }
        self.values: dict[tuple[str, object], tuple[str, End]] = {}
        self.block_maps = [
            m
            for m, at in self.bound.live(node.body, self.inside)
            if isinstance(m, Map) and _splits_block(m, at)
        ]
        self.per_block = bool(self.block_maps) or any(
            end.memory is Memory.SHARED for end in self.arrays.values()
        )

    def run(self) -> MapKernel:
        grid, rest = rectangular(self.bound.ranges(self.node))
        body = (*self._locals(Memory.PRIVATE), *self._body(self.node.body, self.inside))
        spread = Spread(
            "grid_blocks" if self.per_block else "grid_threads", tuple(grid), sequential(rest, body)
        )
        written = {end.array.name for end, writes in self.touched if writes}
        arrays = tuple(
            ArrayParameter(end.array, end.memory, name in written)
            for name, end in self.arrays.items()
            if end.memory in (Memory.GLOBAL, Memory.PINNED)
        )
        threads = self._threads()
        return MapKernel(
            self.functions.kernel_label(self.node, self.outside),
            self.node,
            arrays,
            tuple(self.values.values()),
            self._symbols(),
            threads,
            iterations(grid),
            1 if self.per_block else threads,
            (*self._locals(Memory.SHARED), spread),
        )

    def _locals(self, memory: Memory) -> Steps:
        found = (end.array for end in self.arrays.values() if end.memory is memory)
        return tuple(local_storage(array, shared=memory is Memory.SHARED) for array in found)

    def _threads(self) -> int:
        unknown = MAX_BLOCK_THREADS if carries_registers(self.bound, self.node) else _DEFAULT_THREADS
        counts = [iterations(rectangular(self.bound.ranges(inner))[0]).value for inner in self.block_maps]
        wanted = max((unknown if count is None else count for count in counts), default=_DEFAULT_THREADS)
        return min(max(-(-wanted // _WARP), 1) * _WARP, MAX_BLOCK_THREADS)

    def _symbols(self) -> tuple[str, ...]:
        names = {name for end, _ in self.touched for expr in end.view.expressions() for name in expr.symbols}
        own: set[str] = set()
        for node, scope in self.bound.live([self.node], self.outside):
            if isinstance(node, Map):
                own.update(node.ranges)
                names.update(*(values.symbols for _, values in self.bound.ranges(node)))
            elif isinstance(node, Tasklet):
                names.update(*(value.symbols for _, value in self.functions.tasklet(node, scope).symbols))
        return tuple(sorted(names - own))

    def _address(self, end: End) -> Address:
        if end.memory is not Memory.PAGEABLE:
            return Address(end.array.name, end.view.offset)
        fresh = f"{LOCAL_MARK}value{len(self.values)}", end
        return Address(self.values.setdefault((end.array.name, end.view.offset), fresh)[0], ZERO)

    def _body(self, body: Sequence[Node], scope: Scope) -> Steps:
        return tuple(
            step for node in body if self.bound.runs(node, scope) for step in self._node(node, scope)
        )

    def _node(self, node: Node, scope: Scope) -> Steps:
        if isinstance(node, Map):
            return self._map(node, scope)
        touched = ends(self.functions, node, scope)
        collective = self.per_block and not scope.in_thread_block
        once = tuple(collective and end.memory not in _OWN for end, written in touched if written)
        barrier = (Barrier(),) if collective and any(end.memory not in _OWN for end, _ in touched) else ()
        inputs = tuple(self._address(end) for end, written in touched if not written)
        outputs = tuple(self._address(end) for end, written in touched if written)
        steps: Steps
        if isinstance(node, Copy):
            if not touched:
                return ()
            function = self.functions.copy(node, scope)
            steps = (CallCopy(function, inputs[0].pointer, outputs[0].pointer),)
            alone = all(once) and function.choice.implementation != "SharedMemoryCollective"
        else:
            alone = collective and all(once)
            late = (False,) * len(once) if alone else once
            steps = (RunTasklet(self.functions.tasklet(node, scope), inputs, outputs, late),)
        return (*((Once(steps),) if alone else steps), *barrier)

    def _map(self, node: Map, scope: Scope) -> Steps:
        loops, body = self.bound.ranges(node), self._body(node.body, scope.enter(node))
        if not _splits_block(node, scope):
            return (Scoped(node, sequential(loops, body)),)
        threads, rest = rectangular(loops)
        return (Scoped(node, (Spread("block_threads", tuple(threads), sequential(rest, body)), Barrier())),)


def _splits_block(node: Map, scope: Scope) -> bool:
    return node.schedule is Schedule.GPU_ThreadBlock and not scope.in_thread_block
