"""The device unit: kernels, and the functions that they call."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod
from typing import assert_never

from copyplan.codegen import cells, cpp, kernel_table
from copyplan.codegen.common_steps import (
    StepWriter,
    copy_name,
    copy_parameters,
    define_statements,
    define_tasklet,
    describe_copy,
)
from copyplan.codegen.cpp import Lines
from copyplan.codegen.index_arrays import alarm_parameters
from copyplan.codegen.kernel_table import KernelTable
from copyplan.codegen.support_files import unless_linked
from copyplan.ir.copy_kernels import BLOCK_THREADS, TILED_FAMILIES, CopyKernel
from copyplan.ir.module import Module
from copyplan.ir.steps import (
    AwaitLoads,
    Barrier,
    DeviceStep,
    Launch,
    MoveCells,
    MoveElement,
    Once,
    Spread,
    Swap,
)
from copyplan.ir.traversal import flattened
from copyplan.symbolic import as_expr
from copyplan.symbolic.ranges import iterations

# The first iteration of this thread or block, and the step to its next.
_DEALING = {
    "grid_threads": ("int64_t(blockIdx.x) * blockDim.x + threadIdx.x", "int64_t(gridDim.x) * blockDim.x"),
    "grid_blocks": ("blockIdx.x", "gridDim.x"),
    "block_threads": ("thread_in_block()", "threads_in_block()"),
}
_KERNEL_FILES = {
    **dict.fromkeys(TILED_FAMILIES, "tile_kernels"),
    "batch": "batch_kernels",
    "inline_batch": "batch_kernels",
    "elements": "element_kernel",
}


def _dealing(spread: Spread) -> list[str]:
    """The loops and tests that give a thread or block each `item` of its own."""
    (first, stride), workers, count = _DEALING[spread.over], spread.workers, prod(spread.bounds)
    if workers is None:
        return [
            f"for (int64_t item = {first}; item < {cpp.expr(iterations(spread.loops))}; item += {stride})"
        ]
    first = f"below(threadIdx.x, {workers})" if spread.over == "block_threads" else first
    if count <= workers:
        return [f"if (const int64_t item = {first}; item < {count})"]
    return [
        f"for (uint32_t first = 0; first < {count}; first += {workers})",
        f"if (const int64_t item = first + {first}; item < {count})",
    ]


class _DeviceWriter(StepWriter):
    def device_step(self, step: DeviceStep) -> None:
        lines = self.lines
        match step:
            case MoveElement(src, dst, size, alignment):
                function = (
                    f"move_element<{size}, {alignment}>" if alignment else f"move_element_anywhere<{size}>"
                )
                lines.add(f"{function}({cpp.address(*dst)}, {cpp.address(*src)});")
            case Spread():
                self._spread(step)
            case Once(body):
                with lines.block("if (threadIdx.x == 0)"):
                    self.steps(body)
            case Barrier():
                lines.add("__syncthreads();")
            case MoveCells():
                self._with_cells(cells.move_cells(step))
            case AwaitLoads():
                self._with_cells("await_loads();")
            case Swap(one, other):
                self._with_cells(f"swap_tiles({cpp.variable(one)}, {cpp.variable(other)});")
            case _:
                assert_never(step)

    def _with_cells(self, statement: str) -> None:
        self.lines.support.add(cells.SUPPORT)
        self.lines.add(statement)

    def _spread(self, spread: Spread) -> None:
        extents = [values.extent for _, values in spread.loops]
        lengths = [as_expr(bound) for bound in spread.bounds] or extents
        with ExitStack() as blocks:
            for head in _dealing(spread):
                blocks.enter_context(self.lines.block(head))
            several = len(spread.loops) > 1
            if several:
                self.lines.add("int64_t rest = item;")
            for at, (name, values) in reversed(list(enumerate(spread.loops))):
                digit = f"take_digit(rest, {cpp.expr(lengths[at])})" if at else "rest" if several else "item"
                if lengths[at] != extents[at]:
                    test = f"if (const int64_t digit = {digit}; digit < {cpp.expr(extents[at])})"
                    blocks.enter_context(self.lines.block(test))
                    digit = "digit"
                self.lines.bind(name, values, digit)
            self.steps(spread.body)

    def kernel(
        self, symbol: str, threads: int, parameters: Sequence[str], resident: int | None = None
    ) -> str:
        bounds = f"{threads}, {resident}" if resident else threads
        return f'extern "C" __global__ void __launch_bounds__({bounds}) {symbol}({", ".join(parameters)})'

    def copy_kernel(self, symbol: str, kernel: CopyKernel) -> None:
        lines = self.lines
        lines.support.add(f"device/{_KERNEL_FILES.get(kernel.family, 'copy_kernels')}.cuh")
        sizes = ", ".join(str(size) for size in (kernel.word, kernel.rank) if size)
        function, arguments = f"move_{kernel.family}<{sizes}>".removesuffix("<>"), "walk"
        with lines.block(
            self.kernel(symbol, BLOCK_THREADS, [f"const {kernel_table.walk_type(kernel)[0]} walk"])
        ):
            if kernel.family in TILED_FAMILIES:
                lines.add(f"__shared__ __align__(16) char tile[{kernel.family}_bytes({kernel.word})];")
                arguments += ", tile"
            lines.add(f"{function}({arguments});")

    def own_kernel(self, symbol: str, launch: Launch) -> None:
        lines = self.lines
        parameters = [
            f"{'' if a.written else 'const '}char* {cpp.variable(a.pointer)}" for a in launch.arrays
        ]
        parameters += [
            f"{kernel_table.value_type(v.end)[0]} {cpp.variable(v.pointer)}_bytes" for v in launch.values
        ]
        parameters += cpp.symbol_parameters(launch.symbols)
        parameters += (f"BadIndex* {name}" for name in alarm_parameters(launch))
        worker = "block" if launch.per_block else "thread"
        lines.comment(f"{launch.name.kind} {launch.name.label}: a {worker} for each iteration")
        with lines.block(self.kernel(symbol, launch.threads, parameters, launch.resident)):
            for pointer, end, _ in launch.values:
                value = cpp.variable(pointer)
                lines.comment(str(end.access))
                lines.add(f"const char* const {value} = reinterpret_cast<const char*>(&{value}_bytes);")
            self.steps(launch.body)


def write_device(lines: Lines, module: Module, table: KernelTable, prefix: str) -> None:
    """Everything of the device unit that is not fixed."""
    lines.support.add("device/device.cuh")
    writer = _DeviceWriter(lines)
    functions = [function for function in module.copies if function.on_device]
    bodies = [*(function.steps for function in functions), *(launch.body for launch in table.launches)]
    define_statements(lines, (step for body in bodies for step in flattened(body)))
    for tasklet in module.tasklets:
        if tasklet.on_device:
            define_tasklet(lines, tasklet)
    for function in functions:
        describe_copy(lines, function)
        parameters = copy_parameters(lines, function)
        with lines.block(f"__device__ __forceinline__ void {copy_name(function)}({', '.join(parameters)})"):
            writer.steps(function.steps)
        lines.add()
    with unless_linked(lines, "copy kernels"):
        for kernel in table.copy_kernels:
            writer.copy_kernel(table.symbol(kernel_table.copy_kernel_name(kernel)), kernel)
    lines.add()
    for launch in table.launches:
        writer.own_kernel(table.symbol(kernel_table.launch_name(launch)), launch)
        lines.add()
    lines.add("#ifndef __CUDACC_RTC__")
    with lines.block(f'extern "C" const void* {prefix}_linked_kernel(int index)'):
        with lines.block("static const void* const kernels[] =", ";"):
            addresses = [f"CP_KERNEL_ADDRESS({signature.symbol})," for signature in table.signatures]
            with unless_linked(lines, "copy kernels' addresses"):
                for address in addresses[: len(table.copy_kernels)]:
                    lines.add(address)
            for address in addresses[len(table.copy_kernels) :]:
                lines.add(address)
            lines.add("nullptr,")
        lines.add("return kernels[index];")
    lines.add("#endif")
