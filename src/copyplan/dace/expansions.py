"""Generated code, and how it gets into an SDFG: as global code, with a call in place of each copy node."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dace
from dace.codegen.common import get_gpu_backend

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.codegen import abi, cpp, names
from copyplan.codegen.common_steps import copy_name, describe_copy
from copyplan.codegen.emit import code_of
from copyplan.codegen.header import header_text
from copyplan.codegen.host_steps import HostWriter
from copyplan.codegen.support_files import pasted
from copyplan.dace import waits
from copyplan.dace.decisions import Decisions
from copyplan.dace.isolation import SESSION, isolated, isolated_name
from copyplan.dace.lifting import lift
from copyplan.dace.programs import Program
from copyplan.dace.reading import LiveCopy, Reading
from copyplan.dace.subgraph import subgraph
from copyplan.dace.tasklets import array_pointers, connector, replace_node, replace_program
from copyplan.dace.versions import CUDA_ENVIRONMENT, DACE_1
from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph
from copyplan.ir.merging import merged
from copyplan.ir.module import CopyFunction, Module
from copyplan.model.nodes import Origin, Storage
from copyplan.passes.lowering import lowered
from copyplan.passes.select import SelectCopies
from copyplan.plan import Plan

_SUPPORT = re.compile(r"^// begin copyplan support: .*?^// end copyplan support: [^\n]*\n", re.M | re.S)
_NO_CODE = re.compile(r"^ *(//.*)?\n", re.M)
_SESSION_ROLES = ("create", "configure", "destroy", "error_message")


class Replacements:
    """The code for the copies that the decisions replace. Only `apply` changes the SDFG."""

    def __init__(
        self,
        reading: Reading,
        decisions: Decisions,
        programs: Sequence[Program],
        selector: SelectCopies,
        options: Mapping[abi.Option, int],
    ) -> None:
        self._sdfg, graph = reading.sdfg, reading.local_graph
        alone = ("replaced", "repaired")
        changed = [c for c in decisions.plan.copies if decisions.outcomes[c.pointer].action in alone]
        self._copies = {c.pointer: copy for c in changed if (copy := reading.copy(c.pointer))}
        on_host = {
            c.pointer for c in changed if c.kernel is None and c.site.src.on_host and c.site.dst.on_host
        }
        on_device = self._copies.keys() - on_host
        used = set(map(str, self._sdfg.used_symbols(all_symbols=False))) if changed else set()
        arguments = frozenset(name for name in graph.symbols if name in used)
        self._expansions: list[HostExpansion | DeviceExpansion] = []
        if on_host:
            plan = selector.apply(subgraph(graph, on_host, arguments))
            self._expansions.append(HostExpansion(plan, reading.spellings))
        if on_device or programs:
            _require_cuda(graph)
            plans = [selector.apply(subgraph(graph, on_device, arguments))] if on_device else []
            self._expansions.append(DeviceExpansion(reading, plans, programs, options))

    def apply(self) -> None:
        """Add the code to the SDFG, and put a call in the place of each copy."""
        nodes = lift(self._copies)
        for expansion in self._expansions:
            expansion.install(self._sdfg, nodes)


def backend() -> str:
    """DaCe's GPU back end."""
    name = dace.Config.get("compiler", "cuda", "backend")
    try:
        return str(get_gpu_backend() if name in ("", "auto", None) else name)
    except RuntimeError:  # This machine has neither kind, so the SDFG is for another one.
        return "cuda"


def _require_cuda(graph: Graph) -> None:
    if backend() != "cuda":
        message = f"DaCe's GPU back end is {quoted(backend())}, but `PlanCopies` generates only CUDA"
        help = "leave the pass out, or for an NVIDIA GPU set `DACE_compiler_cuda_backend=cuda`"
        raise CopyPlanError([graph.diagnostic("wrong-architecture", Origin(), message, help)])


def _named_by_content(name: str, plans: Sequence[Plan], text: Callable[[Module], str]) -> Module:
    """The plans as one module, named so that code from any two runs of the pass can share a program."""
    modules = [lowered(plan) for plan in plans]
    digest = hashlib.sha256(text(merged(modules, name)).encode()).hexdigest()[:8]
    return merged(modules, f"{name[:60].strip('_')}_{digest}")


