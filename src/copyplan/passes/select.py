"""The selection pass."""

from __future__ import annotations

import gc
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import assert_never

from copyplan.analysis.site import BoundGraph, CopySite
from copyplan.checks import nodes
from copyplan.checks.capture import capture_requirements
from copyplan.checks.kernels import kernel_requirements
from copyplan.checks.requirements import Requirement
from copyplan.cost.profile import DeviceProfile
from copyplan.diagnostics import CopyPlanError, Diagnostic, has_error, in_file_order, quoted
from copyplan.graph.graph import Graph, require_graph
from copyplan.implementations.policies import NAMES, choose, possible, records
from copyplan.implementations.record import Declined, Implementation, Options
from copyplan.lints import dace_miscompile
from copyplan.lints.slow_copy import slow_copy
from copyplan.lints.uninitialized_read import uninitialized_reads
from copyplan.lints.write_race import write_races
from copyplan.model.nodes import Map, Node, Origin, Region, Tasklet, Transfer
from copyplan.model.scopes import Scope, starts_kernel, walk
from copyplan.model.targets import Target
from copyplan.passes.optimize import OPTIMIZATIONS
from copyplan.passes.optimize.versions import can_optimize
from copyplan.passes.pipeline import Pass, Pipeline
from copyplan.plan import CopyChoice, Plan
from copyplan.readers.dace.lowering import Hint, is_inferred
from copyplan.suggest import did_you_mean
from copyplan.symbolic import ExprError

