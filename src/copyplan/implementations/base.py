"""What an implementation is: a function from a copy to a complete lowering, or to a reason why not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from copyplan.analysis.site import CopySite, End
from copyplan.cost.model import Method
from copyplan.cost.profile import DeviceProfile
from copyplan.ir.steps import DST, SRC, Direction, Loop, Queued, Steps, Wait, local
from copyplan.layout import CopyLayout
from copyplan.symbolic import Expr, Range


@dataclass(frozen=True)
class Options:
    """What selection may use beside the copy itself."""

    policy: str
    profile: DeviceProfile
    zero_copy: bool = True
    prefer: str | None = None


@dataclass(frozen=True)
class Lowering:
    """A way to do one non-empty copy.

    Attributes:
        reason: What about the copy makes this way possible.
        calls: The memcpy calls and launches, not counting fallbacks.
        steps: Builds the steps. The linter never needs them.
        method: The cost model's formula for it.
    """

    implementation: str
    reason: str
    calls: Expr
    steps: Callable[[], Steps]
    method: Method | None = None


@dataclass(frozen=True)
class Declined:
    """Why an implementation cannot do a copy."""

    reason: str


Match: TypeAlias = Lowering | Declined
Implementation: TypeAlias = Callable[[CopySite, Options], Match]

HOST_LEVEL_ONLY = Declined("only host code can issue it, and the copy is in a kernel")
CROSSING_ONLY = Declined("it is for copies between host and device")


def direction(site: CopySite) -> Direction:
    """The `cudaMemcpyKind`."""
    if site.src.on_host:
        return "HostToHost" if site.dst.on_host else "HostToDevice"
    return "DeviceToHost" if site.dst.on_host else "DeviceToDevice"


def _host_ends(site: CopySite) -> list[tuple[str, End]]:
    return [(name, end) for name, end in ((SRC, site.src), (DST, site.dst)) if end.on_host]


def queued(site: CopySite) -> Steps:
    """Note the host ends of a copy that the stream carries out later."""
    return tuple(Queued(name, end.view, name == DST) for name, end in _host_ends(site))


def waits(site: CopySite) -> Steps:
    """Wait for whatever conflicts with the host's touching the host ends now."""
    return tuple(Wait(name, end.view, name == DST, not end.array.transient) for name, end in _host_ends(site))


def loop_nest(layout: CopyLayout, innermost: Callable[[CopyLayout], Steps], keep: int = 0) -> Steps:
    """Loop over the knot and all but the first `keep` axes; `innermost` does what is left."""
    if layout.knot:
        position = local("position")
        return (
            Loop(
                str(position),
                Range.of(0, layout.knot.positions),
                loop_nest(layout.untied(position), innermost),
            ),
        )
    if len(layout.axes) <= keep:
        return innermost(layout)
    axis, index = layout.axes[-1], local(f"i{len(layout.axes) - 1}")
    return (Loop(str(index), Range.of(0, axis.extent), loop_nest(layout.at(axis, index), innermost, keep)),)
