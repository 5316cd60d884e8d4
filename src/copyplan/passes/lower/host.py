"""Lowering host-level nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import assert_never

from copyplan.analysis.coverage import self_contained, separated_by
from copyplan.analysis.site import End
from copyplan.checks.kernels import literal_span
from copyplan.ir.effects import Effect
from copyplan.ir.operands import Operand
from copyplan.ir.steps import Parallel, RunTasklet, Steps
from copyplan.ir.traversal import effect
from copyplan.model.nodes import Access, Copy, Map, Node, Region, Schedule, Tasklet
from copyplan.model.scopes import Scope, body_accesses, starts_kernel, walk
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.kernel import lower_kernel
from copyplan.passes.lower.nests import body_ends, ends, local_storage, rectangular, scoped, sequential
from copyplan.symbolic import Range
from copyplan.symbolic.ranges import iterations

_STACK_BYTES = 64 * 1024


class HostLowering:
    """Lowers the host-level nodes of one plan."""

    def __init__(self, functions: Functions) -> None:
        self.functions, self.bound = functions, functions.bound
        self._uses = Counter(access.array for access, _ in body_accesses(self.bound.graph.body))

    def body(self, body: Sequence[Node], scope: Scope) -> Steps:
        """The steps of `body`."""
        return tuple(
            step for node in body if self.bound.runs(node, scope) for step in self._node(node, scope)
        )

    def _node(self, node: Node, scope: Scope) -> Steps:
        touched = [Operand.of(*use) for use in ends(self.functions, node, scope)]
        match node:
            case Map():
                kernel = starts_kernel(node, scope)
                return scoped(
                    node, (lower_kernel(self.functions, node, scope),) if kernel else self._map(node, scope)
                )
            case Copy():
                return (self.functions.call(node, scope, *touched),) if touched else ()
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
        body = self.body(node.body, inside)
        if not _takes_threads(node, scope) or effect(*body) not in Effect.ON_HOST:
            return sequential(loops, body)
        private = self._private_arrays(node, list(body_ends(self.functions, node.body, inside)))
        if private is None:
            return sequential(loops, body)
        each = (*(local_storage(self.bound.array(name)) for name in private), *sequential(loops[1:], body))
        return (Parallel(*loops[0], iterations(rectangular(loops)[0]), each),)

    def _private_arrays(self, node: Map, touched: Sequence[tuple[End, bool]]) -> list[str] | None:
        """The temporaries that each thread needs its own of; None if the iterations must run in turn."""
        loops = self.bound.ranges(node)
        private, stack = [], 0
        for name in sorted({end.array.name for end, written in touched if written}):
            array = self.bound.array(name)
            uses = [(end, written) for end, written in touched if end.array.name == name]
            if not array.transient:
                # The map promises independent iterations, unless plainly all of them write one place.
                if all(loops[0][0] in end.view.offset.symbols for end, written in uses if written):
                    continue
                return None
            if _partitioned(loops[0], [end.access for end, _ in uses], node):
                continue
            span = literal_span(array)
            if (
                span is None
                or len(uses) < self._uses[name]
                or not self_contained(self.bound.graph.arrays[name], node)
            ):
                return None
            private.append(name)
            stack += span[1] - span[0]
        return private if stack <= _STACK_BYTES else None


def _takes_threads(node: Map, scope: Scope) -> bool:
    multicore = [
        m for m in (*scope.parents, node) if isinstance(m, Map) and m.schedule is Schedule.CPU_Multicore
    ]
    return bool(node.ranges and multicore) and multicore[0] is node


def _partitioned(loop: tuple[str, Range], uses: Sequence[Access], node: Map) -> bool:
    """Whether, along one axis, each value of the outer parameter has indices to itself."""
    inner = {name for found, _ in walk([node]) if isinstance(found, Map) for name in found.ranges} - {loop[0]}
    return any(
        len(set(axes)) == 1 and inner.isdisjoint(axes[0].symbols) and separated_by(*loop, axes[0])
        for axes in zip(*(use.ranges for use in uses), strict=True)
    )
