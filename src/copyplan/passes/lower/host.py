"""Lowering host-level nodes, with the waits that order host work against the stream.

Queued work notes the host memory that it uses, and host work asks before it touches any. The
comparison happens at call time, on addresses, so it holds through loops, run-time dispatch and
arguments that share memory, and it waits only where there is a conflict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from copyplan.analysis.coverage import self_contained, separated_by
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import End
from copyplan.checks.kernels import literal_span, whole_view
from copyplan.ir.module import Address, CallCopy, MapKernel, Parallel, RunTasklet, Scoped
from copyplan.ir.steps import Queued, Steps, Wait
from copyplan.layout import View
from copyplan.model.nodes import Access, Copy, Map, Node, Schedule
from copyplan.model.scopes import Scope, body_accesses, starts_kernel, walk
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.kernel import lower_kernel
from copyplan.passes.lower.nests import body_ends, ends, local_storage, rectangular, sequential
from copyplan.symbolic import Range
from copyplan.symbolic.ranges import iterations

_STACK_BYTES = 64 * 1024


def _wait(end: End, view: View, written: bool) -> Wait:
    return Wait(end.array.name, view, written, not end.array.transient)


class HostLowering:
    """Lowers the host-level nodes of one plan, and collects its kernels."""

    def __init__(self, functions: Functions) -> None:
        self.functions, self.bound = functions, functions.bound
        self.kernels: list[MapKernel] = []
        self._uses = Counter(access.array for access, _ in body_accesses(self.bound.graph.body))

    def body(self, body: Sequence[Node], scope: Scope, *, waited: bool = False) -> Steps:
        """The steps of `body`. With `waited`, an enclosing map has done the waiting."""
        return tuple(
            step for node in body if self.bound.runs(node, scope) for step in self._node(node, scope, waited)
        )

    def _node(self, node: Node, scope: Scope, waited: bool) -> Steps:
        if isinstance(node, Map):
            return self._kernel(node, scope) if starts_kernel(node, scope) else self._map(node, scope, waited)
        touched = ends(self.functions, node, scope)
        asks = not waited and self._is_host_work(node, scope)
        waits = tuple(_wait(end, end.view, written) for end, written in touched if asks)
        if isinstance(node, Copy):
            return (
                (*waits, CallCopy(self.functions.copy(node, scope), node.src.array, node.dst.array))
                if touched
                else ()
            )
        inputs, outputs = (
            tuple(Address(end.array.name, end.view.offset) for end, written in touched if written is side)
            for side in (False, True)
        )
        return (
            *waits,
            RunTasklet(self.functions.tasklet(node, scope), inputs, outputs, (False,) * len(outputs)),
        )

    def _is_host_work(self, node: Node, scope: Scope) -> bool:
        """Whether the node queues nothing on the stream."""
        if isinstance(node, Copy):
            return self.functions.copy(node, scope).choice.calls == 0
        return not starts_kernel(node, scope)

    def _kernel(self, node: Map, scope: Scope) -> Steps:
        kernel = lower_kernel(self.functions, node, scope)
        self.kernels.append(kernel)
        by_value = (_wait(end, end.view, False) for _, end in kernel.values)
        pinned = (
            Queued(a.array.name, whole_view(a.array), a.written)
            for a in kernel.arrays
            if a.memory is Memory.PINNED
        )
        return (Scoped(node, (*by_value, *pinned, kernel)),)

    def _map(self, node: Map, scope: Scope, waited: bool) -> Steps:
        inside, loops = scope.enter(node), self.bound.ranges(node)
        if not waited and not all(self._is_host_work(*found) for found in self.bound.live(node.body, inside)):
            return (Scoped(node, sequential(loops, self.body(node.body, inside))),)
        # Nothing is queued in here, so one wait ahead of the loop serves every iteration.
        touched = list(body_ends(self.functions, node.body, inside))
        written = {end.array.name for end, writes in touched if writes}
        arrays = {end.array.name: end for end, _ in touched}
        asked = [] if waited else [arrays[name] for name in sorted(arrays)]
        waits = tuple(_wait(end, whole_view(end.array), end.array.name in written) for end in asked)
        body = self.body(node.body, inside, waited=True)
        private = self._private_arrays(node, touched) if _takes_threads(node, scope) else None
        if private is None:
            return (Scoped(node, (*waits, *sequential(loops, body))),)
        each = (*(local_storage(arrays[name].array) for name in private), *sequential(loops[1:], body))
        return (Scoped(node, (*waits, Parallel(*loops[0], iterations(rectangular(loops)[0]), each))),)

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
