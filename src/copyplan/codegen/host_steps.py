"""Spelling the steps of host code."""

from __future__ import annotations

from copyplan.analysis.placement import Memory
from copyplan.checks.kernels import whole_view
from copyplan.codegen import cpp, kernel_table
from copyplan.codegen.common_steps import StepWriter, copy_name
from copyplan.codegen.cpp import Lines
from copyplan.ir import steps as s
from copyplan.ir.module import CallCopy, CopyFunction, MapKernel, Parallel
from copyplan.symbolic import Expr
from copyplan.symbolic.conditions import Compare, Junction

_PROBES: dict[s.Probe, str] = {
    "src_mapped": "copy.map(kSrc)",
    "dst_mapped": "copy.map(kDst)",
    "scratch": "stage.reserve(cx)",
    "packs": "stage.packs",
}


def _access(write: bool) -> str:
    return "kWrite" if write else "kRead"


def _ends(src: Expr, dst: Expr) -> tuple[str, str]:
    return cpp.address(s.SRC, src), cpp.address(s.DST, dst)


class HostWriter(StepWriter):
    """Spells host steps. `function` is the copy that they belong to, if any."""

    def __init__(self, lines: Lines, function: CopyFunction | None = None) -> None:
        super().__init__(lines)
        self.function = function
        self.in_parallel = False

    def test(self, test: Compare | Junction | s.Fits | s.Probe) -> str:
        if isinstance(test, s.Fits):
            fits = f"fits_{test.kernel.family}{kernel_table.template_arguments(test.kernel)}(copy)"
            return f"worth_tiling(copy) && {fits}" if test.if_worthwhile else fits
        return _PROBES[test] if isinstance(test, str) else super().test(test)

    def step(self, step: s.Step) -> None:
        lines = self.lines
        match step:
            case s.Memcpy():
                src, dst = _ends(step.src, step.dst)
                size, kind = cpp.expr(step.size), f"cudaMemcpy{step.direction}"
                lines.add(f"CP_CUDA(cudaMemcpyAsync({dst}, {src}, {size}, {kind}, cx.stream));")
            case s.Memcpy2D(rows=rows):
                src, dst = _ends(step.src, step.dst)
                ends = f"{dst}, {cpp.expr(rows.dst)}, {src}, {cpp.expr(rows.src)}"
                size = f"{cpp.expr(step.width)}, {cpp.expr(rows.extent)}"
                lines.add(
                    f"CP_CUDA(cudaMemcpy2DAsync({ends}, {size}, cudaMemcpy{step.direction}, cx.stream));"
                )
            case s.MoveBytes():
                src, dst = _ends(step.src, step.dst)
                lines.add(f"move_bytes({dst}, {src}, {cpp.expr(step.size)});")
            case s.Segments():
                at, length = cpp.variable(step.position), cpp.variable(step.length)
                with lines.block(
                    f"for (int64_t {at} = 0, {length} = 0; {at} < {cpp.expr(step.count)}; {at} += {length})"
                ):
                    lines.add(f"{length} = {cpp.expr(step.size)};")
                    self.steps(step.body)
            case s.Wait():
                owner = "kArgument" if step.argument else "kTransient"
                span = cpp.span(cpp.variable(step.pointer), step.view)
                lines.add(f"CP_TRY(cx.before_host({_access(step.write)}, {owner}, {span}));")
            case s.Queued():
                lines.add(
                    f"cx.queued({cpp.span(cpp.variable(step.pointer), step.view)}, {_access(step.write)});"
                )
            case s.Describe() | s.Estimate() | s.Transfer() | s.Launch() | s.Stage() | s.RunStage():
                self._described(step)
            case s.LaunchOwn():
                assert self.function is not None
                variables = ["src", "dst", *map(cpp.variable, self.function.symbols)]
                threads = kernel_table.BLOCK_THREADS
                self._launch(kernel_table.own_name(self.function), variables, step.count, threads, threads)
            case CallCopy(function, source, target):
                arguments = map(cpp.variable, (source, target, *function.symbols))
                call = f"{copy_name(function)}(cx, {', '.join(arguments)})"
                # Threads share only copies within host memory, which cannot fail.
                lines.add(f"{call};" if self.in_parallel else f"CP_TRY({call});")
            case MapKernel():
                self._launch_map(step)
            case Parallel():
                self._parallel(step)
            case _:
                super().step(step)

    def _described(self, step: s.Step) -> None:
        """The steps that work on a run-time description of the copy."""
        lines = self.lines
        match step:
            case s.Describe(layout):
                lines.support.add("copy/copy.h")
                axes = ", ".join(
                    f"{{{cpp.expr(a.extent)}, {{{cpp.expr(a.src)}, {cpp.expr(a.dst)}}}}}" for a in layout.axes
                )
                src, dst = _ends(layout.src_offset, layout.dst_offset)
                lines.add(f"Copy copy({src}, {dst}, {cpp.expr(layout.run)}, {{{axes}}});")
            case s.Estimate(costs):
                lines.support.add("copy/shape.h")
                lines.add("const Shape shape = measure(copy);")
                lines.comment("Predicted femtoseconds, weighted to favour plain calls across the bus.")
                for name, cost in costs:
                    lines.add(f"const double {cpp.variable(name)} = {cpp.expr(cost)};")
            case s.Transfer(direction):
                lines.support.add("copy/transfer.h")
                lines.add(f"CP_TRY(transfer(cx, copy, cudaMemcpy{direction}));")
            case s.Launch(kernel):
                lines.support.add("copy/tiles.h" if kernel.family == "tiles" else "copy/launch.h")
                launch = f"launch_{kernel.family}{kernel_table.template_arguments(kernel)}"
                lines.add(f"CP_TRY({launch}(cx, kernel_{kernel_table.move_name(kernel)}, copy));")
            case s.Stage(direction, pinned, knotted):
                lines.support.add("staging/staging.h")
                what = ["copy"]
                if knotted:
                    what = [
                        *_ends(knotted.src_offset, knotted.dst_offset),
                        cpp.expr(knotted.run),
                        *map(cpp.dims, knotted.ends()),
                    ]
                host = "kSrc" if direction == "HostToDevice" else "kDst"
                lines.add(f"Stage stage({', '.join(what)}, {host}, /*pinned=*/{cpp.condition(pinned)});")
            case s.RunStage(reorder):
                with lines.block("const auto reorder = [&](const Copy& copy) -> int32_t", ";"):
                    self.steps(reorder)
                    lines.add("return kOk;")
                lines.add("CP_TRY(run_stage(cx, stage, reorder));")

    def _launch(self, name: str, variables: list[str], items: Expr, per_block: int, threads: int) -> None:
        addresses = ", ".join(f"(void*)&{variable}" for variable in variables) or "nullptr"
        self.lines.add(f"void* arguments[] = {{{addresses}}};")
        self.lines.add(
            f"CP_TRY(cx.launch_over(kernel_{name}, {cpp.expr(items)}, {per_block}, {threads}, arguments));"
        )

    def _launch_map(self, kernel: MapKernel) -> None:
        variables = []
        with self.lines.block():
            for parameter in kernel.arrays:
                array = parameter.array
                pointer = name = cpp.variable(array.name)
                if parameter.memory is Memory.PINNED:
                    name += "mapped"
                    whole_span = cpp.span(pointer, whole_view(array))
                    self.lines.add(f"char* {name};")
                    self.lines.add(f"CP_TRY(map_array({pointer}, {whole_span}, &{name}));")
                variables.append(name)
            for value, end in kernel.values:
                element, whole = cpp.address(end.array.name, end.view.offset), whole_view(end.array)
                span = cpp.span(cpp.variable(end.array.name), whole)
                read = f"by_value<{kernel_table.value_type(end)[0]}>({element}, {span})"
                self.lines.add(f"const auto {cpp.variable(value)} = {read};")
                variables.append(cpp.variable(value))
            variables += map(cpp.variable, kernel.symbols)
            self._launch(
                kernel_table.map_name(kernel),
                variables,
                kernel.iterations,
                kernel.iterations_per_block,
                kernel.threads,
            )

    def _parallel(self, loop: Parallel) -> None:
        self.lines.support.add("handle/pool.h")
        self.in_parallel = True
        with self.lines.block(
            f"parallel_for(cx, {cpp.expr(loop.values.extent)}, {cpp.expr(loop.items)}, [&](int64_t n)", ");"
        ):
            self.bind(loop.variable, loop.values, "n")
            self.steps(loop.body)
        self.in_parallel = False
