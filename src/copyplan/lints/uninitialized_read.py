"""The `uninitialized-read` warning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from copyplan.analysis.blocks import Block, Touched, block_around, box_of, nonempty, remainder, within
from copyplan.analysis.box_index import BoxIndex
from copyplan.analysis.placement import Memory
from copyplan.analysis.regions import Box, Span, boxes_apart, has_distinct_addresses, span_of
from copyplan.analysis.site import BoundGraph
from copyplan.diagnostics import Diagnostic, quoted
from copyplan.lints.witness import Use, certain, corner, subset_text, supposing
from copyplan.model.nodes import Access, Array, Map
from copyplan.model.scopes import Scope, accesses
from copyplan.symbolic import ZERO, Expr, ExprError, Facts

_Uses = Sequence[tuple[Use, bool]]


def uninitialized_reads(bound: BoundGraph) -> Iterator[Diagnostic]:
    """Warn of reads of a transient's elements that no write can have reached."""
    lives: dict[tuple[str, Map | None], list[tuple[Use, bool]]] = defaultdict(list)
    for node, scope in bound.live(bound.graph.body, Scope()):
        for access, written in accesses(node):
            if bound.graph.arrays[access.array].transient:
                local = bound.memory[access.array] in (Memory.PRIVATE, Memory.SHARED)
                lives[access.array, scope.kernel if local else None].append(
                    (Use(node, scope, access), written)
                )
    for (name, kernel), uses in lives.items():
        array = bound.array(name)
        if not all(written for _, written in uses):
            with suppress(ExprError):
                if has_distinct_addresses(array, bound.place(Scope()).facts):
                    yield from (
                        _in_kernel(bound, array, kernel, uses) if kernel else _in_handle(bound, array, uses)
                    )


def _in_handle(bound: BoundGraph, array: Array, uses: _Uses) -> Iterator[Diagnostic]:
    """Any write counts, wherever it stands: an earlier call may have made it, with other symbol values."""
    facts = bound.place(Scope()).facts
    writes = _Writes(bound, array, facts, 0, {})
    for use, written in uses:
        if written and (box := writes.box(use)) is not None:
            writes.add(tuple(map(_for_any_symbols, box, array.shape)))
    for use, written in uses:
        if not written and (missed := writes.missed_by(use, ())) is not None:
            message = f"{use.subject} reads {subset_text(array.name, missed)}, which nothing writes"
            help = f"write those elements first, or read only the written part of {quoted(array.name)}"
            if not any(written for _, written in uses):
                help = (
                    f'write {quoted(array.name)} first, or drop its "transient" so that the caller passes it'
                )
            yield bound.graph.diagnostic("uninitialized-read", use.node.origin, message, help)


def _for_any_symbols(span: Span, size: Expr) -> Span:
    low, high = ZERO if span.low.symbols else span.low, size - 1 if span.high.symbols else span.high
    return Span(low, high) if span.base.symbols else span._replace(low=low, high=high)


def _in_kernel(bound: BoundGraph, array: Array, kernel: Map, uses: _Uses) -> Iterator[Diagnostic]:
    """Each iteration starts afresh. The first and the last are tried, as the last has a tile's tail."""
    parents = uses[0][0].scope.parents
    level = next(at for at, parent in enumerate(parents) if parent is kernel)
    outside, loops = bound.place(Scope(parents[:level])), bound.ranges(kernel)
    reported = set()
    for last in (False, True):
        values, needs = corner(loops, last=last)
        writes = _Writes(bound, array, outside.facts, len(outside.loops) + len(loops), values)
        for _, group in groupby(uses, lambda use: id((*use[0].scope.parents, use[0].node)[level + 1])):
            step = list(group)
            # Within a map, a write may reach any read: from an earlier trip, or another thread.
            in_map = len(step[0][0].scope.parents) > level + 1
            for use, written in sorted(step, key=lambda use: use[1] != in_map):
                if written:
                    writes.add(writes.box(use))
                elif use.node not in reported and (missed := writes.missed_by(use, needs)) is not None:
                    reported.add(use.node)
                    yield _local_finding(bound, kernel, use, missed, values if last else {})


def _local_finding(
    bound: BoundGraph, kernel: Map, use: Use, missed: Block, values: Mapping[str, Expr]
) -> Diagnostic:
    name = use.access.array
    when = " at " + ", ".join(f"{key} = {value}" for key, value in values.items()) if values else ""
    message = (
        f"{use.subject} reads {subset_text(name, missed)}, "
        f"which kernel {quoted(kernel.name)} has not written{when}"
    )
    help = (
        f"write those elements first, or read only the written part: {quoted(name)} starts undefined "
        "in each iteration of the kernel"
    )
    return bound.graph.diagnostic("uninitialized-read", use.node.origin, message, help)


class _Writes:
    """Boxes around the writes to an array, over the loops below `depth`, with `values` for the others."""

    def __init__(
        self, bound: BoundGraph, array: Array, facts: Facts, depth: int, values: Mapping[str, Expr]
    ) -> None:
        self.bound, self.array, self.facts, self.depth, self.values = bound, array, facts, depth, values
        self.index: BoxIndex[Box] = BoxIndex()
        self.boxes: set[Box] = set()
        self.whole = tuple(Span(ZERO, size - 1) for size in array.shape)
        self.as_written = Access.whole(bound.graph.arrays[array.name]).ranges
        self.complete = False
        self.harmless: set[Touched] = set()

    def box(self, use: Use) -> Box | None:
        """One around a write; None if it provably writes nothing."""
        if self.complete or use.access.ranges == self.as_written:
            return self.whole
        ranges, loops = use.below(self.bound, self.depth, self.values)
        facts = within(loops, self.facts)
        if any(facts.proves(-axis.extent) for axis in (*ranges, *(values for _, values in loops))):
            return None
        return tuple(span_of(*both, loops, facts) for both in zip(ranges, self.array.shape, strict=True))

    def add(self, box: Box | None) -> None:
        if box == self.whole:
            self.complete = True
        elif box is not None and box not in self.boxes:
            self.boxes.add(box)
            self.index.add(box, box, self.facts)

    def missed_by(self, read: Use, conditions: Sequence[Expr]) -> Block | None:
        """Elements that `read` is certain to touch, and that lie in no box."""
        if self.complete or read.access.indices:
            return None
        touched = certain(*read.below(self.bound, self.depth, self.values), self.facts)
        if touched is None or touched in self.harmless:
            return None
        facts = supposing(self.facts, conditions, touched)
        if facts is None:
            return None
        own = box_of(touched.block)
        near = (box for box in self.index.near(own, facts) if not boxes_apart(box, own, facts))
        pieces = remainder(touched.block, map(block_around, near), facts) or ()
        missed = next((piece for piece in pieces if all(map(facts.proves, nonempty(piece)))), None)
        if missed is None:
            self.harmless.add(touched)
        return missed
