"""Which reads get only values that were written before them. What cannot be proved covered is exposed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import assert_never

from copyplan.analysis.blocks import Block, Touched, block_of, box_of, covered, nonempty, over_loops, within
from copyplan.analysis.box_index import BoxIndex
from copyplan.model.nodes import Access, Array, Copy, Fill, Leaf, Map, Node, Region, Tasklet
from copyplan.model.scopes import Scope, accesses
from copyplan.symbolic import Expr, ExprError, Facts


def self_contained(array: Array, owner: Map) -> bool:
    """Whether each iteration of `owner` writes every element of `array` that it reads, before it does."""
    return not any(Coverage(array, Facts()).exposed([owner], Scope()))


def writes_every_element(node: Leaf, access: Access) -> bool:
    """Whether a node's write says what it does write, and not only what it may."""
    if access.indices:
        return False
    match node:
        case Copy() | Fill():
            return node.left_alone is None
        case Tasklet():
            return node.code is not None
        case _:
            assert_never(node)


class _Written:
    """What one trip of a body has written so far."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.parts: dict[Touched, None] = {}
        self.index: BoxIndex[Touched] = BoxIndex()
        self.covered: set[tuple[Block, tuple[Expr, ...]]] = set()

    def add(self, touched: Touched | None) -> None:
        if touched is not None and touched not in self.parts:
            self.parts[touched] = None
            self.index.add(box_of(touched.block), touched, self.facts)


class Coverage:
    """Follows nodes in program order, and keeps what they are certain to have written of one array.

    Args:
        array: With its symbols bound.
        facts: What is known where the nodes stand.
        symbols: The bound symbols.
        views: The arrays that share its memory. Reads through them are always exposed.
        assigned: The symbols that may change between regions, although none lists them.
        skipping: The index arrays that may hold a bad entry, for which a gather writes nothing.
    """

    def __init__(
        self,
        array: Array,
        facts: Facts,
        symbols: Mapping[str, int] | None = None,
        views: Collection[str] = (),
        assigned: frozenset[str] = frozenset(),
        skipping: Collection[str] = (),
    ) -> None:
        self._skipping = skipping
        self._array, self._symbols, self._views, self._assigned = array, symbols or {}, views, assigned
        self._outermost = _Written(facts)

    def exposed(self, nodes: Sequence[Node], scope: Scope) -> Iterator[tuple[Access, Scope]]:
        """Go through `nodes`, and give the reads that may get a value from before, or from another trip."""
        return self._body(nodes, scope, [self._outermost], self._assigned)

    def covers(self, block: Block) -> bool:
        """Whether the outermost nodes that have been gone through wrote all of `block`."""
        return self._covers(block, [self._outermost])

    def _body(
        self, body: Sequence[Node], scope: Scope, written: list[_Written], assigned: frozenset[str]
    ) -> Iterator[tuple[Access, Scope]]:
        own = written[-1]
        for node in body:
            match node:
                case Map():
                    yield from self._map(node, scope, written, assigned)
                case Region():
                    inner, changing = _Written(own.facts), assigned | node.variables
                    yield from self._body(node.body, scope.enter(node), [*written, inner], changing)
                    for touched in () if node.conditional else inner.parts:
                        own.add(touched if changing.isdisjoint(touched.symbols) else None)
                case Copy() | Fill() | Tasklet():
                    for access, writes in accesses(node):
                        if access.array != self._array.name:
                            if not writes and access.array in self._views:
                                yield access, scope
                        elif not writes:
                            if not self._covers(self._block(access, own.facts), written):
                                yield access, scope
                        elif writes_every_element(node, access) and not self._may_skip(node):
                            block = self._block(access, own.facts)
                            own.add(None if block is None else Touched(block))
                case _:
                    assert_never(node)

    def _may_skip(self, node: Leaf) -> bool:
        indices = node.src.indices if isinstance(node, Copy) else None
        return indices is not None and indices.entries.array in self._skipping

    def _map(
        self, node: Map, scope: Scope, written: list[_Written], assigned: frozenset[str]
    ) -> Iterator[tuple[Access, Scope]]:
        own, inside = written[-1], scope.enter(node)
        try:
            loops = [(name, values.subs(self._symbols)) for name, values in node.ranges.items()]
            if any(values.step != 0 and own.facts.proves(-values.extent) for _, values in loops):
                return
            trip = _Written(within(loops, own.facts))
        except ExprError:
            unknown = Facts(own.facts.signed.union(node.ranges))
            yield from self._body(node.body, inside, [_Written(unknown)], assigned)
            return
        yield from self._body(node.body, inside, [*written, trip], assigned)
        for touched in trip.parts:
            own.add(over_loops(touched, loops, own.facts))

    def _block(self, access: Access, facts: Facts) -> Block | None:
        try:
            return block_of(access.subs(self._symbols).ranges if self._symbols else access.ranges, facts)
        except ExprError:
            return None

    def _covers(self, block: Block | None, written: list[_Written]) -> bool:
        """An index outside the array is refused, so a wholly written array covers any read."""
        facts, whole = written[-1].facts, block_of(Access.whole(self._array).ranges, written[-1].facts)
        if block is not None:
            if any(facts.proves(-1 - size) for size in nonempty(block)):
                return True
            facts = facts.assuming(nonempty(block))
        return any(_holds(written, wanted, facts) for wanted in (block, whole) if wanted is not None)


def _holds(written: list[_Written], block: Block, facts: Facts) -> bool:
    question = block, facts.known
    if question in written[-1].covered:
        return True
    box, given = box_of(block), facts.assuming(nonempty(block))
    near = (touched for each in reversed(written) for touched in each.index.near(box, given))
    try:
        if not covered(block, (t.block for t in near if all(map(given.proves, t.needs))), given):
            return False
    except ExprError:
        return False
    written[-1].covered.add(question)
    return True
