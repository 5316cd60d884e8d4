"""The advice `dead-copy` and `redundant-copy`: what `RemoveCopies` would do under policy `tuned`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from copyplan.analysis.executions import element_count, executions, figure, summed
from copyplan.analysis.site import BoundGraph
from copyplan.diagnostics import Diagnostic, duration, quoted
from copyplan.plan import CopyChoice, Plan
from copyplan.totals import copy_total
from copyplan.waste.kinds import Bypassed, Repeated, Unchanging, Unused, Waste
from copyplan.waste.trimming import Trimmed, can_trim


def needless_copies(plan: Plan) -> Iterator[Diagnostic]:
    """A finding for each copy that can go, or run more rarely."""
    if not can_trim(plan.graph):
        return
    trimmed = Trimmed(plan.bound, replace(plan.options, policy="tuned", prefer=None))
    for choice in plan.copies:
        if found := trimmed.waste.get(choice.site.node):
            code, verdict, help = _verdict(found[-1])
            if array := trimmed.relies_on.get(choice.site.node):
                help = f"follow the other advice on {quoted(array)} first, then {help}"
            message = f"{choice.site.subject} {verdict}: {found[-1].reason}; {_cost(plan.bound, choice)}"
            yield plan.graph.diagnostic(
                code, choice.site.node.origin, message, help + _tools(plan, found[-1])
            )


def _tools(plan: Plan, waste: Waste) -> str:
    if not plan.graph.from_dace:
        return "; `--policy tuned` and the pass `RemoveCopies` do so"
    by_pass = isinstance(waste, Unused | Bypassed)
    return "; the pass `PlanCopies` does so if that is safe for any arguments" if by_pass else ""


def _verdict(waste: Waste) -> tuple[str, str, str]:
    """The code, what to say of the copy, and what to do."""
    match waste:
        case Unused(node):
            return "dead-copy", "is dead", f"remove the {type(node).__name__.lower()}"
        case Unchanging():
            return "dead-copy", "changes nothing", "remove the copy"
        case Bypassed():
            _, _, _, old, new, _ = waste.redirects[0]
            help = f"remove the copy, and {waste.verb} {quoted(str(new))} in the place of {quoted(str(old))}"
            return "redundant-copy", "is a detour", help
        case Repeated():
            return "redundant-copy", "is repeated for nothing", f"run it {waste.when}"
        case _:
            assert_never(waste)


def _cost(bound: BoundGraph, choice: CopyChoice) -> str:
    """What all executions of the copy take as it is written."""
    site = choice.site
    view, where = site.src.view, " across the bus" if site.crossing else ""
    size = element_count(view.extents, site.facts) * view.itemsize
    moved, runs = summed(bound, site.scope, size), executions(bound, site.scope)
    if moved is None or runs is None:
        return f"it moves {figure(size)} bytes{where} in each execution"
    cost = f"it moves {figure(moved)} bytes{where}"
    if runs != 1:
        cost += f" in {figure(runs)} executions"
    if time := copy_total(bound, choice).predicted_us:
        cost += f", which takes about {duration(time)}"
    return cost
