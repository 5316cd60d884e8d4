"""What `verify` found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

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
    """

    entry: str
    symbols: Mapping[str, int]
    picked: frozenset[str]
    specialized: bool
    compared: int
    uncompared: Mapping[str, int]
    mismatches: tuple[str, ...]

    def __str__(self) -> str:
        parts = [quoted(self.entry)]
        for label, picked in ("compiled for" if self.specialized else "with", False), ("picked", True):
            names = [name for name in sorted(self.symbols) if (name in self.picked) == picked]
            if names:
                parts.append(f"{label} " + " ".join(f"{quoted(n)[1:-1]}={self.symbols[n]}" for n in names))
        if self.mismatches:
            return "\n  ".join([f"FAILED {', '.join(parts)}", *self.mismatches])
        gaps = ", ".join(f"{size:,} of {quoted(name)}" for name, size in self.uncompared.items())
        return f"ok     {', '.join(parts)}: {self.compared:,} bytes match{gaps and '; not compared: '}{gaps}"


@dataclass(frozen=True)
class Report:
    """The runs of one `verify`."""

    target: str
    policy: str
    runs: tuple[Run, ...]

    @property
    def ok(self) -> bool:
        """Whether every run matched."""
        return not any(run.mismatches for run in self.runs)

    @property
    def uncompared(self) -> int:
        """The number of bytes, over all runs, whose value the reference cannot know."""
        return sum(sum(run.uncompared.values()) for run in self.runs)

    def __str__(self) -> str:
        place = "in the simulator" if self.target == "sim" else "on the GPU"
        failed = sum(bool(run.mismatches) for run in self.runs)
        total = f"{len(self.runs)} run{'' if len(self.runs) == 1 else 's'}"
        verdict = f"{failed} of {total} failed" if failed else f"{total} passed"
        if not self.runs:
            verdict = "no copy to run"
        lines = [*map(str, self.runs), f"{verdict} {place}, policy {self.policy}"]
        if self.uncompared:
            lines.append(
                f"warning: {self.uncompared:,} bytes were not compared: they derive from a transient that "
                "was read before it was written, or are integers from a function that GPUs round differently"
            )
        return "\n".join(lines)
