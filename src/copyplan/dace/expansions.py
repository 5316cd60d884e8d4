"""Generated code, and how it gets into an SDFG: as global code, with a call in place of each copy node."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import dace
from dace.libraries.standard.environments import CUDA

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import CopySite
from copyplan.codegen import abi, cpp, names
from copyplan.codegen.common_steps import copy_name, describe_copy
from copyplan.codegen.emit import emit
from copyplan.codegen.header import header_text
from copyplan.codegen.host_steps import HostWriter
from copyplan.codegen.support_files import pasted
from copyplan.dace import waits
from copyplan.dace.lifting import Lifted
from copyplan.dace.tasklets import array_pointers, replace_node
from copyplan.ir.module import CopyFunction
from copyplan.passes.lowering import lowered
from copyplan.plan import Plan

_SESSION = Path(__file__).with_name("session.h")


def _named_by_content(plan: Plan, text: Callable[[Plan], str]) -> Plan:
    """Rename a plan's graph, so that code from any two runs of the pass can share a program."""
    digest = hashlib.sha256(text(plan).encode()).hexdigest()[:8]
    return replace(plan, graph=replace(plan.graph, name=f"{plan.graph.name[:60].strip('_')}_{digest}"))


def _once(prefix: str, code: str) -> str:
    """DaCe repeats the global code of an SDFG that is nested twice."""
    return f"\n#ifndef {prefix}_included\n#define {prefix}_included\n{code}#endif\n"


class _Expansion:
    """The code of one plan. Making it leaves the SDFG alone."""

    def __init__(self, plan: Plan, spellings: Mapping[str, str]) -> None:
        self.plan = plan
        self.prefix = names.prefix(plan.graph.name)
        self.functions = lowered(plan).copies
        self.spellings = spellings

    def call_function(self, function: CopyFunction, copy: Lifted) -> None:
        """Replace a node with a call of its copy's plain function."""
        src, dst = array_pointers(copy)
        arguments = [
            f"(const char*)({src})",
            f"(char*)({dst})",
            *(self.spellings[s] for s in function.symbols),
        ]
        code = f"::cp::{self.prefix}::{copy_name(function)}({', '.join(arguments)});"
        replace_node(copy, code, function.site.src.array.dtype)


class HostExpansion(_Expansion):
    """Loops for copies within host memory. They need nothing of CUDA, which the program may lack."""

    def __init__(self, plan: Plan, spellings: Mapping[str, str]) -> None:
        super().__init__(_named_by_content(plan, _host_loops), spellings)
        self.code = _host_loops(self.plan)

    def install(self, sdfg: Any, nodes: Mapping[str, Lifted]) -> None:
        """Add the code to `sdfg`, and replace the nodes of the plan's copies."""
        sdfg.append_global_code(_once(self.prefix, self.code), "frame")
        for function in self.functions:
            if copy := nodes.get(function.site.node.origin.pointer):
                self.call_function(function, copy)


def _host_loops(plan: Plan) -> str:
    lines = cpp.Lines()
    with lines.block(f"namespace cp::{names.prefix(plan.graph.name)}"):
        lines.add("static const auto move_bytes = memcpy;")
        for function in lowered(plan).copies:
            describe_copy(lines, function)
            parameters = ["const char* src", "char* dst", *cpp.symbol_parameters(function.symbols)]
            with lines.block(f"static inline void {copy_name(function)}({', '.join(parameters)})"):
                HostWriter(lines).steps(function.steps)
    return pasted(["common/prelude.h"]) + lines.text()


def _cuda_unit(plan: Plan) -> str:
    code = emit(plan)
    return code.device + code.host


class DeviceExpansion(_Expansion):
    """Entry points for host-level copies with a device end, and device functions for copies in kernels."""

    def __init__(self, plan: Plan, spellings: Mapping[str, str]) -> None:
        super().__init__(_named_by_content(plan, _cuda_unit), spellings)
        self.code = _cuda_unit(self.plan)
        self.session = f"{self.prefix}_session"
        self.host_writes = waits.HostWrites()

    def install(self, sdfg: Any, nodes: Mapping[str, Lifted]) -> None:
        """Add the code to `sdfg`, and replace the nodes of the plan's copies."""
        sdfg.append_global_code(_once(self.prefix, self.code), "cuda")
        exported = {f.entry.name: f for f in abi.functions(self.plan.interface) if f.entry}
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
                if site.dst.on_host and (target := waits.target_beyond_map(copy)):
                    unawaited[target] = copy.state
        for target, state in unawaited.items():
            waits.wait_after(state, target)
        for copy, code, dtype in calls:
            replace_node(copy, code, dtype, [CUDA.full_class_path()])

    def _add_session(self, sdfg: Any) -> None:
        functions = ", ".join(f"{self.prefix}_{role}" for role in ("create", "destroy", "error_message"))
        handle = abi.handle_type(self.plan.interface)
        session = f"static copyplan_dace::Session<{handle}> {self.session}({functions});\n"
        code = header_text(self.plan.interface) + _SESSION.read_text(encoding="utf-8") + session
        sdfg.append_global_code(_once(self.session, code), "frame")
        sdfg.append_init_code(f"{self.session}.open();\n")
        sdfg.append_exit_code(f"{self.session}.close();\n")

    def _entry_call(self, function: abi.Function, site: CopySite, copy: Lifted) -> str:
        assert function.entry is not None
        pointers = dict(zip((site.src.array.name, site.dst.array.name), array_pointers(copy), strict=True))
        arguments = [
            f"{self.session}.handle()",
            *(pointers[parameter.array.name] for parameter in function.entry.arrays),
            *(self.spellings[name] for name in function.entry.symbols),
            "__dace_current_stream",
        ]
        if site.src.on_host and self.host_writes.may_overtake(copy):
            wait = "kAlways"
        else:
            wait = "kOnDefaultStream" if site.crossing else "kNever"
        status = f"{function.name}({', '.join(arguments)})"
        finish = f"{self.session}.finish({status}, __dace_current_stream, copyplan_dace::Wait::{wait})"
        return f"DACE_GPU_CHECK({finish});"


def _state_true_storage(site: CopySite, copy: Lifted) -> None:
    """DaCe gives a tasklet a stream only if an end says that it is on the device, which a View may not."""
    for end, edge in ((site.src, copy.reading), (site.dst, copy.writing)):
        if end.memory is Memory.GLOBAL:
            copy.state.sdfg.arrays[edge.data.data].storage = dace.StorageType.GPU_Global
