"""One call of generated code beside the reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from copyplan.diagnostics import CopyPlanError
from copyplan.graph.model import Graph, Tasklet
from copyplan.graph.scopes import accesses, walk
from copyplan.passes.signature import EntryPoint
from copyplan.runtime.sim import SimulatorError
from copyplan.verification.buffers import place
from copyplan.verification.indexing import Values
from copyplan.verification.legality import IllegalError, check_body
from copyplan.verification.reference import random_arguments, run_reference

_SHIFTS = (1, 2, 3, 4, 8, 12, 16, 24)


class Trial:
    """Random arguments in a target's memory, and what `reference` makes of them.

    With `misaligned`, each array starts at a random offset: any number of bytes, or of elements
    for one that a tasklet uses.

    Attributes:
        arguments: What to call the entry point with.
        expected: Each array after the call. An illegal call changes nothing.
        illegal: Why the call must be refused, if it must.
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
        random = np.random.default_rng([seed, misaligned])
        self.expected = random_arguments(reference, values, random)
        tasklets = (node for node, _ in walk(entry.body) if isinstance(node, Tasklet))
        typed = {access.array for tasklet in tasklets for access, _ in accesses(tasklet)}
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
        try:
            check_body(reference, values)
        except IllegalError as error:
            self.illegal = error
        else:
            run_reference(reference, values, self.expected)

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
        if self.illegal:
            return [f"the call was not refused with {self.illegal.code}, although {self.illegal}"]
        return self.differences()
