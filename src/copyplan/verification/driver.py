"""`verify`: which programs to build, and which calls to compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from copyplan.codegen import abi
from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph, require_graph
from copyplan.ir.signature import EntryPoint
from copyplan.model.nodes import Origin, Tasklet, Transfer
from copyplan.model.scopes import Scope, walk
from copyplan.passes.select import SelectCopies
from copyplan.plan import Plan
from copyplan.runtime.build.nvrtc import planned_for
from copyplan.runtime.build.toolchain import gpu_available, require_gpu
from copyplan.runtime.program import Program, compile
from copyplan.verification import separate
from copyplan.verification.indexing import Values
from copyplan.verification.legality import IllegalError, active_nodes, check_symbols
from copyplan.verification.report import Cause, Gap, Report, Run
from copyplan.verification.trial import Trial
from copyplan.verification.values import covering_values, must_idle

if TYPE_CHECKING:
    from copyplan.cost.profile import DeviceProfile

_LARGEST_REPEATED = 1 << 26


def verify(
    graph: Graph,
    symbols: Values | Sequence[Values] | None = None,
    *,
    policy: str = "rules",
    target: str | None = None,
    seed: int = 0,
    reference: Graph | None = None,
    profile: DeviceProfile | None = None,
    zero_copy: bool = True,
    optimize: bool = True,
    streams: int | None = None,
    capturable: bool = False,
    force: str | None = None,
    **options: int | None,
) -> Report:
    """Run a graph's generated code on random data, and compare every byte with the reference.

    Args:
        graph: The graph. Each copy of a DaCe graph runs by itself.
        symbols: One binding, which is tried both compiled in and passed at call time; or a list of
            bindings, which share one compile. Values are picked for the symbols left out, in as many
            runs as it takes to give every copy work.
        policy: `rules` or `tuned`.
        target: `cuda` or `sim`; by default `cuda` if there is a GPU.
        seed: Seeds the data.
        reference: A native graph with the same arguments, whose meaning is expected instead.
        profile: As for `SelectCopies`.
        zero_copy: As for `SelectCopies`.
        optimize: Likewise.
        streams: Likewise.
        capturable: Likewise.
        force: As for `SelectCopies`.
        **options: `threads`, `pinned_scratch` and `device_scratch`, as for `compile`.

    Raises:
        CopyPlanError: The graph is refused at these values.
        MemoryError: The arrays are too large for this machine.
        ToolchainError: The compiler or the GPU is missing.
    """
    require_graph(graph)
    if reference is not None:
        _check_reference(graph, reference)
    for name in sorted(options.keys() - {option.name for option in abi.OPTIONS}):
        raise TypeError(f"there is no option {name!r}; symbols go in a mapping, as in {{'N': 8}}")
    target = target or ("cuda" if gpu_available() else "sim")
    select = SelectCopies(
        policy,
        {},
        profile,
        zero_copy,
        force,
        optimize=optimize,
        streams=streams,
        capturable=capturable,
        arch=planned_for(target, None),
    )
    bindings = [symbols or {}] if symbols is None or isinstance(symbols, Mapping) else list(symbols)
    if isinstance(symbols, Mapping) and symbols:
        plans = [replace(select, symbols=symbols).apply(graph), select.analyze(graph)]
        # Some graphs are legal only once they are bound.
        plans = [plan for plan in plans if all(found.severity != "error" for found in plan.diagnostics)]
    else:
        plans = [select.apply(graph)]
    for name in sorted(set().union(*bindings) - set(graph.symbols)):
        raise _refusal(graph, Origin(), f"the graph has no symbol {quoted(name)}", "leave it out")
    if target == "cuda":
        require_gpu()

    verifier = _Verifier(select, target, seed, options)
    runs: list[Run] = []
    for plan in plans:
        with verifier.build(plan) as program:
            for given in bindings:
                if graph.separate_copies:
                    runs += verifier.copy_by_copy(program, given)
                else:
                    runs += verifier.whole(program, reference or graph, given)
    gaps = [*verifier.gaps, *_idle(reference or graph, bindings, verifier.active, verifier.tried)]
    return Report(target, policy, tuple(runs), tuple(dict.fromkeys(gaps)))


def _idle(graph: Graph, bindings: Sequence[Values], active: set[int], tried: set[int]) -> Iterator[Gap]:
    """The copies and tasklets that had no work in any run. A DaCe graph's tasklets are never run."""
    for node, scope in walk(graph.body):
        is_run = isinstance(node, Transfer) or (isinstance(node, Tasklet) and not graph.separate_copies)
        if id(node) in active or not is_run:
            continue
        if isinstance(node, Transfer) and node.left_alone:
            cause = Cause.LEFT_ALONE
        elif must_idle(graph, node, scope, {}, seen_idle=id(node) in tried):
            cause = Cause.ALWAYS_EMPTY
        elif all(must_idle(graph, node, scope, given, seen_idle=id(node) in tried) for given in bindings):
            cause = Cause.GIVEN_VALUES
        else:
            cause = Cause.NO_VALUES
        yield Gap(f"{type(node).__name__.lower()} {quoted(node.name)}", cause)


def _check_reference(graph: Graph, reference: Graph) -> None:
    require_graph(reference)
    if graph.separate_copies:
        raise ValueError("a DaCe graph is verified copy by copy, so it takes no other reference")
    ours, theirs = (
        {name for name, array in each.arrays.items() if not array.transient} for each in (graph, reference)
    )
    if differing := (ours ^ theirs) | set(graph.symbols).difference(reference.symbols):
        names = ", ".join(map(quoted, sorted(differing)))
        raise ValueError(
            f"the reference must have the graph's arguments and symbols, but only one has {names}"
        )


