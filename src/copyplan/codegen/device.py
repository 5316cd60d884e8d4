"""The device unit: kernels, and the functions that they call."""

from __future__ import annotations

from collections.abc import Sequence

from copyplan.codegen import cpp, kernel_table
from copyplan.codegen.common_steps import StepWriter, copy_name, define_tasklet, describe_copy
from copyplan.codegen.cpp import Lines
from copyplan.codegen.kernel_table import BLOCK_THREADS, KernelTable
from copyplan.ir.module import CallCopy, MapKernel, Module, Once
from copyplan.ir.steps import DST, SRC, Barrier, MoveElement, MoveKernel, Spread, Step
from copyplan.symbolic.ranges import iterations

# The first iteration of this thread or block, and the step to its next.
_DEALING = {
    "grid_threads": ("int64_t(blockIdx.x) * blockDim.x + threadIdx.x", "int64_t(gridDim.x) * blockDim.x"),
    "grid_blocks": ("blockIdx.x", "gridDim.x"),
    "block_threads": ("thread_in_block()", "threads_in_block()"),
}


class _DeviceWriter(StepWriter):
    def step(self, step: Step) -> None:
        lines = self.lines
        match step:
            case MoveElement(src, dst, size, alignment):
                function = (
                    f"move_element<{size}, {alignment}>" if alignment else f"move_element_anywhere<{size}>"
                )
                lines.add(f"{function}({cpp.address(DST, dst)}, {cpp.address(SRC, src)});")
            case CallCopy(called, source, target):
                arguments = map(cpp.variable, (source, target, *called.symbols))
                lines.add(f"{copy_name(called)}({', '.join(arguments)});")
            case Spread():
                self._spread(step)
            case Once(body):
                with lines.block("if (threadIdx.x == 0)"):
                    self.steps(body)
            case Barrier():
                lines.add("__syncthreads();")
            case _:
                super().step(step)

    def _spread(self, spread: Spread) -> None:
        first, stride = _DEALING[spread.over]
        count = cpp.expr(iterations(spread.loops))
        with self.lines.block(f"for (int64_t item = {first}; item < {count}; item += {stride})"):
            inner = spread.loops[1:]
            if inner:
                self.lines.add("int64_t rest = item;")
            for name, values in reversed(inner):
                self.bind(name, values, f"take_digit(rest, {cpp.expr(values.extent)})")
            for name, values in spread.loops[:1]:
                self.bind(name, values, "rest" if inner else "item")
            self.steps(spread.body)

    def kernel(self, symbol: str, threads: int, parameters: Sequence[str]) -> str:
        return f'extern "C" __global__ void __launch_bounds__({threads}) {symbol}({", ".join(parameters)})'

    def move_kernel(self, symbol: str, kernel: MoveKernel) -> None:
        lines = self.lines
        lines.support.add("device/move_kernels.cuh")
        with lines.block(
            self.kernel(symbol, BLOCK_THREADS, [f"const {kernel_table.walk_type(kernel)[0]} walk"])
        ):
            arguments = "walk"
            if kernel.family == "tiles":
                lines.add(f"__shared__ __align__(16) char tile[tile_bytes({kernel.word})];")
                arguments += ", tile"
            lines.add(f"move_{kernel.family}{kernel_table.template_arguments(kernel)}({arguments});")

    def map_kernel(self, symbol: str, kernel: MapKernel) -> None:
        lines = self.lines
        parameters = [
            f"{'' if a.written else 'const '}char* {cpp.variable(a.array.name)}" for a in kernel.arrays
        ]
        parameters += [
            f"{kernel_table.value_type(end)[0]} {cpp.variable(name)}_bytes" for name, end in kernel.values
        ]
        worker = "block" if kernel.iterations_per_block == 1 else "thread"
        lines.comment(f"map {kernel.node.name}: a {worker} for each iteration")
        with lines.block(
            self.kernel(symbol, kernel.threads, parameters + cpp.symbol_parameters(kernel.symbols))
        ):
            for name, end in kernel.values:
                value = cpp.variable(name)
                lines.comment(str(end.access))
                lines.add(f"const char* const {value} = reinterpret_cast<const char*>(&{value}_bytes);")
            self.steps(kernel.steps)


def write_device(lines: Lines, program: Module, table: KernelTable, prefix: str) -> None:
    """Everything of the device unit that is not fixed."""
    lines.support.add("device/device.cuh")
    writer = _DeviceWriter(lines)
    symbols = {signature.name: signature.symbol for signature in table.signatures}
    for tasklet in program.tasklets:
        if tasklet.on_device:
            define_tasklet(lines, tasklet)
    for function in program.copies:
        if function.choice.kernel is not None:
            describe_copy(lines, function)
            parameters = ["const char* src", "char* dst", *cpp.symbol_parameters(function.symbols)]
            with lines.block(
                f"__device__ __forceinline__ void {copy_name(function)}({', '.join(parameters)})"
            ):
                writer.steps(function.steps)
            lines.add()
    for move in table.moves:
        writer.move_kernel(symbols[kernel_table.move_name(move)], move)
        lines.add()
    for function, launch in table.own:
        describe_copy(lines, function)
        parameters = ["const char* src", "char* dst", *cpp.symbol_parameters(function.symbols)]
        with lines.block(writer.kernel(symbols[kernel_table.own_name(function)], BLOCK_THREADS, parameters)):
            writer.steps(launch.body)
        lines.add()
    for kernel in table.maps:
        writer.map_kernel(symbols[kernel_table.map_name(kernel)], kernel)
        lines.add()
    lines.add("#ifndef __CUDACC_RTC__")
    with lines.block(f'extern "C" const void* {prefix}_linked_kernel(int index)'):
        with lines.block("static const void* const kernels[] =", ";"):
            for signature in table.signatures:
                lines.add(f"CP_KERNEL_ADDRESS({signature.symbol}),")
            lines.add("nullptr,")
        lines.add("return kernels[index];")
    lines.add("#endif")
