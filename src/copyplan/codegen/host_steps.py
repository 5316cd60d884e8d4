"""Spelling the steps of host code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from copyplan.analysis.tasks import Touch
from copyplan.checks.kernels import whole_view
from copyplan.codegen import cpp, kernel_table, names
from copyplan.codegen.common_steps import StepWriter
from copyplan.codegen.cpp import Lines
from copyplan.codegen.index_arrays import alarm_parameters, write_index_check
from copyplan.codegen.tables import write_table
from copyplan.ir import steps as s

_ROUTINES = {
    "memcpy": "copy/transfer.h",
    "kernel": "copy/on_device.h",
    "tiles": "copy/tiles.h",
    "zero_copy": "copy/zero_copy.h",
    "staged": "staging/staging.h",
    "fastest": "copy/dispatch.h",
    "fastest_without_zero_copy": "copy/dispatch.h",
}
"""The support file that defines `run_METHOD`."""


def _use(step: s.Wait | s.Queued) -> str:
    return f"{cpp.span(cpp.variable(step.pointer), step.view)}, {'kWrite' if step.write else 'kRead'}"


def _touch(touch: Touch) -> str:
    box = ", ".join(f"{{{cpp.expr(low)}, {cpp.expr(high)}}}" for low, high in touch.box)
    return f"{{{cpp.variable(touch.array)}, {'kWrite' if touch.written else 'kRead'}, {{{box}}}}}"


class HostWriter(StepWriter):
    """Spells host steps."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self.in_parallel = False

    def call(self, function: str, arguments: Sequence[str]) -> None:
        call = f"{function}(cx, {', '.join(arguments)})"
        # Threads share only copies within host memory, which cannot fail.
        self.lines.add(f"{call};" if self.in_parallel else f"CP_TRY({call});")

    def host_step(self, step: s.HostStep) -> None:
        lines = self.lines
        match step:
            case s.Memcpy():
                ends, kind = (
                    f"{cpp.address(*step.dst)}, {cpp.address(*step.src)}",
                    f"cudaMemcpy{step.direction}",
                )
                lines.add(f"CP_CUDA(cudaMemcpyAsync({ends}, {cpp.expr(step.size)}, {kind}, cx.stream));")
            case s.Memcpy2D(rows=rows):
                dst, src = cpp.address(*step.dst), cpp.address(*step.src)
                ends = f"{dst}, {cpp.expr(rows.dst)}, {src}, {cpp.expr(rows.src)}"
                size, kind = f"{cpp.expr(step.width)}, {cpp.expr(rows.extent)}", f"cudaMemcpy{step.direction}"
                lines.add(f"CP_CUDA(cudaMemcpy2DAsync({ends}, {size}, {kind}, cx.stream));")
            case s.MoveBytes():
                lines.add(
                    f"move_bytes({cpp.address(*step.dst)}, {cpp.address(*step.src)}, {cpp.expr(step.size)});"
                )
            case s.RunCopy():
                self._run_copy(step)
            case s.RunTable():
                write_table(lines, step)
            case s.CheckIndices() | s.CheckSlabsApart():
                write_index_check(lines, step)
            case s.Segments():
                at, length = cpp.variable(step.position), cpp.variable(step.length)
                with lines.block(
                    f"for (int64_t {at} = 0, {length} = 0; {at} < {cpp.expr(step.count)}; {at} += {length})"
                ):
                    lines.add(f"{length} = {cpp.expr(step.size)};")
                    self.steps(step.body)
            case s.Wait():
                lines.add(f"CP_TRY(cx.before_host({_use(step)}));")
            case s.HostWork():
                lines.add("CP_TRY(cx.host_work());")
            case s.Queued():
                lines.add(f"CP_TRY(cx.queued({_use(step)}));")
            case s.Fork():
                self._fork(step)
            case s.StartTask():
                lines.add(f"CP_TRY(start_task(cx, {step.lane}, {{{', '.join(map(_touch, step.touches))}}}));")
            case s.Join():
                lines.add("CP_TRY(join_lanes(cx));")
            case s.Rotate():
                name, span = cpp.variable(step.array), cpp.span("nullptr", step.view)
                with lines.block():
                    lines.add(f"char* const {name}next = rotated(cx, {step.number}, {name}, {span});")
                    lines.add(f"char* const {name} = {name}next;")
                    self.steps(step.body)
            case s.Launch():
                self._launch(step)
            case s.Parallel():
                self._parallel(step)
            case _:
                assert_never(step)

    def _fork(self, step: s.Fork) -> None:
        self.lines.support.add("handle/lanes.h")
        fork = f"CP_TRY(fork_lanes(cx, {step.lanes}));"
        if step.load:
            self.lines.support.add("copy/overlap_gain.h")
            loads = ", ".join(
                f"{{{names.enumerator(engine.route)}, {lane}, {cpp.expr(size)}}}"
                for engine, lane, size in step.load.engines
            )
            fork = f"if (overlap_pays(cx, {cpp.expr(step.load.tasks)}, {{{loads}}})) {fork}"
        self.lines.add(fork)

    def _run_copy(self, step: s.RunCopy) -> None:
        layout, route = step.layout, names.enumerator(step.route or "within_host")
        self.lines.support.add(_ROUTINES[step.method])
        ends = cpp.address(step.src, layout.src_offset), cpp.address(step.dst, layout.dst_offset)
        start = f"{', '.join(ends)}, {cpp.expr(layout.run)}"
        if layout.knot:
            described = f"Reshape({start}, {', '.join(map(cpp.dims, layout.ends()))})"
        else:
            axes = (
                f"{{{cpp.expr(a.extent)}, {{{cpp.expr(a.src)}, {cpp.expr(a.dst)}}}}}" for a in layout.axes
            )
            described = f"Copy({start}, {{{', '.join(axes)}}})"
        self.lines.add(f"CP_TRY(run_{step.method}(cx, {route}, {described}));")

    def _launch(self, launch: s.Launch) -> None:
        lines, variables = self.lines, []
        with lines.block():
            for pointer, end, _ in launch.arrays:
                name = cpp.variable(pointer)
                if end.on_host:
                    lines.add(f"char* {name}mapped;")
                    lines.add(
                        f"CP_TRY(map_array({name}, {cpp.span(name, whole_view(end.array))}, &{name}mapped));"
                    )
                variables.append(f"{name}mapped" if end.on_host else name)
            for pointer, end, _ in launch.values:
                element = cpp.address(end.array.name, end.view.offset)
                span = cpp.span(cpp.variable(end.array.name), whole_view(end.array))
                read = f"by_value<{kernel_table.value_type(end)[0]}>({element}, {span})"
                lines.add(f"const auto {cpp.variable(pointer)} = {read};")
                variables.append(cpp.variable(pointer))
            variables += [*map(cpp.variable, launch.symbols), *alarm_parameters(launch)]
            addresses = ", ".join(f"(void*)&{variable}" for variable in variables) or "nullptr"
            lines.add(f"void* arguments[] = {{{addresses}}};")
            grid = f"{cpp.expr(launch.items)}, {1 if launch.per_block else launch.threads}, {launch.threads}"
            kernel, shared = f"kernel_{kernel_table.launch_name(launch)}", ""
            if launch.dynamic_shared:
                shared = f", {launch.dynamic_shared}"
                lines.support.add("handle/shared_memory.h")
                lines.add(f"CP_TRY(allow_shared(cx, {kernel}{shared}));")
            lines.add(f"CP_TRY(cx.launch_over({kernel}, {grid}, arguments{shared}));")

    def _parallel(self, loop: s.Parallel) -> None:
        self.lines.support.add("handle/pool.h")
        self.in_parallel = True
        with self.lines.block(
            f"parallel_for(cx, {cpp.expr(loop.values.extent)}, {cpp.expr(loop.items)}, [&](int64_t n)", ");"
        ):
            self.lines.bind(loop.variable, loop.values, "n")
            self.steps(loop.body)
        self.in_parallel = False
