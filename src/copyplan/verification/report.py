"""What `verify` found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from copyplan.diagnostics import quoted


@dataclass(frozen=True)
class Run:
    """One comparison with the reference.

    Attributes:
        entry: The graph's name, or the copy's for a DaCe graph.
        symbols: The values of the symbols.
        picked: The symbols whose values were not given.
        specialized: Whether the given values were compiled in.
        compared: The number of bytes compared.
        uncompared: The number of bytes whose value the reference cannot know, for each array that has any.
        mismatches: What went wrong; nothing if the run passed.
        empty: Whether no copy or tasklet had any work.
        blind: Whether there were results, but none that could be compared.
    """

    entry: str
    symbols: Mapping[str, int]
    picked: frozenset[str]
    specialized: bool
    compared: int
    uncompared: Mapping[str, int]
    mismatches: tuple[str, ...]
    empty: bool = False
    blind: bool = False

    def __str__(self) -> str:
        parts = [quoted(self.entry)]
        for label, picked in ("compiled for" if self.specialized else "with", False), ("picked", True):
            names = [name for name in sorted(self.symbols) if (name in self.picked) == picked]
            if names:
                parts.append(f"{label} " + " ".join(f"{quoted(n)[1:-1]}={self.symbols[n]}" for n in names))
        if self.mismatches:
            return "\n  ".join([f"FAILED {', '.join(parts)}", *self.mismatches])
        if self.empty:
            return f"empty  {', '.join(parts)}: nothing moved, and {self.compared:,} bytes are unchanged"
        gaps = ", ".join(f"{size:,} of {quoted(name)}" for name, size in self.uncompared.items())
        mark = "partly" if gaps else "ok    "
        return f"{mark} {', '.join(parts)}: {self.compared:,} bytes match{gaps and '; not compared: '}{gaps}"


class Cause(Enum):
    """Why a copy or tasklet was not checked. The value ends a sentence about it."""

    NO_VALUES = "found no legal values that give it work; bind the symbols, as in -D N=256"
    GIVEN_VALUES = "the given values leave it no work"
    ALWAYS_EMPTY = "it has no work at any values"
    LEFT_ALONE = "it is left alone"


class Gap(NamedTuple):
    """Something that no run checked. `subject` is text for the report."""

    subject: str
    cause: Cause

    @property
    def warns(self) -> bool:
        """Whether there is generated code that other values might have checked."""
        return self.cause in (Cause.NO_VALUES, Cause.GIVEN_VALUES)

    def __str__(self) -> str:
        return f"{'warning' if self.warns else 'note'}: {self.subject} was not checked: {self.cause.value}"


@dataclass(frozen=True)
class Report:
    """The runs of one `verify`, and what they left unchecked."""

    target: str
    policy: str
    runs: tuple[Run, ...]
    gaps: tuple[Gap, ...] = ()

    @property
    def failed(self) -> int:
        """The number of runs that differed from the reference."""
        return sum(bool(run.mismatches) for run in self.runs)

    @property
    def uncompared(self) -> int:
        """The number of bytes, over all runs, whose value the reference cannot know."""
        return sum(sum(run.uncompared.values()) for run in self.runs)

    @property
    def ok(self) -> bool:
        """Whether every run matched, and some result was compared if there should have been one."""
        return not self.failed and (self._checked or not self._missed)

    @property
    def complete(self) -> bool:
        """Whether results were compared, and all that the graph and the given values allow."""
        return self._checked and not self._missed

    @property
    def warns(self) -> bool:
        """Whether the report holds a warning."""
        return not self.complete or any(gap.warns for gap in self.gaps)

    @property
    def _checked(self) -> bool:
        return any(not run.empty and not run.blind for run in self.runs)

    @property
    def _missed(self) -> bool:
        return bool(self.uncompared) or any(gap.cause is Cause.NO_VALUES for gap in self.gaps)

    def __str__(self) -> str:
        place = "in the simulator" if self.target == "sim" else "on the GPU"
        lines = [*map(str, self.runs), f"{self._verdict()} {place}, policy {self.policy}"]
        if self.uncompared:
            lines.append(
                f"warning: {self.uncompared:,} bytes were not compared: they derive from a transient that "
                "was read before it was written or from a Register that differs between a block's "
                "threads, or are integers from a function that GPUs round differently"
            )
        return "\n".join([*lines, *map(str, self.gaps)])

    def _verdict(self) -> str:
        total = f"{len(self.runs)} run{'' if len(self.runs) == 1 else 's'}"
        if self.failed:
            return f"{self.failed} of {total} failed"
        if not self.runs:
            return f"INCOMPLETE: {'nothing ran' if self._missed else 'no copy to run'}"
        if not self._checked:
            return f"INCOMPLETE: {total} compared no result"
        if self._missed:
            return f"INCOMPLETE: {total} matched, with gaps,"
        empty = sum(run.empty for run in self.runs)
        return (
            f"{len(self.runs) - empty} of {total} passed and {empty} moved nothing"
            if empty
            else f"{total} passed"
        )
