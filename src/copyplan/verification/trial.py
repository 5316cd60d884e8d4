"""One call of generated code beside the reference."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from copyplan.diagnostics import CopyPlanError
from copyplan.graph.graph import Graph
from copyplan.graph.versions import node_feature
from copyplan.ir.signature import EntryPoint
from copyplan.model.nodes import Tasklet
from copyplan.model.scopes import accesses, walk
from copyplan.runtime.sim import SimulatorError
from copyplan.verification.buffers import place
from copyplan.verification.contents import Certainty
from copyplan.verification.indexing import Values, whole
from copyplan.verification.legality import BadIndicesError, IllegalError, active_nodes
from copyplan.verification.reference import random_arguments, run_reference

_SHIFTS = (1, 2, 3, 4, 8, 12, 16, 24)


def _require_memory(graph: Graph, values: Values) -> None:
    """Refuse now what would get the process killed later. Each array exists about three times."""
    spans = ((whole(array, values).span, array.dtype.itemsize) for array in graph.arrays.values())
    needed = 3 * sum((span.stop - span.start) * itemsize for span, itemsize in spans)
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise MemoryError(f"verifying needs {needed >> 20:,} MiB of memory, and there are {present >> 20:,}")


class Trial:
    """Random arguments in a target's memory, and what `reference` makes of them.

    With `misaligned`, each array starts at a random offset: any number of bytes, or of elements
    for one that a tasklet or a kernel of the graph uses.

    Attributes:
        arguments: What to call the entry point with.
        expected: Each array after the call. An illegal call changes nothing.
        illegal: Why the call must be refused, if it must.
        active: The `id` of each copy and tasklet of `reference` that does anything.
        blind: Whether the call has results, but none that can be compared.
    """

    def __init__(
        self,
        entry: EntryPoint,
        reference: Graph,
        values: Values,
        target: str,
        seed: int = 0,
        misaligned: bool = False,
    ) -> None:
        _require_memory(reference, values)
        random = np.random.default_rng([seed, misaligned])
        self.expected = random_arguments(reference, values, random)
        typed = {
            access.array
            for node, scope in walk(entry.body)
            if scope.kernel or isinstance(node, Tasklet) or node_feature(node)
            for access, _ in accesses(node)
        }
        self._buffers = {}
        for parameter in entry.arrays:
            array = parameter.array
            shift = int(random.choice(_SHIFTS)) * (array.dtype.alignment if array.name in typed else 1)
            self._buffers[array.name] = place(
                self.expected[array.name], parameter.memory, target, shift * misaligned
            )
        self.arguments: dict[str, Any] = {name: buffer.argument for name, buffer in self._buffers.items()}
        self.arguments.update({name: values[name] for name in entry.symbols})
        self.illegal: IllegalError | None = None
        self.active: set[int] = set()
        try:
            self.active = active_nodes(reference, values)
        except IllegalError as error:
            self.illegal = error
        else:
            try:
                run_reference(reference, values, self.expected)
            except BadIndicesError as error:
                self.illegal, self.active = error, set()
                for contents in self.expected.values():
                    contents.certainty[:] = Certainty.UNDEFINED
        self.blind = any(contents.uncompared for contents in self.expected.values()) and not any(
            self.expected[name].has_known_change(buffer.read()) for name, buffer in self._buffers.items()
        )

    def differences(self) -> list[str]:
        """How the arguments, with their padding and guards, now differ from what is expected."""
        found = (self.expected[name].difference(buffer.read()) for name, buffer in self._buffers.items())
        return [difference for difference in found if difference]

    def judge(self, call: Callable[[Mapping[str, Any]], None]) -> list[str]:
        """Make the call and return what went wrong. A rightful refusal is raised as it came."""
        try:
            call(self.arguments)
        except SimulatorError as error:
            return [f"simulator: {line}" for line in str(error).splitlines()]
        except CopyPlanError as error:
            if self.illegal is None:
                return [f"the call is legal, but failed: {error.diagnostics[0]}"]
            if changes := self.differences():
                return [f"the call was refused, but not before this: {change}" for change in changes]
            raise
        if self.illegal and not isinstance(self.illegal, BadIndicesError):
            return [f"the call was not refused with {self.illegal.code}, although {self.illegal}"]
        return self.differences()
