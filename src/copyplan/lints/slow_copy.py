"""The `slow-copy` warning."""

from __future__ import annotations

from dataclasses import replace

from copyplan.cost.estimate import costed_shape, flat_microseconds, route_of
from copyplan.diagnostics import Diagnostic, duration
from copyplan.graph.graph import Graph
from copyplan.implementations.policies import by_cost, predicted_us
from copyplan.plan import CopyChoice
from copyplan.readers.dace.lowering import is_inferred
from copyplan.symbolic import Expr, Facts

_SLOWDOWN = 5
_OVER_FLAT = 2
"""Staging beats even a flat call on pageable memory by about `_SLOWDOWN`, a little more or less with the
size. So a copy must also be this much slower than that call, or its verdict would come and go."""


def slow_copy(graph: Graph, choice: CopyChoice) -> Diagnostic | None:
    """Warn of a copy that `tuned` is predicted to do five times faster, or whose calls grow with symbols."""
    site, lowering, options = choice.site, choice.lowering, choice.options
    forced = site.node.implementation is not None
    route = route_of(site)
    if lowering is None or site.empty or route is None or (options.policy == "tuned" and not forced):
        return None
    if is_inferred(site.node):
        return None  # DaCe's code for it is not that of `rules`.
    subject = site.subject
    own = predicted_us(site, options, lowering)
    if own is not None:
        tuned = replace(options, policy="tuned")
        best = by_cost(site, tuned)
        fastest = predicted_us(site, tuned, best)
        if fastest is None or own < _SLOWDOWN * fastest:
            return None
        if own < _OVER_FLAT * flat_microseconds(options.profile, route, costed_shape(site)):
            return None
        calls = lowering.calls.constant
        message = (
            f"{subject} takes {calls:,} call{'s' * (calls != 1)} and about {duration(own)} as "
            f"{lowering.implementation}, where {best.implementation} takes about {duration(fastest)}"
        )
    elif lowering.method == "memcpy" and _grows(lowering.calls, site.facts):
        message = (
            f"{subject} takes {lowering.calls} calls as {lowering.implementation}, "
            "a number that grows with its size"
        )
    else:
        return None
    if graph.from_dace:
        help = 'apply `copyplan.dace.PlanCopies(policy="tuned")` to the SDFG before compiling it'
    else:
        help = "use `--policy tuned`"
    if own is None:
        help += "; to see the predicted times, bind the sizes with -D"
    if forced:
        help = f"stop forcing the implementation, and {help}"
    return graph.diagnostic("slow-copy", site.node.origin, message, help)


def _grows(calls: Expr, facts: Facts) -> bool:
    """Whether symbols decide a number of calls that can be high enough to matter."""
    return calls.value is None and not facts.proves(_SLOWDOWN - 1 - calls)
