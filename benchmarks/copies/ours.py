"""copyplan's contenders: both policies, `tuned` with symbolic sizes, and each tuned method forced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import copyplan
from benchmarks.copies.cases import Cell
from benchmarks.copies.graphs import cell_graph
from benchmarks.copies.memory import Buffers
from benchmarks.copies.timing import Contender
from benchmarks.timing import Call, NotRun

if TYPE_CHECKING:
    from benchmarks.copies.baseline import BaselineVariant
    from copyplan.plan import CopyChoice
    from copyplan.runtime.program import Program

CELLS_PER_PROGRAM = 15
"""Cells share a program, since most of a build is the same for any number of copies."""


@dataclass(frozen=True)
class Variant:
    """How a contender plans and compiles."""

    name: str
    select: copyplan.SelectCopies
    target: str
    arch: str | None
    symbolic: bool = False
    threads: int | None = None

    def choices(self, cells: Sequence[Cell]) -> dict[Cell, CopyChoice]:
        """What it decides for each cell."""
        graph, _ = cell_graph(self.name, _keyed(cells), self.symbolic)
        return dict(zip(cells, self.select.analyze(graph).copies, strict=True))

    def compile(self, cells: Mapping[str, Cell]) -> tuple[Program, dict[str, dict[str, int]]]:
        """The program of the cells, and the values of each entry point's symbols."""
        graph, values = cell_graph(self.name, cells, self.symbolic)
        plan = self.select.apply(graph)
        program = copyplan.compile(plan, target=self.target, arch=self.arch, threads=self.threads)
        return program, {entry.name: {name: values[name] for name in entry.symbols} for entry in plan.entries}

    def warm_cache(self, cells: Mapping[str, Cell]) -> None:
        """Compile in a worker process, so that `compile` finds the program in the build cache."""
        self.compile(cells)


def _keyed(cells: Sequence[Cell]) -> dict[str, Cell]:
    return {f"c{number}": cell for number, cell in enumerate(cells)}


class CopyPlan(Contender):
    """One variant on the cells that it can do. It skips those predicted to take over `cap_s`."""

    def __init__(self, variant: Variant | BaselineVariant, cells: Sequence[Cell], cap_s: float) -> None:
        self.name, self._variant = variant.name, variant
        self._choices = {
            cell: choice
            for cell, choice in variant.choices(cells).items()
            if variant.select.force in (None, choice.implementation)
        }
        hopeful = [
            cell for cell, choice in self._choices.items() if (choice.predicted_us or 0) <= 1e6 * cap_s
        ]
        starts = range(0, len(hopeful), CELLS_PER_PROGRAM)
        self._batches = [_keyed(hopeful[start : start + CELLS_PER_PROGRAM]) for start in starts]
        self._places = {
            cell: (at, key) for at, batch in enumerate(self._batches) for key, cell in batch.items()
        }
        self._builds: list[Future[None]] = []
        self._programs: dict[int, tuple[Program, dict[str, dict[str, int]]]] = {}

    def start_builds(self, pool: Executor) -> list[Future[Any]]:
        self._builds = [pool.submit(self._variant.warm_cache, batch) for batch in self._batches]
        return self._builds

    def enters(self, cell: Cell) -> bool:
        return cell in self._choices

    def details(self, cell: Cell) -> dict[str, Any]:
        choice = self._choices[cell]
        details = {"implementation": choice.implementation, "predicted_us": choice.predicted_us}
        if self.name != "tuned":
            return details
        alternatives = {a.implementation: a.predicted_us for a in choice.alternatives if a.possible}
        return {**details, "reason": choice.reason, "alternatives": alternatives}

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        return self.bind_on(cell, buffers, None)

    def bind_on(self, cell: Cell, buffers: Buffers, stream: Any) -> Call:
        """With a stream, the call only queues the copy."""
        if cell not in self._places:
            raise NotRun("skipped", "predicted to take longer than the cap")
        at, key = self._places[cell]
        if at not in self._programs:
            self._builds[at].result()
            self._programs[at] = self._variant.compile(self._batches[at])
        program, symbols = self._programs[at]
        src, dst = buffers.arrays(cell.route)
        return program.entries[key].bind(
            {f"{key}_src": src, f"{key}_dst": dst, **symbols[key]}, stream=stream
        )
