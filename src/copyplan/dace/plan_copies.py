"""The pass."""

from __future__ import annotations

import json
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

import dace
from dace import properties
from dace.codegen.common import get_gpu_backend
from dace.sdfg import infer_types
from dace.transformation import transformation
from dace.transformation.pass_pipeline import Modifies, Pass

from copyplan.analysis.placement import Memory
from copyplan.cost.profile import DeviceProfile
from copyplan.dace.expansions import DeviceExpansion, HostExpansion
from copyplan.dace.lifting import lift
from copyplan.dace.subgraph import subgraph
from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph
from copyplan.implementations.tiles import ASYNC_TILE_LOAD, TILE_COPY
from copyplan.lints.dace_miscompile import fault, findings, refused_by_dace
from copyplan.model.nodes import Copy, Map, Origin, Schedule
from copyplan.model.scopes import walk
from copyplan.passes.select import SelectCopies
from copyplan.plan import CopyChoice
from copyplan.readers.dace import read_for_rewriting, read_sdfg
from copyplan.readers.dace.lowering import Hint


@properties.make_properties
@transformation.explicit_cf_compatible
class PlanCopies(Pass):  # type: ignore[misc]
    """Replaces the copies of an SDFG with copyplan's generated code. Apply it last, just before compiling.

    Every host-level copy with an end on the device is replaced. Under `tuned`, so are a block's
    copies of shared tiles. Others are replaced only where DaCe would refuse them or give wrong data.
    The result needs no copyplan.

    Args:
        policy: `tuned` or `rules`.
        profile: The device profile for the cost model; by default the H100's.
        zero_copy: Whether kernels may address pinned memory.
    """

    CATEGORY = "Optimization Preparation"

    policy = properties.Property(dtype=str, default="tuned", desc="The selection policy: tuned or rules.")
    zero_copy = properties.Property(
        dtype=bool, default=True, desc="Whether kernels may address pinned memory."
    )

    def __init__(
        self, policy: str = "tuned", *, profile: DeviceProfile | None = None, zero_copy: bool = True
    ) -> None:
        super().__init__()
        self._selector = SelectCopies(policy, profile=profile)
        self.policy, self.zero_copy = policy, zero_copy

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
        selector = replace(self._selector, policy=self.policy, zero_copy=self.zero_copy)
        document = json.loads(dace.serialize.dumps(sdfg.to_json()))
        checked = selector.apply(read_sdfg(document))
        graph, spellings = read_for_rewriting(document)
        plain_blocks = _has_plain_blocks(sdfg)
        groups: dict[type[HostExpansion | DeviceExpansion], set[str]] = defaultdict(set)
        for choice in selector.apply(graph).copies:
            if kind := _expansion_for(graph, choice, plain_blocks=plain_blocks):
                groups[kind].add(choice.pointer)
        if DeviceExpansion in groups:
            _require_cuda(graph)
        for finding in findings(
            checked.graph, (each for each in checked.copies if each.site.node.left_alone)
        ):
            warnings.warn(f"{finding}\n  help: {finding.help}", stacklevel=2)
        used = set(map(str, sdfg.used_symbols(all_symbols=False)))
        arguments = frozenset(name for name in graph.symbols if name in used)
        expansions = [
            kind(selector.apply(subgraph(graph, pointers, arguments)), spellings)
            for kind, pointers in groups.items()
        ]
        # Nothing above has changed the SDFG, and nothing below refuses it.
        if groups:
            infer_types.set_default_schedule_and_storage_types(sdfg, None)
        nodes, lifted = lift(sdfg, document, set().union(*groups.values()))
        for expansion in expansions:
            if any(choice.pointer in nodes for choice in expansion.plan.copies):
                expansion.install(sdfg, nodes)
        return lifted + len(nodes) or None


def _require_cuda(graph: Graph) -> None:
    backend = dace.Config.get("compiler", "cuda", "backend")
    if backend in ("", "auto", None):
        try:
            backend = get_gpu_backend()
        except RuntimeError:  # This machine has neither kind, so the SDFG is for another one.
            return
    if backend != "cuda":
        message = f"DaCe's GPU back end is {quoted(backend)}, but `PlanCopies` generates only CUDA"
        help = "leave the pass out, or for an NVIDIA GPU set `DACE_compiler_cuda_backend=cuda`"
        raise CopyPlanError([graph.diagnostic("wrong-architecture", Origin(), message, help)])


def _has_plain_blocks(sdfg: Any) -> bool:
    """Whether there is no persistent, dynamic or warp-wide map, under which a block's threads part ways."""
    maps = (node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.MapEntry))
    on_gpu = {node.schedule.name for node in maps if node.schedule.name.startswith("GPU_")}
    return on_gpu <= {Schedule.GPU_Device, Schedule.GPU_ThreadBlock}


def _is_tile(choice: CopyChoice) -> bool:
    """Whether `tuned` has a faster way for a copy that all threads of a block reach with the same subsets."""
    kernel, way = choice.site.scope.kernel, choice.lowering
    if kernel is None or way is None or way.record not in (TILE_COPY, ASYNC_TILE_LOAD):
        return False
    inner = {node.schedule for node, _ in walk(kernel.body) if isinstance(node, Map)}
    return Schedule.GPU_ThreadBlock in inner and Schedule.GPU_Device not in inner


def _expansion_for(
    graph: Graph, choice: CopyChoice, *, plain_blocks: bool
) -> type[HostExpansion | DeviceExpansion] | None:
    """What replaces a copy; None if it stays DaCe's."""
    site = choice.site
    copy, memories = site.node, (site.src.memory, site.dst.memory)
    if choice.lowering is None or not isinstance(copy, Copy) or Hint.THIRD_PARTY in copy.hints:
        return None
    if choice.kernel is None and Memory.GLOBAL in memories:
        return DeviceExpansion
    if site.empty or (choice.kernel is not None and Memory.PAGEABLE in memories):
        return None
    if (
        (plain_blocks and _is_tile(choice))
        or Hint.FROM_ZERO in copy.hints
        or refused_by_dace(graph, copy, site.scope)
        or fault(graph, copy, site.scope)
    ):
        return HostExpansion if choice.kernel is None else DeviceExpansion
    return None
