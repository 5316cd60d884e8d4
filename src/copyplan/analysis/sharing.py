"""Which threads and blocks of a kernel may touch the same element of an array.

A function named `may_...` is true unless the opposite is proved. The others prove.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product, takewhile
from math import prod
from typing import NamedTuple

from copyplan.analysis.coverage import self_contained
from copyplan.model.nodes import Access, Array, Map, Node, Schedule, Tasklet
from copyplan.symbolic import ONE, ZERO, Call, Expr, Facts, Range, symbol
from copyplan.symbolic.expr import atom
from copyplan.symbolic.ranges import Loops, iterations

_MOST_ELEMENTS_ONE_BY_ONE = 256


class Level(NamedTuple):
    """A map around a use, with its ranges bound. Uses in one map share the object."""

    node: Map
    loops: Loops


@dataclass(frozen=True, eq=False)
class Use:
    """An access in a kernel. A *depth* counts maps from the outermost.

    Attributes:
        order: The position in program order.
        facts: What is known outside all maps.
        kernel: The depth of the kernel's body.
        block: The depth of the body of the map that deals the use out to threads, if one does.
    """

    access: Access
    written: bool
    order: int
    levels: tuple[Level, ...]
    facts: Facts
    kernel: int
    block: int | None

    def loops(self, start: int = 0, stop: int | None = None) -> Loops:
        """The parameters of the maps between two depths."""
        return [loop for level in self.levels[start:stop] for loop in level.loops]

    def depth_with(self, other: Use) -> int:
        """How many maps are around both."""
        pairs = zip(self.levels, other.levels, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], pairs))


def covered(array: Array, uses: Sequence[Use], depth: int) -> bool:
    """Whether `uses`, which share `depth` maps, write all that they read first, in each iteration."""
    owner = Map("", Schedule.Sequential, dict(uses[0].loops(0, depth)), tuple(_nodes(uses, depth)))
    return self_contained(array, owner)


def _nodes(uses: Sequence[Use], depth: int) -> Iterator[Node]:
    for _, group in groupby(uses, lambda use: tuple(map(id, use.levels[depth : depth + 1]))):
        inner = list(group)
        if len(inner[0].levels) > depth:
            loops = dict(inner[0].levels[depth].loops)
            yield Map("", Schedule.Sequential, loops, tuple(_nodes(inner, depth + 1)))
            continue
        for use in inner:
            port = {"element": use.access}
            yield Tasklet("", {}, port, "") if use.written else Tasklet("", port, {}, "")


def may_meet(first: Use, second: Use, depth: int) -> bool:
    """Whether the two may touch one element in one iteration of the `depth` maps that they share."""
    return not _apart(first, second, {name for name, _ in first.loops(0, depth)})


def may_feed(write: Use, read: Use, depth: int) -> bool:
    """Whether `read` may get what `write` stored earlier in the same iteration of `depth` maps."""
    shared = write.depth_with(read)
    repeats = any(inner != read.block for inner in range(depth + 1, shared + 1))
    return shared >= depth and (write.order < read.order or repeats) and may_meet(write, read, depth)


def elements(use: Use) -> Iterator[Use]:
    """A use for each element, if they are few; else the use itself."""
    counts = [axis.extent.value for axis in use.access.ranges]
    known = [count for count in counts if count is not None]
    if len(known) < len(counts) or prod(known) > _MOST_ELEMENTS_ONE_BY_ONE:
        yield use
        return
    for steps in product(*map(range, known)):
        at = (Range.at(axis.start + axis.step * n) for axis, n in zip(use.access.ranges, steps, strict=True))
        yield replace(use, access=use.access._replace(ranges=tuple(at)))


def may_collide(first: Use, second: Use, depth: int) -> bool:
    """Whether two different iterations of the map at `depth` may touch one element through these uses.

    A parameter is settled once other values of it provably give other elements, whatever the
    unsettled ones are. Those of inner loops count too, which proves `t[k*N + i]`.
    """
    settled = {name for name, _ in first.loops(0, depth - 1)}
    wanted = {name for name, _ in first.levels[depth - 1].loops}
    theirs = second.loops(depth - 1)
    inner = {name for name, _ in first.loops(depth - 1)}
    pending = dict(loop for loop in first.loops(depth - 1) if loop in theirs)

    def decides(name: str) -> bool:
        values = pending[name]
        if values.extent == 1 and values.start.symbols.isdisjoint(inner - settled):
            return True
        return _apart(first, second, settled, name) and _apart(second, first, settled, name)

    while not wanted <= settled:
        found = next(filter(decides, pending), None)
        if found is None:
            return not _apart(first, second, settled)
        settled.add(found)
        del pending[found]
    return False


def repeated(write: Use, depth: int) -> bool:
    """Whether the map at `depth` has a parameter that does not move the write, as with scratch."""
    inner = write.loops(depth)

    def goes_round(factor: str) -> bool:
        """Whether this is an index into a ring that a loop of each iteration is long enough to fill."""
        if not isinstance(factor, Call) or factor.op != "%" or factor.args[1].value is None:
            return False
        index, size = factor.args
        return any(n in index.symbols and not write.facts.proves(size - 1 - r.extent) for n, r in inner)

    starts = (
        axis.start.map_factors(lambda factor: ZERO if goes_round(factor) else atom(factor))
        for axis in write.access.ranges
    )
    moving = {name for start in starts for name in start.symbols}
    for name, values in reversed(write.loops()):
        if name in moving:
            moving |= values.start.symbols
    return any(name not in moving and values.extent != 1 for name, values in write.levels[depth - 1].loops)


def same_thread(write: Use, read: Use, depth: int) -> bool:
    """Whether `read` wants what its own thread stored in one iteration of `depth` maps.

    Each iteration of the two thread-block maps is taken to have a thread.
    """
    if write.block is None or read.block is None:
        return False
    writers, readers = write.levels[write.block - 1].loops, read.levels[read.block - 1].loops
    if not _moves_with(write, writers) and not _moves_with(read, readers):
        return not write.facts.proves(iterations(readers) - iterations(writers) - 1)
    first, second = _by_thread(write, depth), _by_thread(read, depth)
    if first.levels[depth].loops != second.levels[depth].loops:
        return False
    return first.access == second.access or not may_collide(first, second, depth + 1)


def _moves_with(use: Use, threads: Loops) -> bool:
    names = {name for name, _ in threads}
    for name, values in use.loops(use.block or 0):
        if not names.isdisjoint(values.start.symbols):
            names.add(name)
    return any(not names.isdisjoint(axis.start.symbols) for axis in use.access.ranges)


def _by_thread(use: Use, depth: int) -> Use:
    """`use` with its thread-block map open-ended and next below `depth`, and loops like no other's."""
    assert use.block is not None
    node, threads = use.levels[use.block - 1]
    names = {name: symbol(f"{name}#{use.order}") for name, _ in use.loops(depth)}
    names |= {name: symbol(f"#{at}") for at, (name, _) in enumerate(threads)}
    own, *inner = (
        [(str(names[name]), values.subs(names)) for name, values in loops]
        for loops in (threads, use.loops(depth, use.block - 1), use.loops(use.block))
    )
    own[:1] = [(name, values._replace(stop=symbol("#stop"))) for name, values in own[:1]]
    levels = (*use.levels[:depth], *(Level(node, loops) for loops in (own, *inner)))
    facts = Facts(use.facts.signed | {"#stop"}, use.facts.known)
    return replace(use, access=use.access.subs(names), levels=levels, facts=facts)


