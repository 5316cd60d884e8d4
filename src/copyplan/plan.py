"""The result of selection: a decision for every copy, and the findings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.analysis.distribution import Strips
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph, CopySite
from copyplan.analysis.tasks import Item, Load, tasks_of
from copyplan.cost.model import Route
from copyplan.diagnostics import Diagnostic
from copyplan.graph.graph import Graph
from copyplan.implementations.policies import Alternative, alternatives, predicted_us
from copyplan.implementations.record import Lowering, Options
from copyplan.implementations.together import strips_of, worth_lifting
from copyplan.ir.signature import EntryPoint, Interface, entry_points
from copyplan.model.nodes import Map, Node, Transfer, source_text
from copyplan.model.scopes import Scope, walk
from copyplan.symbolic import Expr
from copyplan.symbolic.conditions import Condition


class Fate(NamedTuple):
    """What whole-program work made of a copy: the choice that does its work, if any, and the steps there."""

    runs_as: CopyChoice | None
    history: tuple[str, ...]


@dataclass(frozen=True)
class CopyChoice:
    """What selection decided for one copy.

    Attributes:
        reason: Why this implementation, or why none.
        legal: Whether the copy passed the checks, so that implementations were considered.
    """

    site: CopySite = field(repr=False)
    options: Options = field(repr=False)
    lowering: Lowering | None = field(repr=False)
    reason: str
    legal: bool = field(repr=False)
    fate: Fate | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        """The copy's label."""
        return self.site.node.name

    @property
    def pointer(self) -> str:
        """The JSON pointer of the node or edge."""
        return self.site.node.origin.pointer

    @property
    def src(self) -> str:
        """The source subset, or a fill's value, as text."""
        return source_text(self.site.node)

    @property
    def dst(self) -> str:
        """The destination subset as text."""
        return str(self.site.node.dst)

    @property
    def kernel(self) -> str | None:
        """The label of the enclosing kernel; None at host level."""
        kernel = self.site.scope.kernel
        return kernel.name if kernel else None

    @property
    def runs_as(self) -> CopyChoice | None:
        """The choice that does its work: itself, one that whole-program work made of it, or None."""
        return self.fate.runs_as if self.fate else self

    @property
    def implementation(self) -> str | None:
        """The chosen implementation; None if the copy is refused or left alone."""
        if self.fate:
            return self.fate.runs_as.implementation if self.fate.runs_as else "NoOp"
        return self.lowering.implementation if self.lowering else None

    @property
    def calls(self) -> int | str | None:
        """The memcpy calls and launches of one execution: a number, or an expression of symbols."""
        if self.fate:
            return self.fate.runs_as.calls if self.fate.runs_as else 0
        if self.lowering is None:
            return None
        calls: Expr = self.lowering.calls
        return str(calls) if calls.value is None else calls.value

    @property
    def predicted_us(self) -> float | None:
        """The cost model's time in microseconds, for a host-level copy of known size."""
        if self.fate:
            return self.fate.runs_as.predicted_us if self.fate.runs_as else None
        return predicted_us(self.site, self.options, self.lowering) if self.lowering else None

    @cached_property
    def alternatives(self) -> tuple[Alternative, ...]:
        """Every implementation, with why it won or lost."""
        return alternatives(self.site, self.options, self.lowering) if self.legal else ()


@dataclass(frozen=True, eq=False)
class Batch:
    """Copies of one route that go as one.

    Attributes:
        number: Counts a plan's batches from 0.
        members: Consecutive siblings: copies, and loops around one copy.
        copies: The copy of each member.
        depth: How many maps are around the members.
        tested: Whether the call finds out which are independent, as no proof did.
    """

    number: int
    route: Route
    members: tuple[Node, ...] = field(repr=False)
    copies: tuple[Transfer, ...] = field(repr=False)
    depth: int
    tested: bool = False


