"""Staging where the host's cores are bound or few. Needs a GPU, DaCe and nvcc.

`binding`: a DaCe stencil on pageable arguments gains as much from the pass with OMP_PROC_BIND=true as
without, within 15%. `cores`: on 1, 2 and 4 cores, `tuned` is no slower than `rules` on flat pageable
copies, within 10%.

python -m benchmarks.threads [--parts binding,cores] [--target sim]
"""

from __future__ import annotations

import argparse
import ctypes
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import numpy as np

import copyplan
from benchmarks.timing import median_us
from copyplan.runtime.build import toolchain

T = TypeVar("T")

SPAWN = multiprocessing.get_context("spawn")
SIDE = 4096
CORES = (1, 2, 4)
SIZES = (100_000, 600_000, 3_000_000, 20_000_000, 120_000_000)
POLICIES = ("rules", "tuned")
DIRECTIONS = {"up": ("host", "device"), "down": ("device", "host")}


def in_new_process(function: Callable[[], T], **environment: str) -> T:
    """Call `function` in a process that has these settings of OpenMP and no others."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("OMP_", "GOMP_", "KMP_"))}
    with mock.patch.dict(os.environ, kept | environment, clear=True), ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function).result()


def build_stencil(policy: str | None, arch: str, folder: Path) -> Path:
    """Upload `u`, add up the four neighbours of each inner point, and download the sums to `v`."""
    import dace

    from benchmarks.halo_dace import build_sdfg

    sdfg = dace.SDFG(f"stencil_{policy or 'alone'}")
    kept = {"storage": dace.StorageType.GPU_Global, "lifetime": dace.AllocationLifetime.Persistent}
    for name, side in (("u", SIDE + 2), ("v", SIDE)):
        sdfg.add_array(name, [side, side], dace.int32)
        sdfg.add_transient(f"gpu_{name}", [side, side], dace.int32, **kept)
    state = sdfg.add_state()
    u, gpu_u, gpu_v, v = map(state.add_access, ("u", "gpu_u", "gpu_v", "v"))
    neighbours = ("i, j + 1", "i + 2, j + 1", "i + 1, j", "i + 1, j + 2")
    state.add_nedge(u, gpu_u, sdfg.make_array_memlet("u"))
    state.add_mapped_tasklet(
        "add",
        {"i": f"0:{SIDE}", "j": f"0:{SIDE}"},
        {f"x{at}": dace.Memlet(f"gpu_u[{index}]") for at, index in enumerate(neighbours)},
        "y = x0 + x1 + x2 + x3",
        {"y": dace.Memlet("gpu_v[i, j]")},
        schedule=dace.ScheduleType.GPU_Device,
        external_edges=True,
        input_nodes={"gpu_u": gpu_u},
        output_nodes={"gpu_v": gpu_v},
    )
    state.add_nedge(gpu_v, v, sdfg.make_array_memlet("v"))
    return build_sdfg(sdfg, policy, arch, folder)


def time_stencil(folders: dict[str, Path]) -> tuple[int, dict[str, float]]:
    """The cores that OpenMP left to the calling thread, and the time of each variant."""
    from dace.codegen.compiler import load_precompiled_sdfg

    ctypes.CDLL("libgomp.so.1")  # The linker drops it from a program that has no parallel map on the host.
    u = np.random.default_rng(0).integers(1 << 20, size=(SIDE + 2, SIDE + 2), dtype=np.int32)
    v, expected = np.empty((SIDE, SIDE), np.int32), u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    calls: dict[str, Callable[[], None]] = {}
    for variant, folder in folders.items():
        compiled = load_precompiled_sdfg(folder)
        calls[variant] = partial(
            compiled.fast_call, *compiled.construct_arguments(u=u, v=v), do_gpu_check=True
        )
        v[...] = -1
        calls[variant]()
        np.testing.assert_array_equal(v, expected, err_msg=variant)
    return len(os.sched_getaffinity(0)), median_us(calls, 0.9)


def report_binding(folders: dict[str, Path]) -> bool:
    """Print the table of `binding`. Returns whether its goal is met."""
    print(f"{'OMP_PROC_BIND':14}{'own cores':>10}{'DaCe, us':>12}{'planned, us':>13}{'speed-up':>10}")
    gains = []
    for setting in ({}, {"OMP_PROC_BIND": "true"}):
        cores, times = in_new_process(partial(time_stencil, folders), **setting)
        gains.append(times["alone"] / times["planned"])
        cells = f"{cores:10}{times['alone']:12,.0f}{times['planned']:13,.0f}{gains[-1]:10.2f}"
        print(f"{setting.get('OMP_PROC_BIND', 'unset'):14}{cells}", flush=True)
    print(f"bound over unbound: {gains[1] / gains[0]:.2f} (goal: at least 0.85)\n")
    return gains[1] >= 0.85 * gains[0]


def flat_copy(direction: str, policy: str, target: str) -> copyplan.Program:
    """A copy of `N` pageable bytes."""
    storages = {"host": "CPU_Heap", "device": "GPU_Global"}
    arrays = {name: {"dtype": "uint8", "shape": ["N"], "storage": where} for name, where in storages.items()}
    src, dst = DIRECTIONS[direction]
    body = [{"copy": direction, "src": src, "dst": dst}]
    document = {"copyplan": 1, "name": direction, "symbols": ["N"], "arrays": arrays, "body": body}
    return copyplan.compile(copyplan.loads(json.dumps(document)), policy, target)


def build_flat_copy(direction: str, policy: str, target: str) -> None:
    """Fill the build cache."""
    flat_copy(direction, policy, target)


def time_flat_copies(cores: int, target: str) -> dict[str, list[float]]:
    """By direction, the time of `tuned` over that of `rules` for each size."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    library: Any = toolchain.import_cupy() if target == "cuda" else np
    ratios: dict[str, list[float]] = {direction: [] for direction in DIRECTIONS}
    programs = {(way, policy): flat_copy(way, policy, target) for way in DIRECTIONS for policy in POLICIES}
    for size in SIZES:
        values = np.frombuffer(np.random.default_rng(size).bytes(size), np.uint8)
        arrays = {"host": values.copy(), "device": library.array(values)}
        for direction, (_, dst) in DIRECTIONS.items():
            calls = {policy: programs[direction, policy].bind(arrays) for policy in POLICIES}
            for policy, call in calls.items():
                arrays[dst].fill(0)
                call()
                result = arrays[dst] if isinstance(arrays[dst], np.ndarray) else arrays[dst].get()
                if not np.array_equal(result, values):
                    raise AssertionError(f"{policy} is wrong for {size} bytes {direction}")
            times = median_us(calls, 0.12)
            ratios[direction].append(times["tuned"] / times["rules"])
    return ratios


