"""The graph as a value. What is slow to import is imported when first asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from copyplan.graph import notation
from copyplan.graph.problems import NotationError, refusal
from copyplan.model.data import GraphData
from copyplan.model.nodes import Access
from copyplan.suggest import did_you_mean, excerpt
from copyplan.symbolic import Facts

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Graph(GraphData):
    """A program of copies, fills, tasklets and maps over arrays.

    Attributes:
        name: Names the generated files and entry points.
        symbols: The integers bound at call time. Non-negative unless listed in `signed`.
        arrays: The arrays by name.
        body: The nodes in program order.
        assumptions: Facts to prove with; they are checked at call time.
        disjoint: Pairs of arguments that must share no memory; checked at call time.
        signed: Symbols that may be negative. Only DaCe graphs have any.
        separate_copies: Whether each copy is compiled by itself, with an entry point of its own.
        findings: What the reader found wrong without having to give up.
        source: The file that the graph came from.
        from_dace: Whether it was read from an SDFG, whose authors get advice in its terms.
        complete: Whether it is the whole reading of an SDFG, which is for analysis and not for checks.
    """

    def __post_init__(self) -> None:
        for name in ("symbols", "body", "assumptions", "disjoint"):
            if isinstance(items := getattr(self, name), list):
                object.__setattr__(self, name, tuple(items))

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Graph:
        """The graph of a native file's content, as `json.load` gives it.

        Raises:
            CopyPlanError: It is no valid graph; the `diagnostics` hold every fault found.
        """
        from copyplan.graph.document import read_document

        return read_document(document, cls)

    def to_dict(self) -> dict[str, Any]:
        """The content of the graph's native file, in new dicts and lists.

        Raises:
            CopyPlanError: The graph came from DaCe, or is not valid.
        """
        from copyplan.graph.document import write_document

        return write_document(self)

    def access(self, text: str) -> Access:
        """The subset that a file writes as `text`, such as `"a[i, 1:-1]"`. It may use map parameters.

        Raises:
            CopyPlanError: The text is no subset of one of the graph's arrays.
        """
        facts = Facts().assuming(fact for assumption in self.assumptions for fact in assumption.nonnegative)
        try:
            name, subset = notation.split_access(text, self.arrays)
            if name not in self.arrays:
                help = f"{did_you_mean(name, self.arrays)}declare it with `Graph.with_array`"
                raise refusal(f"unknown array {excerpt(name)}", help)
            return notation.read_subset(subset, self.arrays[name], facts, self.arrays)
        except NotationError as error:
            raise refusal(error.message, error.help) from None

    def with_array(self, name: str, **description: object) -> Graph:
        """A graph with one more array. `description` has the keys of an array in a file.

        Raises:
            CopyPlanError: The name is taken, or the description is not valid.
        """
        from copyplan.graph.document import read_array

        if name in self.arrays:
            raise refusal(f"the array {excerpt(name)} is already declared", "give each array its own name")
        array = read_array(self, name, description)
        return replace(self, arrays=dict(sorted({**self.arrays, array.name: array}.items())))

    @cached_property
    def dataflow(self) -> networkx.MultiDiGraph:
        """The SDFG-style networkx graph: access nodes, copies, tasklets and map scopes, joined by memlets."""
        from copyplan.analysis.dataflow import build_dataflow

        return build_dataflow(self)

    @cached_property
    def dependences(self) -> networkx.DiGraph:
        """A frozen networkx graph over the nodes at any depth, each with its `scope`.

        An edge leads to a later node that may touch the same element, in any iteration, where one of the
        two writes it. A map touches all that it holds. Distinct arguments are taken to be apart.
        """
        from copyplan.analysis.dependences import build_dependences

        return build_dependences(self)


def require_graph(value: object) -> None:
    """Raise `TypeError` unless a caller's `value` is a graph."""
    if not isinstance(value, Graph):
        ways = "copyplan.load reads a file, GraphBuilder.build makes one, and a plan has its `graph`"
        raise TypeError(f"expected a Graph, not {type(value).__name__}: {ways}")
