"""The `many-small-copies` advice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from copyplan.analysis.distribution import distributed
from copyplan.analysis.executions import executions, figure
from copyplan.analysis.grouping import Sibling, grouped
from copyplan.analysis.loop_nests import (
    Nest,
    affine_loops,
    collapsed_site,
    host_loop,
    may_have_independent_trips,
    nest_of,
    ordered_loops,
)
from copyplan.diagnostics import Diagnostic, duration, quoted
from copyplan.implementations.policies import by_cost
from copyplan.implementations.together import TableWay, batch_kind, is_large, table_way
from copyplan.model.nodes import Copy, Map, Node, Region, Tasklet, Transfer
from copyplan.model.scopes import Scope
from copyplan.plan import CopyChoice, Plan
from copyplan.symbolic import ZERO, Facts, product
from copyplan.totals import Total, added, batch_total, copy_total

_FEWEST = 4
_FEWEST_UNTIMED = 8
_GAIN = 2


def many_small_copies(plan: Plan) -> Iterator[Diagnostic]:
    """Advise on neighbours, and on the trips of loops, that could go as one and do not."""
    adviser, top = _Adviser(plan), Scope()
    if adviser.open:
        yield from adviser.body(plan.graph.body, top)


class _Adviser:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.bound, self.tuned = plan, plan.bound, replace(plan.options, policy="tuned")
        # What the optimisations have seen, they have batched if that pays.
        unseen = (c for c in plan.copies if not (c.fate or c.site.node in plan.unbatched))
        ways = ((c, table_way(c.site, c.lowering, c.options)) for c in unseen if c.lowering)
        self.open: dict[Transfer, TableWay] = {
            c.site.node: way for c, way in ways if isinstance(way, TableWay)
        }

    def body(self, body: Sequence[Node], scope: Scope) -> Iterator[Diagnostic]:
        nests: dict[Node, Nest] = {}
        siblings = []
        for node in (
            part for each in body for part in distributed(self.bound, each, scope, self.plan.worth_lifting)
        ):
            if nest := self._independent(node, scope):
                nests[node], site = nest, self.plan.choice_of[nest.copy].site
                siblings.append(Sibling(node, batch_kind(site), is_large(site)))
            else:
                siblings.append(Sibling(node))
                yield from self._within(node, scope)
        for group in grouped(self.bound, scope, siblings).groups if nests else ():
            if group.kind and (found := self._advice([nests[node] for node in group.nodes], scope)):
                yield found

    def _independent(self, node: Node, scope: Scope) -> Nest | None:
        nest = nest_of(self.bound, _without_lookups(node) if self.plan.graph.from_dace else node, scope)
        if nest is None or nest.copy not in self.open:
            return None
        site = self.plan.choice_of[nest.copy].site
        return nest if not self._keeps_order(nest, scope) or may_have_independent_trips(nest, site) else None

    def _keeps_order(self, nest: Nest, scope: Scope) -> bool:
        """The DaCe pass makes a gather of a loop through index arrays, and tests each call's entries."""
        site = self.plan.choice_of[nest.copy].site
        gathers = self.plan.graph.from_dace and site.indexed and len(nest.loops) == 1
        if gathers and site.src.array.name != site.dst.array.name:
            return False
        return ordered_loops(self.bound, nest, scope) > 0

    def _within(self, node: Node, scope: Scope) -> Iterator[Diagnostic]:
        nest = nest_of(self.bound, node, scope)
        if nest and len(nest.loops) > 1:
            node = nest.over(nest.loops[:1], nest.over(nest.loops[1:]))
        if parent := node if isinstance(node, Region) else host_loop(self.bound, node, scope):
            yield from self.body(parent.body, scope.enter(parent))

    def _advice(self, nests: Sequence[Nest], scope: Scope) -> Diagnostic | None:
        bound, choices = self.bound, [self.plan.choice_of[nest.copy] for nest in nests]
        own = (bound.place(choice.site.scope).loops[len(scope.loops) :] for choice in choices)
        counts = [product(values.extent for _, values in loops) for loops in own]

        def fewer_than(number: int) -> bool:
            return Facts().proves(number - 1 - sum(counts[:number], ZERO))

        if fewer_than(_FEWEST):
            return None
        now = added(copy_total(bound, choice) for choice in choices)
        whole = self._collapsed(nests[0], scope) if len(nests) == 1 else None
        members = [replace(choice, options=self.tuned) for choice in choices]
        then = copy_total(bound, whole) if whole else batch_total(bound, members, scope)
        if now.predicted_us is None or then.predicted_us is None:
            if fewer_than(_FEWEST_UNTIMED):
                return None
        elif now.predicted_us < _GAIN * then.predicted_us:
            return None
        first, last = (quoted(choice.name) for choice in (choices[0], choices[-1]))
        if len(choices) > 1:
            subject = f"{len(choices):,} independent copies, from {first} to {last}, take"
        else:
            runs = executions(bound, choices[0].site.scope)
            count = "" if runs is None else f"{figure(runs)} "
            subject = f"the {count}trips of copy {first} take"
        message = f"{subject} {_cost(now)}, where one {'copy' if whole else 'batch'} takes {_cost(then)}"
        return self.plan.graph.diagnostic("many-small-copies", nests[0].copy.origin, message, self._help(now))

    def _collapsed(self, nest: Nest, scope: Scope) -> CopyChoice | None:
        """All trips as one copy, if they can be."""
        if self._keeps_order(nest, scope) or affine_loops(self.bound, nest, scope, 0) != nest.loops:
            return None
        site = collapsed_site(self.bound, nest.copy, scope.enter(nest.over(nest.loops)))
        return CopyChoice(site, self.tuned, by_cost(site, self.tuned), "", legal=True) if site else None

    def _help(self, now: Total) -> str:
        if self.plan.graph.from_dace:
            help = "apply the pass `PlanCopies`, or move the data with one edge of a larger subset"
        else:
            help = "use `--policy tuned`" if self.plan.policy == "rules" else "leave out `--no-optimize`"
        return (
            help if now.busy_us is not None else f"{help}; to see the predicted times, bind the sizes with -D"
        )


def _without_lookups(node: Node) -> Node:
    """An SDFG's loop without the edge that reads the entries of its copy's index arrays."""
    match node:
        case Map(body=(Tasklet() as edge, Copy() as copy)) if not edge.outputs:
            tables = {end.indices.entries.array for end in (copy.src, copy.dst) if end.indices}
            if tables and tables == {access.array for access in edge.inputs.values()}:
                return replace(node, body=(copy,))
    return node


def _cost(total: Total) -> str:
    calls = total.calls
    if calls is None:
        return "a call each time"
    time = "" if total.predicted_us is None else f" and about {duration(total.predicted_us)}"
    return f"{figure(calls)} call{'s' * (calls != 1)}{time}"
