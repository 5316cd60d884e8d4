"""Spelling the steps that host and device code share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import assert_never

from copyplan.analysis.placement import LOCAL_ALIGNMENT
from copyplan.codegen import cells, cpp, names
from copyplan.codegen.cpp import Lines
from copyplan.codegen.index_arrays import OWN_ALARM, alarm_variable
from copyplan.codegen.tasklet_text import macro_guards
from copyplan.ir.cells import Aligned
from copyplan.ir.module import CopyFunction
from copyplan.ir.operands import DST_INDICES, SRC_INDICES, Operand
from copyplan.ir.steps import (
    Branch,
    CallCopy,
    ConvertElement,
    DeviceStep,
    FillElement,
    HostStep,
    Local,
    Lookup,
    Loop,
    RunTasklet,
    Scoped,
    Statement,
    Step,
    TaskletFunction,
)
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Copy, source_text

_SPECIAL_FORMATS = {
    "bool": ("Bool", "bool"),
    "float16": ("Float16", "float"),
    "bfloat16": ("BFloat16", "float"),
}
_FLOATS = {
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


def _format(dtype: DType) -> tuple[str, str]:
    """The format of support/common/values.h, and the type that a tasklet sees."""
    value = _FLOATS.get(dtype.name, f"{dtype.name}_t")
    return _SPECIAL_FORMATS.get(dtype.name, (f"Plain<{value}>", value))


def copy_name(function: CopyFunction | CallCopy) -> str:
    """The name of a copy's function."""
    return f"copy_{names.stem(function.label)}"


def copy_parameters(lines: Lines, function: CopyFunction) -> list[str]:
    """The parameters of a copy's function, on either side."""
    site, parameters = function.site, ["const char* src", "char* dst"]
    ends = {SRC_INDICES: isinstance(site.node, Copy) and site.src.indices, DST_INDICES: site.dst.indices}
    parameters += (f"const char* {cpp.variable(pointer)}" for pointer, indices in ends.items() if indices)
    if site.indexed:
        lines.support.add("common/lookup.h")
        parameters.append(f"BadIndex* {OWN_ALARM}")
    return [*parameters, *cpp.symbol_parameters(function.symbols)]


def describe_copy(lines: Lines, function: CopyFunction) -> None:
    """The comment above a copy's function."""
    node = function.site.node
    lines.comment(f"{node.name}: {source_text(node)} -> {node.dst}")
    lines.comment(f"{function.implementation}: {function.reason}")


def define_statements(lines: Lines, steps: Iterable[Step]) -> None:
    """The definitions that implementations bring for their own code, each once."""
    for text in dict.fromkeys(
        step.definitions for step in steps if isinstance(step, Statement) and step.definitions
    ):
        lines.verbatim(text)
        lines.add()


def _tasklet_name(function: TaskletFunction) -> str:
    return f"tasklet_{names.stem(function.label)}"


def define_tasklet(lines: Lines, function: TaskletFunction) -> None:
    """A tasklet's code in a function of its own, where it sees no other variable."""
    lines.support.add("common/tasklets.h")
    parameters = [f"{_format(dtype)[1]} {name}" for name, dtype in function.inputs]
    parameters += [f"{_format(dtype)[1]}& {name}" for name, dtype in function.outputs]
    parameters += [f"const int64_t {name}" for name, _ in function.symbols]
    qualifier = "CP_DEVICE" if function.on_device else "static inline"
    own = [name for name, _ in (*function.inputs, *function.outputs, *function.symbols)]
    before, after = macro_guards(own)
    for line in before:
        lines.add(line)
    with lines.block(f"{qualifier} void {_tasklet_name(function)}({', '.join(parameters)})"):
        if function.symbols:
            # The code may declare a variable of its own under a symbol's name.
            with lines.block():
                lines.tasklet(function.node)
        else:
            lines.tasklet(function.node)
    for line in after:
        lines.add(line)
    lines.add()


