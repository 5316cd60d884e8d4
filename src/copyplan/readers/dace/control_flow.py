"""The states, loops and branches of one SDFG, without those of the SDFGs nested in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from copyplan.readers.dace.fields import Json, Malformed
from copyplan.readers.dace.loops import Header, read_header, read_test
from copyplan.readers.dace.state import Index, State, dependency_order

MAX_DEPTH = 150

_JUMPS = ("BreakBlock", "ContinueBlock", "ReturnBlock")
_KINDS = {"SDFGState": "state", "LoopRegion": "loop", "ConditionalBlock": "conditional"}
_ASSIGNED = re.compile(r"(\w+)\s*[-+*/%]*=(?!=)")
_NAME = re.compile(r"\w+")
_ALWAYS = ("", "1", "True", "true")


@dataclass(eq=False)
class Block:
    """A state, or a region of further blocks in order of execution.

    `variables` are the names assigned in it, and `tested` those that its branches test, at any depth.
    A `conditional` block may be skipped when the region around it runs. A block of the kind `loop` may
    repeat its blocks; all others run each at most once.

    Attributes:
        header: That of a loop whose variable nothing else assigns, and that no jump leaves.
        evaluates: The expressions of a loop's header, or of the conditions of branches.
        then: Those of the edges that leave the block.
        entered_with: The assignments of the only edge that leads here.
        implicit: Whether the file has the loop only as a cycle of edges.
        certain: Whether control gets here whenever the region around it runs.
    """

    json: Json
    kind: str
    state: State | None = None
    blocks: list[Block] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    conditional: bool = True
    jumps: bool = False
    header: Header | None = None
    evaluates: str = ""
    then: str = ""
    entered_with: Mapping[str, object] = field(default_factory=dict)
    implicit: bool = False
    certain: bool = False

    def states(self) -> Iterator[State]:
        """The states at any depth."""
        if self.state:
            yield self.state
        for block in self.blocks:
            yield from block.states()


def check_depth(depth: int, pointer: str) -> None:
    """Refuse nesting beyond the stated limit."""
    if depth > MAX_DEPTH:
        raise Malformed(
            pointer,
            f"maps, control flow and SDFGs are nested more than {MAX_DEPTH} levels deep",
            "inline nested SDFGs with `sdfg.simplify()`",
        )


def read_block(json: Json, depth: int) -> Block:
    """Read an SDFG or a block of one. A block of an unknown type counts as a region."""
    check_depth(depth, json.pointer)
    block = Block(json, _KINDS.get(json.kind, "region"), jumps=json.kind in _JUMPS)
    if block.kind == "state":
        block.state = State(json)
        return block
    for at, branch in enumerate(json.get("branches", list)):
        pointer = f"{json.pointer}/branches/{at}"
        if not isinstance(branch, list | tuple) or len(branch) != 2:
            raise Malformed(pointer, "a branch must be a condition and a region")
        block.blocks.append(read_block(Json.of(branch[1], f"{pointer}/1"), depth + 1))
        block.blocks[-1].kind = "branch"
        block.evaluates += " " + Json({"condition": branch[0]}, pointer).code("condition")
    block.tested.update(_NAME.findall(block.evaluates))
    if not block.blocks:  # Some versions of DaCe list the branches under `nodes` as well.
        index = Index([(node, read_block(node, depth + 1)) for node in json.children("nodes")])
        _connect(block, *_ways(block.json, index))
    _gather(block)
    if block.kind == "loop":
        attributes = json.attributes
        init, condition, update = map(
            attributes.code, ("init_statement", "loop_condition", "update_statement")
        )
        _count(block, None if attributes.flag("inverted") else read_header(init, condition, update))
        block.evaluates = f"{init};{condition};{update}"
        block.variables.update(
            _ASSIGNED.findall(f"{init};{update}"), attributes.get("loop_variable", str).split()
        )
    return block


def _gather(block: Block) -> None:
    for inner in block.blocks:
        block.variables |= inner.variables
        block.tested |= inner.tested
        block.jumps |= inner.jumps


def _count(loop: Block, header: Header | None) -> None:
    """Give a loop its header, unless the body interferes with that. It has the body's variables so far."""
    if header and not loop.jumps:
        used = _NAME.findall(f"{header.test.variable} {header.test.limit} {header.update}")
        loop.header = header if loop.variables.isdisjoint(used) else None


class _Way(NamedTuple):
    """An edge between blocks."""

    src: Block
    dst: Block
    condition: str
    assignments: Mapping[str, object]

    @property
    def always(self) -> bool:
        return self.condition.strip() in _ALWAYS


def _ways(region: Json, index: Index[Block]) -> tuple[list[Block], list[_Way]]:
    """A region's blocks, the first to run first if the file says which, and its edges."""
    ways = []
    for edge in region.children("edges"):
        attributes = edge.attributes.child("data").attributes
        ways.append(
            _Way(*index.ends(edge), attributes.code("condition"), attributes.get("assignments", dict))
        )
    # As in DaCe, the stated start counts only where no single block lacks a way in.
    sources = set(index.items.values()).difference(way.dst for way in ways)
    stated = index.get(region.fields.get("start_block", region.fields.get("start_state")))
    start = sources.pop() if len(sources) == 1 else stated
    blocks = sorted(index.items.values(), key=lambda block: block is not start)
    return blocks if start else dependency_order(blocks, (way[:2] for way in ways)), ways


