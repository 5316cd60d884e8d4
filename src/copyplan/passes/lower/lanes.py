"""Lowering a plan's overlaps: forks, tasks and rotated transients around the steps of the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby

from copyplan.analysis.tasks import repeats_of, tasks_of
from copyplan.checks.kernels import whole_view
from copyplan.ir.steps import Fork, Join, Rotate, StartTask, Step, Steps, branch
from copyplan.model.nodes import Map, Node
from copyplan.plan import Plan


class LaneLowering:
    """Adds the steps that put the work of one plan on its lanes."""

    def __init__(self, plan: Plan) -> None:
        self._bound, self._numbers = plan.bound, count()
        self._overlaps = {node: overlap for overlap in plan.overlaps for node in overlap.nodes}
        items = [item for overlap in plan.overlaps for item in overlap.items]
        self._tasks = {node: task for task, _ in tasks_of(items) for node in task.nodes}
        self._rotated = {each.node: each.rotated for each in repeats_of(items)}

    def body(self, nodes: Iterable[Node], lower: Callable[[Sequence[Node]], Steps]) -> Iterator[Step]:
        """The steps of siblings, of which `lower` gives those on one stream."""
        for overlap, stretch in groupby(nodes, self._overlaps.get):
            if overlap:
                yield from branch(overlap.when, (Fork(overlap.lanes, overlap.load),))
            for task, own in groupby(stretch, self._tasks.get):
                if task:
                    yield StartTask(task.lane, task.touches)
                yield from lower(list(own))
            if overlap:
                yield Join()

    def trip(self, node: Map, steps: Steps) -> Steps:
        """One trip of a host map, given the steps of its body."""
        for name in self._rotated.get(node, ()):
            steps = (Rotate(name, whole_view(self._bound.array(name)), next(self._numbers), steps),)
        return steps
