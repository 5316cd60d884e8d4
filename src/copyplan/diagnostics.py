"""Findings, and the exception that carries them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]

WARNING_CODES = ("slow-copy", "dace-miscompile", "uninitialized-read", "write-race", "unclear-storage")
ADVICE_CODES = ("dead-copy", "redundant-copy", "many-small-copies")
"""Warnings that the linter gives only on request."""
ERROR_CODES = (
    "in-kernel-cross-boundary",
    "shared-outside-kernel",
    "wrong-side-access",
    "out-of-bounds",
    "shape-mismatch",
    "dtype-mismatch",
    "overlap",
    "forced-implementation",
    "not-capturable",
    "invalid-graph",
)


def severity_of(code: str) -> Severity:
    """How grave the findings of a code are."""
    return "warning" if code in WARNING_CODES or code in ADVICE_CODES else "error"


@dataclass(frozen=True)
class Diagnostic:
    """One finding.

    Attributes:
        code: The kind of finding, such as `out-of-bounds`.
        message: What is wrong.
        help: What to do about it.
        file: The graph's file, if it has one.
        pointer: The JSON pointer of the node or edge.
        line: The line in the file, from 1.
        column: The column in the file, from 1.
        notes: Further context, such as the enclosing states and maps.
    """

    code: str
    message: str
    help: str
    file: str | None = None
    pointer: str = ""
    line: int | None = None
    column: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def severity(self) -> Severity:
        """`error` or `warning`; the code decides."""
        return severity_of(self.code)

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        return f"{place}{': ' if place else ''}{self.severity}[{self.code}]: {self.message}"


class CopyPlanError(Exception):
    """A graph or a call was refused.

    Attributes:
        diagnostics: The findings, at least one of which is an error.
    """

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(f"{finding}\n  help: {finding.help}" for finding in self.diagnostics)


def has_error(findings: Iterable[Diagnostic]) -> bool:
    """Whether any finding is more than a warning."""
    return any(finding.severity == "error" for finding in findings)


def in_file_order(findings: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """The findings by their position. Those without one come first, as they were given."""
    return tuple(sorted(findings, key=lambda finding: (finding.line or 0, finding.column or 0)))


def quoted(name: str) -> str:
    """A user's name as messages show it: in backticks, with control characters escaped."""
    if name.isprintable():
        return f"`{name}`"
    return "`" + "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in name) + "`"


def duration(microseconds: float) -> str:
    """A time to three digits, in the unit that suits it."""
    for unit, size in (("us", 1), ("ms", 1e3), ("s", 1e6)):
        if microseconds < 999.5 * size:
            return f"{microseconds / size:.3g} {unit}"
    return f"{microseconds / 1e6:,.0f} s"
