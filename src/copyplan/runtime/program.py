"""Compiling a graph into something that Python can call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from copyplan.codegen import abi
from copyplan.codegen.emit import Code, emit
from copyplan.diagnostics import quoted
from copyplan.graph.graph import Graph
from copyplan.passes.select import SelectCopies
from copyplan.plan import Plan
from copyplan.runtime.build import nvrtc
from copyplan.runtime.build.kernels import Kernel
from copyplan.runtime.calls import stream_address
from copyplan.runtime.cuda import CudaBackend
from copyplan.runtime.entry import BoundCall, Entry
from copyplan.runtime.handle import Session
from copyplan.runtime.targets import backend_for

if TYPE_CHECKING:
    from copyplan.cost.profile import DeviceProfile


class Program:
    """A compiled graph, made by `copyplan.compile`.

    Nothing is loaded until the first call or `bind`. Any thread may call it, and the calls take
    turns. It is a context manager that closes on exit.

    Attributes:
        plan: What was compiled.
        code: The generated source.
        entries: The entry points by name: `run` for a native graph, and one for each host-level copy
            of a DaCe graph. Each has `__call__` and `bind` as the program does.
    """

    def __init__(
        self, plan: Plan, target: str, arch: str | Sequence[str] | None, options: Mapping[abi.Option, int]
    ) -> None:
        self.plan: Plan = plan
        self.code: Code = emit(plan)
        self.backend = backend_for(self.code, target, arch)
        self._arch = arch
        self._session = Session(plan, self.backend, options)
        self.entries: Mapping[str, Entry] = MappingProxyType(
            {each.packs.name: Entry(self._session, each) for each in self._session.functions if each.packs}
        )

    @cached_property
    def kernels(self) -> Mapping[str, Kernel]:
        """The kernels by name, read from NVRTC's output under either target. Needs no GPU."""
        if isinstance(self.backend, CudaBackend):
            return MappingProxyType(self.backend.build.kernels)
        return MappingProxyType(nvrtc.build_device(self.code, self._arch).kernels)

    def __call__(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> None:
        """Run the program.

        Args:
            arguments: Arrays and symbols whose names cannot be keywords.
            stream: A CuPy or PyTorch stream, or a `cudaStream_t` as an integer, to queue the work on.
                Without one, the call follows the arrays' pending work and returns when it is done.
            **named: Arrays and symbols. Symbols that shapes and strides determine may be left out.

        Raises:
            CopyPlanError: The call was refused, and has changed nothing; or CUDA failed.
            ToolchainError: There is no GPU.
        """
        self._only_entry().call(arguments, stream, named)

    def bind(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> BoundCall:
        """Check the arguments of a call once, and return a function that makes the call.

        Arguments may be left out. The function then takes them by keyword, and checks only those.
        """
        return self._only_entry().bind(arguments, stream=stream, **named)

    def reserve(self, symbols: Mapping[str, int] | None = None, /, **named: int) -> None:
        """Load the kernels, and allocate the transients of a call with these symbols.

        Args:
            symbols: Those whose names cannot be keywords.
            **named: At least the symbols that the transients' sizes depend on.
        """
        if not isinstance(symbols, Mapping | None):
            raise self._session.refusal("symbols go by name", "write program.reserve(N=8)")
        self._session.open()
        self._session.reserve({**(symbols or {}), **named})

    def wait(self, stream: Any) -> None:
        """Return when the work queued on `stream` is done."""
        session = self._session
        address, handle = stream_address(session, stream), session.open()
        status = session.role("wait")(handle.address, address)
        del handle
        if status:
            raise session.error(status)

    def close(self) -> None:
        """Free the kernels, transients and scratch now, and not at garbage collection."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _only_entry(self) -> Entry:
        if self.plan.graph.separate_copies:
            listed = ", ".join(map(quoted, self.entries)) or "there are none"
            message = (
                "a DaCe graph, or a plan from plan_copy, has an entry for each copy, and none for the whole"
            )
            raise self._session.refusal(message, f"call one of program.entries: {listed}")
        return next(iter(self.entries.values()))


def compile(
    graph: Graph | Plan,
    policy: str = "rules",
    target: str = "cuda",
    arch: str | Sequence[str] | None = None,
    *,
    symbols: Mapping[str, int] | None = None,
    profile: DeviceProfile | None = None,
    zero_copy: bool = True,
    optimize: bool = True,
    streams: int | None = None,
    capturable: bool = False,
    threads: int | None = None,
    pinned_scratch: int | None = None,
    device_scratch: int | None = None,
) -> Program:
    """Select, emit and build a graph. Needs no GPU.

    Args:
        graph: A graph, or a plan. A plan has already fixed the options that `SelectCopies` also takes.
        policy: `rules` or `tuned`.
        target: `cuda`, or `sim` to run on the CPU.
        arch: One architecture such as `sm_90`, or several, which adds PTX as the fallback. By default
            the present device's, else `sm_90`; for a plan, those that it was selected for, if any.
        symbols: Values to compile in.
        profile: The device that `tuned` plans for.
        zero_copy: Whether `tuned` may use kernels that address pinned memory.
        optimize: Whether `tuned` also batches, overlaps and removes copies.
        streams: The most streams that `tuned` uses, the caller's included. 1 turns overlap off.
        capturable: Use only ways that a stream capture can record.
        threads: The host threads that pack and unpack. By default, or with 0, chosen at run time.
        pinned_scratch: The most bytes of pinned scratch memory; 64 MiB by default.
        device_scratch: The most bytes of device scratch memory; 64 MiB by default.

    Raises:
        CopyPlanError: The graph has errors.
        ToolchainError: A package or compiler is missing, or a compiler failed.
    """
    options = abi.option_values(threads=threads, pinned_scratch=pinned_scratch, device_scratch=device_scratch)
    select = SelectCopies(
        policy, symbols or {}, profile, zero_copy, optimize=optimize, streams=streams, capturable=capturable
    )
    if isinstance(graph, Graph):
        plan = replace(select, arch=nvrtc.planned_for(target, arch)).apply(graph)
    elif not isinstance(graph, Plan):
        raise TypeError(f"expected a Graph or a Plan, not {type(graph).__name__}; copyplan.load reads a file")
    elif policy not in ("rules", graph.policy) or select != SelectCopies(policy):
        raise ValueError(
            "a plan is already selected: give policy, symbols, profile and the like to SelectCopies"
        )
    else:
        plan, arch = graph, arch or graph.options.target.names
    return Program(plan, target, arch, options)
