"""The functions of a plan's copies and tasklets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from copyplan.ir.module import CopyFunction
from copyplan.ir.operands import LOCAL_MARK, Operand
from copyplan.ir.signature import unique_labels
from copyplan.ir.steps import CallCopy, Launch, Step, Steps, TaskletFunction, branch
from copyplan.ir.traversal import effect, rewritten
from copyplan.model.cpp_words import words
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Access, Node, Tasklet
from copyplan.model.scopes import Scope, starts_kernel, walk
from copyplan.plan import CopyChoice, Plan
from copyplan.symbolic import symbol
from copyplan.symbolic.conditions import nonempty


def _key(node: Node, scope: Scope) -> tuple[int, ...]:
    # One node object may stand in several maps.
    return id(node), *map(id, scope.parents)


class Functions:
    """A function for every lowered copy and every tasklet, and a label for every kernel."""

    def __init__(self, plan: Plan) -> None:
        self.bound = plan.bound
        lowered = [choice for choice in plan.copies if choice.lowering]
        self._copies = {
            _key(choice.site.node, choice.site.scope): _copy_function(label, choice)
            for label, choice in zip(unique_labels(choice.name for choice in lowered), lowered, strict=True)
        }
        nodes = [] if plan.graph.separate_copies else list(walk(plan.graph.body))
        tasklets = [(node, scope) for node, scope in nodes if isinstance(node, Tasklet)]
        self._tasklets = {
            _key(node, scope): self._tasklet_function(label, node, scope)
            for label, (node, scope) in zip(_labels(tasklets), tasklets, strict=True)
        }
        kernels = [found for found in nodes if starts_kernel(*found)]
        self._kernel_labels = {
            _key(*found): label for label, found in zip(_labels(kernels), kernels, strict=True)
        }

    @property
    def copies(self) -> tuple[CopyFunction, ...]:
        """In program order."""
        return tuple(self._copies.values())

    @property
    def tasklets(self) -> tuple[TaskletFunction, ...]:
        """In program order."""
        return tuple(self._tasklets.values())

    def copy(self, node: Node, scope: Scope) -> CopyFunction:
        """The function of a copy node."""
        return self._copies[_key(node, scope)]

    def call(self, node: Node, scope: Scope, src: Operand, dst: Operand) -> CallCopy:
        """The step that runs a copy node."""
        function = self.copy(node, scope)
        return CallCopy(function.label, src, dst, function.symbols, effect(*function.steps))

    def tasklet(self, node: Node, scope: Scope) -> TaskletFunction:
        """The function of a tasklet."""
        return self._tasklets[_key(node, scope)]

    def kernel_label(self, node: Node, scope: Scope) -> str:
        """The unique label of a kernel."""
        return self._kernel_labels[_key(node, scope)]

    def _tasklet_function(self, label: str, node: Tasklet, scope: Scope) -> TaskletFunction:
        graph = self.bound.graph

        def typed(connectors: Mapping[str, Access]) -> tuple[tuple[str, DType], ...]:
            return tuple((name, graph.arrays[connectors[name].array].dtype) for name in sorted(connectors))

        visible = {*graph.symbols, *(name for name, _ in scope.loops)} - {*node.inputs, *node.outputs}
        named = sorted(visible.intersection(words(node.code)))
        symbols = tuple((name, symbol(name).subs(self.bound.symbols)) for name in named)
        return TaskletFunction(
            label, graph, node, scope.kernel is not None, typed(node.inputs), typed(node.outputs), symbols
        )


def _labels(nodes: Sequence[tuple[Node, Scope]]) -> list[str]:
    return unique_labels(node.name for node, _ in nodes)


def _copy_function(label: str, choice: CopyChoice) -> CopyFunction:
    site, lowering = choice.site, choice.lowering
    assert lowering is not None
    if site.empty:
        return CopyFunction(label, site, lowering.implementation, choice.reason, (), ())
    numbers = count(1)

    def labelled(step: Step) -> Steps:
        if isinstance(step, Launch):
            own = label if (number := next(numbers)) == 1 else f"{label}{LOCAL_MARK}{number}"
            step = replace(step, name=step.name._replace(label=own))
        return (step,)

    steps = rewritten(lowering.record.lower(site, choice.options), labelled)
    guarded = branch(nonempty(site.src.view.extents, site.place.facts), steps)
    return CopyFunction(label, site, lowering.implementation, choice.reason, site.parameters, guarded)