def _apart(first: Use, second: Use, equal: set[str], greater: str | None = None) -> bool:
    """Whether no element is common, if the parameters `equal` are, and `greater` is greater in `second`."""
    facts = first.facts
    for name, values in first.loops():
        facts = facts.inside(name, values)
    other: dict[str, Expr] = {}
    for name, values in second.loops():
        if name in equal:
            continue
        moved = values.subs(other)
        if name == greater:
            other[name] = _later(name, values, other, facts)
            if facts.proves(moved.step):
                facts = facts.assuming([moved.stop - 1 - other[name]])
        else:
            other[name] = symbol(f"{name}'")
            facts = facts.inside(f"{name}'", moved)
    axes = list(zip(first.access.ranges, second.access.subs(other).ranges, strict=True))
    facts = facts.assuming(axis.extent - 1 for pair in axes for axis in pair)
    return any(_before(a, b, facts) or _before(b, a, facts) for a, b in axes)


def _later(name: str, values: Range, unequal: Mapping[str, Expr], facts: Facts) -> Expr:
    """Any value of a parameter above the present one."""
    in_step = (values.start.symbols | values.step.symbols).isdisjoint(unequal)
    distances = [step for step in (values.step, -values.step) if in_step and facts.proves(step)]
    return symbol(name) + (distances[0] if distances else ONE) * (symbol(f"{name}+") + 1)


def _before(first: Range, second: Range, facts: Facts) -> bool:
    """Whether `first` ends below `second`, or starts less than their common step below it."""
    gap = second.start - first.start
    steps = {axis.step for axis in (first, second) if axis.extent != 1}
    if len(steps) == 1 and facts.proves(gap - 1) and facts.proves(steps.pop() - 1 - gap):
        return True
    return all(
        facts.proves(high - low - 1)
        for low in _extremes(first, facts, upper=True)
        for high in _extremes(second, facts, upper=False)
    )


def _extremes(axis: Range, facts: Facts, *, upper: bool) -> tuple[Expr, ...]:
    if facts.proves(axis.step):
        return (axis.last if upper else axis.start,)
    return axis.start, axis.last