def _global_code(prefix: str, code: str) -> str:
    """Guarded, as DaCe repeats the global code of an SDFG that is nested twice."""
    return f"\n#ifndef {prefix}_included\n#define {prefix}_included\n{isolated(code)}#endif\n"


class _Expansion:
    """The code of one module. Making it leaves the SDFG alone."""

    def __init__(self, module: Module, spellings: Mapping[str, str]) -> None:
        self.interface = module.interface
        self.prefix = names.prefix(module.interface.name)
        self.functions = module.copies
        self.spellings = spellings

    def call_function(self, function: CopyFunction, copy: LiveCopy) -> None:
        """Replace a node with a call of its copy's plain function."""
        src, dst = array_pointers(copy)
        arguments = [
            f"(const char*)({src})",
            f"(char*)({dst})",
            *(self.spellings[s] for s in function.symbols),
        ]
        code = f"::{isolated_name('cp')}::{self.prefix}::{copy_name(function)}({', '.join(arguments)});"
        replace_node(copy, code, function.site.src.array.dtype)


class HostExpansion(_Expansion):
    """Loops for copies within host memory. They need nothing of CUDA, which the program may lack."""

    def __init__(self, plan: Plan, spellings: Mapping[str, str]) -> None:
        module = _named_by_content(plan.graph.name, [plan], _host_loops)
        super().__init__(module, spellings)
        self.code = _host_loops(module)

    def install(self, sdfg: Any, nodes: Mapping[str, LiveCopy]) -> None:
        """Add the code to `sdfg`, and replace the nodes of the plan's copies."""
        sdfg.append_global_code(_global_code(self.prefix, self.code), "frame")
        for function in self.functions:
            if copy := nodes.get(function.site.node.origin.pointer):
                self.call_function(function, copy)


def _host_loops(module: Module) -> str:
    lines = cpp.Lines()
    with lines.block(f"namespace cp::{names.prefix(module.interface.name)}"):
        lines.add("static const auto move_bytes = memcpy;")
        for function in module.copies:
            describe_copy(lines, function)
            parameters = ["const char* src", "char* dst", *cpp.symbol_parameters(function.symbols)]
            with lines.block(f"static inline void {copy_name(function)}({', '.join(parameters)})"):
                HostWriter(lines).steps(function.steps)
    return _compact(pasted(["common/prelude.h"])) + lines.text()


def _cuda_unit(module: Module) -> str:
    code = code_of(module)
    # A program uses only a part of the support, and nvcc would warn of each function of the rest.
    quiet = "#pragma nv_diagnostic push\n#pragma nv_diag_suppress 177\n"
    return f"{quiet}{_compact(code.device + code.host)}#pragma nv_diagnostic pop\n"


def _compact(code: str) -> str:
    """Without the support's comments and empty lines."""
    return _SUPPORT.sub(lambda support: _NO_CODE.sub("", support[0]), code)


