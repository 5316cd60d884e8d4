"""Time host-level copies under copyplan and its peers, checking each result first."""

from __future__ import annotations

import argparse
import importlib.util
import json
import multiprocessing
import random
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from typing import Any

import copyplan
from benchmarks.copies import baseline, report
from benchmarks.copies.cases import Cell, load_cases
from benchmarks.copies.dace_peer import DaCe
from benchmarks.copies.direct import Direct
from benchmarks.copies.memory import Buffers, Pools
from benchmarks.copies.names import CONTENDERS, GROUPS, METHODS, PEERS, REPLAYED
from benchmarks.copies.ours import CopyPlan, Variant
from benchmarks.copies.peers import CuPy, Limit, NvMath, PyTorch
from benchmarks.copies.random_cases import random_cases
from benchmarks.copies.replay import ReplayedCopyPlan, ReplayedLimit, TorchCompile
from benchmarks.copies.timing import Contender, measure
from benchmarks.devices import CORES, Device, Gpu, Simulator, machine
from benchmarks.timing import progress
from copyplan.files import write_atomic
from copyplan.runtime.build.toolchain import gpu_available

BENCHMARKS = Path(__file__).parent.parent


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.copies", description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="the case file (cases.json; smoke_cases.json in the simulator)")
    add("-o", "--output", type=Path, default=Path("copies.json"), help="the results (%(default)s)")
    add("--target", choices=("cuda", "sim"), default="cuda", help="sim only shows that everything runs")
    add("--cases", default="*", help="names or patterns, joined by commas")
    add("--routes", default="*", help="the same for routes, such as pinned-gpu or '*heap*'")
    add("--contenders", default="all", help=f"of {', '.join((*GROUPS, *CONTENDERS))}, joined by commas")
    add("--baseline", type=Path, metavar="PATH", help="another checkout, whose bound calls are timed too")
    add("--quick", action="store_true", help="only tuned, copy, the baseline, CuPy and PyTorch, in a minute")
    add(
        "--replay",
        action="store_true",
        help="on the device: the limit, tuned and torch.compile as CUDA graphs",
    )
    add("--random", type=int, metavar="N", help="N random cases in place of the file's")
    add("--seed", type=int, default=0, help="of the random cases")
    add("--one-route", action="store_true", help="run each case on one random route")
    add("--budget", type=float, default=0.06, metavar="S", help="timing of one contender (%(default)s s)")
    add("--cap", type=float, default=2.0, metavar="S", help="skip what is predicted slower (%(default)s s)")
    add(
        "--forced-cap",
        type=float,
        default=0.05,
        metavar="S",
        help="the same for forced methods (%(default)s)",
    )
    add("--profile", type=Path, help="a device profile for the cost model")
    add("--threads", type=int, help="copyplan's host threads")
    add("--build-only", metavar="ARCH", help="compile for ARCH, such as sm_90, and stop; needs no GPU")
    return parser


def _matches(name: object, patterns: str) -> bool:
    return any(fnmatch(str(name), pattern) for pattern in patterns.split(","))


def _cells(options: argparse.Namespace) -> list[Cell]:
    default = "smoke_cases.json" if options.target == "sim" else "cases.json"
    cases, routes = load_cases(options.file or BENCHMARKS / default)
    if options.random is not None:
        cases = random_cases(options.random, options.seed)
    cases = [case for case in cases if _matches(case.name, options.cases)]
    routes = [route for route in routes if _matches(route, options.routes)]
    if not cases or not routes:
        raise ValueError("no cell is selected")
    rng = random.Random(options.seed)
    return [Cell(case, r) for case in cases for r in ([rng.choice(routes)] if options.one_route else routes)]


def _names(options: argparse.Namespace) -> list[str]:
    wanted = {name for word in options.contenders.split(",") for name in GROUPS.get(word, (word,))}
    if unknown := wanted.difference(CONTENDERS):
        raise ValueError(f"unknown contenders: {', '.join(sorted(unknown))}")
    wanted -= {"baseline"} if options.baseline is None else set()
    wanted -= {"copy", *REPLAYED} if options.target == "sim" else set()
    packages = {name: "torch" if name == "inductor" else name for name in PEERS if name in wanted}
    absent = [n for n in packages if options.target == "sim" or not importlib.util.find_spec(packages[n])]
    if absent:
        progress(f"not available: {', '.join(absent)}")
    return [name for name in CONTENDERS if name in wanted and name not in absent]


