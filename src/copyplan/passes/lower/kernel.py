"""Lowering a `GPU_Device` map to a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from copyplan.analysis.cooperation import cooperates
from copyplan.analysis.placement import Memory
from copyplan.checks.kernels import carries_registers
from copyplan.implementations.record import OwnKernel
from copyplan.implementations.tiles import VECTOR_COPY
from copyplan.ir.effects import Effect
from copyplan.ir.operands import LOCAL_MARK, Operand
from copyplan.ir.steps import KernelName, Launch, Once, RunTasklet, Spread, Steps, branch
from copyplan.model.nodes import Access, Copy, Fill, Map, Node, Region, Schedule, Tasklet, Transfer
from copyplan.model.scopes import Scope
from copyplan.passes.lower.blocks import (
    Work,
    fitted_blocks,
    fitted_threads,
    in_memory_order,
    resident_blocks,
    usual_threads,
    with_workers,
)
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.nests import body_ends, ends, local_storage, rectangular, scoped, sequential
from copyplan.symbolic import ExprError
from copyplan.symbolic.conditions import Condition, any_of, at_least
from copyplan.symbolic.ranges import Loops, iterations

_WORTH_A_BLOCK = 512


def lower_kernel(functions: Functions, node: Map, scope: Scope) -> Steps:
    """The launch of a `GPU_Device` map at host level; two, if its symbols decide how threads share it."""
    long = _copies_are_long(functions, node, scope)

    def launch(*, per_block: bool) -> Steps:
        return (functions.kernel(node, _KernelLowering(functions, node, scope, per_block=per_block).run()),)

    usual = () if long is True else launch(per_block=False)
    return branch(long, () if long is False else launch(per_block=True), usual)


def _copies_are_long(functions: Functions, kernel: Map, scope: Scope) -> Condition:
    """Whether a kernel only copies within global memory, and so much at a time that a block should."""
    bound, tests = functions.bound, []
    for node, inner in bound.live(kernel.body, scope.enter(kernel)):
        if isinstance(node, Map) and not _splits_block(node, inner):
            continue
        choice = functions.choice(node, inner) if isinstance(node, Copy) else None
        if not (choice and choice.lowering and choice.lowering.record is VECTOR_COPY):
            return False
        site = choice.site
        if functions.plan.policy != "tuned" or not site.src.memory is site.dst.memory is Memory.GLOBAL:
            return False
        try:
            size = site.layout.runs * site.layout.run
            for name, values in reversed(site.place.loops[len(scope.loops) :]):
                size = size.subs({name: values.start})
        except ExprError:
            return False
        tests.append(at_least(size, _WORTH_A_BLOCK, bound.place(scope).facts))
    return any_of(tests)


class _KernelLowering:
    def __init__(self, functions: Functions, node: Map, scope: Scope, *, per_block: bool) -> None:
        self.functions, self.bound, self.node, self.outside = functions, functions.bound, node, scope
        self.inside = scope.enter(node)
        self.touched = list(body_ends(functions, node.body, self.inside))
        self.arrays = {
            end.array.name: end for end, _ in sorted(self.touched, key=lambda use: use[0].array.name)
        }
        self.values: dict[tuple[str, object], Operand] = {}
        self.block_maps = [
            m
            for m, at in self.bound.live(node.body, self.inside)
            if isinstance(m, Map) and _splits_block(m, at)
        ]
        self.per_block = (
            per_block
            or bool(self.block_maps)
            or any(end.memory is Memory.SHARED for end in self.arrays.values())
        )
        self.tuned = functions.plan.policy == "tuned" and not cooperates(node)
        self.keeps_registers = carries_registers(self.bound, node)
        every, written = [end for end, _ in self.touched], [end for end, writes in self.touched if writes]
        self.work = work = Work(self.bound, node, self.block_maps, every, written, self.keeps_registers)
        self.threads = fitted_threads(work) if self.tuned and self.per_block else usual_threads(work)

    def run(self) -> Launch:
        grid, rest = self._dealt(self.node)
        body = (*self._locals(Memory.PRIVATE), *self._body(self.node.body, self.inside))
        spread = Spread(
            "grid_blocks" if self.per_block else "grid_threads", tuple(grid), sequential(rest, body)
        )
        items = iterations(grid)
        if self.tuned and self.per_block:
            spread, blocks = in_memory_order(self.work, spread), fitted_blocks(self.work, grid)
            spread, items = with_workers(spread, self.threads) if blocks == items else spread, blocks
        written = {end.array.name for end in self.work.written}
        arrays = tuple(
            Operand.of(self.bound.end(Access.whole(self.bound.graph.arrays[name])), name in written)
            for name, end in self.arrays.items()
            if end.memory in (Memory.GLOBAL, Memory.PINNED)
        )
        return Launch(
            KernelName("map", ""),
            arrays,
            tuple(self.values.values()),
            self._symbols(),
            items,
            self.threads,
            self.per_block,
            (*self._locals(Memory.SHARED), spread),
            resident=resident_blocks(self.work, self.threads) if self.tuned else None,
            tuned=self.tuned,
        )

    def _dealt(self, node: Map) -> tuple[Loops, Loops]:
        """The parameters of a parallel map that are dealt out, and those that run in turn."""
        loops = self.bound.ranges(node)
        return ((), loops) if id(node) in self.bound.memory.in_turn else rectangular(loops)

    def _locals(self, memory: Memory) -> Steps:
        found = (end.array for end in self.arrays.values() if end.memory is memory)
        return tuple(local_storage(array, shared=memory is Memory.SHARED) for array in found)

    def _symbols(self) -> tuple[str, ...]:
        names = {name for end, _ in self.touched for name in end.parameters}
        own: set[str] = set()
        for node, scope in self.bound.live([self.node], self.outside):
            if isinstance(node, Map):
                own.update(node.ranges)
                names.update(*(values.symbols for _, values in self.bound.ranges(node)))
            elif isinstance(node, Tasklet):
                names.update(*(value.symbols for _, value in self.functions.tasklet(node, scope).symbols))
        return tuple(sorted(names - own))

    def _operands(self, node: Node, scope: Scope) -> list[Operand]:
        found = []
        for end, written in ends(self.functions, node, scope):
            operand = Operand.of(end, written)
            if end.memory is Memory.PAGEABLE:
                by_value = operand._replace(pointer=f"{LOCAL_MARK}value{len(self.values)}")
                operand = self.values.setdefault((end.array.name, end.view.offset), by_value)
            found.append(operand)
        return found

    def _body(self, body: Sequence[Node], scope: Scope) -> Steps:
        return tuple(
            step for node in body if self.bound.runs(node, scope) for step in self._node(node, scope)
        )

    def _node(self, node: Node, scope: Scope) -> Steps:
        match node:
            case Map():
                return self._map(node, scope)
            case Copy() | Fill():
                return self._copy(node, scope)
            case Tasklet():
                return self._tasklet(node, scope)
            case Region():
                raise TypeError("control flow is never lowered")
        assert_never(node)

    def _written_once(self, output: Operand, scope: Scope) -> bool:
        """Whether every thread of a block would write the same elements."""
        return self.per_block and not scope.in_thread_block and not output.is_threads_own

    def _copy(self, node: Transfer, scope: Scope) -> Steps:
        if not (touched := self._operands(node, scope)):
            return ()
        call = self.functions.call(node, scope, touched, OwnKernel(self.threads, self.per_block))
        alone = self._written_once(call.dst, scope) and Effect.COLLECTIVE not in call.effect
        return (Once((call,)) if alone else call,)

    def _tasklet(self, node: Tasklet, scope: Scope) -> Steps:
        touched = self._operands(node, scope)
        inputs, outputs = (tuple(each for each in touched if each.written is side) for side in (False, True))
        once = tuple(self._written_once(output, scope) for output in outputs)
        alone = self.per_block and not scope.in_thread_block and all(once)
        run = RunTasklet(
            self.functions.tasklet(node, scope), inputs, outputs, (False,) * len(once) if alone else once
        )
        return (Once((run,)) if alone else run,)

    def _map(self, node: Map, scope: Scope) -> Steps:
        body = self._body(node.body, scope.enter(node))
        if not _splits_block(node, scope):
            return scoped(node, sequential(self.bound.ranges(node), body))
        threads, rest = self._dealt(node)
        spread = Spread("block_threads", tuple(threads), sequential(rest, body))
        if self.tuned:
            facts = None if self.keeps_registers else self.bound.place(scope).facts
            spread = with_workers(spread, self.threads, facts)
        return scoped(node, (spread,))


def _splits_block(node: Map, scope: Scope) -> bool:
    return node.schedule is Schedule.GPU_ThreadBlock and not scope.in_thread_block