class DeviceExpansion(_Expansion):
    """Entry points for host-level copies with a device end, and device functions for copies in kernels."""

    def __init__(
        self,
        reading: Reading,
        plans: Sequence[Plan],
        programs: Sequence[Program],
        options: Mapping[abi.Option, int],
    ) -> None:
        self.options = ", ".join(f"{{{option.constant}, {value}}}" for option, value in options.items())
        plans = [*plans, *(plan for program in programs for plan in program.plans)]
        module = _named_by_content(reading.graph.name, plans, lambda named: _cuda_unit(named) + self.options)
        super().__init__(module, reading.spellings)
        self.code, self.programs = _cuda_unit(module), programs
        self.program_spellings = reading.whole_local[1] if programs else {}
        self.session = f"{self.prefix}_session"
        self.host_writes = waits.HostWrites()

    def install(self, sdfg: Any, nodes: Mapping[str, LiveCopy]) -> None:
        """Add the code to `sdfg`, and replace the nodes of the plan's copies."""
        sdfg.append_global_code(_global_code(self.prefix, self.code), "cuda")
        exported = {f.entry.name: f for f in abi.functions(self.interface) if f.entry}
        if exported:
            self._add_session(sdfg)
        calls, unawaited = [], {}
        for function in self.functions:
            copy, site = nodes.get(function.site.node.origin.pointer), function.site
            if copy and site.scope.kernel:
                self.call_function(function, copy)
            elif copy:
                _state_true_storage(site, copy)
                code = self._entry_call(exported[function.label], site, copy)
                calls.append((copy, code, site.src.array.dtype))
                if site.dst.on_host and not DACE_1 and (target := waits.target_beyond_map(copy)):
                    unawaited[target] = copy.state
        for target, state in unawaited.items():
            waits.wait_after(state, target)
        for copy, code, dtype in calls:
            replace_node(copy, code, dtype, [CUDA_ENVIRONMENT])
        for program in self.programs:
            entries = [exported[plan.graph.name] for plan in program.plans]
            assert entries[0].entry is not None
            replace_program(program, entries[0].entry.arrays, self._program_call(program, entries))

    def _add_session(self, sdfg: Any) -> None:
        functions = ", ".join(f"{self.prefix}_{role}" for role in _SESSION_ROLES)
        handle = abi.handle_type(self.interface)
        session = (
            f"static copyplan_dace::Session<{handle}> {self.session}({functions}, {{{self.options}}});\n"
        )
        code = header_text(self.interface) + SESSION + session
        sdfg.append_global_code(_global_code(self.session, code), "frame")
        sdfg.append_init_code(f"{self.session}.open();\n")
        sdfg.append_exit_code(f"{self.session}.close();\n")

    def _entry_call(self, function: abi.Function, site: CopySite, copy: LiveCopy) -> str:
        assert function.entry is not None
        pointers = dict(zip((site.src.array.name, site.dst.array.name), array_pointers(copy), strict=True))
        arguments = [
            "copyplan_handle",
            *(pointers[parameter.array.name] for parameter in function.entry.arrays),
            *(self.spellings[name] for name in function.entry.symbols),
            "__dace_current_stream",
        ]
        if self.host_writes.may_overtake(copy) if site.src.on_host else DACE_1 and site.crossing:
            wait = "kAlways"
        else:
            wait = "kOnDefaultStream" if site.crossing else "kNever"
        return self._run(f"return {function.name}({', '.join(arguments)});", wait)

    def _program_call(self, program: Program, functions: Sequence[abi.Function]) -> str:
        calls = []
        for function in functions:
            assert function.entry is not None
            arrays = (connector(each.array.name, each.written) for each in function.entry.arrays)
            symbols = (self.program_spellings[name] for name in function.entry.symbols)
            arguments = ["copyplan_handle", *arrays, *symbols, "__dace_current_stream"]
            calls.append(f"{function.name}({', '.join(arguments)})")
        code = f"return {calls[0]};"
        if calls[1:]:
            code = f"const int32_t copyplan_status = {calls[0]}; "
            code += f"return copyplan_status == COPYPLAN_OVERLAP ? {calls[1]} : copyplan_status;"
        arrays_used = program.plans[0].graph.arrays.values()
        on_device = all(array.storage is Storage.GPU_Global or array.transient for array in arrays_used)
        return self._run(code, "kNever" if on_device else "kAlways")

    def _run(self, code: str, wait: str) -> str:
        call = f"[&](auto* copyplan_handle) {{ {code} }}"
        namespace = isolated_name("copyplan_dace")
        run = f"{self.session}.run({call}, __dace_current_stream, {namespace}::Wait::{wait})"
        # DaCe 1.0's macro evaluates a failing argument twice.
        return f"const cudaError_t copyplan_error = {run};\nDACE_GPU_CHECK(copyplan_error);"


def _state_true_storage(site: CopySite, copy: LiveCopy) -> None:
    """DaCe gives a tasklet a stream only if an end says that it is on the device, which a View may not."""
    for end, edge in ((site.src, copy.reading), (site.dst, copy.writing)):
        if end.memory is Memory.GLOBAL:
            copy.state.sdfg.arrays[edge.data.data].storage = dace.StorageType.GPU_Global
