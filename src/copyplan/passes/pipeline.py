"""The protocol that passes share, and running several in a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TextIO, TypeAlias, runtime_checkable

from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph, require_graph
from copyplan.graph.problems import refusal
from copyplan.graph.rewriting import MalformedGraphError, blamed, faults_of, with_distinct_nodes
from copyplan.ir.module import Module
from copyplan.ir.printer import module_text
from copyplan.model.nodes import Copy
from copyplan.model.scopes import walk
from copyplan.plan import Plan

Form: TypeAlias = Graph | Plan | Module
"""What a program is between two passes."""


@runtime_checkable
class Pass(Protocol):
    """A step of a pipeline: an object whose fields are its options.

    It gets a graph. To get the plan of an earlier pass, it has the attribute `takes = Plan`.
    """

    def apply(self, graph: Any, /) -> Form:
        """Return a new graph or plan, and change nothing. Refusals raise `CopyPlanError`."""


@dataclass(frozen=True)
class Pipeline:
    """Passes that run in order. It is a pass itself.

    After a pass that returns a plan, one that takes a graph gets that plan's graph.

    Attributes:
        passes: The passes.
        print_to: A stream, such as `sys.stderr`, that gets the input and the result of each pass.
    """

    passes: Sequence[Pass]
    print_to: TextIO | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "passes", tuple(self.passes))
        for step in self.passes:
            if isinstance(step, type) or not isinstance(step, Pass):
                raise TypeError(f"{step!r} is no pass: give an instance of a class with an `apply` method")

    @property
    def takes(self) -> type:
        """What its first pass takes."""
        return _takes(self.passes[0]) if self.passes else Graph

    def apply(self, graph: Form) -> Form:
        """The result of the last pass.

        Raises:
            CopyPlanError: A pass refused the graph, or made a graph that is malformed.
        """
        if self.takes is Graph:
            require_graph(graph)
        result = graph
        self._print("input", result)
        for step in self.passes:
            result = run_pass(step, result)
            self._print(f"after {type(step).__name__}", result)
        return result

    def _print(self, title: str, result: Form) -> None:
        if self.print_to is not None:
            print(f"# {title}", *_lines(result), sep="\n", file=self.print_to, flush=True)


class _NoResultError(CopyPlanError, TypeError):
    """A pass returned neither a graph nor a plan."""


def _takes(step: Pass) -> type:
    return getattr(step, "takes", Graph)


def run_pass(step: Pass, given: Form) -> Form:
    """What `step` makes of `given`. A malformed result raises `CopyPlanError`, which names the pass."""
    name, takes = type(step).__name__, _takes(step)
    maker = f"the pass {quoted(name)}"
    if takes is Graph and isinstance(given, Plan):
        given = given.graph
    if not isinstance(given, takes):
        found = type(given).__name__
        order = "SelectCopies makes a Plan of a Graph, and Lower a Module of a Plan"
        raise TypeError(f"{name} takes a {takes.__name__}, but would get a {found}: {order}")
    try:
        result = step.apply(given)
    except MalformedGraphError as error:
        raise CopyPlanError(blamed(error.diagnostics, maker)) from error
    if isinstance(result, Plan | Module):
        return result
    if not isinstance(result, Graph):
        message = f"{name}.apply returned {type(result).__name__}, not a Graph or a Plan"
        raise _NoResultError(refusal(message, "return the new graph: none is changed in place").diagnostics)
    if faults := faults_of(result):
        raise CopyPlanError(blamed(faults, maker))
    return with_distinct_nodes(result)


def _lines(result: Form) -> Iterator[str]:
    """A module's steps, a plan's choices, a graph's file, or the outline of a graph that has none."""
    from copyplan.readers import dumps

    if isinstance(result, Module):
        yield module_text(result)
        return
    if isinstance(result, Plan):
        yield from (f"{quoted(c.name)}: {c.implementation or 'none'} ({c.reason})" for c in result.copies)
        return
    try:
        yield dumps(result).rstrip()
    except CopyPlanError:
        for node, scope in walk(result.body):
            ends = f": {quoted(str(node.src))} -> {quoted(str(node.dst))}" if isinstance(node, Copy) else ""
            yield f"{'  ' * len(scope.parents)}{type(node).__name__.lower()} {quoted(node.name)}{ends}"