@dataclass(frozen=True, eq=False)
class Overlap:
    """Consecutive siblings whose tasks run on several streams, in the calls in which `when` holds.

    Attributes:
        saved_us: The predicted gain of one execution, if the sizes are known.
        load: If they are not, what each call also weighs.
    """

    nodes: tuple[Node, ...] = field(repr=False)
    scope: Scope = field(repr=False)
    items: tuple[Item, ...] = field(repr=False)
    when: Condition
    saved_us: float | None
    load: Load | None = None

    @property
    def lanes(self) -> int:
        """The number of streams, the caller's included."""
        return 1 + max(task.lane for task, _ in tasks_of(self.items))


class Optimized(NamedTuple):
    """The plan that runs in the place of the graph as written, in calls whose arguments are `apart`."""

    plan: Plan
    apart: ArgumentsApart | None


@dataclass(frozen=True)
class Plan:
    """A graph with every copy decided.

    Attributes:
        graph: The graph, unchanged.
        policy: `rules` or `tuned`.
        symbols: The symbols bound at planning time. They are no parameters of the generated code.
        copies: A choice for each copy, in program order.
        diagnostics: The findings, in program order.
        collapsed: The maps that run as one copy. The site of that copy lies outside the map.
        unbatched: Why copies that run are in no batch.
    """

    graph: Graph = field(repr=False)
    policy: str
    symbols: Mapping[str, int]
    copies: tuple[CopyChoice, ...]
    diagnostics: tuple[Diagnostic, ...]
    bound: BoundGraph = field(repr=False)
    options: Options = field(repr=False)
    optimized: Optimized | None = field(default=None, repr=False)
    collapsed: frozenset[Map] = field(default=frozenset(), repr=False)
    batches: tuple[Batch, ...] = field(default=(), repr=False)
    unbatched: Mapping[Transfer, str] = field(default_factory=dict, repr=False)
    overlaps: tuple[Overlap, ...] = field(default=(), repr=False)

    @cached_property
    def choice_of(self) -> Mapping[Transfer, CopyChoice]:
        """The choice for each copy node."""
        return {choice.site.node: choice for choice in self.copies}

    @cached_property
    def _batch_of(self) -> Mapping[Transfer, Batch]:
        return {copy: batch for batch in self.running.batches for copy in batch.copies}

    def batch_of(self, choice: CopyChoice) -> Batch | None:
        """The batch that does the work of one of `copies`."""
        runs_as = choice.runs_as
        return self._batch_of.get(runs_as.site.node) if runs_as else None

    def worth_lifting(self, loop: Map, copies: Sequence[Transfer | None]) -> list[bool]:
        """Which copies of a loop's body gain by doing all their trips at once."""
        return worth_lifting(loop, self._lowered(copies), self.options)

    def strips_of(self, loop: Map, copies: Sequence[Transfer | None]) -> Strips | None:
        """The strips in which they do so, where all trips at once would forgo overlap."""
        return strips_of(loop, self._lowered(copies), self.options)

    def _lowered(self, copies: Sequence[Transfer | None]) -> list[tuple[CopySite, Lowering] | None]:
        choices = (self.choice_of[copy] if copy else None for copy in copies)
        return [(choice.site, choice.lowering) if choice and choice.lowering else None for choice in choices]

    def lane_of(self, choice: CopyChoice) -> int | None:
        """The stream on which one of `copies` overlaps with other work, if it does. 0 is the caller's."""
        return self.running._lanes.get(choice.runs_as.site.node) if choice.runs_as else None

    @cached_property
    def _lanes(self) -> Mapping[Node, int]:
        tasks = (task for overlap in self.overlaps for task, _ in tasks_of(overlap.items))
        return {node: task.lane for task in tasks for node, _ in walk(task.nodes)}

    @property
    def running(self) -> Plan:
        """The plan of what runs when no arguments share memory."""
        return self.optimized.plan if self.optimized else self

    @property
    def memory(self) -> Mapping[str, Memory]:
        """The kind of memory that each array is."""
        return self.bound.memory

    @cached_property
    def entries(self) -> tuple[EntryPoint, ...]:
        """The entry points of the generated code."""
        lowered = [choice.site for choice in self.copies if choice.lowering]
        return entry_points(self.bound, lowered)

    @property
    def interface(self) -> Interface:
        """What the generated code offers its callers."""
        return Interface(self.graph.name, self.symbols, self.entries)
