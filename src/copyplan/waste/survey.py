"""What the finders share about one graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TypeGuard

from copyplan.analysis.footprints import Footprint, Footprints
from copyplan.analysis.liveness import Liveness
from copyplan.analysis.site import BoundGraph, CopySite
from copyplan.implementations.record import Options
from copyplan.model.nodes import Access, Copy, Fill, Map, Node, Region, Schedule, Transfer
from copyplan.model.scopes import Scope, accesses, body_accesses


def is_plain(node: Node) -> TypeGuard[Copy]:
    """Whether a node gives each element of `dst` the bytes of one of `src`, paired as `reshape` says.

    Only such copies are bypassed or redirected, or taken as proof that two subsets are equal.
    """
    return _is_affine(node) and not (node.axes or node.convert)


def is_movable(node: Node) -> TypeGuard[Copy]:
    """Whether a node is a copy that may be changed, moved or dropped."""
    return _is_affine(node) and node.implementation is None


def _is_affine(node: Node) -> TypeGuard[Copy]:
    """A copy with an index array may write only some of `dst`, and reports bad entries as it runs."""
    return isinstance(node, Copy) and node.left_alone is None and not (node.src.indices or node.dst.indices)


def is_loop(node: Node) -> TypeGuard[Map]:
    """Whether a node at host level runs its trips in order."""
    return isinstance(node, Map) and node.schedule is Schedule.Sequential


class Survey:
    """A legal graph and its analyses.

    Args:
        options: They decide which rewrites pay.
        written: The survey of the graph as written, if this one was made from it. Any call may run that.
    """

    def __init__(self, bound: BoundGraph, options: Options, written: Survey | None = None) -> None:
        self.bound, self.options = bound, options
        self.footprints = Footprints(bound)
        self.liveness: Liveness = Liveness(bound, self.footprints, written.liveness if written else None)

    @cached_property
    def copies(self) -> dict[Copy, Scope]:
        """The copies that could go, in program order. Those in kernels and multicore maps all stay."""
        return {node: scope for node, scope in self.removable.items() if isinstance(node, Copy)}

    @cached_property
    def removable(self) -> dict[Transfer, Scope]:
        """Those copies, and the fills that could go if they are dead."""
        body = self.bound.graph.body
        # Whether the graph writes an index array decides when its entries are checked.
        indices = {access.indices.entries.array for access, _ in body_accesses(body) if access.indices}
        found = self._copies(body, Scope())
        return {
            node: scope for node, scope in found if indices.isdisjoint(a.array for a, _ in accesses(node))
        }

    def _copies(self, body: tuple[Node, ...], scope: Scope) -> Iterator[tuple[Transfer, Scope]]:
        for node in body:
            if is_movable(node) or (isinstance(node, Fill) and not (node.dst.indices or node.implementation)):
                yield node, scope
            elif (is_loop(node) and self.bound.runs(node, scope)) or isinstance(node, Region):
                yield from self._copies(node.body, scope.enter(node))

    def site(self, copy: Transfer) -> CopySite:
        """One of `removable`, resolved."""
        return self.bound.site(copy, self.removable[copy])

    def region(self, access: Access, scope: Scope, *, written: bool) -> Footprint | None:
        """The footprint of an access of a node in `scope`, in one trip; None if it is empty."""
        return self.footprints.of_access(access, written, scope, self.bound.place(scope))

    def is_temporary(self, access: Access) -> bool:
        """Whether the array is no argument."""
        return self.bound.graph.arrays[access.array].transient
