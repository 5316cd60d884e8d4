"""What a graph means, in plain NumPy: nodes in program order, and maps as loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np

from copyplan.analysis.placement import Memory, place_arrays
from copyplan.diagnostics import quoted
from copyplan.graph.graph import Graph
from copyplan.model.nodes import Access, Copy, Fill, Map, Node, Schedule, Tasklet, Transfer
from copyplan.model.scopes import Scope, body_accesses, starts_kernel, walk
from copyplan.model.values import value_bytes
from copyplan.runtime.conversion import converted
from copyplan.verification.contents import Certainty, Contents, NDArray
from copyplan.verification.index_arrays import choose_indices
from copyplan.verification.indexing import Batch, Values, as_batch, element_offsets, iterations, steps, subset
from copyplan.verification.legality import BadIndicesError, paired_shapes
from copyplan.verification.tasklets import Tasklets


def random_arguments(graph: Graph, values: Values, random: np.random.Generator) -> dict[str, Contents]:
    """Random contents for each argument. Data that can reach a tasklet is numbers, and the rest is noise."""
    nodes = [node for node, _ in walk(graph.body)]
    numeric = {access.array for node in nodes if isinstance(node, Tasklet) for access in node.inputs.values()}
    while feeding := {n.src.array for n in nodes if isinstance(n, Copy) and n.dst.array in numeric} - numeric:
        numeric |= feeding
    arguments = {name: Contents(array, values) for name, array in graph.arrays.items() if not array.transient}
    for name in sorted(arguments):
        arguments[name].randomize(random, name in numeric)
    choose_indices(graph, values, arguments, random)
    return arguments


def run_reference(graph: Graph, values: Values, arguments: dict[str, Contents]) -> None:
    """Change `arguments` as the graph does. It must be legal at these values."""
    _Interpreter(graph, values, arguments).run(graph.body, values, Scope())


class _PerThread:
    """A private array as each thread of a block has it, since a thread-block map wrote it."""

    def __init__(self, contents: Contents) -> None:
        self.contents, common = contents, (contents.data.copy(), contents.certainty.copy())
        self.versions: dict[int, tuple[NDArray, NDArray]] = defaultdict(lambda: common)

    def enter(self, thread: int) -> None:
        self.contents.data[:], self.contents.certainty[:] = self.versions[thread]

    def leave(self, thread: int) -> None:
        self.versions[thread] = self.contents.data.copy(), self.contents.certainty.copy()


def _splits_block(node: Node, scope: Scope) -> bool:
    return isinstance(node, Map) and node.schedule is Schedule.GPU_ThreadBlock and not scope.in_thread_block


class _Interpreter:
    def __init__(self, graph: Graph, values: Values, arguments: dict[str, Contents]) -> None:
        transients = {
            name: Contents(array, values) for name, array in graph.arrays.items() if array.transient
        }
        self.arrays = arguments | transients
        self.memory = place_arrays(graph)
        self.tasklets = Tasklets(graph)
        self.forget(list(transients.values()))
        self.diverged: dict[Contents, _PerThread] = {}

    def run(self, body: Sequence[Node], values: Values, scope: Scope) -> None:
        for node in body:
            if self.diverged and not any(_splits_block(*each) for each in walk([node], scope)):
                for contents in self.written(node, Memory.PRIVATE):
                    self.diverged.pop(contents, None)
            if isinstance(node, Copy):
                self.copy(node, values)
            elif isinstance(node, Fill):
                self.fill(node, values)
            elif isinstance(node, Tasklet):
                self.tasklets.run(node, self.arrays, values, 1)
            elif isinstance(node, Map):
                self.map(node, values, scope)
            else:
                self.run(node.body, values, scope)

    def copy(self, node: Copy, values: Values) -> None:
        """Pairing by logical index is the row-major pairing of two equal shapes."""
        if node.axes or node.convert or node.src.indices or node.dst.indices:
            self.copy_slots(node, values)
            return
        order = node.reshape or "C"
        src, dst = self.arrays[node.src.array], self.arrays[node.dst.array]
        read, written = subset(src.array, node.src, values, order), subset(dst.array, node.dst, values, order)
        if written.size:
            dst.elements(written)[...] = src.elements(read).reshape(written.shape, order=order)
            if src.certainty.any() or dst.certainty.any():
                dst.certainties(written)[...] = src.certainties(read).reshape(written.shape, order=order)

    def copy_slots(self, node: Copy, values: Values) -> None:
        """Any copy, by listing the slot of every element."""
        if not prod(paired_shapes(node, values)[1]):
            return
        src, dst, order = self.arrays[node.src.array], self.arrays[node.dst.array], node.reshape or "C"
        read = (
            self.slots(node, node.src, values)
            .transpose(node.axes or range(len(node.src.ranges)))
            .ravel(order)
        )
        written = self.slots(node, node.dst, values).ravel(order)
        if src is dst and np.isin(read, written).any():
            raise BadIndicesError("overlap", f"{quoted(node.name)} reads an element that it writes")
        data, certainty = src.slots[read], src.certainty[read]
        if src.array.dtype != dst.array.dtype:
            data = converted(data, src.array.dtype, dst.array.dtype).view(np.uint8)
            if "float" in dst.array.dtype.name or dst.array.dtype.is_complex:
                certainty = np.maximum(certainty, Certainty.COMPUTED)
        dst.slots[written], dst.certainty[written] = data, certainty

    def fill(self, node: Fill, values: Values) -> None:
        if prod(paired_shapes(node, values)[1]):
            dst, written = self.arrays[node.dst.array], self.slots(node, node.dst, values).ravel()
            element = value_bytes(node.value, dst.array.dtype)
            assert element is not None
            dst.slots[written], dst.certainty[written] = np.frombuffer(element, np.uint8), Certainty.EXACT

    def slots(self, node: Transfer, access: Access, values: Values) -> NDArray:
        """The slots of an end's elements, with an axis for each of the array's."""
        layout = self.arrays[access.array].layout
        slots = np.array(-layout.span.start)
        for axis, (part, stride) in enumerate(zip(access.ranges, layout.strides, strict=True)):
            starts = steps(part, values)
            taken = np.add.outer(
                np.arange(starts.start, starts.stop, starts.step), range(part.tile.evaluate(values))
            )
            if access.indices and access.indices.axis == axis:
                taken = self.indices(node, access.indices.entries, values, len(starts), access is node.dst)
            slots = np.add.outer(slots, taken.ravel() * stride)
        return slots

    def indices(self, node: Transfer, entries: Access, values: Values, extent: int, written: bool) -> NDArray:
        holder, at = self.arrays[entries.array], self.slots(node, entries, values).ravel()
        indices: NDArray = holder.slots[at].view(holder.array.dtype.name).astype(np.int64).ravel()
        if (
            holder.certainty[at] >= Certainty.APPROXIMATE
        ).any() or not 0 <= indices.min() <= indices.max() < extent:
            raise BadIndicesError("out-of-bounds", f"{quoted(node.name)} may get an index outside its axis")
        if written and len(np.unique(indices)) < len(indices):
            raise BadIndicesError("overlap", f"{quoted(node.name)} writes an index twice")
        return indices

    def map(self, node: Map, values: Values, scope: Scope) -> None:
        if _splits_block(node, scope) and (self.diverged or self.written(node, Memory.PRIVATE)):
            self.threads(node, values, scope.enter(node))
            return
        # These end with an iteration of the kernel.
        local = self.written(node, Memory.PRIVATE, Memory.SHARED) if starts_kernel(node, scope) else []
        if batched := as_batch(node, values):
            self.batch(node.body[0], *batched)
            self.forget(local)
            return
        inner = scope.enter(node)
        for inside in iterations(node, values):
            self.run(node.body, inside, inner)
            if local:
                self.forget(local)
                self.diverged = {}

    def threads(self, node: Map, values: Values, inner: Scope) -> None:
        """Iteration n is thread n. Outside such maps, an array that differs between threads is undefined."""
        written = {contents: _PerThread(contents) for contents in self.written(node, Memory.PRIVATE)}
        own, self.diverged = written | self.diverged, {}
        for thread, inside in enumerate(iterations(node, values)):
            for each in own.values():
                each.enter(thread)
            self.run(node.body, inside, inner)
            for contents in written:
                own[contents].leave(thread)
        self.forget(list(own))
        self.diverged = own

    def batch(self, node: Node, batch: Batch, count: int) -> None:
        if isinstance(node, Tasklet):
            self.tasklets.run(node, self.arrays, batch, count)
        elif isinstance(node, Copy):
            src, dst = self.arrays[node.src.array], self.arrays[node.dst.array]
            read = element_offsets(src.array, node.src, batch, count) - src.layout.span.start
            written = element_offsets(dst.array, node.dst, batch, count) - dst.layout.span.start
            dst.slots[written] = src.slots[read]
            dst.certainty[written] = src.certainty[read]

    def written(self, node: Node, *kinds: Memory) -> list[Contents]:
        names = {access.array for access, writes in body_accesses([node]) if writes}
        return [self.arrays[name] for name in names if self.memory[name] in kinds]

    @staticmethod
    def forget(arrays: list[Contents]) -> None:
        for contents in arrays:
            contents.certainty[:] = Certainty.UNDEFINED
