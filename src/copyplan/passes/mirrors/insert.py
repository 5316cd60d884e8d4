"""The pass: where mirrors go, and what keeps one from going there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count

from copyplan.analysis.regions import has_distinct_addresses, repeats_in
from copyplan.analysis.site import BoundGraph
from copyplan.diagnostics import quoted
from copyplan.graph.graph import Graph, require_graph
from copyplan.model.nodes import Access, Array, Copy, Leaf, Map, Node, Schedule, Storage
from copyplan.model.scopes import Scope, body_accesses, walk
from copyplan.passes.mirrors.mirror import Mirror
from copyplan.passes.mirrors.regions import Regions
from copyplan.passes.mirrors.uses import Use, find_uses, group_uses, is_multicore, map_leaves, with_accesses
from copyplan.symbolic import ExprError, Truth

NOT_MIRRORED = "no mirror can repair this: "
_PER_THREAD = (Storage.CPU_ThreadLocal, Storage.Register, Storage.Default)


@dataclass(frozen=True)
class InsertMirrors:
    """Repairs `wrong-side-access` and `in-kernel-cross-boundary` in a native graph.

    Code that cannot address an array gets a transient copy of the region that it touches, on its own
    side and in the layout that suits it. What cannot be repaired keeps its diagnostic, which gains a
    note with the reason.

    Attributes:
        policy: The policy that the result is meant for; it is right under both. For `rules`, packing and
            reordering are copies of their own, so that one CUDA call crosses the bus. `tuned` needs none.
    """

    policy: str = "rules"

    def __post_init__(self) -> None:
        if self.policy not in ("rules", "tuned"):
            raise ValueError(f"the policy is {self.policy!r}, and must be 'rules' or 'tuned'")

    def apply(self, graph: Graph) -> Graph:
        """A new graph with the mirrors. A graph that needs none comes back equal."""
        require_graph(graph)
        repair = _Repair(graph, staged=self.policy == "rules")
        body = graph.body
        for name in sorted(
            {use.access.array for use in find_uses(repair.bound, body, Scope()) if use.refused}
        ):
            if graph.separate_copies:
                body = repair.give_up(body, Scope(), name, "mirrors are inserted into native graphs only")
            else:
                body = repair.body(body, Scope(), name)
        arrays = dict(sorted(repair.arrays.items()))
        return replace(graph, arrays=arrays, body=body, disjoint=tuple(repair.disjoint))


class _Repair:
    """One application of the pass. Each array is taken by itself, from the outermost scope inwards."""

    def __init__(self, graph: Graph, *, staged: bool) -> None:
        self.graph, self.staged = graph, staged
        self.bound = BoundGraph(graph, {})
        self.arrays = dict(graph.arrays)
        self.disjoint = list(graph.disjoint)
        self._names = {*graph.arrays, *graph.symbols}
        for node, _ in walk(graph.body):
            self._names.update([node.name, *(node.ranges if isinstance(node, Map) else ())])

    def body(self, body: Sequence[Node], scope: Scope, array: str) -> tuple[Node, ...]:
        """Repair sibling nodes. A run of them that nothing else interrupts shares its mirrors."""
        done: list[Node] = []
        run: list[Node] = []
        idle: list[Node] = []
        for node in body:
            uses = list(find_uses(self.bound, [node], scope, array))
            if any(use.refused for use in uses):
                (run if run else done).extend(idle)
                run, idle = [*run, node], []
            elif uses:
                done += [*self._run(run, scope, array), *idle, node]
                run, idle = [], []
            else:
                idle.append(node)
        return (*done, *self._run(run, scope, array), *idle)

    def _run(self, run: Sequence[Node], scope: Scope, array: str) -> list[Node]:
        """Mirror around the whole run what can be, then around each node, then inside it."""
        try:
            before, nodes, after, obstacle = self._around(run, scope, self.graph.arrays[array])
        except ExprError as error:
            return list(self.give_up(run, scope, array, f"its region cannot be written down, as {error}"))
        if obstacle and len(nodes) > 1:
            nodes = tuple(chain.from_iterable(self._run([node], scope, array) for node in nodes))
        elif obstacle:
            nodes = self._inside(nodes[0], scope, array, obstacle)
        return [*before, *nodes, *after]

    def _inside(self, node: Node, scope: Scope, array: str, obstacle: str) -> tuple[Node, ...]:
        if isinstance(node, Map) and node.schedule is Schedule.Sequential:
            return (replace(node, body=self.body(node.body, scope.enter(node), array)),)
        if is_multicore(node):
            obstacle += (
                f", and the threads of map {quoted(node.name)} cannot share a mirror; make it Sequential"
            )
        return self.give_up([node], scope, array, obstacle)

    def give_up(self, body: Sequence[Node], scope: Scope, array: str, reason: str) -> tuple[Node, ...]:
        """Note on the refused nodes why they stay refused."""
        refused = {id(use.node) for use in find_uses(self.bound, body, scope, array) if use.refused}
        note = NOT_MIRRORED + reason

        def noted(node: Leaf) -> Node:
            if id(node) not in refused or note in node.origin.notes:
                return node
            return replace(node, origin=node.origin._replace(notes=(*node.origin.notes, note)))

        return map_leaves(body, noted)

    def _around(
        self, run: Sequence[Node], scope: Scope, array: Array
    ) -> tuple[list[Copy], tuple[Node, ...], list[Copy], str | None]:
        """The copies in, the run on its mirrors, the copies back, and why a mirror is still missing."""
        regions = Regions(array.shape, self.bound.place(scope), self.bound.place(Scope()).facts)
        distinct = has_distinct_addresses(array, regions.anywhere)
        groups = group_uses(list(find_uses(self.bound, run, scope, array.name)), regions, distinct=distinct)
        before: list[Copy] = []
        after: list[Copy] = []
        accesses, obstacle = [access for access, _ in body_accesses(run)], None
        for mirror in (
            Mirror(self.bound, array, group, regions, distinct) for group in groups if group.refused
        ):
            if found := _obstacle(mirror):
                obstacle = found
                continue
            transients = mirror.transients(
                lambda role: self._fresh(f"{array.name}_{role}"), staged=self.staged
            )
            copies_in, copies_back = mirror.copies(transients, self._fresh)
            before, after = before + copies_in, after + copies_back
            for use in mirror.group.uses:
                accesses[use.number] = Access(transients[-1].name, mirror.translate(use.access.ranges))
            self.arrays.update((transient.name, transient) for transient in transients)
            self._keep_apart(mirror, run)
        return before, map_leaves(run, partial(with_accesses, new=iter(accesses))), after, obstacle

    def _keep_apart(self, mirror: Mirror, run: Sequence[Node]) -> None:
        """A mirror misses writes through another argument that shares memory, so calls must not pass one."""
        array, memory = mirror.array, self.bound.memory
        for access, written in body_accesses(run):
            other = self.arrays[access.array]
            if array.transient or other.transient or other is array or not (written or mirror.group.written):
                continue
            first, second = sorted((array.name, other.name))
            known = (first, second) in self.disjoint or (second, first) in self.disjoint
            if memory[first].side is memory[second].side and not known:
                self.disjoint.append((first, second))

    def _fresh(self, stem: str) -> str:
        name = next(
            n for n in chain([stem], (f"{stem}_{number}" for number in count(2))) if n not in self._names
        )
        self._names.add(name)
        return name


def _obstacle(mirror: Mirror) -> str | None:
    """Why a mirror cannot stand around its run."""
    array, place = mirror.array, mirror.regions.place
    name = quoted(array.name)
    for use in mirror.group.uses:
        if not use.movable:
            return f"{_user(use)} needs {name} itself while it changes"
        if array.transient and array.storage in _PER_THREAD and any(map(is_multicore, _host_maps(use))):
            return f"each host thread has its own {name}"
    back = mirror.written_back
    if not mirror.distinct and back is not None and repeats_in(array, back, place.facts) is Truth.YES:
        return f"{name} is written, and its strides give several elements one address"
    return None


def _user(use: Use) -> str:
    if kernel := use.place.scope.kernel:
        return f"kernel {quoted(kernel.name)}"
    return f"{type(use.node).__name__.lower()} {quoted(use.node.name)}"


def _host_maps(use: Use) -> Iterator[Node]:
    for parent in use.place.scope.parents:
        if parent is use.place.scope.kernel:
            return
        yield parent
