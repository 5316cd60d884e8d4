"""Lowering host-level nodes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import assert_never

from copyplan.analysis.multicore import thread_private_arrays
from copyplan.ir.effects import Effect
from copyplan.ir.operands import Operand
from copyplan.ir.steps import Parallel, RunTasklet, Step, Steps
from copyplan.ir.traversal import effect
from copyplan.model.nodes import Copy, Fill, Map, Node, Region, Tasklet, Transfer
from copyplan.model.scopes import Scope, starts_kernel
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.kernel import lower_kernel
from copyplan.passes.lower.lanes import LaneLowering
from copyplan.passes.lower.nests import ends, local_storage, rectangular, scoped, sequential
from copyplan.passes.lower.tables import FEWEST_ROWS, likeness, table
from copyplan.plan import Batch
from copyplan.symbolic.ranges import iterations


class HostLowering:
    """Lowers the host-level nodes of one plan."""

    def __init__(self, functions: Functions) -> None:
        self.functions, self.bound = functions, functions.bound
        self._lanes = LaneLowering(functions.plan)
        self._batches = {node: batch for batch in functions.plan.batches for node in batch.members}

    def body(self, body: Sequence[Node], scope: Scope) -> Steps:
        """The steps of `body`."""
        running = (node for node in body if self.bound.runs(node, scope))
        return tuple(self._lanes.body(running, lambda nodes: self._in_order(nodes, scope)))

    def _in_order(self, running: Sequence[Node], scope: Scope) -> Steps:
        steps: list[Step] = []
        for shared, group in groupby(running, lambda node: self._table_of(node, scope)):
            nodes = list(group)
            if isinstance(shared, Batch):
                choices = [self.functions.plan.choice_of[copy] for copy in shared.copies]
                steps.append(table(choices, scope, "tested" if shared.tested else "batch", shared.number))
            elif shared and len(nodes) >= FEWEST_ROWS:
                choices = [self.functions.choice(node, scope) for node in nodes if isinstance(node, Transfer)]
                steps.append(
                    table(choices, scope, "in_turn" if self.functions.plan.policy == "tuned" else "calls")
                )
            else:
                steps += (step for node in nodes for step in self._node(node, scope))
        return tuple(steps)

    def _table_of(self, node: Node, scope: Scope) -> Hashable | None:
        """What a node shares with the neighbours that it can be in a table with."""
        if batch := self._batches.get(node):
            return batch
        return likeness(self.functions.choice(node, scope)) if isinstance(node, Transfer) else None

    def _node(self, node: Node, scope: Scope) -> Steps:
        if node in self.functions.plan.collapsed:
            assert isinstance(node, Map)
            (node,) = node.body
        touched = [Operand.of(*use) for use in ends(self.functions, node, scope)]
        match node:
            case Map():
                kernel = starts_kernel(node, scope)
                return scoped(
                    node, lower_kernel(self.functions, node, scope) if kernel else self._map(node, scope)
                )
            case Copy() | Fill():
                return (self.functions.call(node, scope, touched),) if touched else ()
            case Tasklet():
                inputs, outputs = (tuple(o for o in touched if o.written is side) for side in (False, True))
                return (
                    RunTasklet(self.functions.tasklet(node, scope), inputs, outputs, (False,) * len(outputs)),
                )
            case Region():
                raise TypeError("control flow is never lowered")
        assert_never(node)

    def _map(self, node: Map, scope: Scope) -> Steps:
        inside, loops = scope.enter(node), self.bound.ranges(node)
        body = self._lanes.trip(node, self.body(node.body, inside))
        private = thread_private_arrays(self.bound, node, scope) if effect(*body) in Effect.ON_HOST else None
        if private is None:
            return sequential(loops, body)
        each = (*(local_storage(self.bound.array(name)) for name in private), *sequential(loops[1:], body))
        return (Parallel(*loops[0], iterations(rectangular(loops)[0]), each),)
