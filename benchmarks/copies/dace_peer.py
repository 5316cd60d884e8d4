"""DaCe: one `CopyLibraryNode` on Auto for each cell, called with `fast_call`.

A build takes about half a minute, so the cells of a route share a program, which takes the arrays
of all of them and the number of the branch to run. Small cells get a program apart, where the
cost of passing the others' null pointers cannot show.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from benchmarks.copies.cases import Cell
from benchmarks.copies.memory import Buffers
from benchmarks.copies.timing import Contender
from benchmarks.timing import Call, NotRun

SMALL_BYTES = 1 << 20
SECONDS_PER_CALL = 8e-6
"""A small `cudaMemcpyAsync` into pageable memory, the dearest kind."""


def _program_name(cell: Cell) -> str:
    size = "small" if cell.case.moved_bytes < SMALL_BYTES else "large"
    return f"{size}_{str(cell.route).replace('-', '_')}"


class DaCe(Contender):
    """Leaves out the cells that DaCe refuses, and those whose calls would take over `cap_s`."""

    name = "dace"

    def __init__(self, cells: Sequence[Cell], arch: str, folder: Path, cap_s: float) -> None:
        self._cells: dict[str, list[Cell]] = {}
        for cell in cells:
            self._cells.setdefault(_program_name(cell), []).append(cell)
        self._arch, self._folder, self._cap_s = arch, folder, cap_s
        self._builds: dict[str, Future[list[NotRun | None]]] = {}
        self._programs: dict[str, Any] = {}

    def start_builds(self, pool: Executor) -> list[Future[Any]]:
        for name, cells in self._cells.items():
            self._builds[name] = pool.submit(build, cells, self._arch, self._folder / name, self._cap_s)
        return list(self._builds.values())

    def bind(self, cell: Cell, buffers: Buffers) -> Call:
        import dace
        from dace.codegen.compiler import load_precompiled_sdfg

        name = _program_name(cell)
        branch = self._cells[name].index(cell)
        if outcome := self._builds[name].result()[branch]:
            raise outcome
        if name not in self._programs:
            self._programs[name] = load_precompiled_sdfg(self._folder / name)
        program = self._programs[name]
        arguments = dict.fromkeys(program.sdfg.arglist()) | {"branch": branch}
        arguments[f"src_{branch}"], arguments[f"dst_{branch}"] = buffers.arrays(cell.route)
        with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
            return partial(program.fast_call, *program.construct_arguments(**arguments))


def build(cells: Sequence[Cell], arch: str, folder: Path, cap_s: float) -> list[NotRun | None]:
    """Compile the cells' program into `folder`. Returns, for each cell, why it is left out."""
    import dace
    from dace.codegen import compiler

    warnings.filterwarnings("ignore", "No `gpu_block_size`")
    dace.Config.set("compiler", "cuda", "backend", value="cuda")
    dace.Config.set("compiler", "cuda", "cuda_arch", value=arch.removeprefix("sm_"))
    outcomes = [_left_out(cell, cap_s) for cell in cells]
    if kept := {branch: cell for branch, cell in enumerate(cells) if outcomes[branch] is None}:
        sdfg = _program(folder.name, kept)
        compiler.generate_program_folder(sdfg, sdfg.generate_code(), str(folder))
        compiler.configure_and_compile(str(folder), sdfg.name)
    return outcomes


def _left_out(cell: Cell, cap_s: float) -> NotRun | None:
    from dace.libraries.standard.nodes.copy import CopyLibraryNode, select_copy_implementation

    sdfg = _program("trial", {0: cell})
    node, state = next(item for item in sdfg.all_nodes_recursive() if isinstance(item[0], CopyLibraryNode))
    try:
        implementation = select_copy_implementation(node, state)
        sdfg.expand_library_nodes()
    except (ValueError, NotImplementedError) as error:
        return NotRun("refused", str(error))
    src = cell.case.src
    calls = prod(src.extents) // len(src.ranges[src.order[-1]])
    if implementation == "MemcpyCUDANDStrided" and calls * SECONDS_PER_CALL > cap_s:
        return NotRun("skipped", f"{calls:,} calls")
    return None


def _program(name: str, cells: dict[int, Cell]) -> Any:
    import dace
    from dace.libraries.standard.nodes.copy import CopyLibraryNode

    sdfg = dace.SDFG(name)
    sdfg.add_symbol("branch", dace.int32)
    start = sdfg.add_state("start", is_start_block=True)
    for branch, (case, route) in cells.items():
        src, dst, memlets = f"src_{branch}", f"dst_{branch}", []
        for array, end, storage in zip((src, dst), (case.src, case.dst), route, strict=True):
            element = getattr(dace, case.dtype)
            sdfg.add_array(array, end.shape, element, dace.StorageType[storage], strides=end.strides)
            subset = dace.subsets.Range([(axis[0], axis[-1], axis.step) for axis in end.ranges])
            memlets.append(dace.Memlet(data=array, subset=subset))
        state, node = sdfg.add_state(f"state_{branch}"), CopyLibraryNode(f"copy_{branch}")
        sdfg.add_edge(start, state, dace.InterstateEdge(f"branch == {branch}"))
        state.add_edge(state.add_read(src), None, node, node.INPUT_CONNECTOR_NAME, memlets[0])
        state.add_edge(node, node.OUTPUT_CONNECTOR_NAME, state.add_write(dst), None, memlets[1])
    return sdfg
