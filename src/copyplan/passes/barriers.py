"""Ordering the threads of a block.

In a kernel with a block for each iteration, all threads reach the steps outside the thread-block maps
together. Under `rules`, each such step that touches shared or global memory is followed by a barrier,
and so is each thread-block map. Under `tuned`, a barrier stands only before a step that conflicts with
something since the last one, and deferred loads are awaited there too. A kernel whose tasklets
cooperate by themselves keeps the barriers of `rules`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, TypeAlias

from copyplan.ir.effects import Effect
from copyplan.ir.hazards import Touch, touches
from copyplan.ir.module import CopyFunction, Module
from copyplan.ir.steps import (
    AwaitLoads,
    Barrier,
    Branch,
    Launch,
    Loop,
    Once,
    Scoped,
    Spread,
    Step,
    Steps,
    Swap,
)
from copyplan.ir.traversal import children, effect, flattened, operands, rewritten, with_bodies
from copyplan.symbolic import Facts


@dataclass(frozen=True)
class PlaceBarriers:
    """Separates the steps in which a block's threads may touch what others did."""

    takes: ClassVar[type] = Module

    def apply(self, module: Module) -> Module:
        """The module with all its barriers placed anew."""
        if module.separate_copies:
            module = replace(module, copies=tuple(map(_enclosed, module.copies)))

        def in_kernel(step: Step) -> Steps:
            if not (isinstance(step, Launch) and step.per_block):
                return (step,)
            body = _without_barriers(step.body)
            return (replace(step, body=_Placer(step).kernel(body) if step.tuned else _separated(body)),)

        return module.with_entry_steps(lambda steps: rewritten(steps, in_kernel))


def _without_barriers(steps: Steps) -> Steps:
    return rewritten(steps, lambda step: () if isinstance(step, Barrier | AwaitLoads) else (step,))


def _enclosed(function: CopyFunction) -> CopyFunction:
    """What another compiler's kernel does around the call is not known."""
    if Effect.COLLECTIVE not in effect(*function.steps):
        return function
    return replace(
        function, steps=(Barrier(), *_without_barriers(function.steps), *_awaited(*function.steps), Barrier())
    )


def _awaited(*steps: Step) -> Steps:
    return (AwaitLoads(),) if Effect.DEFERRED in effect(*steps) else ()


def _separated(steps: Steps) -> Steps:
    return tuple(new for step in steps for new in _with_barrier(step))


def _with_barrier(step: Step) -> Iterator[Step]:
    splits_block = isinstance(step, Spread) and step.over == "block_threads"
    if children(step) and not (splits_block or isinstance(step, Once)):
        yield with_bodies(step, _separated)
        return
    yield step
    yield from _awaited(step)
    if splits_block or not all(operand.is_threads_own for operand in operands(step)):
        yield Barrier()


_Open: TypeAlias = frozenset[Touch]
"""What threads may have touched since the last barrier, and the loads that nobody has awaited."""


class _Placed(NamedTuple):
    steps: Steps
    after: _Open

    def count_of(self, kind: type) -> int:
        return sum(isinstance(step, kind) for step in flattened(self.steps))


def _loads(touched: _Open) -> _Open:
    return frozenset(touch for touch in touched if touch.deferred)


def _barrier(before: _Open, *, awaits: bool) -> _Placed:
    return (
        _Placed((AwaitLoads(), Barrier()), frozenset()) if awaits else _Placed((Barrier(),), _loads(before))
    )


class _Placer:
    """Follows the steps of one kernel."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._known: dict[tuple[int, _Open], _Placed] = {}

    def kernel(self, body: Steps) -> Steps:
        steps, left = self.body(body, frozenset(), Facts(frozenset(self._launch.symbols)))
        return (*steps, AwaitLoads()) if _loads(left) else steps

    def body(self, steps: Steps, before: _Open, facts: Facts) -> _Placed:
        placed: list[Step] = []
        for step in steps:
            # Loops go through their bodies several times, and nested ones would multiply that.
            if (key := (id(step), before)) not in self._known:
                self._known[key] = self._step(step, before, facts)
            new, before = self._known[key]
            placed += new
        return _Placed(tuple(placed), before)

    def _step(self, step: Step, before: _Open, facts: Facts) -> _Placed:
        match step:
            case Swap(one, other):
                names = {one: other, other: one}
                return _Placed(
                    (step,), frozenset(t._replace(array=names.get(t.array, t.array)) for t in before)
                )
            case Scoped():
                body, after = self.body(step.body, before, facts)
                return _Placed((replace(step, body=body),), after)
            case Spread("grid_blocks"):
                return self._grid(step, before, facts)
            case Loop() | Branch():
                return self._hoisted(step, before, facts)
        own = touches(step, facts)
        met = frozenset(
            old for old in before if any(old.conflicts(new, facts, self._launch.apart) for new in own)
        )
        if not met:
            return _Placed((step,), before | own)
        # A later wait would wait for this step's loads too.
        barrier, left = _barrier(before, awaits=bool(_loads(before if _loads(own) else met)))
        return _Placed((*barrier, step), left | own)

    def _hoisted(self, step: Loop | Branch, before: _Open, facts: Facts) -> _Placed:
        """A barrier that only what came earlier calls for stands ahead of the loop or branch."""

        def placed(start: _Open) -> _Placed:
            return (
                self._loop(step, start, facts) if isinstance(step, Loop) else self._branch(step, start, facts)
            )

        inside, alone = placed(before), placed(frozenset())
        if inside.count_of(Barrier) <= alone.count_of(Barrier):
            return inside
        barrier, left = _barrier(before, awaits=inside.count_of(AwaitLoads) > alone.count_of(AwaitLoads))
        steps, after = placed(left)
        return _Placed((*barrier, *steps), after)

    def _branch(self, branch: Branch, before: _Open, facts: Facts) -> _Placed:
        then, otherwise = (self.body(arm, before, facts) for arm in (branch.then, branch.otherwise))
        return _Placed(
            (replace(branch, then=then.steps, otherwise=otherwise.steps),), then.after | otherwise.after
        )

    def _loop(self, loop: Loop, before: _Open, facts: Facts) -> _Placed:
        head, inside = before, facts.inside(loop.variable, loop.values)
        while True:
            body, end = self.body(loop.body, head, inside)
            carried = frozenset(touch.trips_ago(loop) for touch in end if loop.values.extent != 1)
            if carried <= head:
                break
            head |= carried
        skipped = frozenset() if facts.proves(loop.values.extent - 1) else before
        return _Placed((replace(loop, body=body),), skipped | {touch.after(loop) for touch in end})

    def _grid(self, grid: Spread, head: _Open, facts: Facts) -> _Placed:
        """The iterations of a kernel meet only in the shared memory of a block that runs several."""
        for name, values in grid.loops:
            facts = facts.inside(name, values)
        names = frozenset(name for name, _ in grid.loops)
        while True:
            body, end = self.body(grid.body, head, facts)
            carried = frozenset(touch.without(names) for touch in end if touch.shared and not grid.workers)
            if carried <= head:
                return _Placed((replace(grid, body=body),), end)
            head |= carried
