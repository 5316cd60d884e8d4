"""`verify`: which programs to build, and which calls to compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from copyplan.codegen import abi
from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph, require_graph
from copyplan.ir.signature import EntryPoint
from copyplan.model.nodes import Origin
from copyplan.model.scopes import Scope
from copyplan.passes.select import SelectCopies
from copyplan.plan import Plan
from copyplan.runtime.build.toolchain import gpu_available, require_gpu
from copyplan.runtime.program import Program, compile
from copyplan.verification import separate
from copyplan.verification.indexing import Values
from copyplan.verification.legality import IllegalError, check_symbols
from copyplan.verification.report import Report, Run
from copyplan.verification.trial import Trial
from copyplan.verification.values import pick_values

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
    force: str | None = None,
    **options: int | None,
) -> Report:
    """Run a graph's generated code on random data, and compare every byte with the reference.

    Args:
        graph: The graph. Each copy of a DaCe graph runs by itself.
        symbols: One binding, which is tried both compiled in and passed at call time; or a list of
            bindings, which share one compile. Values are picked for the symbols left out.
        policy: `rules` or `tuned`.
        target: `cuda` or `sim`; by default `cuda` if there is a GPU.
        seed: Seeds the data.
        reference: A native graph with the same arguments, whose meaning is expected instead.
        profile: As for `SelectCopies`.
        zero_copy: As for `SelectCopies`.
        force: As for `SelectCopies`.
        **options: `threads`, `pinned_scratch` and `device_scratch`, as for `compile`.

    Raises:
        CopyPlanError: The graph is refused at these values, or no legal values were found.
        MemoryError: The arrays are too large for this machine.
        ToolchainError: The compiler or the GPU is missing.
    """
    require_graph(graph)
    if reference is not None:
        _check_reference(graph, reference)
    for name in sorted(options.keys() - {option.name for option in abi.OPTIONS}):
        raise TypeError(f"there is no option {name!r}; symbols go in a mapping, as in {{'N': 8}}")
    target = target or ("cuda" if gpu_available() else "sim")
    select = SelectCopies(policy, {}, profile, zero_copy, force)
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
                    meaning = reference or graph
                    values = _complete(graph, meaning, given, Scope(), Origin())
                    outcome = verifier.compare(program, plan.entries[0], meaning, values)
                    runs.append(_run(plan, graph, given, values, outcome))
    return Report(target, policy, tuple(runs))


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


@dataclass(frozen=True)
class _Verifier:
    select: SelectCopies
    target: str
    seed: int
    options: Mapping[str, int | None]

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
        return _Outcome(sizes, uncompared, faults)

    def copy_by_copy(self, program: Program, given: Values) -> Iterator[Run]:
        plan = program.plan
        entries = {id(entry.body[0]): entry for entry in plan.entries}
        wrapped: list[tuple[Values, Graph, Values]] = []
        for choice in plan.copies:
            if choice.implementation is None:
                continue
            node, scope = choice.site.node, choice.site.scope
            single = separate.alone(plan.graph, node, scope)
            values = _complete(plan.graph, single, given, scope, node.origin)
            if scope.kernel is None:
                entry = entries[id(node)]
                outcome = self.compare(program, entry, single, values)
                yield _run(plan, replace(single, name=entry.name), given, values, outcome)
            else:
                tag = f"c{len(wrapped)}_"
                wrapped.append(
                    (values, *separate.in_kernel(single, scope, plan.memory, values, plan.symbols, tag))
                )
        if wrapped:
            together = separate.joined("kernels", [graph for _, graph, _ in wrapped])
            everyone = {name: value for _, _, own in wrapped for name, value in own.items()}
            shared = self.native(together, everyone)
            # One compile serves them all, unless a fault has to be traced to its copy.
            outcomes = [self.native(graph, own) if shared.faults else shared for _, graph, own in wrapped]
            if shared.faults and not any(outcome.faults for outcome in outcomes):
                outcomes[0] = shared
            for (values, graph, _), outcome in zip(wrapped, outcomes, strict=True):
                yield _run(plan, graph, given, values, outcome)

    def native(self, graph: Graph, values: Values) -> _Outcome:
        with self.build(self.select.apply(graph)) as program:
            return self.compare(program, program.plan.entries[0], graph, values)


def _run(plan: Plan, graph: Graph, given: Values, values: Values, outcome: _Outcome) -> Run:
    uncompared = {name: size for name in sorted(graph.arrays) if (size := outcome.uncompared.get(name))}
    compared = sum(outcome.sizes.get(name, 0) for name in graph.arrays) - sum(uncompared.values())
    picked = frozenset(values.keys() - given.keys())
    return Run(graph.name, values, picked, bool(plan.symbols), compared, uncompared, tuple(outcome.faults))


def _complete(graph: Graph, meaning: Graph, given: Values, scope: Scope, origin: Origin) -> Values:
    """A value for each symbol of `meaning`, which is `graph` or a part of it."""
    known = {name: value for name, value in given.items() if name in meaning.symbols}
    missing = sorted(set(meaning.symbols) - known.keys())
    if missing:
        if (values := pick_values(meaning, known, scope.loops)) is None:
            names = ", ".join(map(quoted, missing))
            message = f"found no values of {names} at which {quoted(meaning.name)} is legal"
            raise _refusal(graph, origin, message, "bind the symbols, as in -D N=256")
        return values
    try:
        check_symbols(meaning, known)
    except IllegalError as error:
        raise _refusal(graph, origin, str(error), "bind other values") from None
    return known


def _refusal(graph: Graph, origin: Origin, message: str, help: str) -> CopyPlanError:
    return CopyPlanError([graph.diagnostic("invalid-graph", origin, message, help)])