class StepWriter:
    """Spells steps into `lines`. Subclasses add the steps of their side."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines

    def steps(self, steps: Sequence[Step]) -> None:
        """Spell steps in order."""
        for step in steps:
            self.step(step)

    def step(self, step: Step) -> None:
        """Spell one step."""
        match step:
            case Loop():
                with self.lines.loop(step.variable, step.values):
                    self.steps(step.body)
            case Branch():
                self._branch(step, "if")
            case Scoped(title, body):
                self.lines.comment(title)
                self.steps(body)
            case RunTasklet():
                self._run_tasklet(step)
            case Local():
                self._local(step)
            case Statement():
                self._statement(step)
            case CallCopy():
                pointers = [cpp.variable(each.pointer) for each in (step.src, step.dst, *step.indices)]
                pointers += [alarm_variable(step.alarm)] if step.alarm else []
                given = {name: cpp.expr(value) for name, value in step.values}
                self.call(
                    copy_name(step), [*pointers, *(given.get(n, cpp.variable(n)) for n in step.symbols)]
                )
            case Lookup():
                self.lines.support.add("common/lookup.h")
                alarm = f"{OWN_ALARM}, BadIndex::{'kOnHost' if step.on_host else 'kOnDevice'}"
                index, entry = cpp.variable(step.variable), cpp.address(*step.entry)
                read = f"const int64_t {index} = read<{_format(step.dtype)[0]}>({entry})"
                with self.lines.block(f"if ({read}; index_fits({index}, {cpp.expr(step.extent)}, {alarm}))"):
                    self.steps(step.body)
            case ConvertElement(src, dst, src_dtype, dst_dtype):
                self.lines.support.add("common/convert.h")
                formats = f"{_format(dst_dtype)[0]}, {_format(src_dtype)[0]}"
                self.lines.add(f"convert_element<{formats}>({cpp.address(*dst)}, {cpp.address(*src)});")
            case FillElement(dst, value, alignment):
                self.lines.support.add("common/convert.h")
                words = ", ".join(f"{int.from_bytes(value[at : at + 8], 'little'):#x}u" for at in (0, 8))
                self.lines.add(f"fill_element<{len(value)}, {alignment}>({cpp.address(*dst)}, {words});")
            case _ if isinstance(step, HostStep):
                self.host_step(step)
            case _ if isinstance(step, DeviceStep):
                self.device_step(step)
            case _:
                assert_never(step)

    def host_step(self, step: HostStep) -> None:
        """Spell a step that only host code has."""
        raise TypeError(f"device code has no {type(step).__name__}")

    def device_step(self, step: DeviceStep) -> None:
        """Spell a step that only device code has."""
        raise TypeError(f"host code has no {type(step).__name__}")

    def call(self, function: str, arguments: Sequence[str]) -> None:
        """Call a copy's function."""
        self.lines.add(f"{function}({', '.join(arguments)});")

    def _branch(self, branch: Branch, keyword: str) -> None:
        if isinstance(branch.test, Aligned):
            test = cells.aligned(branch.test)
        else:
            test = branch.test if isinstance(branch.test, str) else cpp.condition(branch.test)
        with self.lines.block(f"{keyword} ({test})"):
            self.steps(branch.then)
        match branch.otherwise:
            case ():
                pass
            case (Branch() as chained,):
                self._branch(chained, "else if")
            case otherwise:
                with self.lines.block("else"):
                    self.steps(otherwise)

    def _local(self, declared: Local) -> None:
        storage = f"{cpp.variable(declared.array)}storage"
        qualifier = (
            f"__shared__ __align__({LOCAL_ALIGNMENT})" if declared.shared else f"alignas({LOCAL_ALIGNMENT})"
        )
        if declared.offset is None:
            self.lines.add(f"{qualifier} char {storage}[{max(declared.high - declared.low, 1)}];")
            self.lines.add(f"CP_FRESH({storage});")
        else:
            storage = f"dynamic_shared() + {declared.offset}"
        start = f"{storage} + {-declared.low}" if declared.low else storage
        self.lines.add(
            f"char* {'' if declared.swapped else 'const '}{cpp.variable(declared.array)} = {start};"
        )

    def _statement(self, statement: Statement) -> None:
        self.lines.support.add("common/tasklets.h")
        with self.lines.block():
            for name, value in statement.values:
                self.lines.add(f"[[maybe_unused]] const int64_t {name} = {cpp.expr(value)};")
            self.lines.verbatim(statement.code)

    def _run_tasklet(self, run: RunTasklet) -> None:
        function, lines = run.function, self.lines

        def write(number: int, dtype: DType, output: Operand) -> str:
            return f"write<{_format(dtype)[0]}>({cpp.address(*output.address)}, out{number});"

        outputs = [
            (n, dtype, at)
            for n, ((_, dtype), at) in enumerate(zip(function.outputs, run.outputs, strict=True))
        ]
        arguments = [
            f"read<{_format(t)[0]}>({cpp.address(*at.address)})"
            for (_, t), at in zip(function.inputs, run.inputs, strict=True)
        ]
        arguments += [f"out{number}" for number, _, _ in outputs] + [
            cpp.expr(value) for _, value in function.symbols
        ]
        with lines.block():
            for number, dtype, _ in outputs:
                lines.add(f"{_format(dtype)[1]} out{number} = {{}};")
            lines.add(f"{_tasklet_name(function)}({', '.join(arguments)});")
            if any(run.once):
                lines.add("__syncthreads();")
            for output, once in zip(outputs, run.once, strict=True):
                lines.add(("if (threadIdx.x == 0) " if once else "") + write(*output))
