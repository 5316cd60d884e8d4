"""The optimised version of a plan, which runs in the place of the graph as written.

The checks stay those of the written graph, so a call is refused alike with and without it. Where it
rests on arguments being apart, a call tests that, and otherwise runs the written graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.analysis.loop_nests import collapsed_site
from copyplan.diagnostics import has_error
from copyplan.graph.graph import Graph
from copyplan.implementations.policies import choose
from copyplan.implementations.record import Lowering
from copyplan.model.nodes import Map, Transfer
from copyplan.model.scopes import walk
from copyplan.plan import Batch, CopyChoice, Fate, Optimized, Plan


class Replacement(NamedTuple):
    """What a pass did with a copy: the one that now does its work, or None if it is removed, and why."""

    by: Transfer | None
    reason: str


def can_optimize(plan: Plan) -> bool:
    """Whether a plan is of a whole, legal program in which each node stands once."""
    nodes = [id(node) for node, _ in walk(plan.graph.body)]
    return not (plan.graph.separate_copies or has_error(plan.diagnostics)) and len(set(nodes)) == len(nodes)


def with_graph(
    plan: Plan,
    graph: Graph,
    apart: Iterable[ArgumentsApart | None],
    replaced: Mapping[Transfer, Replacement],
    collapsed: frozenset[Map] = frozenset(),
    batches: Iterable[Batch] = (),
) -> Plan:
    """`plan` with `graph` running in the place of `plan.running.graph`.

    `graph` has the same arrays but for strides, and its copies are legal whenever the written graph's checks
    pass. `replaced` holds each copy that is gone from it. Earlier batches and collapsed maps are forgotten.
    """
    before = plan.running
    bound = before.bound.with_graph(graph)
    known = {choice.site.node: choice for choice in before.copies if not choice.site.scope.parents}
    choices = []
    for node, scope in walk(graph.body):
        if isinstance(node, Transfer):
            if scope.parents or (choice := known.get(node)) is None:
                whole = scope.parents and scope.parents[-1] in collapsed
                site = collapsed_site(bound, node, scope) if whole else bound.site(node, scope)
                assert site is not None
                lowering = choose(site, plan.options)
                assert isinstance(lowering, Lowering), "a forced copy is never rewritten"
                choice = CopyChoice(site, plan.options, lowering, lowering.reason, legal=True)
            choices.append(choice)
    running = Plan(
        graph,
        plan.policy,
        plan.symbols,
        tuple(choices),
        (),
        bound,
        plan.options,
        None,
        collapsed,
        tuple(batches),
    )
    return with_running(plan, running, apart, replaced)


def with_running(
    plan: Plan,
    running: Plan,
    apart: Iterable[ArgumentsApart | None],
    replaced: Mapping[Transfer, Replacement],
) -> Plan:
    """`plan` with `running` in the place of `plan.running`, provided that the arguments are also `apart`."""
    choices = {choice.site.node: choice for choice in running.copies}

    def followed(choice: CopyChoice) -> CopyChoice:
        runs_as, history = choice.fate or Fate(choice, ())
        if runs_as is None:
            return choice
        node: Transfer | None = runs_as.site.node
        while node is not None and node in replaced:
            node, reason = replaced[node]
            history = (*history, reason)
            if node in choices:
                break
        now = None if node is None else choices[node]
        reason = "; ".join([*history, now.reason] if now else history)
        return replace(choice, reason=reason, fate=Fate(now, history))

    earlier = plan.optimized.apart if plan.optimized else None
    optimized = Optimized(running, all_apart([earlier, *apart]))
    return replace(plan, copies=tuple(map(followed, plan.copies)), optimized=optimized)


def all_apart(conditions: Iterable[ArgumentsApart | None]) -> ArgumentsApart | None:
    """One condition that implies them all."""
    found = [condition for condition in conditions if condition]
    written = {name for condition in found for name in condition.written}
    read = {name for condition in found for name in condition.read} - written
    aligned = frozenset(name for condition in found for name in condition.aligned)
    return ArgumentsApart(tuple(sorted(written)), tuple(sorted(read)), aligned) if found else None
