"""The errors of reading a graph file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from copyplan.diagnostics import CopyPlanError, Diagnostic

if TYPE_CHECKING:
    from copyplan.readers.source import JsonSource


class ReadError(CopyPlanError):
    """A file is no valid graph. `source` holds its text, if it got as far as being text."""

    def __init__(self, diagnostics: Iterable[Diagnostic], source: JsonSource | None = None) -> None:
        super().__init__(diagnostics)
        self.source = source


class NotAGraphError(ReadError):
    """Nothing in the file suggests that it was meant to be a graph."""


class FileFault(Exception):
    """What is wrong with a file's bytes or its JSON, at a line and column if it has any."""

    def __init__(
        self, message: str, help: str, position: tuple[int, int] = (1, 1), pointer: str = ""
    ) -> None:
        super().__init__(message)
        self.message, self.help, self.position, self.pointer = message, help, position, pointer

    def diagnostic(self, file: str) -> Diagnostic:
        """The finding."""
        return Diagnostic("invalid-graph", self.message, self.help, file, self.pointer, *self.position)


class ForeignFile(FileFault):
    """The file is something other than a graph."""
