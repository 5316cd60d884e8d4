"""The pass: read the SDFG, decide in copyplan, edit, and report."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dace
from dace import properties
from dace.sdfg import infer_types
from dace.transformation.pass_pipeline import Modifies, Pass

from copyplan.codegen import abi
from copyplan.cost.profile import DeviceProfile
from copyplan.dace.decisions import Criteria, Decisions
from copyplan.dace.expansions import Replacements, backend
from copyplan.dace.ledger import Ledger
from copyplan.dace.lifetimes import lifetimes_kept
from copyplan.dace.loops import tune_loops
from copyplan.dace.programs import Program, find_programs
from copyplan.dace.reading import Reading
from copyplan.dace.removal import remove_copies
from copyplan.dace.report import Report
from copyplan.dace.versions import understands_regions
from copyplan.passes.select import SelectCopies
from copyplan.plan import CopyChoice


@properties.make_properties
@understands_regions
class PlanCopies(Pass):  # type: ignore[misc]
    """Replaces copies of an SDFG with copyplan's generated code. Apply it last, just before compiling.

    A copy is replaced if DaCe would refuse it or give wrong data, or if it can gain time: one at host
    level with an end on the device, or a block's copy of a shared tile. Any other stays DaCe's.
    Policy `tuned` first removes the copies that the program can do without, and batches others.

    Args:
        policy: `tuned` or `rules`.
        profile: The device profile for the cost model; by default the H100's.
        zero_copy: Whether kernels may address pinned memory.
        typical_symbols: The values at which to predict gains. The code still takes any.
        filter: Given a copy, says whether the pass may change it.
        optimize: Whether `tuned` also removes and batches copies, and takes the waits out of loops.
        replace_all: Replace host-level copies with a device end even if they gain nothing.
        skip_refused: Leave the copies that the linter refuses to DaCe, with a warning.
        threads: The host threads that pack and unpack. By default, or with 0, chosen at run time.
        pinned_scratch: The most bytes of pinned scratch memory; 64 MiB by default.
        device_scratch: The most bytes of device scratch memory; 64 MiB by default.
    """

    CATEGORY = "Optimization Preparation"

    policy = properties.Property(dtype=str, default="tuned", desc="The selection policy: tuned or rules.")
    zero_copy = properties.Property(
        dtype=bool, default=True, desc="Whether kernels may address pinned memory."
    )

    def __init__(
        self,
        policy: str = "tuned",
        *,
        profile: DeviceProfile | None = None,
        zero_copy: bool = True,
        typical_symbols: Mapping[str, int] | None = None,
        filter: Callable[[CopyChoice], bool] | None = None,
        optimize: bool = True,
        replace_all: bool = False,
        skip_refused: bool = False,
        threads: int | None = None,
        pinned_scratch: int | None = None,
        device_scratch: int | None = None,
    ) -> None:
        super().__init__()
        if not (filter is None or callable(filter)):
            raise TypeError(f"filter must be a function of a copy, not {type(filter).__name__}")
        sizes = {str(name): operator.index(value) for name, value in (typical_symbols or {}).items()}
        self._selector = SelectCopies(policy, profile=profile, optimize=optimize)
        self._criteria = Criteria(filter, skip_refused, replace_all, sizes)
        self._options = abi.option_values(
            threads=threads, pinned_scratch=pinned_scratch, device_scratch=device_scratch
        )
        self._report = Report()
        self.policy, self.zero_copy = policy, zero_copy

    @property
    def last_report(self) -> Report:
        """What the latest `apply_pass` did with each copy, and the predicted gain."""
        return self._report

    def report(self, pass_retval: int) -> str:
        """The line that a DaCe `Pipeline` prints."""
        return self._report.summary

    def modifies(self) -> Any:
        """What the pass may change, for a DaCe `Pipeline`."""
        return Modifies.States | Modifies.Nodes | Modifies.Edges | Modifies.Descriptors

    def should_reapply(self, modified: Any) -> bool:
        """Whether another pass may have added copies."""
        return bool(modified & (Modifies.Nodes | Modifies.Edges))

    def apply_pass(self, sdfg: Any, pipeline_results: dict[str, Any]) -> int | None:
        """Rewrite `sdfg` in place, and return the number of changes; None if there were none.

        Raises `CopyPlanError` with the linter's findings if one is an error, or if the SDFG would get
        CUDA code and DaCe is set to another back end. The SDFG is then unchanged. Warns of the copies
        that stay DaCe's although it gets them wrong.
        """
        if not isinstance(sdfg, dace.SDFG):
            raise TypeError(f"expected an SDFG, not {type(sdfg).__name__}: a dace.program has to_sdfg()")
        if sdfg.parent_sdfg is not None:
            raise ValueError(f"{sdfg.name!r} is a nested SDFG: apply PlanCopies to the outermost one")
        self._report = Report()
        selector = replace(self._selector, policy=self.policy, zero_copy=self.zero_copy)
        reading = Reading(sdfg)
        decisions = Decisions(reading, selector, self._criteria)
        ledger, programs = Ledger(reading, decisions), list[Program]()
        optimizes = bool(selector.optimizations) and decisions.is_legal and backend() == "cuda"
        if optimizes:
            # From here on nothing refuses the SDFG.
            with lifetimes_kept(sdfg):
                changes = remove_copies(reading, decisions.plan.options, ledger.is_free)
            if changes:
                ledger.note_changes(changes)
                reading = Reading(sdfg)
                criteria = replace(self._criteria, filter=ledger.filter_for(reading), skip_refused=True)
                decisions = Decisions(reading, selector, criteria)
            programs = find_programs(reading, selector, decisions.free.__contains__)
        decisions.leave_to(programs)
        replacements = Replacements(reading, decisions, programs, selector, self._options)
        decisions.warn()
        ledger.note_decisions(reading, decisions)
        if any(outcome.changed for outcome in decisions.outcomes.values()):
            infer_types.set_default_schedule_and_storage_types(sdfg, None)
            with lifetimes_kept(sdfg):
                replacements.apply()
        self._report = report = Report(ledger.outcomes, tuple(tune_loops(sdfg)) if optimizes else ())
        return len(report.changed) + len(report.loops) or None