POLICIES = ("rules", "tuned")
_DEPEND_ON_SIZES = ("out-of-bounds", "shape-mismatch", "overlap", "invalid-graph")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A plan is many small objects that all stay, which the collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class SelectCopies:
    """Checks a graph and chooses an implementation for every copy. Needs no GPU.

    Attributes:
        policy: `rules` needs no scratch memory and no knowledge of the device. `tuned` takes the
            way that the cost model predicts to be fastest.
        symbols: Values for some or all symbols. The code is specialised to them.
        profile: The device profile for the cost model; by default the H100's.
        zero_copy: Whether kernels may address pinned memory, which takes multiprocessors from
            other work for the length of the transfer.
        force: An implementation to use for every copy that it can do.
        implementations: A compiler's own implementations, to consider beside copyplan's.
        optimize: Whether `tuned` also batches, overlaps and removes copies.
        streams: The most streams that `tuned` uses, the caller's included. 1 turns overlap off.
        capturable: Select only ways that a stream capture can record.
        arch: The architectures that the code is for, such as `sm_90`. They decide how much shared memory
            a kernel may have. By default it is for any.
    """

    policy: str = "rules"
    symbols: Mapping[str, int] | None = field(default_factory=dict)
    profile: DeviceProfile | None = None
    zero_copy: bool = True
    force: str | None = None
    implementations: Sequence[Implementation] = field(default=(), kw_only=True)
    optimize: bool = field(default=True, kw_only=True)
    streams: int | None = field(default=None, kw_only=True)
    capturable: bool = field(default=False, kw_only=True)
    arch: str | Sequence[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise ValueError(f"unknown policy {self.policy!r}: use 'rules' or 'tuned'")
        if self.streams is not None and operator.index(self.streams) < 1:
            raise ValueError(f"streams is {self.streams}, and must be at least 1")
        Target.of(self.arch)
        object.__setattr__(self, "implementations", tuple(self.implementations))
        names = list(NAMES)
        for own in self.implementations:
            if not isinstance(own, Implementation):
                raise TypeError(
                    f"expected a copyplan.implementations.Implementation, not {type(own).__name__}"
                )
            if own.name in names:
                raise ValueError(f"two implementations are called {own.name!r}: give each a name of its own")
            if not (own.cost is None or callable(own.cost)):
                raise TypeError(
                    f"the cost of {own.name} must be a function of the site and the options, or None"
                )
            names.append(own.name)
        if self.force is not None and self.force not in names:
            raise ValueError(f"unknown implementation {self.force!r}: use one of {', '.join(names)}")
        if not isinstance(self.profile, DeviceProfile | None):
            kind = type(self.profile).__name__
            raise TypeError(f"expected a DeviceProfile, not {kind}: DeviceProfile.load reads a file")

    def apply(self, graph: Graph) -> Plan:
        """Plan `graph`, which stays as it is. Raises `CopyPlanError` with all findings if one is an error."""
        plan = self.analyze(graph)
        if has_error(plan.diagnostics):
            raise CopyPlanError(plan.diagnostics)
        return plan

    @_collector_paused()
    def analyze(self, graph: Graph) -> Plan:
        """Plan as much of `graph` as is legal. Errors are only listed in the plan's `diagnostics`."""
        require_graph(graph)
        symbols = {name: operator.index(value) for name, value in (self.symbols or {}).items()}
        options = Options(
            str(self.policy),
            self.profile or DeviceProfile.default(),
            self.zero_copy,
            self.force,
            tuple(self.implementations),
            self.streams,
            self.capturable,
            target=Target.of(self.arch),
        )
        plan = _Selection(graph, symbols, options).run()
        if not (self.optimizations and can_optimize(plan)):
            return plan
        optimized = Pipeline(self.optimizations).apply(plan)
        assert isinstance(optimized, Plan)
        return optimized

    @property
    def optimizations(self) -> Sequence[Pass]:
        """The passes that follow the choice for each copy. A preferred implementation rules them out."""
        return OPTIMIZATIONS if self.policy == "tuned" and self.optimize and self.force is None else ()


class _Selection:
    """One run of the pass over one graph."""

    def __init__(self, graph: Graph, symbols: Mapping[str, int], options: Options) -> None:
        self.bound, self.graph, self.options = BoundGraph(graph, symbols), graph, options
        self.findings: dict[Diagnostic, None] = dict.fromkeys(self.graph.findings)
        self.choices: list[CopyChoice] = []

    def run(self) -> Plan:
        graph, bound = self.graph, self.bound
        usable = not self._report(Origin(), nodes.binding_requirements(bound))
        if usable and not self._report(Origin("/assume"), nodes.assumption_requirements(bound)):
            for name in sorted(graph.arrays):
                self._report(graph.arrays[name].origin, nodes.array_requirements(bound, name))
            for node, scope in walk(graph.body):
                try:
                    self._visit(node, scope)
                except ExprError as error:
                    self._undefined(node.origin, error)
        if graph.from_dace:
            self.findings.update(dict.fromkeys(dace_miscompile.findings(graph, self.choices)))
        elif not graph.separate_copies and not has_error(self.findings):
            self.findings.update(dict.fromkeys([*uninitialized_reads(bound), *write_races(bound)]))
        return Plan(
            graph,
            self.options.policy,
            bound.symbols,
            tuple(self.choices),
            in_file_order(self.findings),
            bound,
            self.options,
        )

    def _visit(self, node: Node, scope: Scope) -> None:
        bound = self.bound
        if isinstance(node, Transfer):
            choice = self._decide(bound.site(node, scope))
            self.choices.append(choice)
            if warning := slow_copy(self.graph, choice):
                self.findings[warning] = None
        elif not bound.runs(node, scope):
            return
        elif isinstance(node, Tasklet):
            self._report(node.origin, nodes.tasklet_requirements(bound, node, bound.place(scope)))
            if self.options.capturable and not self.graph.separate_copies:
                self._report(node.origin, capture_requirements(bound, node, scope))
        elif not isinstance(node, Map | Region):
            assert_never(node)
        elif isinstance(node, Map) and not self.graph.separate_copies:
            self._report(
                node.origin, (found for _, found in nodes.map_requirements(bound, node, bound.place(scope)))
            )
            if starts_kernel(node, scope):
                self._report(node.origin, kernel_requirements(bound, node, self.options.target))

    def _decide(self, site: CopySite) -> CopyChoice:
        node = site.node
        undecided = CopyChoice(site, self.options, None, "", legal=False)
        requirements: Iterable[Requirement] = nodes.site_requirements(self.bound, site)
        if is_inferred(node):
            # DaCe's own code for it may be right, unless it crosses the bus in a kernel.
            requirements = list(requirements)
            sides = Hint.CONVERTS in node.hints and site.scope.kernel
            broken = [found for found in requirements if found.broken]
            requirements = [found for found in broken if sides and found.code == "in-kernel-cross-boundary"]
            if broken and not requirements:
                return replace(undecided, reason=f"left alone: {broken[0].text}")
        if self.bound.symbols and site.scope.conditional:
            # The branch may be there to skip the copy at just these values.
            requirements = list(requirements)
            skipped = [found for found in requirements if found.broken and found.code in _DEPEND_ON_SIZES]
            if skipped and self._legal_unbound(site):
                return replace(undecided, reason=f"left alone: its branch must not run, as {skipped[0].text}")
        if codes := self._report(node.origin, requirements):
            return replace(undecided, reason=f"refused: {', '.join(codes)}")
        if node.left_alone is not None:
            return replace(undecided, reason=f"left alone: {node.left_alone}")
        recorded = self.options.capturable and not site.empty
        if recorded and (
            self._report(node.origin, capture_requirements(self.bound, node, site.scope))
            or self._report(node.origin, self._recordable_way(site))
        ):
            return replace(undecided, reason="refused: not-capturable")
        if self.graph.separate_copies:
            site = self.bound.detached(site)
        forced = node.implementation
        found = choose(site, self.options)
        if not isinstance(found, Declined):
            return CopyChoice(site, self.options, found, found.reason, legal=True)
        assert forced is not None
        able = [way.implementation for way in possible(site, self.options)]
        message = f"{site.subject} forces {quoted(forced)}, which cannot do it: {found.reason}"
        known = records(self.options)
        near = "" if forced in known else did_you_mean(forced, known)
        help = f"{near}leave the choice to the policy, or force one that can: {', '.join(able)}"
        only_eager = recorded and not isinstance(
            choose(site, replace(self.options, capturable=False)), Declined
        )
        code = "not-capturable" if only_eager else "forced-implementation"
        self.findings[self.graph.diagnostic(code, node.origin, message, help)] = None
        return replace(undecided, reason=f"refused: {code}", legal=True)

    def _recordable_way(self, site: CopySite) -> Iterator[Requirement]:
        if site.crossing and not (site.plain or site.scope.kernel or possible(site, self.options)):
            message = f"{site.subject} needs the host's work, since zero-copy kernels are turned off"
            help = "allow them, or let a plain copy cross the bus and do the rest on the device"
            yield Requirement("not-capturable", False, (message,), help)

    def _legal_unbound(self, site: CopySite) -> bool:
        unbound = self.bound.as_written
        return not any(
            found.broken for found in nodes.site_requirements(unbound, unbound.site(site.node, site.scope))
        )

    def _report(self, origin: Origin, requirements: Iterable[Requirement]) -> list[str]:
        """Record the requirements that are provably broken, and return their codes."""
        codes = {}
        try:
            for requirement in requirements:
                if requirement.broken:
                    codes[requirement.code] = True
                    finding = self.graph.diagnostic(
                        requirement.code, origin, requirement.text, requirement.help
                    )
                    self.findings[finding] = None
        except ExprError as error:
            self._undefined(origin, error)
            codes["invalid-graph"] = True
        return list(codes)

    def _undefined(self, origin: Origin, error: ExprError) -> None:
        message = f"an expression cannot be evaluated: {error}"
        help = "check the expressions here, and the values bound to their symbols"
        self.findings[self.graph.diagnostic("invalid-graph", origin, message, help)] = None
