"""Lowering host-level nodes, with the waits that order host work against the stream.

Queued work notes the host memory that it uses, and host work asks before it touches any. The
comparison happens at call time, on addresses, so it holds through loops, run-time dispatch and
arguments that share memory, and it waits only where there is a conflict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from copyplan.graph.model import Copy, Map, Node, Schedule, Tasklet
from copyplan.graph.placement import Memory
from copyplan.graph.scopes import Scope, body_accesses, walk
from copyplan.layout import View
from copyplan.passes.checks.kernels import literal_span, whole_view
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.kernel import lower_kernel
from copyplan.passes.lower.nests import body_ends, ends, iterations, local_storage, rectangular, sequential
from copyplan.passes.lower.program import Address, CallCopy, MapKernel, Parallel, RunTasklet, Scoped
from copyplan.passes.site import End
from copyplan.passes.steps import Queued, Steps, Wait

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
        return tuple(step for node in body for step in self._node(node, scope, waited))

    def _node(self, node: Node, scope: Scope, waited: bool) -> Steps:
        if isinstance(node, Map):
            return (
                self._kernel(node, scope)
                if node.schedule is Schedule.GPU_Device
                else self._map(node, scope, waited)
            )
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
            lowering = self.functions.copy(node, scope).choice.lowering
            return (
                lowering is not None
                and lowering.method is None
                and lowering.implementation != "RuntimeDispatch"
            )
        return isinstance(node, Tasklet) or (
            isinstance(node, Map) and node.schedule is not Schedule.GPU_Device
        )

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
        if not waited and not all(self._is_host_work(*found) for found in walk(node.body, inside)):
            return (Scoped(node, sequential(loops, self.body(node.body, inside))),)
        # Nothing is queued in here, so one wait ahead of the loop serves every iteration.
        touched = list(body_ends(self.functions, node.body, inside))
        written = {end.array.name for end, writes in touched if writes}
        arrays = {end.array.name: end for end, _ in touched}
        waits = (
            ()
            if waited
            else tuple(_wait(arrays[a], whole_view(arrays[a].array), a in written) for a in sorted(arrays))
        )
        body = self.body(node.body, inside, waited=True)
        outermost = not any(
            isinstance(p, Map) and p.schedule is Schedule.CPU_Multicore for p in scope.parents
        )
        private = (
            self._private_arrays(node, touched)
            if node.schedule is Schedule.CPU_Multicore and outermost
            else None
        )
        if private is None or not loops:
            return (Scoped(node, (*waits, *sequential(loops, body))),)
        each = (*(local_storage(arrays[name].array) for name in private), *sequential(loops[1:], body))
        return (Scoped(node, (*waits, Parallel(*loops[0], iterations(rectangular(loops)[0]), each))),)

    def _private_arrays(self, node: Map, touched: Sequence[tuple[End, bool]]) -> list[str] | None:
        """The temporaries that each thread needs its own of; None if the iterations must run in turn."""
        outer = next(iter(node.ranges), None)
        contested = {
            end.array.name for end, written in touched if written and outer not in end.view.offset.symbols
        }
        for name in contested:
            uses = [written for end, written in touched if end.array.name == name]
            array = self.bound.array(name)
            span = literal_span(array)
            temporary = array.transient and uses[0] and len(uses) == self._uses[name]
            if not temporary or span is None or span[1] - span[0] > _STACK_BYTES // len(contested):
                return None
        return sorted(contested)
