"""What an implementation is: one record that selection, lowering, reports and calibration all read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from copyplan.analysis.site import CopySite
from copyplan.cost.model import Method
from copyplan.cost.profile import DeviceProfile
from copyplan.ir.steps import Steps
from copyplan.model.targets import Target
from copyplan.symbolic import Expr, ExprLike


@dataclass(frozen=True)
class Match:
    """An implementation can do a copy.

    Attributes:
        reason: What about the copy makes that possible, as plans show it.
        calls: The memcpy calls and launches, not counting fallbacks.
    """

    reason: str
    calls: ExprLike = 1


@dataclass(frozen=True)
class Declined:
    """An implementation cannot do a copy.

    Attributes:
        reason: Why not, as `plan --why` shows it.
    """

    reason: str


@dataclass(frozen=True)
class Implementation:
    """A way to copy. Its functions see only copies that are legal and may move something.

    Attributes:
        name: What plans show, and what a copy's `implementation` key forces.
        match: Whether it can do a copy.
        lower: The steps for a copy that it matched. Their effects decide the waits and barriers.
        cost: A function that predicts microseconds, or None if it cannot; or one of the cost model's
            methods. `tuned` takes the implementation where it predicts the least. A compiler's own
            implementation without a cost is taken wherever it matches, under both policies.
        capturable: Whether a stream capture can record its steps. It never can those in which the host
            touches an end.
        plain_only: Whether it is kept from fills, conversions and copies with an index array.
    """

    name: str
    match: Callable[[CopySite, Options], Match | Declined]
    lower: Callable[[CopySite, Options], Steps]
    cost: Method | Callable[[CopySite, Options], float | None] | None = None
    capturable: bool = True
    plain_only: bool = True


class OwnKernel(NamedTuple):
    """A kernel that copyplan writes: the threads of its blocks, and whether a block shares an iteration."""

    threads: int
    per_block: bool


@dataclass(frozen=True)
class Options:
    """What selection may use beside the copy itself.

    Attributes:
        policy: `rules` or `tuned`.
        profile: The device that `tuned` plans for.
        zero_copy: Whether kernels may address pinned memory.
        target: The architectures that the code is for.
        kernel: The kernel around the copy, for `lower`; None if it is another compiler's.
    """

    policy: str
    profile: DeviceProfile
    zero_copy: bool = True
    prefer: str | None = None
    own: tuple[Implementation, ...] = ()
    streams: int | None = None
    capturable: bool = False
    target: Target = field(default_factory=Target, kw_only=True)
    kernel: OwnKernel | None = field(default=None, kw_only=True)


class Lowering(NamedTuple):
    """An implementation with its match of one copy."""

    record: Implementation
    reason: str
    calls: Expr

    @property
    def implementation(self) -> str:
        """The implementation's name."""
        return self.record.name

    @property
    def method(self) -> Method | None:
        """The cost model's formula for it."""
        return self.record.cost if isinstance(self.record.cost, str) else None


HOST_LEVEL_ONLY = Declined("only host code can issue it, and the copy is in a kernel")
CROSSING_ONLY = Declined("it is for copies between host and device")
KNOTTED = Declined("the two shapes of the reshape share no common axes")