def report_cores(target: str) -> bool:
    """Print the table of `cores`. Returns whether its goal is met."""
    print(f"{'tuned / rules':16}" + "".join(f"{size / 1e6:>7g} MB" for size in SIZES))
    worst = 0.0
    for cores in (count for count in CORES if count <= len(os.sched_getaffinity(0))):
        for direction, ratios in in_new_process(partial(time_flat_copies, cores, target)).items():
            print(
                f"{f'cores {cores}, {direction}':16}" + "".join(f"{each:10.2f}" for each in ratios),
                flush=True,
            )
            worst = max(worst, *ratios)
    print(f"worst: {worst:.2f} (goal: at most 1.10)")
    return worst <= 1.1


def main() -> int:
    """Build in parallel, then time one thing after another."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", default="binding,cores", choices=("binding,cores", "binding", "cores"))
    parser.add_argument(
        "--target", default="cuda", choices=("cuda", "sim"), help="sim shows that `cores` runs"
    )
    options = parser.parse_args()
    if options.target == "cuda" and not toolchain.gpu_available():
        parser.error("this benchmark needs a CUDA device and CuPy")
    binding, cores = "binding" in options.parts and options.target == "cuda", "cores" in options.parts
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(6, SPAWN) as pool:
            stencils = {
                variant: pool.submit(build_stencil, policy, toolchain.device_architecture(), Path(scratch))
                for variant, policy in (("alone", None), ("planned", "tuned"))
                if binding
            }
            for direction in DIRECTIONS if cores else ():
                for policy in POLICIES:
                    pool.submit(build_flat_copy, direction, policy, options.target)
        met = (
            [report_binding({variant: built.result() for variant, built in stencils.items()})]
            if binding
            else []
        )
        met += [report_cores(options.target)] if cores else []
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
