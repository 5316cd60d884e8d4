"""Running uploads, downloads and work on the device side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import ClassVar

from copyplan.analysis.coverage import Coverage
from copyplan.analysis.dependences import assumed_apart, carried_arrays
from copyplan.analysis.executions import at_least_zero, element_count
from copyplan.analysis.footprints import Footprint, Footprints
from copyplan.analysis.liveness import Liveness
from copyplan.analysis.placement import Memory
from copyplan.analysis.tasks import Engine, Item, Load, Repeated, Task, Touch, saved_share, tasks_of
from copyplan.model.nodes import Access, Map, Node, Tasklet, Transfer
from copyplan.model.scopes import Scope, accesses, body_accesses, starts_kernel
from copyplan.passes.optimize.versions import with_running
from copyplan.plan import Overlap, Plan
from copyplan.symbolic import ONE, ZERO, Expr, ExprError, Facts, maximum, minimum
from copyplan.symbolic.conditions import Condition, at_least
from copyplan.symbolic.ranges import Loops

_FORK = 6_000_000
"""`kFork` of support/copy/overlap_gain.h: the picoseconds that events add for a fork with its join."""
_TASK = 2_000_000
"""`kTask` of support/copy/overlap_gain.h: those for each task."""
_FEW_TASKS, _LEAST_SHARE = 16, 0.05
"""More tasks than that are worth their code only if they save this much of the time."""
_MOST_BOXES = 8
_TOUCH_AXES = 3
"""`kTouchAxes` of support/handle/lanes.h."""


@dataclass(frozen=True)
class OverlapCopies:
    """Gives each engine a stream, in the stretches of queued work where that is predicted to pay.

    It moves no node. The order between streams follows at call time from the boxes that tasks touch.
    """

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Plan:
        """The plan with its overlaps. No pass that changes the graph may follow."""
        running = plan.running
        if plan.options.streams == 1 or Memory.PINNED not in running.memory.values():
            return plan
        overlaps = tuple(_Search(plan).body(running.graph.body, Scope()))
        if not overlaps:
            return plan
        apart = (assumed_apart(running.graph, overlap.nodes) for overlap in overlaps)
        return with_running(plan, replace(running, overlaps=overlaps), apart, {})


class _Search:
    def __init__(self, plan: Plan) -> None:
        self.written, self.plan, self.bound = plan, plan.running, plan.running.bound
        self.footprints = Footprints(self.bound)
        self.batches = {node: batch for batch in self.plan.batches for node in batch.members}
        self._engines: dict[Node, frozenset[Engine] | None] = {}

    def body(self, body: Sequence[Node], scope: Scope) -> Iterator[Overlap]:
        """The overlaps among siblings, or else within them."""
        running = (node for node in body if self.bound.runs(node, scope))
        for queued, group in groupby(running, lambda node: self._engines_of(node, scope) is not None):
            nodes = list(group)
            if queued and (whole := self._overlap(nodes, scope)):
                yield whole
                continue
            for node in nodes:
                if isinstance(node, Map) and not starts_kernel(node, scope):
                    alone = self._overlap([node], scope) if queued and len(nodes) > 1 else None
                    yield from [alone] if alone else self.body(node.body, scope.enter(node))

    def _engines_of(self, node: Node, scope: Scope) -> frozenset[Engine] | None:
        """None unless the stream does all of the node and of its batch, and the host none of it."""
        if node not in self._engines:
            nodes = self.batches[node].members if node in self.batches else (node,)
            found = [self._engine(leaf, inner) for leaf, inner in self._leaves(nodes, scope)]
            engines = frozenset(filter(None, found[:1] if node in self.batches else found))
            self._engines |= dict.fromkeys(nodes, None if None in found or not found else engines)
        return self._engines[node]

    def _leaves(self, nodes: Sequence[Node], scope: Scope) -> Iterator[tuple[Node, Scope]]:
        return ((node, inner) for node, inner in self.bound.live(nodes, scope) if not isinstance(node, Map))

    def _engine(self, leaf: Node, scope: Scope) -> Engine | None:
        ends = {(self.bound.memory[access.array], written) for access, written in accesses(leaf)}
        memories = {memory for memory, _ in ends}
        if Memory.PAGEABLE in memories:
            return None
        if scope.kernel:
            return Engine.DEVICE
        if isinstance(leaf, Tasklet) or Memory.GLOBAL not in memories or self._is_left_alone(leaf):
            return None
        if (Memory.PINNED, True) in ends:
            return Engine.DOWNLOAD
        return Engine.UPLOAD if Memory.PINNED in memories else Engine.DEVICE

    def _is_left_alone(self, leaf: Node) -> bool:
        """A forced implementation, and a compiler's own, stay on the caller's stream."""
        if not isinstance(leaf, Transfer):
            return False
        lowering = self.plan.choice_of[leaf].lowering
        return leaf.implementation is not None or (
            lowering is not None and lowering.record in self.plan.options.own
        )

    def _overlap(self, nodes: Sequence[Node], scope: Scope) -> Overlap | None:
        engines = frozenset().union(*(self._engines_of(node, scope) or () for node in nodes))
        if len(engines) < 2:
            return None
        order = [engine for engine in Engine if engine in engines]
        excess = max(len(order) - (self.plan.options.streams or len(order)), 0)
        lanes = {engine: max(at - excess, 0) for at, engine in enumerate(order)}
        try:
            items = self._items(nodes, scope)
            for task, _ in tasks_of(items):
                task.lane = lanes[task.engine]
            return self._if_it_pays(items, nodes, scope)
        except ExprError:
            return None

    def _items(self, nodes: Sequence[Node], scope: Scope) -> tuple[Item, ...]:
        items: list[Item] = []
        for node in nodes:
            engine, *others = self._engines_of(node, scope) or (Engine.DEVICE,)
            if others:
                assert isinstance(node, Map)
                inside = scope.enter(node)
                body = self._items([each for each in node.body if self.bound.runs(each, inside)], inside)
                items.append(Repeated(node, self.bound.ranges(node), body))
                continue
            size, last = self._size(node, scope), items[-1] if items else None
            if isinstance(last, Task) and self._belongs_to(last, node, engine):
                last.nodes.append(node)
                last.size += size
            else:
                per_byte = self.plan.options.profile.nanoseconds[engine.route]["memcpy"]["byte"]
                items.append(Task([node], engine, size, max(round(1000 * per_byte), 1)))
        return tuple(items)

    def _belongs_to(self, task: Task, node: Node, engine: Engine) -> bool:
        """A batch is one task, and work that is not worth an event joins the next."""
        if node in self.batches and self.batches[node] is self.batches.get(task.nodes[-1]):
            return True
        return task.engine is engine and task.work.value is not None and task.work.value < 4 * _TASK

    def _size(self, node: Node, scope: Scope) -> Expr:
        """The bytes that it moves. A kernel's arithmetic is not known, and only adds to the gain."""
        total = ZERO
        for leaf, inner in self._leaves([node], scope):
            place = self.bound.place(inner)
            if isinstance(leaf, Transfer):
                views = [self.bound.site(leaf, inner).views[1]]
            else:
                views = [self.bound.end(access).view for access, written in accesses(leaf) if written]
            each = (element_count(view.extents, place.facts) * view.itemsize for view in views)
            total += _over(sum(each, ZERO), place.loops[len(scope.loops) :], self.bound.place(scope).facts)
        return total

    def _if_it_pays(self, items: tuple[Item, ...], nodes: Sequence[Node], scope: Scope) -> Overlap | None:
        facts, tasks = self.bound.place(scope).facts, list(tasks_of(items))
        by_lane: dict[int, Expr] = defaultdict(lambda: ZERO)
        sizes: dict[tuple[Engine, int], Expr] = defaultdict(lambda: ZERO)
        count = ZERO
        for task, loops in tasks:
            by_lane[task.lane] += _over(task.work, loops, facts)
            sizes[task.engine, task.lane] += _over(task.size, loops, facts)
            count += _over(ONE, loops, facts)
        total, overhead = sum(by_lane.values(), ZERO), _FORK + _TASK * count
        # At best, everything hides behind the busiest lane.
        if at_least(total - maximum(*by_lane.values()), overhead, facts) is False:
            return None
        items = self._with_touches(items, scope)
        bounds = (end for task, _ in tasks for touch in task.touches for ends in touch.box for end in ends)
        names = set().union(*(values.symbols for _, loops in tasks for _, values in loops), total.symbols)
        names = names.union(*(end.symbols for end in bounds), *(task.work.symbols for task, _ in tasks))
        # Which tasks wait for which hardly depends on the values.
        values = {name: 61 + 2 * at for at, name in enumerate(sorted(names))}
        if total.value is not None and overhead.value is not None:
            saved = saved_share(items, values) * total.value - overhead.value
            return Overlap(tuple(nodes), scope, items, True, saved / 1e6) if saved > 0 else None
        # With one symbol and no loop, a sample's proportions are those of any large call.
        proportional = len(total.symbols) == 1 and not any(loops for _, loops in tasks)
        if proportional and len(tasks) > _FEW_TASKS and saved_share(items, values) < _LEAST_SHARE:
            return None
        when: Condition = True
        if not saved_share(items, values, trips=1):
            when = bool(saved_share(items, values, trips=4)) and at_least(count, len(tasks) + 1, facts)
        load = Load(count, tuple((*key, size) for key, size in sizes.items()))
        return None if when is False else Overlap(tuple(nodes), scope, items, when, None, load)

    def _with_touches(self, items: tuple[Item, ...], scope: Scope) -> tuple[Item, ...]:
        """Fill in the tasks' touches, and choose the transients to rotate."""
        touched = dict(self._footprints(items, scope))
        users: dict[str, list[tuple[int, Footprint]]] = defaultdict(list)
        for task, footprints in touched.items():
            for footprint in footprints:
                users[footprint.memory].append((task.lane, footprint))
        variables = {name for _, loops in tasks_of(items) for name, _ in loops}
        axes = {
            name: _telling_axes([footprint for _, footprint in uses], variables)
            for name, uses in users.items()
            if len({lane for lane, _ in uses}) > 1 and any(footprint.written for _, footprint in uses)
        }
        for task, footprints in touched.items():
            task.touches = tuple(self._touches([each for each in footprints if each.memory in axes], axes))
        return self._rotating(_merged(items), scope, set(axes))[0]

    def _footprints(self, items: Iterable[Item], scope: Scope) -> Iterator[tuple[Task, list[Footprint]]]:
        for item in items:
            if isinstance(item, Task):
                yield item, [each for node in item.nodes for each in self.footprints.of(node, scope)]
            else:
                yield from self._footprints(item.body, scope.enter(item.node))

    def _touches(self, footprints: Iterable[Footprint], axes: dict[str, list[int]]) -> Iterator[Touch]:
        boxes: dict[tuple[str, bool], dict[tuple[tuple[Expr, Expr], ...], None]] = defaultdict(dict)
        for name, box, written, _ in footprints:
            boxes[name, written][tuple((box[axis].low, box[axis].high) for axis in axes[name])] = None
        for (name, written), own in boxes.items():
            if len(own) > _MOST_BOXES:
                sizes = (self.bound.array(name).shape[axis] for axis in axes[name])
                yield Touch(name, written, tuple(map(_hull, zip(*own, strict=True), sizes)))
            else:
                yield from (
                    Touch(name, written, box)
                    for box in own
                    if written or box not in boxes.get((name, True), ())
                )

    def _rotating(
        self, items: Iterable[Item], scope: Scope, shared: set[str]
    ) -> tuple[tuple[Item, ...], set[str]]:
        """The items with each of `shared` rotated in the innermost maps that allow it, and those that are."""
        result, rotated = [], set()
        for item in items:
            if isinstance(item, Repeated):
                body, inner = self._rotating(item.body, scope.enter(item.node), shared)
                used = shared.intersection(access.array for access, _ in body_accesses([item.node])) - inner
                own = {name for name in used if self._is_scratch_of(name, item.node, scope)}
                own = own and own & carried_arrays(self.bound, item.node, scope)
                item = item._replace(body=body, rotated=tuple(sorted(own)))
                rotated |= inner | own
            result.append(item)
        return tuple(result), rotated

    def _is_scratch_of(self, name: str, node: Map, scope: Scope) -> bool:
        """Whether no value of a device transient enters a trip of the map, or leaves one."""
        bound, array = self.bound, self.bound.array(name)
        if not array.transient or bound.memory[name] is not Memory.GLOBAL:
            return False
        # The graph as written may run in the next call.
        bodies = (node.body, scope.enter(node)), (self.written.graph.body, Scope())
        coverage = partial(Coverage, array, symbols=bound.symbols, skipping=bound.checked_as_used)
        return not any(
            any(coverage(bound.place(at).facts).exposed(body, at)) for body, at in bodies
        ) and self._liveness.is_dead(node, Access.whole(bound.graph.arrays[name]), scope)

    @cached_property
    def _liveness(self) -> Liveness:
        return Liveness(self.bound)


