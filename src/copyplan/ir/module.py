"""A lowered program. Labels are unique within their kind, and still text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.cost.profile import DeviceProfile
from copyplan.ir.checks import Check
from copyplan.ir.signature import EntryPoint, Interface
from copyplan.ir.steps import Step, Steps, TaskletFunction
from copyplan.ir.traversal import flattened
from copyplan.model.nodes import Array
from copyplan.model.targets import Target


@dataclass(frozen=True)
class CopyFunction:
    """One copy as a function of the pointers `SRC` and `DST`, and `symbols`."""

    label: str
    site: CopySite = field(compare=False)
    implementation: str
    reason: str
    symbols: tuple[str, ...]
    steps: Steps

    @property
    def on_device(self) -> bool:
        """Whether it is a device function."""
        return self.site.scope.kernel is not None


@dataclass(frozen=True)
class EntryFunction:
    """An entry point: the checks run first, then the transients are allocated, then the steps run.

    `symbol_checks` must hold before the arrays' sizes mean anything. The checks also find out
    whether the arguments are `apart`, for a `Branch` on that.
    """

    signature: EntryPoint
    transients: tuple[tuple[Array, Memory], ...]
    symbol_checks: tuple[Check, ...]
    checks: tuple[Check, ...]
    steps: Steps
    apart: ArgumentsApart | None = None


@dataclass(frozen=True)
class Module:
    """Everything that the emitters spell.

    Attributes:
        profile: The coefficients for choices that are made at call time.
        separate_copies: Whether other code calls the copies' functions.
    """

    interface: Interface
    policy: str
    profile: DeviceProfile = field(repr=False)
    separate_copies: bool
    copies: tuple[CopyFunction, ...]
    tasklets: tuple[TaskletFunction, ...]
    entries: tuple[EntryFunction, ...]
    target: Target = field(default_factory=Target, kw_only=True)

    def steps(self) -> Iterator[Step]:
        """Every step at any depth, of the copies and then of the entry points."""
        yield from (step for function in self.copies for step in flattened(function.steps))
        yield from (step for entry in self.entries for step in flattened(entry.steps))

    def with_entry_steps(self, function: Callable[[Steps], Steps]) -> Module:
        """The module with `function` applied to the steps of each entry point."""
        return replace(self, entries=tuple(replace(e, steps=function(e.steps)) for e in self.entries))
