"""What the finders report. All that one finder gives for a graph can be done together, in its order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from copyplan.diagnostics import quoted
from copyplan.model.nodes import Access, Copy, Map, Order, Tasklet, Transfer
from copyplan.model.scopes import Scope


@dataclass(frozen=True)
class Unused:
    """A copy or fill whose result nothing uses."""

    copy: Transfer

    @property
    def reason(self) -> str:
        """Why it can go."""
        return "what it writes is never used"


@dataclass(frozen=True)
class Unchanging:
    """A copy whose ends hold the same values since an `earlier` one."""

    copy: Copy
    earlier: Copy

    @property
    def reason(self) -> str:
        """Why it can go."""
        return f"its destination holds these values since copy {quoted(self.earlier.name)}"


class Redirect(NamedTuple):
    """A node's access to a temporary, and the one to make in its place.

    Attributes:
        reshape: The order in which a copy must then pair its ends, if that changes.
    """

    node: Copy | Tasklet
    scope: Scope
    written: bool
    old: Access
    new: Access
    reshape: Order | None = None

    def applied_to(self, node: Copy | Tasklet) -> Copy | Tasklet:
        """`node`, which is this one's after any earlier redirects, with the new access."""
        if isinstance(node, Copy):
            node = replace(node, dst=self.new) if self.written else replace(node, src=self.new)
            return replace(node, reshape=self.reshape) if self.reshape else node
        connectors = node.outputs if self.written else node.inputs
        changed = {name: self.new if access == self.old else access for name, access in connectors.items()}
        return replace(node, outputs=changed) if self.written else replace(node, inputs=changed)


@dataclass(frozen=True)
class Bypassed:
    """A copy to or from a temporary, whose users can work on the copy's other end."""

    copy: Copy
    redirects: tuple[Redirect, ...]

    @property
    def verb(self) -> str:
        """What the users do with the other end."""
        written = {each.written for each in self.redirects}
        return "use" if len(written) > 1 else "write" if True in written else "read"

    @property
    def users(self) -> list[str]:
        """The kernels, and the copies and tasklets at host level, as messages name them."""
        nodes = dict.fromkeys(each.scope.kernel or each.node for each in self.redirects)
        kinds = {Map: "kernel", Copy: "copy", Tasklet: "tasklet"}
        return [f"{kinds[type(node)]} {quoted(node.name)}" for node in nodes]

    @property
    def reason(self) -> str:
        """Why it can go."""
        first, *more = self.users
        others = f" and {len(more):,} more" if len(more) > 1 else "".join(f" and {other}" for other in more)
        return f"{first}{others} can {self.verb} {quoted(self.redirects[0].new.array)} directly"


@dataclass(frozen=True)
class Repeated:
    """A copy, or a loop of copies, in the body of a `loop` of which only one trip needs it.

    Attributes:
        leaves: Whether it can run before the first trip or after the last, and not only within that trip.
    """

    node: Copy | Map
    loop: Map
    trip: Literal["first", "last"]
    leaves: bool
    certain: frozenset[str]
    """The loop's parameters that provably have values."""

    @property
    def reason(self) -> str:
        """Why once is enough."""
        if self.trip == "first":
            return f"every trip of map {quoted(self.loop.name)} moves the same values"
        return f"each trip of map {quoted(self.loop.name)} overwrites what the last one moved, unread"

    @property
    def when(self) -> str:
        """Where its one run stands."""
        if not self.leaves:
            return f"in the {self.trip} trip only"
        return f"once, {'before' if self.trip == 'first' else 'after'} the map"


Waste: TypeAlias = Unused | Unchanging | Bypassed | Repeated
