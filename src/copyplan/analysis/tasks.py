"""Queued work as tasks for the GPU's engines, and what running them side by side saves."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

from copyplan.model.nodes import Map, Node
from copyplan.symbolic import Expr
from copyplan.symbolic.ranges import Loops

_RECENT = 16
"""The tasks of each lane that an estimate compares a new one with."""
_SAMPLED_TASKS = 1000
_DUPLEX = 0.55
"""What both directions of the bus take at once, of their times in a row."""


class Engine(StrEnum):
    """What carries out a task. Different ones can work at once."""

    DEVICE = "device"
    UPLOAD = "upload"
    DOWNLOAD = "download"

    @property
    def route(self) -> Literal["device", "pinned_upload", "pinned_download"]:
        """The route whose flat copy gives its speed."""
        if self is Engine.DEVICE:
            return "device"
        return "pinned_upload" if self is Engine.UPLOAD else "pinned_download"


class Touch(NamedTuple):
    """The least and the greatest index that a task may touch, along some axes of an array."""

    array: str
    written: bool
    box: tuple[tuple[Expr, Expr], ...]


@dataclass(eq=False)
class Task:
    """Consecutive siblings for one engine.

    Attributes:
        size: About the bytes that it moves.
        rate: The picoseconds that each takes.
        lane: The stream that it runs on; 0 is the caller's.
        touches: What it touches of the arrays through which lanes may depend on each other.
    """

    nodes: list[Node] = field(repr=False)
    engine: Engine
    size: Expr
    rate: int
    lane: int = 0
    touches: tuple[Touch, ...] = ()

    @property
    def work(self) -> Expr:
        """Its estimated picoseconds."""
        return self.size * self.rate


class Load(NamedTuple):
    """What a call weighs before it forks: the number of tasks, and the lane and bytes of each engine."""

    tasks: Expr
    engines: tuple[tuple[Engine, int, Expr], ...]


class Repeated(NamedTuple):
    """A host map that holds tasks of several engines. Its trips take turns with buffers for `rotated`."""

    node: Map
    loops: Loops
    body: tuple[Item, ...]
    rotated: tuple[str, ...] = ()


Item: TypeAlias = Task | Repeated


def tasks_of(items: Iterable[Item], loops: Loops = ()) -> Iterator[tuple[Task, Loops]]:
    """Each task, with the loops around it."""
    for item in items:
        if isinstance(item, Task):
            yield item, loops
        else:
            yield from tasks_of(item.body, (*loops, *item.loops))


def repeats_of(items: Iterable[Item]) -> Iterator[Repeated]:
    """The maps at any depth."""
    for item in items:
        if isinstance(item, Repeated):
            yield item
            yield from repeats_of(item.body)


class _Run(NamedTuple):
    """One execution of a task. `turns` says which buffer each rotated array has."""

    task: Task
    values: Mapping[str, int]
    turns: Mapping[str, int]


def _runs(
    items: Sequence[Item], values: Mapping[str, int], turns: dict[str, int], trips: int | None
) -> Iterator[_Run]:
    for item in items:
        if isinstance(item, Task):
            yield _Run(item, values, turns)
            continue
        for inner in _trips(item.loops, values, trips):
            turns.update({name: (turns.get(name, 0) + 1) % 3 for name in item.rotated})
            yield from _runs(item.body, inner, turns, trips)


def _trips(loops: Loops, values: Mapping[str, int], trips: int | None) -> Iterator[Mapping[str, int]]:
    if not loops:
        yield values
        return
    (name, own), inner = loops[0], loops[1:]
    count = own.extent.evaluate(values) if trips is None or own.extent.value is not None else trips
    for trip in range(min(count, _SAMPLED_TASKS // 16)):
        value = own.start.evaluate(values) + trip * own.step.evaluate(values)
        yield from _trips(inner, {**values, name: value}, trips)


def saved_share(items: Sequence[Item], values: Mapping[str, int], trips: int | None = None) -> float:
    """The share of the time that lanes save, by a timeline of the first tasks. Raises `ExprError`.

    With `trips`, that is the length of each loop that symbols decide, and all tasks take the same time.
    """
    ends: dict[int, float] = defaultdict(float)
    busy: dict[Engine, float] = defaultdict(float)
    past: dict[tuple[str, int, int], deque[tuple[float, bool, list[tuple[int, int]]]]] = defaultdict(
        lambda: deque(maxlen=_RECENT)
    )
    for task, at, turns in islice(_runs(items, values, {}, trips), _SAMPLED_TASKS):
        touched = [
            (name, turns.get(name, 0), written, [(low.evaluate(at), high.evaluate(at)) for low, high in box])
            for name, written, box in task.touches
        ]
        awaited = (
            end
            for name, turn, written, box in touched
            for lane in ends
            for end, wrote, other in past[name, turn, lane]
            if (written or wrote)
            and all(a <= d and c <= b for (a, b), (c, d) in zip(box, other, strict=True))
        )
        time = max(task.work.evaluate(at), 0) if trips is None else 1
        start = max(awaited, default=0.0)
        ends[task.lane] = max(ends[task.lane], start) + time
        busy[task.engine] += time
        for name, turn, written, box in touched:
            past[name, turn, task.lane].append((ends[task.lane], written, box))
    total, bus = sum(busy.values()), _DUPLEX * (busy[Engine.UPLOAD] + busy[Engine.DOWNLOAD])
    return 1 - max(bus, *ends.values()) / total if total else 0.0
