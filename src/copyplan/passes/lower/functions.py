"""The functions of a plan's copies and tasklets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Generic, TypeVar

from copyplan.implementations.record import OwnKernel
from copyplan.ir.module import CopyFunction
from copyplan.ir.operands import LOCAL_MARK, Operand
from copyplan.ir.signature import Labels
from copyplan.ir.steps import Alarm, CallCopy, IndexedNode, Launch, Step, Steps, TaskletFunction, branch
from copyplan.ir.traversal import effect, rewritten
from copyplan.model.cpp_words import words
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Access, Fill, Map, Node, Tasklet, Transfer
from copyplan.model.scopes import Scope, starts_kernel, walk
from copyplan.plan import CopyChoice, Plan
from copyplan.symbolic import symbol
from copyplan.symbolic.conditions import nonempty

Definition = TypeVar("Definition")


class _Labelled(Generic[Definition]):
    """Definitions of one kind. A node that is lowered again, to the same code, gets no second one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._labels = Labels(names)
        self._by_node: dict[int, list[tuple[str, Definition]]] = defaultdict(list)
        self.in_order: list[Definition] = []

    def define(self, node: Node, labelled: Callable[[str], Definition]) -> Definition:
        for label, known in self._by_node[id(node)]:
            if labelled(label) == known:
                return known
        label = self._labels.fresh(node.name)
        self._by_node[id(node)].append((label, new := labelled(label)))
        self.in_order.append(new)
        return new


class Definitions:
    """The functions and kernels of one module, which both versions of a program share."""

    def __init__(self, plan: Plan) -> None:
        nodes = list(walk(plan.graph.body))
        self.copies = _Labelled[CopyFunction](choice.name for choice in plan.copies if choice.lowering)
        self.tasklets = _Labelled[TaskletFunction](n.name for n, _ in nodes if isinstance(n, Tasklet))
        self.kernels = _Labelled[Launch](node.name for node, scope in nodes if starts_kernel(node, scope))


def _key(node: Node, scope: Scope) -> tuple[int, ...]:
    # One node object may stand in several maps.
    return id(node), *map(id, scope.parents)


class Functions:
    """Defines the functions of one version of a program, each when it is first asked for."""

    def __init__(self, plan: Plan, definitions: Definitions) -> None:
        self.plan, self.bound, self._definitions = plan, plan.bound, definitions
        self._choices = {_key(choice.site.node, choice.site.scope): choice for choice in plan.copies}

    def choice(self, node: Transfer, scope: Scope) -> CopyChoice:
        """What selection decided for a copy node."""
        return self._choices[_key(node, scope)]

    def copy(self, choice: CopyChoice) -> CopyFunction:
        """The function of a copy."""
        site, lowering = choice.site, choice.lowering
        assert lowering is not None
        steps: Steps = ()
        if not site.empty:
            moves = nonempty(site.views[0].extents, site.place.facts)
            steps = branch(moves, lowering.record.lower(site, choice.options))
        symbols = site.parameters if steps else ()

        def labelled(label: str) -> CopyFunction:
            own = _with_kernels_labelled(steps, label)
            return CopyFunction(label, site, lowering.implementation, lowering.reason, symbols, own)

        return self._definitions.copies.define(site.node, labelled)

    def call(
        self, node: Transfer, scope: Scope, touched: Sequence[Operand], kernel: OwnKernel | None = None
    ) -> CallCopy:
        """The step that runs a copy or fill, given the operands of its site's `ends`."""
        choice = self.choice(node, scope)
        function = self.copy(
            replace(choice, options=replace(choice.options, kernel=kernel)) if kernel else choice
        )
        *read, dst = touched
        src = dst if isinstance(node, Fill) else read.pop(0)
        call = CallCopy(function.label, src, dst, function.symbols, effect(*function.steps))
        if not read:
            return call
        return replace(call, indices=tuple(read), alarm=Alarm(function.label, IndexedNode.of(function.site)))

    def tasklet(self, node: Tasklet, scope: Scope) -> TaskletFunction:
        """The function of a tasklet."""
        graph = self.bound.graph

        def typed(connectors: Mapping[str, Access]) -> tuple[tuple[str, DType], ...]:
            return tuple((name, graph.arrays[connectors[name].array].dtype) for name in sorted(connectors))

        visible = {*graph.symbols, *(name for name, _ in scope.loops)} - {*node.inputs, *node.outputs}
        named = sorted(visible.intersection(words(node.code)))
        symbols = tuple((name, symbol(name).subs(self.bound.symbols)) for name in named)
        on_device = scope.kernel is not None
        function = TaskletFunction(
            "", graph, node, on_device, typed(node.inputs), typed(node.outputs), symbols
        )
        return self._definitions.tasklets.define(node, lambda label: replace(function, label=label))

    def kernel(self, node: Map, launch: Launch) -> Launch:
        """The launch of a map's kernel, under a label of its own."""
        return self._definitions.kernels.define(node, lambda label: _relabelled(launch, label))


def _relabelled(launch: Launch, label: str) -> Launch:
    return replace(launch, name=launch.name._replace(label=label))


def _with_kernels_labelled(steps: Steps, label: str) -> Steps:
    labels = (label if number == 1 else f"{label}{LOCAL_MARK}{number}" for number in count(1))

    def labelled(step: Step) -> Steps:
        return (_relabelled(step, next(labels)) if isinstance(step, Launch) else step,)

    return rewritten(steps, labelled)