def _contender(name: str, cells: list[Cell], arch: str | None, folder: Path, options: Any) -> Contender:
    for plain in (Limit, ReplayedLimit, Direct, CuPy, PyTorch, NvMath):
        if plain.name == name:
            return plain()
    if name == "inductor":
        return TorchCompile([] if options.build_only else cells)
    if name == "dace":
        return DaCe(cells, str(arch), folder, options.cap)
    if name == "baseline":
        baseline.install(options.baseline, folder)
        return CopyPlan(baseline.BaselineVariant(options.target, arch, options.threads), cells, options.cap)
    force = name if name in METHODS else None
    profile = copyplan.DeviceProfile.load(options.profile) if options.profile else None
    select = copyplan.SelectCopies("rules" if name == "rules" else "tuned", profile=profile, force=force)
    variant = Variant(name, select, options.target, arch, name == "symbolic", options.threads)
    if name in REPLAYED:
        return ReplayedCopyPlan(variant, [cell for cell in cells if cell.route.on_device], options.cap)
    return CopyPlan(variant, cells, options.forced_cap if force else options.cap)


def _build(contenders: Sequence[Contender]) -> bool:
    """Compile everything on all cores; return whether all went well. DaCe is last, and takes longest."""
    succeeded = True
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
        builds = {build: each.name for each in reversed(contenders) for build in each.start_builds(pool)}
        for done, build in enumerate(as_completed(builds), 1):
            if error := build.exception():
                succeeded = False
                progress(f"a build of {builds[build]} failed: {str(error)[:1500]}")
            if done % 10 == 0 or done == len(builds):
                progress(f"built {done} of {len(builds)} programs")
    return succeeded


def _run(cells: list[Cell], contenders: Sequence[Contender], device: Device, options: Any) -> dict[str, Any]:
    settings = {name: getattr(options, name) for name in ("budget", "cap", "forced_cap", "random", "seed")}
    results: dict[str, Any] = {"settings": settings, "cells": []}
    pools = Pools(device, [cell.case for cell in cells])
    for case, group in groupby(cells, key=lambda cell: cell.case):
        buffers = Buffers(pools, case)
        for cell in group:
            entered = [contender for contender in contenders if contender.enters(cell)]
            timed = measure(entered, cell, buffers, options.budget)
            outcomes = {
                contender.name: timed[contender.name] | contender.details(cell) for contender in entered
            }
            row = {"case": case.to_json(), "route": str(cell.route), "bytes": case.moved_bytes}
            results["cells"].append({**row, "results": outcomes})
            results["machine"] = machine(device)
            write_atomic(options.output, json.dumps(results) + "\n")
        progress(f"{len(results['cells'])} of {len(cells)} cells: {case.name}")
    return results


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the benchmark. Returns 1 if a build failed, or one of copyplan's results is wrong or missing."""
    parser = _parser()
    if parser.parse_args(arguments).quick:
        parser.set_defaults(contenders="quick", budget=0.024)
    if parser.parse_args(arguments).replay:
        parser.set_defaults(contenders="limit,replayed", routes="gpu-gpu", budget=0.024)
    options = parser.parse_args(arguments)
    if options.baseline and options.target == "sim":
        parser.error("--baseline needs a GPU: one process cannot hold two simulators")
    if options.baseline and not (options.baseline / "src" / "copyplan").is_dir():
        parser.error(f"{options.baseline} is no checkout of copyplan")
    try:
        cells, names = _cells(options), _names(options)
        options.output.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, KeyError, IndexError, TypeError) as error:
        parser.error(f"{type(error).__name__}: {error}")
    if options.target == "cuda" and not options.build_only and not gpu_available():
        parser.error("there is no GPU; try --target sim or --build-only sm_90")
    device = Simulator() if options.target == "sim" or options.build_only else Gpu()
    with tempfile.TemporaryDirectory() as folder:
        arch = options.build_only or device.arch
        contenders = [_contender(name, cells, arch, Path(folder), options) for name in names]
        for contender in contenders:
            contender.checked = not options.quick or contender.name in ("tuned", "copy")
        built = _build(contenders)
        if options.build_only:
            return int(not built)
        rows = report.rows(_run(cells, contenders, device, options))
    print(report.text(rows))
    return int(not built or any(report.faults(rows)))


if __name__ == "__main__":
    sys.exit(main())
