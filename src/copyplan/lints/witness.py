"""What the warnings about elements share: they speak only of accesses that are certain to happen."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from copyplan.analysis.blocks import Block, Touched, nonempty, touched_by
from copyplan.analysis.site import BoundGraph
from copyplan.diagnostics import quoted
from copyplan.model.nodes import Access, Node
from copyplan.model.scopes import Scope
from copyplan.symbolic import Expr, Facts, Range
from copyplan.symbolic.ranges import Loops


class Use(NamedTuple):
    """An access as it was written, and where."""

    node: Node
    scope: Scope
    access: Access

    @property
    def subject(self) -> str:
        """The node, for messages."""
        return f"{type(self.node).__name__.lower()} {quoted(self.node.name)}"

    def below(
        self, bound: BoundGraph, depth: int, values: Mapping[str, Expr]
    ) -> tuple[tuple[Range, ...], Loops]:
        """Its subset, and its loops but for the first `depth`, with bound symbols and `values` replaced."""
        loops = [(name, axis.subs(values)) for name, axis in bound.place(self.scope).loops[depth:]]
        return self.access.subs({**bound.symbols, **values}).ranges, loops


def certain(ranges: tuple[Range, ...], loops: Loops, facts: Facts) -> Touched | None:
    """Elements that a subset touches while `loops` run: all, or else those of the first trip."""
    if everything := touched_by(ranges, loops, facts):
        return everything
    first, needs = corner(loops, last=False)
    touched = touched_by([axis.subs(first) for axis in ranges], (), facts)
    return touched and touched._replace(needs=tuple(needs))


def corner(loops: Loops, *, last: bool) -> tuple[dict[str, Expr], list[Expr]]:
    """The first or the last iteration, and the expressions that are at least 0 if it exists."""
    values: dict[str, Expr] = {}
    needs = []
    for name, written in loops:
        axis = written.subs(values)
        values[name] = axis.last if last else axis.start
        needs.append(axis.extent - 1)
    return values, needs


def supposing(facts: Facts, conditions: Iterable[Expr], *touched: Touched) -> Facts | None:
    """The facts for when the accesses touch anything; None unless some symbol values do satisfy them."""
    needs = [*conditions, *(need for each in touched for need in (*each.needs, *nonempty(each.block)))]
    if any(need.value is not None and need.value < 0 for need in needs):
        return None
    supposed = facts.assuming(needs)
    return None if supposed.sample is None else supposed


def subset_text(array: str, block: Block) -> str:
    """A block as a file would spell it, quoted."""
    axes = (Range.at(a.low) if a.low == a.high else Range(a.low, a.high + 1, a.step) for a in block)
    return quoted(str(Access(array, tuple(axes))))
