"""Lowering a whole plan."""

from __future__ import annotations

from copyplan.analysis.placement import Memory
from copyplan.diagnostics import CopyPlanError, has_error
from copyplan.ir.module import EntryFunction, Module
from copyplan.model.scopes import Scope, body_accesses
from copyplan.passes.lower.call_checks import body_checks, disjoint_checks, symbol_checks
from copyplan.passes.lower.functions import Functions
from copyplan.passes.lower.host import HostLowering
from copyplan.plan import Plan


def lower(plan: Plan) -> Module:
    """The program of a plan. Raises `CopyPlanError` if the plan holds an error."""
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
    return Module(functions.copies, functions.tasklets, tuple(host.kernels), tuple(entries))