def _connect(region: Block, blocks: list[Block], ways: list[_Way], depth: int = 0) -> None:
    """Follow a region's edges: note their assignments, find what always runs, and order the blocks."""
    for way in ways:
        region.variables.update(way.assignments)
        region.tested.update(_NAME.findall(way.condition))
    ordered = dependency_order(blocks, (way[:2] for way in ways))
    if len(ways) >= len(blocks) and depth < MAX_DEPTH:
        ordered, ways = _with_guarded_loops(ordered, ways, depth)
    ways_out, ways_in = _by_end(ways)
    for block in ordered:
        leaving = ways_out[block]
        block.then += " ".join(
            str(text) for way in leaving for text in (way.condition, *way.assignments.values())
        )
        if len(ways_in[block]) == 1 and block is not ordered[0]:
            block.entered_with = ways_in[block][0].assignments
    certain, passed = next(iter(blocks), None), set()
    while certain and certain not in passed:
        passed.add(certain)
        certain.certain, certain.conditional = True, certain.kind == "loop"
        match ways_out[certain]:
            case [way] if way.always and not certain.jumps:
                certain = way.dst
    region.blocks = _with_cycles_enclosed(ordered, ways)


def _by_end(ways: list[_Way]) -> tuple[dict[Block, list[_Way]], dict[Block, list[_Way]]]:
    ways_out, ways_in = defaultdict(list), defaultdict(list)
    for way in ways:
        ways_out[way.src].append(way)
        ways_in[way.dst].append(way)
    return ways_out, ways_in


def _with_guarded_loops(blocks: list[Block], ways: list[_Way], depth: int) -> tuple[list[Block], list[_Way]]:
    """Make a block of each loop that DaCe 1.0 spells as an empty state with two opposite conditions."""
    ways_out, ways_in = _by_end(ways)
    loops, gone = dict[Block, Block](), set[Block]()
    for guard in blocks[1:]:
        is_empty = guard.state is not None and not guard.state.vertices
        if is_empty and guard not in gone and len(ways_out[guard]) == len(ways_in[guard]) == 2:
            found = (
                _guarded(into, out, ways_out, ways_in, depth) for into, out in permutations(ways_out[guard])
            )
            if loop := next(filter(None, found), None):
                loops[guard] = loop[0]
                gone.update(loop[1])
    kept = [
        way._replace(src=loops[way.src], dst=loops.get(way.dst, way.dst), condition="")
        if way.src in loops
        else way._replace(dst=loops.get(way.dst, way.dst))
        for way in ways
        if gone.isdisjoint(way[:2])
    ]
    left = [loops.get(block, block) for block in blocks if block not in gone]
    return dependency_order(left, (way[:2] for way in kept)), kept


def _guarded(
    into: _Way,
    out: _Way,
    ways_out: Mapping[Block, list[_Way]],
    ways_in: Mapping[Block, list[_Way]],
    depth: int,
) -> tuple[Block, list[Block]] | None:
    """The loop whose guard has the edges `into` its body and `out` of it, and that body's blocks."""
    guard, test = into.src, read_test(into.condition)
    if not test or read_test(out.condition) != test.opposite or into.assignments or into.dst is guard:
        return None
    body, inside = [into.dst], {into.dst}
    for block in body:
        body += (
            found := dict.fromkeys(
                w.dst for w in ways_out[block] if w.dst not in inside and w.dst is not guard
            )
        )
        inside.update(found)
    entry, back = sorted(ways_in[guard], key=lambda way: way.src in inside)
    start, update = (way.assignments.get(test.variable) for way in (entry, back))
    is_closed = all(way.src in inside or way is into for block in body for way in ways_in[block])
    goes_on = back.always and ways_out[back.src] == [back] and all(ways_out[block] for block in body)
    if entry.src in inside or back.src not in inside or not (is_closed and goes_on and start and update):
        return None
    loop = Block(guard.json, "loop", implicit=True, evaluates=f"{start};{into.condition};{back.assignments}")
    _connect(loop, body, [way for block in body for way in ways_out[block] if way is not back], depth + 1)
    _gather(loop)
    loop.variables.update(back.assignments.keys() - {test.variable})
    # An entry that assigns more may change what the start is made of.
    is_plain = entry.assignments.keys().isdisjoint(_NAME.findall(str(start)))
    _count(loop, Header(str(start), test, str(update)) if is_plain else None)
    loop.variables.add(test.variable)
    return loop, body


def _with_cycles_enclosed(blocks: list[Block], ways: list[_Way]) -> list[Block]:
    """Put a loop around all the blocks that an edge leads back over."""
    position = {block: at for at, block in enumerate(blocks)}
    back = [way for way in ways if position[way.dst] <= position[way.src]]
    if not back:
        return blocks
    first, stop = min(position[way.dst] for way in back), max(position[way.src] for way in back) + 1
    cycle = Block(blocks[first].json, "loop", blocks=blocks[first:stop], implicit=True)
    for block in cycle.blocks:
        block.certain, block.conditional = False, True
    _gather(cycle)
    cycle.variables.update(
        name for way in ways if first <= position[way.src] < stop for name in way.assignments
    )
    return [*blocks[:first], cycle, *blocks[stop:]]
