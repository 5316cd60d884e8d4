"""The states, loops and branches of one SDFG, without those of the SDFGs nested in it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from copyplan.readers.dace.fields import Json, Malformed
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
    A `conditional` block may be skipped when the region around it runs.
    """

    json: Json
    kind: str
    state: State | None = None
    blocks: list[Block] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    conditional: bool = True
    jumps: bool = False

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
        block.tested.update(_NAME.findall(Json({"condition": branch[0]}, pointer).code("condition")))
    if not block.blocks:  # Some versions of DaCe list the branches under `nodes` as well.
        index = Index([(node, read_block(node, depth + 1)) for node in json.children("nodes")])
        block.blocks = _connect(block, index)
    attributes = json.attributes
    if block.kind == "loop":
        statements = f"{attributes.code('init_statement')};{attributes.code('update_statement')}"
        block.variables.update(_ASSIGNED.findall(statements), attributes.get("loop_variable", str).split())
    for inner in block.blocks:
        block.variables |= inner.variables
        block.tested |= inner.tested
        block.jumps |= inner.jumps
    return block


def _connect(region: Block, index: Index[Block]) -> list[Block]:
    """Follow a region's edges: note their assignments, find what always runs, and order the blocks."""
    ways_out: dict[Block, list[tuple[Block, bool]]] = {block: [] for block in index.items.values()}
    for edge in region.json.children("edges"):
        src, dst = index.ends(edge)
        attributes = edge.attributes.child("data").attributes
        region.variables.update(attributes.get("assignments", dict))
        condition = attributes.code("condition")
        region.tested.update(_NAME.findall(condition))
        ways_out[src].append((dst, condition.strip() in _ALWAYS))
    blocks = list(ways_out)
    start = index.get(region.json.fields.get("start_block", region.json.fields.get("start_state")))
    if start:
        blocks = [start, *(block for block in blocks if block is not start)]
    ordered = dependency_order(blocks, ((src, dst) for src in blocks for dst, _ in ways_out[src]))
    certain = start or next(iter(ordered), None)
    passed = set()
    while certain and certain not in passed:
        passed.add(certain)
        certain.conditional = certain.kind == "loop"
        match ways_out[certain]:
            case [(following, True)] if not certain.jumps:
                certain = following
    return ordered
