"""What a run of the pass did."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from copyplan.diagnostics import duration, quoted

Action: TypeAlias = Literal["removed", "batched", "replaced", "repaired", "kept", "skipped"]
_UNCHANGED: tuple[Action, ...] = ("kept", "skipped")


@dataclass(frozen=True)
class Outcome:
    """What became of one copy.

    Attributes:
        name: The copy's label.
        pointer: Its JSON pointer in the SDFG as it was before the pass.
        action: `removed`, `batched` or `replaced` for speed, `repaired` because DaCe's code cannot be
            relied on, `kept` as DaCe's, or `skipped` because the linter refuses it.
        reason: Why.
        dace_us: The predicted time of one execution of DaCe's code; None if there is no prediction.
        planned_us: The same for copyplan's.
        executions: How often it runs in a call; None if that is not known.
    """

    name: str
    pointer: str
    action: Action
    reason: str
    dace_us: float | None = None
    planned_us: float | None = None
    executions: int | None = None

    @property
    def changed(self) -> bool:
        """Whether the pass edited the SDFG for it."""
        return self.action not in _UNCHANGED

    @property
    def gain_us(self) -> float | None:
        """The predicted microseconds that a call saves; None if there is no prediction."""
        if not self.changed:
            return 0.0
        if self.dace_us is None or self.planned_us is None or self.executions is None:
            return None
        return (self.dace_us - self.planned_us) * self.executions

    def __str__(self) -> str:
        text = f"{self.action} {quoted(self.name)}: {self.reason}"
        if self.changed and self.dace_us is not None and self.planned_us is not None:
            text += f"; {duration(self.dace_us)} to {duration(self.planned_us)}"
            text += "" if self.executions in (1, None) else f", {self.executions:,} times"
        return text


@dataclass(frozen=True)
class Report:
    """What a run of `PlanCopies` did. It prints as a summary and a line for each copy.

    Attributes:
        copies: An outcome for each copy, in program order.
        loops: The changes to loops, in words. `gain_us` does not count them.
    """

    copies: tuple[Outcome, ...] = ()
    loops: tuple[str, ...] = ()

    @property
    def changed(self) -> tuple[Outcome, ...]:
        """The copies for which the pass edited the SDFG."""
        return tuple(copy for copy in self.copies if copy.changed)

    @property
    def gain_us(self) -> float:
        """The predicted microseconds that a call saves, over the copies that have a prediction."""
        return sum(copy.gain_us or 0.0 for copy in self.copies)

    @property
    def summary(self) -> str:
        """The first line."""
        text = f"Changed {len(self.changed)} of {len(self.copies)} copies"
        text += " and took waits out of loops" if self.loops else ""
        unknown = sum(copy.gain_us is None for copy in self.copies)
        if unknown < len(self.changed):
            verb = "lose" if self.gain_us < 0 else "save"
            text += f"; predicted to {verb} {duration(abs(self.gain_us))} a call"
        return text + (f"; no prediction for {unknown}." if unknown else ".")

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *map(str, self.copies), *self.loops])
