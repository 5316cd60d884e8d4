"""Which copies the pass replaces, and why. Nothing here edits the SDFG."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import dace

from copyplan.analysis.executions import executions
from copyplan.analysis.placement import Memory
from copyplan.cost.estimate import route_of
from copyplan.dace import alone, waits
from copyplan.dace.programs import Program
from copyplan.dace.reading import LiveCopy, Reading
from copyplan.dace.report import Action, Outcome
from copyplan.dace.versions import DACE_1
from copyplan.diagnostics import CopyPlanError, has_error, quoted
from copyplan.implementations.tiles import ASYNC_TILE_LOAD, TILE_COPY
from copyplan.lints.dace_miscompile import findings
from copyplan.model.nodes import Copy, Map, Schedule
from copyplan.model.scopes import walk
from copyplan.passes.select import SelectCopies
from copyplan.plan import CopyChoice, Plan
from copyplan.readers.dace.lowering import Hint, is_inferred
from copyplan.suggest import did_you_mean
from copyplan.totals import plan_total

_LEAST_GAIN_US, _LEAST_GAIN_SHARE = 5.0, 0.1
"""A smaller gain is within the cost of an entry point's checks, or the cost model's error."""


@dataclass(frozen=True)
class Criteria:
    """The options of `PlanCopies` that say which copies to replace."""

    filter: Callable[[CopyChoice], bool] | None
    skip_refused: bool
    replace_all: bool
    typical_symbols: Mapping[str, int]


class Decisions:
    """The decisions on one SDFG. Raises `CopyPlanError` if it is refused.

    Attributes:
        plan: The selection for `Reading.local_graph`.
        outcomes: What is to become of each copy, by its pointer.
        free: The pointers of the legal copies that the pass may change.
    """

    def __init__(self, reading: Reading, selector: SelectCopies, criteria: Criteria) -> None:
        self._reading, self._criteria, self._host_writes = reading, criteria, waits.HostWrites()
        self._checked = self._accepted(selector.analyze(reading.graph))
        self.plan = self._accepted(selector.analyze(reading.local_graph))
        self._sized = self._with_typical_symbols(selector)
        self.free: set[str] = set()
        checked, sized = ({c.pointer: c for c in plan.copies} for plan in (self._checked, self._sized))
        self.outcomes = {
            choice.pointer: self._decide(
                choice, checked.get(choice.pointer, choice), sized.get(choice.pointer)
            )
            for choice in self.plan.copies
        }

    @property
    def is_legal(self) -> bool:
        """Whether no error was passed over."""
        return not has_error([*self._checked.diagnostics, *self.plan.diagnostics])

    def leave_to(self, programs: Iterable[Program]) -> None:
        """Note that these programs do their copies."""
        for program in programs:
            plan = program.plans[0]
            own = program.plans[-1]
            runs = [executions(own.bound, choice.site.scope) for choice in own.copies]
            count, time = sum((each and each.value) or 0 for each in runs), plan_total(plan).predicted_us
            for choice in plan.copies:
                before = self.outcomes[choice.pointer]
                share = time / count if time is not None and count else None
                self.outcomes[choice.pointer] = replace(
                    before, action="batched", reason=program.reason, planned_us=share
                )

    def warn(self) -> None:
        """Warn of the errors that were passed over, and of the copies that DaCe keeps and gets wrong."""
        changed = {pointer for pointer, outcome in self.outcomes.items() if outcome.changed}
        kept = [choice for choice in self._checked.copies if choice.pointer not in changed]
        # Apart from conversions, the linter knows the faults of DaCe 2.0 only.
        wrong = findings(
            self._checked.graph,
            (c for c in kept if c.site.node.left_alone or is_inferred(c.site.node) or not DACE_1),
        )
        errors = (finding for finding in self._checked.diagnostics if finding.severity == "error")
        for finding in (*errors, *wrong):
            warnings.warn(f"{finding}\n  help: {finding.help}", stacklevel=3)

    def _accepted(self, plan: Plan) -> Plan:
        skips = self._criteria.skip_refused
        if has_error([found for found in plan.diagnostics if not skips or found.code == "invalid-graph"]):
            raise CopyPlanError(plan.diagnostics)
        return plan

    def _with_typical_symbols(self, selector: SelectCopies) -> Plan:
        graph, values = self._reading.graph, self._criteria.typical_symbols
        for name in values:
            if name not in graph.symbols and name not in self._reading.sdfg.symbols:
                near = did_you_mean(name, graph.symbols)
                raise ValueError(f"typical_symbols has {quoted(name)}: {near}give only symbols of the SDFG")
        used = {name: value for name, value in values.items() if name in graph.symbols}
        return replace(selector, symbols=used).analyze(graph) if used else self._checked

    def _decide(self, choice: CopyChoice, checked: CopyChoice, sized: CopyChoice | None) -> Outcome:
        """The three choices are for one copy: as its code is made, as it is linted, and at typical sizes."""
        site = choice.site

        def outcome(action: Action, reason: str) -> Outcome:
            return Outcome(choice.name, choice.pointer, action, reason)

        for each in checked, choice:
            if each.lowering is None:
                return outcome("skipped" if each.reason.startswith("refused") else "kept", each.reason)
        if Hint.THIRD_PARTY in site.node.hints:
            return outcome("kept", "it is forced to another plug-in's implementation")
        if self._criteria.filter and not self._criteria.filter(checked):
            return outcome("kept", "the filter excludes it")
        if site.empty:
            return outcome("kept", "no element moves")
        self.free.add(choice.pointer)
        if is_inferred(site.node):
            is_map = Hint.FROM_MAP in site.node.hints
            return outcome("kept", "it is a map of DaCe's" if is_map else "it converts its elements")
        if choice.kernel is not None and Memory.PAGEABLE in (site.src.memory, site.dst.memory):
            return outcome("kept", "the element travels with the launch")
        if not isinstance(site.node, Copy) or (live := self._reading.copy(choice.pointer)) is None:
            return outcome("kept", "it is neither a copy node nor an edge between arrays")
        if failure := alone.failure(self.plan.graph, site):
            return outcome("repaired", failure)
        if not DACE_1 and _is_tile(choice) and self._has_plain_blocks:
            return outcome("replaced", f"as {choice.implementation}, the block moves its tile in wide words")
        if route_of(site) is None:
            return outcome("kept", "DaCe's code is right, and it needs no CUDA call")
        if failure := _false_storage(choice, live) or self._missing_wait(choice, live):
            return outcome("repaired", failure)
        usable = sized is not None and sized.lowering is not None and not sized.site.empty
        return self._by_gain(choice, sized if sized and usable else checked)

    @cached_property
    def _has_plain_blocks(self) -> bool:
        """Whether no map is persistent, dynamic or warp-wide, under which a block's threads part ways."""
        every = self._reading.sdfg.all_nodes_recursive()
        schedules = {node.schedule.name for node, _ in every if isinstance(node, dace.nodes.MapEntry)}
        on_gpu = {name for name in schedules if name.startswith("GPU_")}
        return on_gpu <= {Schedule.GPU_Device, Schedule.GPU_ThreadBlock}

    def _missing_wait(self, choice: CopyChoice, live: LiveCopy) -> str | None:
        site = choice.site
        if not site.crossing:
            return None
        host = live.descriptors[0 if site.src.on_host else 1]
        from_caller = isinstance(host, dace.data.Array) and (
            not host.transient or site.host_end.array.view_of
        )
        if site.host_end.memory is not Memory.PINNED and not from_caller:
            return (
                None  # DaCe allocates it, and the driver is done with pageable memory when its call returns.
            )
        return waits.omitted_by_dace(live, site.src.on_host, self._host_writes)

    def _by_gain(self, choice: CopyChoice, sized: CopyChoice) -> Outcome:
        """Compare the two codes for a host-level copy with a device end."""
        assert choice.lowering is not None and sized.lowering is not None
        profile, ours = choice.options.profile, sized.predicted_us
        calls = alone.memcpy_calls(self._reading.graph, sized.site)
        theirs = alone.memcpy_us(sized.site, calls, profile)
        if sized.lowering.method == "memcpy" and sized.lowering.calls == calls:
            pays, reason = False, "DaCe issues the same calls"
        elif ours is None:
            pays, reason = True, "the gain depends on symbols"
        elif theirs is None:  # The cost model does not know DaCe's maps, but nothing beats a bare launch.
            launch = profile.nanoseconds["device"]["kernel"]["latency"] / 1000
            pays = calls is not None or ours > launch + _LEAST_GAIN_US
            reason = (
                "DaCe's code takes an element or a row at a time" if pays else "the launch takes the time"
            )
        else:
            pays = theirs - ours > max(_LEAST_GAIN_US, _LEAST_GAIN_SHARE * theirs)
            reason = "it is predicted to be faster" if pays else "it is predicted to gain too little"
        count = executions(self._sized.bound, sized.site.scope)
        action: Action = "replaced" if pays or self._criteria.replace_all else "kept"
        reason = f"as {choice.implementation}, {reason}" if action == "replaced" else reason
        return Outcome(
            choice.name, choice.pointer, action, reason, theirs, ours, None if count is None else count.value
        )


def _is_tile(choice: CopyChoice) -> bool:
    """Whether `tuned` has a faster way for a copy that all threads of a block reach with the same subsets."""
    kernel, way = choice.site.scope.kernel, choice.lowering
    if kernel is None or way is None or way.record not in (TILE_COPY, ASYNC_TILE_LOAD):
        return False
    inner = {node.schedule for node, _ in walk(kernel.body) if isinstance(node, Map)}
    return Schedule.GPU_ThreadBlock in inner and Schedule.GPU_Device not in inner


def _false_storage(choice: CopyChoice, live: LiveCopy) -> str | None:
    right = (dace.StorageType.GPU_Global, dace.StorageType.Default)
    for end, stated in zip((choice.site.src, choice.site.dst), live.descriptors, strict=True):
        if end.memory is Memory.GLOBAL and isinstance(stated, dace.data.View) and stated.storage not in right:
            return f"DaCe would take the View {quoted(end.array.name)} for host memory"
    return None