class _Outcome(NamedTuple):
    sizes: Mapping[str, int]
    """The bytes of each array, guards included."""
    uncompared: Mapping[str, int]
    faults: list[str]
    active: set[int]
    blind: bool


@dataclass(frozen=True)
class _Verifier:
    select: SelectCopies
    target: str
    seed: int
    options: Mapping[str, int | None]
    active: set[int] = field(default_factory=set)
    """The `id` of each node that has had work."""
    tried: set[int] = field(default_factory=set)
    """The same of each that was part of a run."""
    gaps: list[Gap] = field(default_factory=list)
    """The bindings that could not be completed."""

    def build(self, plan: Plan) -> Program:
        return compile(plan, target=self.target, **self.options)  # type: ignore[arg-type]

    def compare(self, program: Program, entry: EntryPoint, meaning: Graph, values: Values) -> _Outcome:
        """Call with aligned arrays, then with misaligned ones."""
        for misaligned in False, True:
            trial = Trial(entry, meaning, values, self.target, self.seed, misaligned)
            faults = trial.judge(program.entries[entry.name])
            sizes = {name: contents.data.size for name, contents in trial.expected.items()}
            if faults or sum(sizes.values()) > _LARGEST_REPEATED:
                break
        uncompared = {name: contents.uncompared for name, contents in trial.expected.items()}
        faults = [fault + " (with misaligned arrays)" * misaligned for fault in faults]
        return _Outcome(sizes, uncompared, faults, trial.active, trial.blind)

    def whole(self, program: Program, meaning: Graph, given: Values) -> Iterator[Run]:
        plan = program.plan
        completions = _complete(plan.graph, meaning, given, Scope(), Origin())
        if given and not completions:
            bound = " ".join(f"{name}={value}" for name, value in sorted(given.items()))
            self.gaps.append(Gap(f"the binding {quoted(bound)}", Cause.NO_VALUES))
        for values in completions:
            self.tried.update(id(node) for node, _ in walk(meaning.body))
            outcome = self.compare(program, plan.entries[0], meaning, values)
            self.active.update(outcome.active)
            yield _run(plan, plan.graph, given, values, outcome)

    def copy_by_copy(self, program: Program, given: Values) -> Iterator[Run]:
        plan = program.plan
        entries = {id(entry.body[0]): entry for entry in plan.entries}
        wrapped: list[tuple[Values, Graph, Values]] = []
        working: list[set[int]] = []
        for choice in plan.copies:
            if choice.implementation is None:
                continue
            node, scope = choice.site.node, choice.site.scope
            single = separate.alone(plan.graph, node, scope)
            for values in _complete(plan.graph, single, given, scope, node.origin):
                self.tried.add(id(node))
                if scope.kernel is None:
                    entry = entries[id(node)]
                    outcome = self.compare(program, entry, single, values)
                    self.active.update(outcome.active)
                    yield _run(plan, replace(single, name=entry.name), given, values, outcome)
                else:
                    tag = f"c{len(wrapped)}_"
                    wrapped.append(
                        (values, *separate.in_kernel(single, scope, plan.memory, values, plan.symbols, tag))
                    )
                    working.append(_active(single, values))
        if wrapped:
            together = separate.joined("kernels", [graph for _, graph, _ in wrapped])
            everyone = {name: value for _, _, own in wrapped for name, value in own.items()}
            shared = self.native(together, everyone)
            # One compile serves them all, unless a fault has to be traced to its copy.
            outcomes = [self.native(graph, own) if shared.faults else shared for _, graph, own in wrapped]
            if shared.faults and not any(outcome.faults for outcome in outcomes):
                outcomes[0] = shared
            for (values, graph, _), outcome, active in zip(wrapped, outcomes, working, strict=True):
                self.active.update(active)
                yield _run(plan, graph, given, values, outcome._replace(active=active))

    def native(self, graph: Graph, values: Values) -> _Outcome:
        with self.build(self.select.apply(graph)) as program:
            return self.compare(program, program.plan.entries[0], graph, values)


def _run(plan: Plan, graph: Graph, given: Values, values: Values, outcome: _Outcome) -> Run:
    uncompared = {name: size for name in sorted(graph.arrays) if (size := outcome.uncompared.get(name))}
    compared = sum(outcome.sizes.get(name, 0) for name in graph.arrays) - sum(uncompared.values())
    picked = frozenset(values.keys() - given.keys())
    faults, empty = tuple(outcome.faults), not outcome.active
    return Run(
        graph.name, values, picked, bool(plan.symbols), compared, uncompared, faults, empty, outcome.blind
    )


def _active(graph: Graph, values: Values) -> set[int]:
    try:
        return active_nodes(graph, values)
    except IllegalError:  # The call must be refused, which its trial checks.
        return set()


def _complete(graph: Graph, meaning: Graph, given: Values, scope: Scope, origin: Origin) -> Sequence[Values]:
    """Values for all symbols of `meaning`, which is `graph` or a part of it, for each run that it needs."""
    known = {name: value for name, value in given.items() if name in meaning.symbols}
    if len(known) < len(meaning.symbols):
        return covering_values(meaning, known, scope.loops)
    try:
        check_symbols(meaning, known)
    except IllegalError as error:
        raise _refusal(graph, origin, str(error), "bind other values") from None
    return [known]


def _refusal(graph: Graph, origin: Origin, message: str, help: str) -> CopyPlanError:
    return CopyPlanError([graph.diagnostic("invalid-graph", origin, message, help)])
