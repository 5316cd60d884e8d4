"""The parts of an SDFG that only copy and fill, as native programs, which `tuned` batches and shortens."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dace
import networkx
from dace.sdfg.state import LoopRegion

from copyplan.analysis.liveness import Liveness
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph
from copyplan.dace.dataflow import Dataflow, Operation, is_plain, names_in
from copyplan.dace.loops import assigned_in, regions_around
from copyplan.dace.reading import Reading
from copyplan.diagnostics import has_error
from copyplan.graph.graph import Graph
from copyplan.implementations.together import is_large
from copyplan.model.nodes import (
    Access,
    Copy,
    Indices,
    Map,
    Node,
    Region,
    Schedule,
    Storage,
    Tasklet,
    Transfer,
)
from copyplan.model.scopes import Scope, body_accesses, walk
from copyplan.passes.select import SelectCopies
from copyplan.plan import Plan
from copyplan.readers.dace.lowering import Hint
from copyplan.symbolic import Range

_FEWEST = 4
"""Fewer calls take hardly longer than a batch with its checks."""
_STORAGE = {
    Memory.PAGEABLE: Storage.CPU_Heap,
    Memory.PINNED: Storage.CPU_Pinned,
    Memory.GLOBAL: Storage.GPU_Global,
}


@dataclass(frozen=True)
class Program:
    """What one call does in the place of a loop, or of some operations of a state.

    Attributes:
        plans: The one to call, and perhaps another for when that refuses its indices for repeating.
        block: The loop or the state.
        operations: Those of the state.
    """

    plans: tuple[Plan, ...]
    block: Any
    operations: tuple[Operation, ...] = ()

    @property
    def reason(self) -> str:
        """What becomes of its copies."""
        count = len(self.plans[0].copies)
        return "all its trips go as one" if count == 1 else f"it is one of {count:,} that go as one"


def find_programs(reading: Reading, selector: SelectCopies, is_free: Callable[[str], bool]) -> list[Program]:
    """Those of the outermost SDFG that gain, made of copies whose pointer `is_free`. Nothing is edited."""
    return list(_Finder(reading, selector, is_free).programs())


class _Finder:
    def __init__(self, reading: Reading, selector: SelectCopies, is_free: Callable[[str], bool]) -> None:
        self._reading, self._selector, self._is_free, self._sdfg = reading, selector, is_free, reading.sdfg
        self._graph, self._spellings = reading.whole_local
        self._bound = BoundGraph(self._graph, {})
        self._members: dict[Any, dict[int, Node]] = defaultdict(dict)
        self._made = 0

    def programs(self) -> Iterator[Program]:
        yield from self._loops(self._graph.body)
        for state, members in self._members.items():
            if len(members) > 1 or any(isinstance(node, Map) for node in members.values()):
                yield from self._groups(Dataflow(state), members)

    def _loops(self, body: Sequence[Node]) -> Iterator[Program]:
        """Also notes the other nodes that only copy."""
        for node in body:
            if _is_nested(node) or isinstance(node, Tasklet):
                continue
            block = None if isinstance(node, Region) else self._reading.block(node.origin.pointer)
            if isinstance(block, LoopRegion) and (found := self._loop(node, block)):
                yield found
            elif isinstance(node, Region) or (isinstance(node, Map) and block is not None):
                yield from self._loops(node.body)
            elif own := self._only_copies(node):
                state, element = self._reading.element(node.origin.pointer)
                self._members[state][id(element)] = own

    def _only_copies(self, node: Node) -> Node | None:
        """A transfer or a host loop of them, without the reads of its control flow; otherwise None."""
        if isinstance(node, Transfer):
            arrays = [self._graph.arrays[access.array] for access, _ in body_accesses([node])]
            lent = {array.name for array in arrays if not array.transient}
            on_device = any(array.storage is Storage.GPU_Global for array in arrays)
            # DaCe's map may run on many cores, and may be given one array for both ends.
            if Hint.FROM_MAP in node.hints and (len(lent) > 1 or not on_device):
                return None
            live = [self._sdfg.arrays.get(array.name) for array in arrays]
            by_address = all(is_plain(a) and (a.transient or type(a) is dace.data.Array) for a in live)
            right = node.implementation is None and Hint.CONVERTS not in node.hints
            return node if by_address and right and self._is_free(node.origin.pointer) else None
        if not isinstance(node, Map) or node.schedule not in (Schedule.Sequential, Schedule.CPU_Multicore):
            return None
        body = [self._only_copies(each) for each in node.body if not self._is_control_flow(each)]
        kept = tuple(filter(None, body))
        return replace(node, schedule=Schedule.Sequential, body=kept) if kept and all(body) else None

    def _is_control_flow(self, node: Node) -> bool:
        return (
            isinstance(node, Tasklet)
            and not node.outputs
            and self._reading.block(node.origin.pointer) is not None
        )

    def _loop(self, node: Node, loop: Any) -> Program | None:
        own = self._only_copies(node)
        if not isinstance(own, Map) or any(_is_nested(each) for each, _ in walk([own])):
            return None
        states = (block for block in loop.all_control_flow_blocks() if isinstance(block, dace.SDFGState))
        if any(each.setzero for state in states for each in state.data_nodes()):
            return None
        if any(access.indices for access, _ in body_accesses([own])):
            gather = _gathered(own)
            plans = [self._plan([each], loop) for each in (gather, own)] if gather else [None]
        else:
            plans = [self._plan([own], loop)]
        found = tuple(filter(None, plans))
        if not all(plans) or not (len(found) > 1 or _pays(found[0])) or _leaks(loop):
            return None
        return Program(found, loop)

    def _groups(self, flow: Dataflow, members: dict[int, Node]) -> Iterator[Program]:
        order = {key: at for at, key in enumerate(members)}
        nodes = {id(each): members[key] for each in flow.operations if (key := _key(each)) in members}
        joining = [each for each in flow.operations if id(each) in nodes and _stands_alone(flow, each)]
        others = set(map(id, flow.operations)).difference(map(id, joining))
        rest = [each for each in flow.operations if id(each) in others]
        # In a batch, a long transfer would hold up the work that it can overlap with.
        joining = [
            each
            for each in joining
            if all(flow.are_ordered(each, other) for other in rest) or not self._may_be_large(nodes[id(each)])
        ]
        for group in _levels(flow, joining):
            group.sort(key=lambda each: order[_key(each)])
            body = [nodes[id(each)] for each in group]
            # An array that lives inside a map has no node to connect to.
            connected = {use.node.data for each in group for use in each.uses}
            if any(access.array not in connected for access, _ in body_accesses(body)):
                continue
            if _can_merge(flow, group) and (plan := self._plan(body, flow.state)) and _pays(plan):
                yield Program((plan,), flow.state, tuple(group))

    def _may_be_large(self, node: Node) -> bool:
        sites = [self._bound.site(n, scope) for n, scope in walk([node]) if isinstance(n, Transfer)]
        small = (site.layout.literal and not is_large(site) and not site.scope.parents for site in sites)
        return any(site.crossing and not known for site, known in zip(sites, small, strict=True))

    def _plan(self, body: Sequence[Node], block: Any) -> Plan | None:
        """The plan of `body` as a program, if it is legal, involves the device, and needs no new argument."""
        whole, uses = self._graph, Counter(access.array for access, _ in body_accesses(body))
        if not all(self._bound.memory[name] in _STORAGE for name in uses):
            return None
        arrays = {
            name: replace(
                whole.arrays[name],
                storage=_STORAGE[self._bound.memory[name]],
                side=None,
                transient=count == whole.use_counts[name] and self._is_scratch(name, body),
            )
            for name, count in uses.items()
        }
        sizes = (size for array in arrays.values() for size in (*array.shape, *array.strides))
        symbols = frozenset().union(_free_symbols(body), *(size.symbols for size in sizes))
        if any(isinstance(node, Map) and not symbols.isdisjoint(node.ranges) for node, _ in walk(body)):
            return None
        known = {*map(str, self._sdfg.used_symbols(all_symbols=False)), *assigned_in(self._sdfg)}
        if not all(self._spellings.get(name) in known for name in symbols):
            return None
        types = (self._sdfg.symbols.get(self._spellings[name], dace.int64) for name in symbols)
        if not all(each.as_numpy_dtype().kind in "iu" for each in types):
            return None
        if not any(array.storage is Storage.GPU_Global and not array.transient for array in arrays.values()):
            return None
        self._made += 1
        name = f"{self._made}_{block.label}"
        plan = self._selector.analyze(
            Graph(name, tuple(sorted(symbols)), arrays, tuple(body), signed=whole.signed & symbols)
        )
        return None if has_error(plan.diagnostics) else plan

    def _is_scratch(self, name: str, body: Sequence[Node]) -> bool:
        """Whether `body` first writes all that it reads of a transient."""
        reads = [access for access, written in body_accesses(body) if access.array == name and not written]
        if not (self._graph.arrays[name].transient and reads and all(isinstance(n, Copy) for n in body)):
            return False
        if any(array.view_of == name for array in self._graph.arrays.values()):
            return False
        return Liveness(self._bound).defines(reads[0], body, Scope())


def _is_nested(node: Node) -> bool:
    return "/attributes/sdfg" in node.origin.pointer


def _key(operation: Operation) -> int:
    return id(operation.edge or operation.first)


def _free_symbols(body: Sequence[Node]) -> Iterator[str]:
    for node in body:
        if isinstance(node, Map):
            limits = (name for values in node.ranges.values() for name in values.symbols)
            yield from {*limits, *_free_symbols(node.body)}.difference(node.ranges)
        else:
            yield from (name for access, _ in body_accesses([node]) for name in access.symbols)


def _pays(plan: Plan) -> bool:
    """Whether the optimised plan saves several calls, or a crossing of the bus."""
    running = plan.running
    if sum(each.site.crossing for each in running.copies) < sum(each.site.crossing for each in plan.copies):
        return True
    for choice in plan.copies if running.batches or running.collapsed else ():
        site = choice.site
        if any(not site.facts.proves(_FEWEST - 1 - values.extent) for _, values in site.scope.loops):
            return True
    saved = len(plan.copies) - len(running.copies) + sum(len(batch.copies) - 1 for batch in running.batches)
    return saved >= _FEWEST - 1


def _gathered(loop: Map) -> Copy | None:
    """All trips of a copy through index arrays as one copy, whose first axis counts them."""
    if len(loop.body) != 1 or len(loop.ranges) != 1 or not isinstance(copy := loop.body[0], Copy):
        return None
    ((name, values),) = loop.ranges.items()

    def swept(access: Access) -> tuple[Access, int] | None:
        moving = [at for at, axis in enumerate(access.ranges) if name in axis.symbols]
        if access.indices:
            entries = None if moving else swept(access.indices.entries)
            axis = access.indices.axis
            return entries and (access._replace(indices=Indices(axis, entries[0])), axis)
        if len(moving) != 1 or (axis_range := access.ranges[moving[0]]).extent != 1:
            return None
        line = axis_range.start.linear_in(name)
        if not (line and line[0].value):
            return None
        (scale, rest), ranges = line, list(access.ranges)
        ranges[moving[0]] = Range(
            scale * values.start + rest, scale * values.stop + rest, scale * values.step
        )
        return Access(access.array, tuple(ranges)), moving[0]

    src, dst = swept(copy.src), swept(copy.dst)
    if not (src and dst) or copy.reshape or copy.axes or copy.src.array == copy.dst.array:
        return None
    leading = (axis for end, at in (src, dst) for axis in end.ranges[:at])
    return replace(copy, src=src[0], dst=dst[0]) if all(axis.extent == 1 for axis in leading) else None


def _leaks(loop: Any) -> bool:
    """Whether anything outside a loop may use a value that the loop gives to a symbol."""
    assigned = assigned_in(loop)
    for block in loop.sdfg.all_control_flow_blocks():
        around = list(regions_around(block))
        if loop in around:
            continue
        used = {
            str(name) for edge in block.parent_graph.out_edges(block) for name in edge.data.read_symbols()
        }
        if isinstance(block, dace.SDFGState):
            used.update(map(str, block.used_symbols(all_symbols=True)))
        elif isinstance(block, LoopRegion) and block is not loop:
            fresh = {block.loop_variable} if block.init_statement else set()
            used |= names_in(block.loop_condition, block.update_statement) - fresh
            used |= names_in(block.init_statement.as_string.partition("=")[2] if block.init_statement else "")
        used |= names_in(*(condition for condition, _ in getattr(block, "branches", ())))
        own = {
            r.loop_variable
            for r in around
            if getattr(r, "init_statement", None) and r not in regions_around(loop)
        }
        if not assigned.isdisjoint(used - own):
            return True
    return False


def _stands_alone(flow: Dataflow, operation: Operation) -> bool:
    """Whether only its data tie an operation to the rest of the state."""
    direct = all(flow.owner(use.node) == use.node.data for use in operation.uses)
    return direct and not flow.has_ordering_edges(operation)


def _levels(flow: Dataflow, joining: Sequence[Operation]) -> list[list[Operation]]:
    """The operations in groups, such that no path between two of a group passes through any other."""
    own = {node for each in joining if not each.edge for node in (each.first, each.last, *flow.inside(each))}
    edges = {id(each.edge) for each in joining if each.edge}
    level: dict[Any, int] = {}
    for node in networkx.topological_sort(flow.state.nx):
        level[node] = max(
            (
                level[e.src] + (id(e) not in edges and own.isdisjoint((e.src, node)))
                for e in flow.state.in_edges(node)
            ),
            default=0,
        )
    groups = defaultdict(list)
    for each in joining:
        groups[level[each.first]].append(each)
    return list(groups.values())


def _can_merge(flow: Dataflow, group: Sequence[Operation]) -> bool:
    """Whether one node can stand for a group, and the edges order it against all that shares its arrays."""
    uses = [use for each in group for use in each.uses]
    written = Counter(use.node for use in uses if use.written)
    if any(
        flow.state.in_degree(use.node) != written[use.node]
        for use in uses
        if not use.written and use.node in written
    ):
        return False
    members, touched = set(map(id, group)), {use.node.data for use in uses}
    changed = {node.data for node in written}
    for other in (each for each in flow.operations if id(each) not in members):
        for use in other.uses:
            name = flow.owner(use.node)
            if name is None or name in (touched if use.written else changed):
                rivals = (
                    m
                    for m in group
                    if name is None or any(u.node.data == name and (u.written or use.written) for u in m.uses)
                )
                if not all(flow.are_ordered(each, other) for each in rivals):
                    return False
    return True
