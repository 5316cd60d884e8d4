"""Exact sets of elements: what an access is certain to touch while loops run, and what remains of a set.

A box (regions.py) may hold more elements than are touched; a block never does.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple, TypeAlias

from copyplan.analysis.regions import Box, Span
from copyplan.symbolic import ONE, Expr, ExprError, Facts, Range, ceil_div, symbol
from copyplan.symbolic.bounds import greatest, least
from copyplan.symbolic.facts import typical_value
from copyplan.symbolic.ranges import Loops

_MOST_PIECES = 64
_MOST_INTERLEAVED = 8
_MOST_CORNERS = 64


class Slice(NamedTuple):
    """The indices `low`, `low + step` and so on, up to `high`. The step is positive."""

    low: Expr
    high: Expr
    step: Expr = ONE

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        return self.low.symbols | self.high.symbols | self.step.symbols

    def subs(self, values: Mapping[str, Expr]) -> Slice:
        """Replace symbols."""
        return Slice(*(part.subs(values) for part in self))

    def in_step_with(self, other: Slice) -> bool:
        """Whether its indices would all be among `other`'s, if that had no ends."""
        distances = [self.low - other.low, *([] if self.low == self.high else [self.step])]
        return other.step == 1 or all(d.exact_div(other.step) is not None for d in distances)


Block: TypeAlias = tuple[Slice, ...]


class Touched(NamedTuple):
    """A block of which every element is touched, provided that the expressions in `needs` are at least 0."""

    block: Block
    needs: tuple[Expr, ...] = ()

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        return frozenset().union(*(e.symbols for part in (*self.block, self.needs) for e in part))

    def subs(self, values: Mapping[str, Expr]) -> Touched:
        """Replace symbols."""
        block = tuple(axis.subs(values) for axis in self.block)
        return Touched(block, tuple(need.subs(values) for need in self.needs))


def block_of(ranges: Sequence[Range], facts: Facts) -> Block | None:
    """A subset as a block; None if it is tiled, or the sign of a step is unknown."""
    block = []
    for axis in ranges:
        if axis.tile != 1:
            return None
        if axis.extent == 1:
            block.append(Slice(axis.start, axis.start))
        elif axis.step != 0 and facts.proves(axis.step):
            block.append(Slice(axis.start, axis.last, axis.step))
        elif axis.step != 0 and facts.proves(-axis.step):
            block.append(Slice(axis.last, axis.start, -axis.step))
        else:
            return None
    return tuple(block)


def box_of(block: Block) -> Box:
    """A box around a block."""
    return tuple(
        Span(axis.low, axis.high, axis.low, axis.step.content)
        if axis.step != 1
        else Span(axis.low, axis.high)
        for axis in block
    )


def block_around(box: Box) -> Block:
    """A block that holds a box."""
    return tuple(Slice(span.low, span.high) for span in box)


def nonempty(block: Block) -> list[Expr]:
    """Expressions that are all at least 0 just if the block has elements."""
    return [axis.high - axis.low for axis in block]


def within(loops: Loops, facts: Facts) -> Facts:
    """The facts inside `loops`."""
    for name, values in loops:
        facts = facts.inside(name, values)
    return facts


def touched_by(ranges: Sequence[Range], loops: Loops, facts: Facts) -> Touched | None:
    """All that a subset touches while `loops` run, if that is a block. `facts` are those outside them."""
    block = block_of(ranges, within(loops, facts))
    return None if block is None else over_loops(Touched(block), loops, facts)


def over_loops(touched: Touched, loops: Loops, facts: Facts) -> Touched | None:
    """The union over all iterations, if that is a block. `facts` are those outside the loops."""
    if not loops:
        return touched
    (name, values), *inner = loops
    try:
        inside = facts.inside(name, values)
        each = over_loops(touched, inner, inside)
        return each and _over_loop(each, name, values, facts, inside)
    except ExprError:
        return None


def _over_loop(each: Touched, name: str, values: Range, outside: Facts, inside: Facts) -> Touched | None:
    if values.extent == 1:
        return each.subs({name: values.start})
    needs = [need for need in each.needs if not inside.proves(need) or name not in need.symbols]
    moving = [at for at, axis in enumerate(each.block) if name in axis.symbols]
    if len(moving) > 1 or values.tile != 1 or any(name in need.symbols for need in needs):
        return None
    block = list(each.block)
    for at in moving:
        swept = _swept(block[at], name, values, outside)
        if swept is None:
            return None
        block[at] = swept
    # A block that is empty whenever the loop is claims nothing then.
    if not outside.assuming(nonempty(tuple(block))).proves(values.extent - 1):
        needs.append(values.extent - 1)
    return Touched(tuple(block), tuple(needs))


