"""What a graph holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from copyplan.diagnostics import Diagnostic
from copyplan.model.nodes import Array, Node, Origin
from copyplan.model.scopes import body_accesses
from copyplan.symbolic import Expr


class Source(Protocol):
    """The file that a graph was read from."""

    @property
    def file(self) -> str:
        """The name shown in findings."""

    def locate(self, pointer: str) -> tuple[int, int] | None:
        """The line and column, from 1, of a JSON pointer's value. Called only for findings."""


class Assumption(NamedTuple):
    """A fact about symbols: its text, and the expressions that it says are at least 0."""

    text: str
    nonnegative: tuple[Expr, ...]


@dataclass(frozen=True)
class GraphData:
    """The fields that `Graph` documents. Analyses take these, so that a graph can offer their results."""

    name: str
    symbols: tuple[str, ...]
    arrays: Mapping[str, Array]
    body: tuple[Node, ...]
    assumptions: tuple[Assumption, ...] = ()
    disjoint: tuple[tuple[str, str], ...] = ()
    signed: frozenset[str] = frozenset()
    separate_copies: bool = False
    findings: tuple[Diagnostic, ...] = field(default=(), compare=False)
    source: Source | None = field(default=None, compare=False, repr=False)
    from_dace: bool = False
    complete: bool = field(default=False, kw_only=True)
    read_whole: Callable[[], GraphData] | None = field(default=None, compare=False, repr=False, kw_only=True)

    @cached_property
    def whole_program(self) -> GraphData:
        """The same program with all that it may touch. That of an SDFG is a second reading of its file."""
        return self.read_whole() if self.read_whole else self

    @property
    def unlisted(self) -> frozenset[str]:
        """The symbols that may change between regions although none lists them: between an SDFG's states."""
        return frozenset() if self.complete else self.signed

    @cached_property
    def use_counts(self) -> Counter[str]:
        """How many accesses each array has."""
        return Counter(access.array for access, _ in body_accesses(self.body))

    def diagnostic(self, code: str, origin: Origin, message: str, help: str) -> Diagnostic:
        """A finding placed at `origin` in this graph's file."""
        if self.source is None:
            return Diagnostic(code, message, help, pointer=origin.pointer, notes=origin.notes)
        line, column = self.source.locate(origin.pointer) or (None, None)
        return Diagnostic(code, message, help, self.source.file, origin.pointer, line, column, origin.notes)
