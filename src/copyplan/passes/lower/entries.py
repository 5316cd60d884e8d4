"""Lowering a whole plan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.analysis.placement import Memory
from copyplan.diagnostics import CopyPlanError, has_error
from copyplan.ir.module import EntryFunction, Module
from copyplan.ir.signature import EntryPoint
from copyplan.ir.steps import Branch, Steps
from copyplan.model.nodes import Origin
from copyplan.model.scopes import Scope, body_accesses
from copyplan.passes.lower.call_checks import body_checks, disjoint_checks, symbol_checks, without_repeats
from copyplan.passes.lower.functions import Definitions, Functions
from copyplan.passes.lower.host import HostLowering
from copyplan.passes.lower.index_checks import index_checks
from copyplan.plan import Plan
from copyplan.symbolic import ExprError


@dataclass(frozen=True)
class Lower:
    """Turns a plan into a module: functions, checks, loops and kernels, without waits and barriers."""

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Module:
        """The module of a plan. Raises `CopyPlanError` if the plan holds an error."""
        if has_error(plan.diagnostics):
            raise CopyPlanError(plan.diagnostics)
        try:
            return _module(plan)
        except ExprError as error:
            message, help = f"an expression is too large to generate code for: {error}", "simplify the sizes"
            raise CopyPlanError([plan.graph.diagnostic("invalid-graph", Origin(), message, help)]) from None


def _module(plan: Plan) -> Module:
    definitions = Definitions(plan)
    functions, separate = Functions(plan, definitions), plan.graph.separate_copies
    scopes = [Scope()]
    if separate:
        called = [functions.copy(choice) for choice in plan.copies if choice.lowering]
        scopes = [function.site.scope for function in called if not function.on_device]
    entries = []
    for signature, scope in zip(plan.entries, scopes, strict=True):
        apart = plan.optimized.apart if plan.optimized else None
        as_written = (
            HostLowering(functions).body(signature.body, scope) if apart or not plan.optimized else ()
        )
        steps = as_written
        if plan.optimized:
            optimized = HostLowering(Functions(plan.running, definitions)).body(
                plan.running.graph.body, scope
            )
            steps = (Branch("arguments_apart", optimized, as_written),) if apart else optimized
        entries.append(_entry(functions, signature, scope, steps, apart))
    copies, tasklets = tuple(definitions.copies.in_order), tuple(definitions.tasklets.in_order)
    return Module(
        plan.interface,
        plan.policy,
        plan.options.profile,
        separate,
        copies,
        tasklets,
        tuple(entries),
        target=plan.options.target,
    )


def _entry(
    functions: Functions, signature: EntryPoint, scope: Scope, steps: Steps, apart: ArgumentsApart | None
) -> EntryFunction:
    """An entry point with the checks and the transients of the graph as written."""
    bound = functions.bound
    arguments = [parameter.array.name for parameter in signature.arrays]
    used = sorted({access.array for access, _ in body_accesses(signature.body)}.difference(arguments))
    owned = [name for name in used if bound.memory[name] not in (Memory.SHARED, Memory.PRIVATE)]
    first = tuple(symbol_checks(bound, signature, arguments + owned))
    checks = (*disjoint_checks(bound), *body_checks(functions, ((node, scope) for node in signature.body)))
    transients = tuple((bound.array(name), bound.memory[name]) for name in owned)
    steps = (*index_checks(bound, signature.body, scope), *steps)
    return EntryFunction(signature, transients, first, without_repeats(checks), steps, apart)
