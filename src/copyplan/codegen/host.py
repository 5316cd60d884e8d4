"""The host unit: a function for each copy, the checks, and the C entry points."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from copyplan.analysis.placement import Memory
from copyplan.checks.kernels import whole_view
from copyplan.codegen import abi, cpp, names
from copyplan.codegen.common_steps import (
    copy_name,
    copy_parameters,
    define_statements,
    define_tasklet,
    describe_copy,
)
from copyplan.codegen.cpp import Lines
from copyplan.codegen.host_checks import write_arguments, write_checks
from copyplan.codegen.host_steps import HostWriter
from copyplan.codegen.index_arrays import declare_alarms
from copyplan.codegen.kernel_table import KernelTable, launch_name
from copyplan.codegen.support_files import folded
from copyplan.ir import steps as s
from copyplan.ir.module import EntryFunction, Module
from copyplan.ir.steps import Launch, Step, Steps
from copyplan.ir.traversal import flattened, rewritten
from copyplan.model.nodes import Side

_CONTROL = s.Loop | s.Branch | s.Scoped | s.Segments | s.CallCopy | s.Wait | s.Queued
_CALLS = _CONTROL | s.LaneStep | s.HostWork | s.IndexCheck | s.Memcpy | s.Memcpy2D | s.RunCopy | s.RunTable
_MEMORY = {
    Memory.PAGEABLE: "Memory::kPageable",
    Memory.PINNED: "Memory::kPinned",
    Memory.GLOBAL: "Memory::kDevice",
}


def write_host(lines: Lines, program: Module, table: KernelTable, prefix: str) -> None:
    """Everything of the host unit that is not fixed."""
    lines.support.add("handle/entry.h")
    _write_kernel_names(lines, table, prefix)
    functions = [function for function in program.copies if not function.on_device]
    define_statements(lines, (step for function in functions for step in _outside_kernels(function.steps)))
    for tasklet in program.tasklets:
        if not tasklet.on_device:
            define_tasklet(lines, tasklet)
    for function in functions:
        describe_copy(lines, function)
        parameters = ["Context& cx", *copy_parameters(lines, function)]
        with lines.block(f"static inline int32_t {copy_name(function)}({', '.join(parameters)})"):
            if any(isinstance(step, s.ConvertElement) for step in _outside_kernels(function.steps)):
                lines.support.add("variants/rounding.h")
                lines.add("const DefaultRounding rounding;")
            HostWriter(lines).steps(function.steps)
            lines.add("return kOk;")
        lines.add()
    first_slots = accumulate((len(entry.transients) for entry in program.entries), initial=0)
    for number, (entry, first_slot) in enumerate(zip(program.entries, first_slots, strict=False)):
        _write_entry(lines, entry, number, first_slot)
    _write_exports(lines, program, prefix)


def chooses_at_call_time(lines: Lines) -> bool:
    """Whether the host unit needs the device profile, as `kProfile`."""
    return not lines.support.isdisjoint(["copy/dispatch.h", "copy/overlap_gain.h"])


def only_calls(program: Module) -> bool:
    """Whether the host code's own loops neither move data, nor compute, nor check iterations one by one."""
    bodies = [*(f.steps for f in program.copies if not f.on_device), *(e.steps for e in program.entries)]
    visits = (visit for entry in program.entries for check in entry.checks for visit in check.visits)
    return all(isinstance(step, _CALLS) for body in bodies for step in _outside_kernels(body)) and all(
        visit.which != "all" for visit in visits
    )


def _outside_kernels(steps: Steps) -> Iterator[Step]:
    return flattened(rewritten(steps, lambda step: () if isinstance(step, Launch) else (step,)))


def _write_kernel_names(lines: Lines, table: KernelTable, prefix: str) -> None:
    lines.add(f'extern "C" __attribute__((weak)) const void* {prefix}_linked_kernel(int index);')
    lines.add()
    own = [f"kernel_{launch_name(launch)}" for launch in table.launches]
    fixed = [
        f"copy_kernel(Family::{names.enumerator(k.family)}, {k.word}, {k.rank})" for k in table.copy_kernels
    ]
    with lines.block("enum Kernel : int", ";"):
        for name in ("kLastCopyKernel = kFirstOwnKernel - 1", *own, "kKernelSlots"):
            lines.add(f"{name},")
    with lines.block("static const KernelName kKernelNames[] =", ";"):
        rows = [
            f'{{{slot}, "{each.symbol}"}},' for slot, each in zip(fixed + own, table.signatures, strict=True)
        ]
        with folded(lines, "copy kernels"):
            for row in rows[: len(fixed)]:
                lines.add(row)
        for row in rows[len(fixed) :]:
            lines.add(row)
        lines.add("{},")
    lines.add()


