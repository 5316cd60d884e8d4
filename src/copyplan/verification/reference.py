"""What a graph means, in plain NumPy: nodes in program order, and maps as loops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from copyplan.analysis.placement import Memory, place_arrays
from copyplan.graph.graph import Graph
from copyplan.model.nodes import Copy, Map, Node, Schedule, Tasklet
from copyplan.model.scopes import body_accesses, walk
from copyplan.verification.contents import Certainty, Contents
from copyplan.verification.indexing import Batch, Values, as_batch, element_offsets, iterations, subset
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
    return arguments


def run_reference(graph: Graph, values: Values, arguments: dict[str, Contents]) -> None:
    """Change `arguments` as the graph does. It must be legal at these values."""
    _Interpreter(graph, values, arguments).run(graph.body, values, in_kernel=False)


class _Interpreter:
    def __init__(self, graph: Graph, values: Values, arguments: dict[str, Contents]) -> None:
        transients = {
            name: Contents(array, values) for name, array in graph.arrays.items() if array.transient
        }
        self.arrays = arguments | transients
        self.memory = place_arrays(graph)
        self.tasklets = Tasklets(graph)
        self.forget(list(transients.values()))

    def run(self, body: Sequence[Node], values: Values, in_kernel: bool) -> None:
        for node in body:
            if isinstance(node, Copy):
                self.copy(node, values)
            elif isinstance(node, Tasklet):
                self.tasklets.run(node, self.arrays, values, 1)
            elif isinstance(node, Map):
                self.map(node, values, in_kernel)
            else:
                self.run(node.body, values, in_kernel)

    def copy(self, node: Copy, values: Values) -> None:
        """Pairing by logical index is the row-major pairing of two equal shapes."""
        order = node.reshape or "C"
        src, dst = self.arrays[node.src.array], self.arrays[node.dst.array]
        read, written = subset(src.array, node.src, values, order), subset(dst.array, node.dst, values, order)
        if written.size:
            dst.elements(written)[...] = src.elements(read).reshape(written.shape, order=order)
            if src.certainty.any() or dst.certainty.any():
                dst.certainties(written)[...] = src.certainties(read).reshape(written.shape, order=order)

    def map(self, node: Map, values: Values, in_kernel: bool) -> None:
        is_kernel = node.schedule is Schedule.GPU_Device and not in_kernel
        # These end with an iteration of the kernel, or hold a value for each thread.
        local = self.written(node, Memory.PRIVATE, Memory.SHARED) if is_kernel else []
        per_thread = self.written(node, Memory.PRIVATE) if node.schedule is Schedule.GPU_ThreadBlock else []
        if batched := as_batch(node, values):
            self.batch(node.body[0], *batched)
        else:
            for inside in iterations(node, values):
                self.forget(local)
                self.run(node.body, inside, in_kernel or is_kernel)
        self.forget(local + per_thread)

    def batch(self, node: Node, batch: Batch, count: int) -> None:
        if isinstance(node, Tasklet):
            self.tasklets.run(node, self.arrays, batch, count)
        elif isinstance(node, Copy):
            src, dst = self.arrays[node.src.array], self.arrays[node.dst.array]
            read = element_offsets(src.array, node.src, batch, count) - src.layout.span.start
            written = element_offsets(dst.array, node.dst, batch, count) - dst.layout.span.start
            dst.slots[written] = src.slots[read]
            dst.certainty[written] = src.certainty[read]

    def written(self, node: Map, *kinds: Memory) -> list[Contents]:
        names = {access.array for access, writes in body_accesses(node.body) if writes}
        return [self.arrays[name] for name in names if self.memory[name] in kinds]

    @staticmethod
    def forget(arrays: list[Contents]) -> None:
        for contents in arrays:
            contents.certainty[:] = Certainty.UNDEFINED