def _swept(axis: Slice, name: str, values: Range, outside: Facts) -> Slice | None:
    """The union of a slice over the trips of a loop that has some."""
    if name in axis.step.symbols:
        return None
    first, last = axis.subs({name: values.start}), axis.subs({name: values.last})
    following = axis.subs({name: symbol(name) + values.step})
    shift = following.low - axis.low
    facts = outside.inside(name, values._replace(stop=values.stop - values.step))
    if axis.step == 1 or shift.exact_div(axis.step) is not None:
        # Each piece reaches the next.
        if facts.proves(axis.high + axis.step - following.low) and not facts.proves(-1 - shift):
            return Slice(first.low, last.high, axis.step)
        if facts.proves(following.high + axis.step - axis.low) and not facts.proves(shift - 1):
            return Slice(last.low, first.high, axis.step)
    if name in shift.symbols or following.high - axis.high != shift:
        return None
    for step, low, high in ((shift, first.low, last.high), (-shift, last.low, first.high)):
        # Single indices make a stepped slice, and stepped slices may fill each other's gaps.
        regular = axis.low == axis.high or step * values.extent == axis.step
        if regular and outside.inside(name, values).proves(step - 1):
            return Slice(low, high, step)
    return None


def contains(outer: Block, inner: Block, facts: Facts) -> bool:
    """Whether `outer` provably holds every element of `inner`."""
    return all(
        a == b or (facts.proves(b.low - a.low) and facts.proves(a.high - b.high) and b.in_step_with(a))
        for a, b in zip(outer, inner, strict=True)
    )


def covered(block: Block, cuts: Iterable[Block], facts: Facts) -> bool:
    """Whether the cuts together provably hold every element of `block`."""
    pending = []
    for cut in cuts:
        if contains(cut, block, facts):
            return True
        pending.append(cut)
    return not _sticks_out(block, pending, facts) and remainder(block, pending, facts) == []


def _sticks_out(block: Block, cuts: Sequence[Block], facts: Facts) -> bool:
    """Whether a corner lies in no cut at sample values of the symbols, which is quicker than any proof."""
    if (sample := facts.sample) is None:
        return False
    try:
        own, *others = (
            [
                range(low.evaluate(sample), high.evaluate(sample) + 1, step.evaluate(sample) or 1)
                for low, high, step in each
            ]
            for each in (block, *cuts)
        )
    except ExprError:
        return False
    corners = product(*({axis[0], axis[-1]} if axis else () for axis in own))
    return not all(
        any(all(map(range.__contains__, cut, corner)) for cut in others)
        for corner in islice(corners, _MOST_CORNERS)
    )


def remainder(block: Block, cuts: Iterable[Block], facts: Facts) -> list[Block] | None:
    """Blocks, perhaps empty ones, that hold what the cuts leave of `block`; None if they are too many.

    They hold nothing else if all the cuts have steps of 1.
    """
    pending = []
    for cut in cuts:
        if contains(cut, block, facts):
            return []
        pending.append(cut)
    pieces = [block]
    for cut in sorted(pending, key=lambda cut: [typical_value(axis.low) for axis in cut]):
        pieces = [rest for piece in pieces for rest in _without(piece, cut, facts)]
        if len(pieces) > _MOST_PIECES:
            return None
    return pieces


def _without(block: Block, cut: Block, facts: Facts) -> list[Block]:
    pairs = list(zip(block, cut, strict=True))
    if any(facts.proves(b.low - a.high - 1) or facts.proves(a.low - b.high - 1) for a, b in pairs):
        return [block]
    for at, (own, other) in enumerate(pairs):
        if not own.in_step_with(other):
            strands = (other.step.exact_div(own.step) or ONE).value or 1
            if own.low == own.high or not 1 < strands <= _MOST_INTERLEAVED:
                return [block]
            parts = (Slice(own.low + own.step * n, own.high, other.step) for n in range(strands))
            split = [(*block[:at], part, *block[at + 1 :]) for part in parts]
            return [rest for part in _kept(split, facts) for rest in _without(part, cut, facts)]
    pieces, middle = [], list(block)
    for at, ((low, high, step), other) in enumerate(pairs):
        enters, leaves = (
            greatest(facts, low, low + ceil_div(edge - low, step) * step)
            for edge in (other.low, other.high + 1)
        )
        for part in (Slice(low, least(facts, high, other.low - 1), step), Slice(leaves, high, step)):
            pieces.append((*middle[:at], part, *middle[at + 1 :]))
        middle[at] = Slice(enters, least(facts, high, other.high), step)
    return _kept(pieces, facts)


def _kept(blocks: Iterable[Block], facts: Facts) -> list[Block]:
    return [block for block in blocks if not any(facts.proves(-1 - size) for size in nonempty(block))]
