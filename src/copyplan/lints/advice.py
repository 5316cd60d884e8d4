"""Advice: warnings about a legal program that moves more than it needs. It is worked out only on request."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from copyplan.diagnostics import ADVICE_CODES, CopyPlanError, Diagnostic, has_error, in_file_order
from copyplan.lints.many_small_copies import many_small_copies
from copyplan.lints.needless_copy import needless_copies
from copyplan.lints.whole_plan import whole_plan
from copyplan.plan import Plan

_ADVISERS: dict[tuple[str, ...], Callable[[Plan], Iterable[Diagnostic]]] = {
    ("dead-copy", "redundant-copy"): needless_copies,
    ("many-small-copies",): many_small_copies,
}
"""Each under the codes that it gives. It gets a plan without errors, optimised or not."""


def with_advice(plan: Plan, codes: Collection[str] = ADVICE_CODES) -> tuple[Diagnostic, ...]:
    """The plan's findings and, unless one is an error, the advice of `codes` on the graph as written."""
    if has_error(plan.diagnostics):
        return plan.diagnostics
    asked = [adviser for own, adviser in _ADVISERS.items() if any(code in codes for code in own)]
    try:
        whole = whole_plan(plan) if plan.graph.read_whole and asked else plan
    except CopyPlanError as error:  # A part of the file that the checks do not read is malformed.
        return in_file_order([*plan.diagnostics, *error.diagnostics])
    advice = (found for adviser in asked for found in adviser(whole) if found.code in codes)
    return in_file_order([*plan.diagnostics, *advice])
