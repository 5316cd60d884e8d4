"""What an entry point tests before any byte moves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from copyplan.checks.requirements import Aligned, Disjoint, Distinct, Representable, Requirement
from copyplan.symbolic import Range
from copyplan.symbolic.conditions import Compare, Condition, Junction


class Visit(NamedTuple):
    """Which values of a map parameter a check must try; with `none`, only whether there are any."""

    variable: str
    values: Range
    which: Literal["none", "ends", "all"]


@dataclass(frozen=True)
class Check:
    """Requirements to test at call time, for the visited iterations in which `when` holds.

    With `if_sharing`, they can fail only if those two arrays' addresses interleave. Nor can they
    unless `only_if` holds, which spares the visits.
    """

    pointer: str
    visits: tuple[Visit, ...]
    when: Condition
    requirements: tuple[Requirement, ...]
    if_sharing: tuple[str, str] | None = None
    only_if: Condition = True

    @property
    def repeats(self) -> bool:
        """Whether the same addresses and symbols always give the same answer, whatever lies there."""
        lasting = bool | Compare | Junction | Disjoint | Distinct | Representable | Aligned
        return all(isinstance(requirement.test, lasting) for requirement in self.requirements)
