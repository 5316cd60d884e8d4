"""Whole DaCe programs with and without `PlanCopies`, the 256-cubed halo exchange first. Needs a GPU and nvcc.

python -m benchmarks.halo_dace [--programs halo,padded] [--output results.json]
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace.codegen.compiler import load_precompiled_sdfg

from benchmarks.dace_programs import GPU, PINNED, PROGRAMS, random_arguments
from benchmarks.timing import median_us
from copyplan.dace import PlanCopies
from copyplan.files import write_atomic
from copyplan.runtime.build import toolchain

SECONDS_PER_TIMING = 0.6
HALO_SPEEDUP = 10


def build(name: str, policy: str | None, arch: str, folder: Path) -> Path:
    """Compile a program, with the pass unless `policy` is None, in a folder of its own below `folder`."""
    program = PROGRAMS[name]
    sdfg = program.build()
    sdfg.name = f"{name.replace('-', '_')}_{policy or 'alone'}"
    return build_sdfg(sdfg, policy, arch, folder, program.streams)


def build_sdfg(sdfg: Any, policy: str | None, arch: str, folder: Path, streams: int = 0) -> Path:
    """The same for any SDFG. `streams` is DaCe's setting `max_concurrent_streams`."""
    sdfg.build_folder = str(folder / sdfg.name)
    if policy:
        PlanCopies(policy).apply_pass(sdfg, {})
    with dace.config.temporary_config(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No `gpu_block_size`")
        dace.Config.set("compiler", "cuda", "backend", value="cuda")
        dace.Config.set("compiler", "cuda", "cuda_arch", value=arch.removeprefix("sm_"))
        dace.Config.set("compiler", "cuda", "default_block_size", value="128,1,1")
        dace.Config.set("compiler", "cuda", "max_concurrent_streams", value=streams)
        sdfg.compile(return_program_handle=False)
    return Path(sdfg.build_folder)


def placed(array: np.ndarray, storage: Any) -> Any:
    """A copy of a packed array in device or pinned memory; a pageable array as it is."""
    import cupy
    import cupyx

    if storage == GPU:
        return cupy.asarray(array)
    if storage != PINNED:
        return array
    pinned = cupyx.empty_like_pinned(array)
    pinned[...] = array
    return pinned


def check(name: str, folder: Path, symbols: dict[str, int]) -> tuple[bool, Callable[[], None]]:
    """Run a built program once. Returns whether it matches NumPy, padding included, and a call of it."""
    import cupy

    compiled = load_precompiled_sdfg(folder)
    sdfg = compiled.sdfg
    actual, expected = random_arguments(sdfg, symbols), random_arguments(sdfg, symbols)
    arrays = {key: placed(array, sdfg.arrays[key].storage) for key, array in actual.items()}
    used = {key: value for key, value in symbols.items() if key in sdfg.arglist()}
    with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
        run = partial(compiled.fast_call, *compiled.construct_arguments(**arrays, **used), do_gpu_check=True)

    def call(alive: object = arrays) -> None:
        run()
        cupy.cuda.runtime.deviceSynchronize()

    cupy.cuda.runtime.deviceSynchronize()
    call()
    PROGRAMS[name].reference(**expected, **symbols)
    for key, array in arrays.items():
        actual[key][...] = cupy.asnumpy(array)
    return all(np.array_equal(actual[key].base, expected[key].base) for key in actual), call


def measure(name: str, folders: dict[str, Path]) -> dict[str, Any]:
    """One row of results. A variant is timed only if its result is right."""
    program = PROGRAMS[name]
    checked = {variant: check(name, folder, program.size) for variant, folder in folders.items()}
    times = median_us(
        {variant: call for variant, (right, call) in checked.items() if right}, SECONDS_PER_TIMING
    )
    alone = program.alone if "alone" not in checked else "right" if "alone" in times else "wrong"
    copies = program.copies(program.size["T"])
    row = {"program": name, **program.size, "copies": copies, "dace_alone": alone}
    row |= {"alone_us": times.get("alone"), "planned_us": times.get("planned"), "ok": "planned" in times}
    if len(times) == 2:
        allowed = times["alone"] / HALO_SPEEDUP if name == "halo" else 1.1 * times["alone"] + 3 * copies
        row["ok"] = times["planned"] <= allowed
    return row


def line(row: dict[str, Any]) -> str:
    """A row of the table."""
    alone, planned = row["alone_us"], row["planned_us"]
    cells = [
        f"{alone:,.0f}" if alone else row["dace_alone"],
        f"{planned:,.0f}" if planned else "WRONG",
        f"{alone / planned:.2f}" if alone and planned else "",
        "met" if row["ok"] else "MISSED",
    ]
    return f"{row['program']:24}{row['copies']:>7}" + "".join(f"{cell:>13}" for cell in cells)


def main() -> int:
    """Build in parallel, then check and time one program after another."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    safe = [name for name, program in PROGRAMS.items() if program.alone != "unsafe"]
    parser.add_argument("--programs", default=",".join(safe), help=f"any of {', '.join(PROGRAMS)}")
    parser.add_argument("--output", "-o", type=Path, help="write the results as JSON")
    options = parser.parse_args()
    names = options.programs.split(",")
    if unknown := [name for name in names if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]!r}")
    if not toolchain.gpu_available():
        parser.error("this benchmark needs a CUDA device and CuPy")
    import cupy

    arch, rows = toolchain.device_architecture(), []
    with tempfile.TemporaryDirectory() as scratch:
        print(f"building {len(names)} programs", file=sys.stderr)
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            builds = {
                (name, variant): pool.submit(build, name, policy, arch, Path(scratch))
                for name in names
                for variant, policy in (("alone", None), ("planned", "tuned"))
                if policy or PROGRAMS[name].alone in ("right", "wrong")
            }
        print(f"{'program':24}{'copies':>7}{'DaCe, us':>13}{'planned, us':>13}{'speed-up':>13}{'goal':>13}")
        for name in names:
            rows.append(
                measure(name, {key[1]: built.result() for key, built in builds.items() if key[0] == name})
            )
            print(line(rows[-1]), flush=True)
    if options.output:
        device = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        results = {"device": device, "dace": dace.__version__, "programs": rows}
        write_atomic(options.output, json.dumps(results, indent=2) + "\n")
    return 0 if all(row["ok"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
