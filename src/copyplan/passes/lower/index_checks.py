"""The steps that check index arrays in host memory, before any byte moves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from copyplan.analysis.site import BoundGraph, CopySite, End
from copyplan.checks.subsets import may_share
from copyplan.ir.steps import CheckIndices, CheckSlabsApart, IndexedNode, Steps, branch
from copyplan.model.nodes import Copy, Node, Transfer
from copyplan.model.scopes import Scope
from copyplan.passes.lower.nests import sequential
from copyplan.symbolic import Range, minimum
from copyplan.symbolic.conditions import nonempty
from copyplan.symbolic.ranges import Loops


def index_checks(bound: BoundGraph, body: Sequence[Node], scope: Scope) -> Steps:
    """Those of every index array that is an argument, lies in host memory, and is not written."""

    def known(end: End) -> bool:
        return end.indices is None or end.indices.array.name not in bound.checked_as_used

    steps: dict[object, Steps] = {}
    for node, inner in bound.live(body, scope):
        if isinstance(node, Transfer) and (node.dst.indices or (isinstance(node, Copy) and node.src.indices)):
            site = bound.site(node, inner)
            moves = nonempty(site.views[1].extents, site.place.facts)
            loops = site.place.loops[len(scope.loops) :]
            for key, check in () if site.empty else _checks(site, known(site.src), known(site.dst)):
                nest = sequential(_varying(loops, site), branch(moves, (check,)))
                steps.setdefault((key, moves, loops), nest)
    return tuple(step for nest in steps.values() for step in nest)


def _checks(
    site: CopySite, src_known: bool, dst_known: bool
) -> Iterator[tuple[object, CheckIndices | CheckSlabsApart]]:
    """Each under a key that is equal for checks with one outcome, as those of many layers of a cache are."""
    node, copies = IndexedNode.of(site), isinstance(site.node, Copy)
    for end, is_known, written in ((site.src, src_known and copies, False), (site.dst, dst_known, True)):
        if end.indices and is_known:
            yield (end.indices.access, end.indexed_axis.extent, written), CheckIndices(node, end, written)
    if copies and src_known and dst_known and may_share(site.src, site.dst, site.facts):
        yield (site.src.access, site.dst.access), CheckSlabsApart(node, site.src, site.dst)


def _varying(loops: Loops, site: CopySite) -> Loops:
    """`loops`, with at most one trip of those that decide nothing about the copy."""
    deciding = set(site.symbols).union(*(values.symbols for _, values in loops))
    return [(name, r if name in deciding else Range.of(0, minimum(r.extent, 1))) for name, r in loops]
