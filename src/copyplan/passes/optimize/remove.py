"""The pass that removes needless copies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from copyplan.model.nodes import Transfer
from copyplan.passes.optimize.versions import Replacement, can_optimize, with_graph
from copyplan.plan import Plan
from copyplan.waste.trimming import Trimmed, can_trim


@dataclass(frozen=True)
class RemoveCopies:
    """Removes the copies that a program can do without, and runs once those that a loop repeats for nothing.

    It takes the plan of `SelectCopies` and returns a plan, in which a removed copy is `NoOp`. The checks stay
    those of the graph as written, and a call whose arguments share memory runs that graph. Policy `tuned`
    includes this pass. A plan that is from DaCe, made with `force` or optimised comes back as it is.
    """

    takes: ClassVar[type] = Plan

    def apply(self, plan: Plan) -> Plan:
        """The plan without its needless copies."""
        if plan.optimized or plan.options.prefer or not (can_trim(plan.graph) and can_optimize(plan)):
            return plan
        trimmed = Trimmed(plan.bound, plan.options)
        if not trimmed.steps:
            return plan
        replaced: dict[Transfer, Replacement] = {
            copy: Replacement(trimmed.successors[copy], "; ".join(steps))
            for copy, steps in trimmed.steps.items()
        }
        return with_graph(plan, replace(plan.graph, body=trimmed.body), [trimmed.apart], replaced)
