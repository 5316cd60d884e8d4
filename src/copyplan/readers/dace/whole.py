"""The whole reading of an SDFG: every access, in a form on which the analyses of native graphs hold.

Counted loops are sequential maps, and states and nested SDFGs are flattened. A region remains around what
may be skipped or repeated, and around a state that uses symbols which get their values at run time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from copyplan.model.data import Source
from copyplan.model.nodes import Access, Copy, Indices, Map, Node, Origin, Region, Schedule
from copyplan.model.scopes import accesses
from copyplan.readers.dace.containers import Containers, Place
from copyplan.readers.dace.control_flow import Block
from copyplan.readers.dace.loops import bare
from copyplan.readers.dace.reach import is_understood, named_in, read_node, touching
from copyplan.readers.dace.reader import Reader
from copyplan.readers.dace.state import Edge, State, Vertex
from copyplan.symbolic import ExprError, Range

_ELEMENT = re.compile(r"(\w+)\[([^][]+)\]")


class WholeReader(Reader):
    """Reads what optimisations need. Its graph is not for checks, which its wide accesses would break."""

    whole = True

    def __init__(self, document: dict[str, Any], source: Source | None, substitute: bool) -> None:
        super().__init__(document, source, substitute)
        self.counted: list[str] = []

    def block(self, block: Block, containers: Containers, path: tuple[str, ...]) -> Iterator[Node]:
        origin = Origin(block.json.pointer)
        header = self.reads(block.evaluates, block, containers)
        # A counted loop reads its limit once.
        is_fixed = containers.changing.isdisjoint(re.findall(r"\w+", block.evaluates))
        if block.state:
            body = self.state(block, block.state, containers, path)
        elif is_fixed and (trips := self.trips(block, containers)):
            self.counted.append(trips[0])
            inside = tuple(self.blocks(block, containers, path))
            self.counted.pop()
            loop = Map(block.json.label, Schedule.Sequential, dict([trips]), inside, origin)
            body = self.listing(trips[1].symbols, (loop,), block) if inside else ()
            block = replace(block, kind="region", conditional=not block.certain)
        else:
            body = (*self.blocks(block, containers, path), *(header if block.kind == "loop" else ()))
        yield from header
        if body and block.conditional:
            yield self.region(block, body, containers)
        else:
            yield from body
        yield from self.reads(block.then, block, containers)

    def reads(self, text: str, block: Block, containers: Containers) -> tuple[Node, ...]:
        """What control flow reads to evaluate `text`."""
        arrays = named_in(text, containers)
        name, origin = f"control flow at {block.json.label}", Origin(block.json.pointer)
        return (touching(name, arrays, (), origin),) if arrays else ()

    def state(
        self, block: Block, state: State, containers: Containers, path: tuple[str, ...]
    ) -> tuple[Node, ...]:
        if not is_understood(state, containers):
            return (touching(block.json.label, (), containers.everything(), Origin(block.json.pointer)),)
        body = tuple(self.scope(state, None, containers, path))
        if len(body) == 1 and isinstance(copy := body[0], Copy) and block.entered_with:
            src, dst = (self.looked_up(end, copy, block, containers) for end in (copy.src, copy.dst))
            body = (replace(copy, src=src, dst=dst),)
        return self.listing(frozenset(self.symbols_in(body)), body, block)

    def symbols_in(self, body: Sequence[Node]) -> Iterator[str]:
        """Those that nodes use, and that no map or region among them gives a value."""
        for node in body:
            if isinstance(node, Map):
                used = (name for values in node.ranges.values() for name in values.symbols)
                yield from {*used, *self.symbols_in(node.body)}.difference(node.ranges)
            elif isinstance(node, Region):
                yield from set(self.symbols_in(node.body)) - node.variables
            for access, _ in accesses(node):
                array = self.arrays.by_name[access.array]
                yield from access.symbols.union(*(size.symbols for size in (*array.shape, *array.strides)))

    def listing(self, used: frozenset[str], body: tuple[Node, ...], block: Block) -> tuple[Node, ...]:
        """`body`, in a region if it uses symbols that have other values elsewhere."""
        varying = (used & self.names.assigned).difference(self.counted)
        return (
            (Region(block.json.label, "state", body, varying, origin=Origin(block.json.pointer)),)
            if varying
            else body
        )

    def looked_up(self, end: Access, copy: Copy, block: Block, containers: Containers) -> Access:
        """`a[ids[k]]` for `a[x]` in a state that is entered with `x = ids[k]`."""
        symbols, array = containers.top.symbols, self.arrays.by_name[end.array]
        for name, text in sorted(block.entered_with.items()):
            index, element = Range.at(symbols.lookup(name)), _ELEMENT.fullmatch(bare(str(text)))
            if not element or index not in end.ranges or element[1] not in containers.names:
                continue
            if containers.kind(element[1]) != "Array" or block.entered_with.keys() & re.findall(
                r"\w+", element[2]
            ):
                continue
            held = containers.named(element[1], None, "")
            try:
                entries = held.access(tuple(Range.at(symbols.expr(part)) for part in element[2].split(",")))
            except ExprError:
                continue
            is_fixed = containers.changing.isdisjoint(re.findall(r"\w+", element[2]))
            written = self.arrays.by_name[copy.dst.array]
            if (
                is_fixed
                and held.array.dtype.name in ("int32", "int64")
                and held.owner != (written.view_of or written.name)
            ):
                axis = end.ranges.index(index)
                ranges = (*end.ranges[:axis], Access.whole(array).ranges[axis], *end.ranges[axis + 1 :])
                return Access(end.array, ranges, Indices(axis, entries))
        return end

    def code(self, node: Vertex, containers: Containers, place: Place) -> Iterator[Node]:
        yield read_node(node, containers, self.origins.of(node.json, place.path, node.attributes))

    def map(
        self, state: State, entry: Vertex, containers: Containers, path: tuple[str, ...]
    ) -> Iterator[Node]:
        limits = (edge for edge in entry.incoming if not edge.dst_connector.startswith("IN_"))
        if read := [containers.at_end(edge, True).array for edge in limits]:
            yield touching(f"range of {entry.json.label}", read, (), Origin(entry.json.pointer))
        yield from super().map(state, entry, containers, path)

    def nested(self, node: Vertex, containers: Containers, place: Place) -> Iterator[Node]:
        for region in super().nested(node, containers, place):
            assert isinstance(region, Region)
            yield from region.body

    def copy(
        self, reading: Edge, writing: Edge, node: Vertex | None, containers: Containers, place: Place
    ) -> Node:
        found = super().copy(reading, writing, node, containers, place)
        copy = found.body[0] if isinstance(found, Region) else found
        if not isinstance(copy, Copy) or copy.left_alone is None:
            return found
        src, dst = (self.arrays.by_name[end.array] for end in (copy.src, copy.dst))
        return touching(copy.name, [src], [dst], copy.origin)
