"""Lowering a whole plan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from copyplan.analysis.placement import Memory
from copyplan.diagnostics import CopyPlanError, has_error
from copyplan.ir.module import EntryFunction, Module
from copyplan.model.scopes import Scope, body_accesses
from copyplan.passes.lower.call_checks import body_checks, disjoint_checks, symbol_checks
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.host import HostLowering
from copyplan.plan import Plan


@dataclass(frozen=True)
class Lower:
    """Turns a plan into a module: functions, checks, loops and kernels, without waits and barriers."""

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Module:
        """The module of a plan. Raises `CopyPlanError` if the plan holds an error."""
        return _lower(plan)


def _lower(plan: Plan) -> Module:
    if has_error(plan.diagnostics):
        raise CopyPlanError(plan.diagnostics)
    bound, functions = plan.bound, Functions(plan)
    host = HostLowering(functions)
    if plan.graph.separate_copies:
        scopes = [choice.site.scope for choice in plan.copies if choice.lowering and choice.kernel is None]
    else:
        scopes = [Scope()]
    entries = []
    for signature, scope in zip(plan.entries, scopes, strict=True):
        arguments = [parameter.array.name for parameter in signature.arrays]
        used = sorted({access.array for access, _ in body_accesses(signature.body)}.difference(arguments))
        owned = [name for name in used if bound.memory[name] not in (Memory.SHARED, Memory.PRIVATE)]
        first = tuple(symbol_checks(bound, signature, arguments + owned))
        checks = (
            *disjoint_checks(bound),
            *body_checks(functions, ((node, scope) for node in signature.body)),
        )
        transients = tuple((bound.array(name), bound.memory[name]) for name in owned)
        entries.append(EntryFunction(signature, transients, first, checks, host.body(signature.body, scope)))
    return Module(
        plan.interface,
        plan.policy,
        plan.options.profile,
        plan.graph.separate_copies,
        functions.copies,
        functions.tasklets,
        tuple(entries),
    )
