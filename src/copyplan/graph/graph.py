"""The graph as a value. What is slow to import is imported when first asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from copyplan.model.data import GraphData

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Graph(GraphData):
    """A program of copies, tasklets and maps over arrays.

    Attributes:
        name: Names the generated files and entry points.
        symbols: The integers bound at call time. Non-negative unless listed in `signed`.
        arrays: The arrays by name.
        body: The nodes in program order.
        assumptions: Facts to prove with; they are checked at call time.
        disjoint: Pairs of arguments that must share no memory; checked at call time.
        signed: Symbols that may be negative. Only DaCe graphs have any.
        separate_copies: Whether each copy is compiled by itself, with an entry point of its own.
        from_dace: Whether it was read from an SDFG, whose authors get advice in its terms.
        findings: What the reader found wrong without having to give up.
        source: The file that the graph came from.
    """

    @cached_property
    def dataflow(self) -> networkx.MultiDiGraph:
        """The SDFG-style networkx graph: access nodes, copies, tasklets and map scopes, joined by memlets."""
        from copyplan.analysis.dataflow import build_dataflow

        return build_dataflow(self)


def require_graph(value: object) -> None:
    """Raise `TypeError` unless a caller's `value` is a graph."""
    if not isinstance(value, Graph):
        ways = "copyplan.load reads a file, GraphBuilder.build makes one, and a plan has its `graph`"
        raise TypeError(f"expected a Graph, not {type(value).__name__}: {ways}")