def _write_entry(lines: Lines, entry: EntryFunction, number: int, first_slot: int) -> None:
    """The tables and functions of an entry point, and the `Entry` that lists them."""
    signature, name = entry.signature, names.stem(entry.signature.name)
    write_arguments(lines, entry, f"arguments_of_{name}")
    on_device = (
        f"{{{at}, {names.c_string(each.array.name)}, {names.c_string(each.array.origin.pointer)}}}"
        for at, each in enumerate(signature.arrays)
        if each.memory.side is Side.DEVICE
    )
    lines.add(f"static const DeviceArray on_device_in_{name}[] = {{{', '.join([*on_device, '{}'])}}};")
    lines.add()
    checks = write_checks(lines, entry, name)
    apart = "bool arguments_apart" if entry.apart else "bool"
    with (
        lines.block(f"static int32_t steps_of_{name}(Context& cx, const int64_t* words, {apart})"),
        lines.declaring(cpp.unpacked(signature)),
    ):
        for slot, (array, memory) in enumerate(entry.transients, first_slot):
            pointer = cpp.variable(array.name)
            lines.add(f"char* {pointer} = nullptr;")
            span = cpp.span("nullptr", whole_view(array))
            lines.add(f"CP_TRY(cx.transient({slot}, {_MEMORY[memory]}, {span}, &{pointer}));")
        declare_alarms(lines, flattened(entry.steps))
        HostWriter(lines).steps(entry.steps)
        lines.add("return kOk;")
    lines.add()
    words, tables = (
        len(signature.arrays) + len(signature.symbols),
        f"arguments_of_{name}, on_device_in_{name}",
    )
    functions = ", ".join([*checks, f"steps_of_{name}"])
    lines.add(f"static const Entry entry_{name} = {{{number}, {words}, {tables}, {functions}}};")
    lines.add()


def _write_exports(lines: Lines, program: Module, prefix: str) -> None:
    transients = sum(len(entry.transients) for entry in program.entries)
    profile = "kProfile" if chooses_at_call_time(lines) else "nullptr"
    kernels = f"{{kKernelNames, {prefix}_linked_kernel}}"
    fixed = {
        "create": f"return create((void**)handle, image, {kernels}, kKernelSlots, {transients}, {profile});",
        "destroy": "destroy(handle);",
        "configure": "return configure(handle, option, value);",
        "wait": "return wait_for(handle, stream);",
        "captured": "return was_captured(handle);",
        "error_message": "return last_failure().message;",
        "error_pointer": "return last_failure().pointer;",
    }
    for function in abi.functions(program.interface):
        with lines.block(f'extern "C" {function.prototype()}'):
            if function.entry:
                words = ", ".join(f"int64_t({each.name})" for each in function.parameters[1:-1])
                lines.add(f"const int64_t words[] = {{{words or 0}}};")
            if entry := function.entry or function.packs:
                lines.add(f"return call_entry(handle, entry_{names.stem(entry.name)}, words, stream);")
            elif function.role == "reserve":
                words = ", ".join(each.name for each in function.parameters[1:])
                lines.add(f"const int64_t words[] = {{{words or 0}}};")
                lines.add(f"return {function.name}_packed(handle, words);")
            elif function.role == "reserve_packed":
                _write_reserve(lines, program.entries[0])
            else:
                lines.add(fixed[function.role])
        lines.add()


def _write_reserve(lines: Lines, entry: EntryFunction) -> None:
    views = [(whole_view(array), memory) for array, memory in entry.transients]
    used = {name for view, _ in views for expr in view.expressions() for name in expr.symbols}
    if used:
        lines.add('if (!words) return fail(kInvalidArgument, "", "the array of symbols is null");')
    for at, name in enumerate(entry.signature.symbols):
        if name in used:
            lines.add(f"const Int {cpp.variable(name)} = words[{at}];")
    lines.add("overflowed() = false;")
    wanted = (f"{{{_MEMORY[memory]}, {cpp.span('nullptr', view)}}}" for view, memory in views)
    lines.add(f"return reserve(handle, {{{', '.join(wanted)}}});")