def _merged(items: Iterable[Item]) -> tuple[Item, ...]:
    """Neighbours on one lane that depend on no other lane, and that none depends on, are one task."""
    result: list[Item] = []
    for item in items:
        last = result[-1] if result else None
        if isinstance(item, Repeated):
            result.append(item._replace(body=_merged(item.body)))
        elif isinstance(last, Task) and last.engine is item.engine and not (last.touches or item.touches):
            last.nodes += item.nodes
            last.size += item.size
        else:
            result.append(item)
    return tuple(result)


def _over(each: Expr, loops: Loops, facts: Facts) -> Expr:
    """About the sum over all trips: the first stands for every one."""
    inside = Facts(facts.signed.union(dict(loops)), facts.known)
    for name, values in reversed(loops):
        each = each.subs({name: values.start}) * at_least_zero(values.extent, inside)
    return each


def _telling_axes(footprints: Sequence[Footprint], variables: set[str]) -> list[int]:
    """Axes along which the footprints of one array can differ."""
    if not all(footprint.box for footprint in footprints):
        return []
    spans = enumerate(zip(*(footprint.box for footprint in footprints), strict=True))
    return [at for at, own in spans if len(set(own)) > 1 or own[0].symbols & variables][:_TOUCH_AXES]


def _hull(ends: Sequence[tuple[Expr, Expr]], size: Expr) -> tuple[Expr, Expr]:
    lows, highs = (set(side) for side in zip(*ends, strict=True))
    few = (len(side) == 1 or all(end.value is not None for end in side) for side in (lows, highs))
    return minimum(*lows) if next(few) else ZERO, maximum(*highs) if next(few) else size - 1
