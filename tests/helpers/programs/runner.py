"""Running programs beside the reference, many in one build."""

from dataclasses import replace

import numpy as np

import copyplan
from copyplan.model.nodes import Copy, Fill, Storage, Tasklet
from copyplan.model.scopes import accesses, walk
from copyplan.passes import InsertMirrors
from copyplan.runtime.sim import SimulatorError
from copyplan.verification.contents import Certainty, Contents
from copyplan.verification.reference import run_reference
from tests.helpers.graph_kit import graph
from tests.helpers.programs.draft import ROWS
from tests.helpers.programs.generate import program
from tests.helpers.programs.memory import Arena

PROGRAMS_PER_BUILD = 7
_FIRST = "first call"
_SHIFTS = (0, 0, 0, 1, 2, 3, 4, 8, 16)


def packs(seeds):
    """Split a range of seeds into those of each build."""
    return [seeds[at : at + PROGRAMS_PER_BUILD] for at in range(0, len(seeds), PROGRAMS_PER_BUILD)]


def parse_seeds(text):
    """`COUNT` or `FIRST:STOP`."""
    return range(*map(int, text.split(":")))


def joined(drafts):
    """One graph of programs that have no array in common."""
    arrays = {name: array for draft in drafts for name, array in draft.arrays.items()}
    symbols = " ".join(name for draft in drafts for name in draft.calls()[0].values)
    return graph(arrays, *(node for draft in drafts for node in draft.body), symbols=symbols)


def faults(seeds, **options):
    """What goes wrong with the programs of a range of seeds, each line after the seeds that show it.

    `options` are those of `copyplan.compile`. A fault is traced to the programs that show it alone.
    """
    found = faults_together(seeds, **options)
    if found and len(seeds) > 1:
        alone = [fault for seed in seeds for fault in faults(range(seed, seed + 1), **options)]
        if alone:
            return alone
    return [f"seeds {seeds.start}:{seeds.stop}: {fault}" for fault in found]


def faults_together(seeds, **options):
    """The faults of one build of all the programs. An array's name starts with its program's seed."""
    return _Pack(seeds, options).faults()


def _is_variant(node):
    return isinstance(node, Fill) or (
        isinstance(node, Copy) and (node.convert or node.src.indices or node.dst.indices)
    )


class _Pack:
    def __init__(self, seeds, options):
        self.options = {"policy": "rules", "target": "sim"} | options
        self.drafts = [program(seed) for seed in seeds]
        self.graph = joined(self.drafts)
        # Every transient is one array that outlasts the call, so the reference owes nothing to placement.
        plain = {
            name: replace(array, transient=False, storage=Storage.GPU_Global)
            for name, array in self.graph.arrays.items()
        }
        self.meaning = replace(self.graph, arrays=plain)
        self.transients = {}

    def faults(self):
        try:
            if any(draft.needs_mirrors for draft in self.drafts):
                self.graph = InsertMirrors(self.options["policy"]).apply(self.graph)
            bound = {name: value for draft in self.drafts for name, value in draft.bound.items()}
            with copyplan.compile(self.graph, symbols=bound, **self.options) as compiled:
                for label, calls in self._schedule():
                    if found := self._call(compiled, label, calls):
                        return [f"{label}: {fault}" for fault in found]
        except (copyplan.CopyPlanError, copyplan.ToolchainError, SimulatorError) as error:
            return [f"{type(error).__name__}: {error}"]
        return []

    def _schedule(self):
        """A call of each program at a time. Refusals come early, so that later calls show what they did."""
        first, shared, last = map(list, zip(*(draft.calls() for draft in self.drafts), strict=True))
        yield _FIRST, first
        for at, draft in enumerate(self.drafts):
            for call in draft.refused_calls():
                yield "refused call", [*first[:at], call, *first[at + 1 :]]
        yield "call with shared memory", shared
        yield "last call", last

    def _call(self, compiled, label, calls):
        values = {name: value for call in calls for name, value in call.values.items()}
        refusal = next((call.refusal for call in calls if call.refusal), None)
        arenas = list(self._arenas(compiled.plan, label, calls, values))
        if refusal is None:
            members = {name: member for arena in arenas for name, member in arena.members.items()}
            run_reference(self.meaning, values, members | self._kept(values))
        found = []
        try:
            compiled({name: each for arena in arenas for name, each in arena.arguments.items()} | values)
            if refusal:
                found.append(f"not refused as {refusal}")
        except copyplan.CopyPlanError as error:
            if error.diagnostics[0].code != refusal:
                found.append(str(error))
        found += filter(None, (arena.difference() for arena in arenas))
        # Only the first call reads what no call has left.
        blind = [
            arena.expected.array.name for arena in arenas if arena.expected.uncompared and label != _FIRST
        ]
        return found + [f"the reference leaves bytes of {name} open" for name in blind]

    def _kept(self, values):
        """The transients as the last call left them, unless their size has changed."""
        for draft in self.drafts:
            for name in (name for name, array in draft.arrays.items() if array.get("transient")):
                fresh = Contents(self.meaning.arrays[name], values)
                if name not in self.transients or self.transients[name].layout != fresh.layout:
                    fresh.certainty[:] = Certainty.UNDEFINED
                    self.transients[name] = fresh
        return self.transients

    def _arenas(self, plan, label, calls, values):
        """Arrays start at any byte, or at any element if more than plain copies at host level use them."""
        typed = {
            access.array
            for node, scope in walk(self.graph.body)
            if scope.kernel or isinstance(node, Tasklet) or _is_variant(node)
            for access, _ in accesses(node)
        }
        # Mirrors may rely on arguments being apart.
        apart = {name for pair in self.graph.disjoint for name in pair}
        for draft, call in zip(self.drafts, calls, strict=True):
            random = np.random.default_rng([draft.seed, *label.encode()])
            families = {}
            for name in (name for name, array in draft.arrays.items() if not array.get("transient")):
                root, start = call.aliases.get(name, (name, 0))
                families.setdefault(name if name in apart else (root,), []).append(
                    (self.graph.arrays[name], start)
                )
            for starts in families.values():
                array = starts[0][0]
                unit = array.dtype.alignment if any(each.name in typed for each, _ in starts) else 1
                shift = int(random.choice(_SHIFTS)) * unit
                held = array.name in draft.index_arrays
                indices = random.permutation(ROWS).astype(array.dtype.name) if held else None
                yield Arena(
                    starts, values, plan.memory[array.name], self.options["target"], shift, random, indices
                )
