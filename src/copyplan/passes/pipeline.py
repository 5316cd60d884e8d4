"""The protocol that passes share, and running several in a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TextIO, runtime_checkable

from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph, require_graph
from copyplan.graph.problems import refusal
from copyplan.graph.rewriting import MalformedGraphError, blamed, faults_of, with_distinct_nodes
from copyplan.model.nodes import Copy
from copyplan.model.scopes import walk
from copyplan.plan import Plan


@runtime_checkable
class Pass(Protocol):
    """A step of a pipeline: an object whose fields are its options."""

    def apply(self, graph: Graph) -> Graph | Plan:
        """Return a new graph, or a plan for this one, and change nothing. Refusals raise `CopyPlanError`."""


@dataclass(frozen=True)
class Pipeline:
    """Passes that run in order. It is a pass itself.

    After a pass that returns a plan, the next one gets that plan's graph.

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

    def apply(self, graph: Graph) -> Graph | Plan:
        """The result of the last pass.

        Raises:
            CopyPlanError: A pass refused the graph, or made a graph that is malformed.
        """
        require_graph(graph)
        result: Graph | Plan = graph
        self._print("input", result)
        for step in self.passes:
            result = run_pass(step, result.graph if isinstance(result, Plan) else result)
            self._print(f"after {type(step).__name__}", result)
        return result

    def _print(self, title: str, result: Graph | Plan) -> None:
        if self.print_to is not None:
            print(f"# {title}", *_lines(result), sep="\n", file=self.print_to, flush=True)


class _NoResultError(CopyPlanError, TypeError):
    """A pass returned neither a graph nor a plan."""


def run_pass(step: Pass, graph: Graph) -> Graph | Plan:
    """What `step` makes of `graph`. A malformed result raises `CopyPlanError`, which names the pass."""
    name = type(step).__name__
    maker = f"the pass {quoted(name)}"
    try:
        result = step.apply(graph)
    except MalformedGraphError as error:
        raise CopyPlanError(blamed(error.diagnostics, maker)) from error
    if isinstance(result, Plan):
        return result
    if not isinstance(result, Graph):
        message = f"{name}.apply returned {type(result).__name__}, not a Graph or a Plan"
        raise _NoResultError(refusal(message, "return the new graph: none is changed in place").diagnostics)
    if faults := faults_of(result):
        raise CopyPlanError(blamed(faults, maker))
    return with_distinct_nodes(result)


def _lines(result: Graph | Plan) -> Iterator[str]:
    """A plan's choices, a native graph's file, or the outline of a graph that has no native file."""
    from copyplan.readers import dumps

    if isinstance(result, Plan):
        yield from (f"{quoted(c.name)}: {c.implementation or 'none'} ({c.reason})" for c in result.copies)
        return
    try:
        yield dumps(result).rstrip()
    except CopyPlanError:
        for node, scope in walk(result.body):
            ends = f": {quoted(str(node.src))} -> {quoted(str(node.dst))}" if isinstance(node, Copy) else ""
            yield f"{'  ' * len(scope.parents)}{type(node).__name__.lower()} {quoted(node.name)}{ends}"
