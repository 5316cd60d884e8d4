"""Loading the next trip's tile while this one is used."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from copyplan.analysis.coverage import Coverage
from copyplan.analysis.dependences import ArgumentsApart
from copyplan.ir.effects import Effect
from copyplan.ir.module import EntryFunction, Module
from copyplan.ir.operands import LOCAL_MARK, Operand
from copyplan.ir.steps import Branch, CallCopy, Launch, Local, Loop, Spread, Step, Steps, Swap, branch
from copyplan.ir.traversal import children, operands, rewritten, shared_arrays, with_bodies
from copyplan.model.nodes import Map, Node, Schedule, Tasklet
from copyplan.model.scopes import Scope
from copyplan.passes.optimize.versions import all_apart
from copyplan.symbolic import Expr, ExprError, Facts, Range, symbol
from copyplan.symbolic.conditions import at_least


@dataclass(frozen=True)
class PrefetchTiles:
    """Gives a tile that a loop loads asynchronously a second buffer, which is filled a trip ahead.

    A load moves ahead of what the trip writes. Where that could matter if arguments shared memory, a
    call with such arguments runs the kernel as it was.
    """

    takes: ClassVar[type] = Module

    def apply(self, module: Module) -> Module:
        """The module with its loops pipelined."""
        if module.policy != "tuned":
            return module
        room = module.target.shared_bytes_to_spend
        return replace(module, entries=tuple(_in_entry(entry, room) for entry in module.entries))


def _in_entry(entry: EntryFunction, room: int) -> EntryFunction:
    conditions = [entry.apart]

    def pipelined(step: Step) -> Steps:
        if isinstance(step, Branch) and step.test == "arguments_apart":
            return (replace(step, then=body(step.then)),)
        if not isinstance(step, Launch):
            return (with_bodies(step, body),)
        kernel = _Kernel(step, room)
        new = kernel.pipelined()
        if new == step:
            return (step,)
        new = replace(new, name=step.name._replace(kind="pipelined"), apart=all_apart(kernel.apart))
        conditions.append(new.apart)
        return (Branch("arguments_apart", (new,), (step,)) if new.apart else new,)

    def body(steps: Steps) -> Steps:
        return tuple(new for step in steps for new in pipelined(step))

    steps = body(entry.steps)
    return replace(entry, steps=steps, apart=all_apart(conditions))


class _Kernel:
    """Pipelines the loops of one kernel, as long as shared memory lasts."""

    def __init__(self, launch: Launch, room: int) -> None:
        self.launch = launch
        self.tiles = {tile.array: tile for tile in shared_arrays(launch)}
        self.room = room - sum(tile.size for tile in self.tiles.values())
        self.spares: dict[str, str] = {}
        self.apart: list[ArgumentsApart] = []

    def pipelined(self) -> Launch:
        if not (self.tiles and self.launch.tuned) or self.launch.name.kind != "map":
            return self.launch
        body = self._body(self.launch.body, Facts(frozenset(self.launch.symbols)))
        return replace(self.launch, body=rewritten(body, self._with_spare))

    def _with_spare(self, step: Step) -> Steps:
        if not (isinstance(step, Local) and step.array in self.spares):
            return (step,)
        return tuple(
            replace(step, array=name, swapped=True) for name in (step.array, self.spares[step.array])
        )

    def _body(self, steps: Steps, facts: Facts) -> Steps:
        return tuple(new for step in steps for new in self._step(step, facts))

    def _step(self, step: Step, outside: Facts) -> Steps:
        facts = outside
        for name, values in _loops(step).items():
            facts = facts.inside(name, values)
        step = with_bodies(step, lambda body: self._body(body, facts))
        if not isinstance(step, Loop) or not step.values.step.value or outside.proves(1 - step.values.extent):
            return (step,)
        values, trip = step.values, symbol(step.variable)
        gap = (values.stop - trip - values.step) * (1 if values.step.constant > 0 else -1)
        first: list[Step] = []
        body: list[Step] = []
        for inner in step.body:
            if isinstance(inner, CallCopy) and self._claim(inner, step, facts):
                first.append(self._load(inner, step, values.start))
                body.append(Swap(inner.dst.pointer, self.spares[inner.dst.pointer]))
                body += branch(at_least(gap, 1, facts), (self._load(inner, step, trip + values.step),))
            else:
                body.append(inner)
        return (*branch(at_least(values.extent, 1, outside), tuple(first)), replace(step, body=tuple(body)))

    def _claim(self, load: CallCopy, loop: Loop, facts: Facts) -> bool:
        """Whether `load` may run a trip early. It then has a second buffer."""
        tile = self.tiles.get(load.dst.pointer)
        if Effect.DEFERRED not in load.effect or tile is None or tile.size > self.room:
            return False
        in_loop = operands(loop)
        uses = [use for use in in_loop if use.pointer == tile.array]
        everywhere = [use for step in self.launch.body for use in operands(step) if use.pointer == tile.array]
        if len(uses) < len(everywhere) or sum(use.written for use in uses) > 1:
            return False
        source, written = load.src.end.array, {use.pointer: use.end.array for use in in_loop if use.written}
        if source.name in written or not _reads_only_this_trip(load, loop, facts):
            return False
        arguments = sorted(name for name, array in written.items() if not array.transient)
        if arguments and not source.transient:
            self.apart.append(ArgumentsApart(tuple(arguments), (source.name,)))
        self.room -= tile.size
        self.spares[tile.array] = f"{LOCAL_MARK}next{len(self.spares)}"
        return True

    def _load(self, load: CallCopy, loop: Loop, trip: Expr) -> CallCopy:
        """`load` for another trip, into the spare buffer."""
        values = {loop.variable: trip}

        def moved(operand: Operand, pointer: str) -> Operand:
            end = operand.end._replace(
                access=operand.end.access.subs(values), view=operand.end.view.subs(values)
            )
            return operand._replace(pointer=pointer, end=end)

        src, dst = moved(load.src, load.src.pointer), moved(load.dst, self.spares[load.dst.pointer])
        return replace(load, src=src, dst=dst, values=tuple(values.items()))


def _loops(step: Step) -> dict[str, Range]:
    if isinstance(step, Spread):
        return dict(step.loops)
    return {step.variable: step.values} if isinstance(step, Loop) else {}


def _reads_only_this_trip(load: CallCopy, loop: Loop, facts: Facts) -> bool:
    """Whether no read of the tile can want what an earlier trip left in it."""
    tile = load.dst.end.array

    def nodes(steps: Steps) -> Iterator[Node]:
        for step in steps:
            if children(step):
                yield Map("", Schedule.Sequential, _loops(step), tuple(nodes(children(step))))
                continue
            for use in (use for use in operands(step) if use.pointer == tile.name):
                port = {"element": use.end.access}
                yield Tasklet("", {}, port, "") if use.written else Tasklet("", port, {}, "")

    try:
        return not any(Coverage(tile, facts).exposed(tuple(nodes(loop.body)), Scope()))
    except ExprError:
        return False
