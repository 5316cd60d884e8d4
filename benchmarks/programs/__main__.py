"""Time whole programs under copyplan and its peers, checking each result against NumPy first."""

from __future__ import annotations

import argparse
import importlib.util
import json
import multiprocessing
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import copyplan
from benchmarks.devices import CORES, Device, Gpu, Simulator, machine
from benchmarks.programs import cuda_peers, ours, report
from benchmarks.programs.drafts import Case
from benchmarks.programs.memory import Image, Pools, Workspace
from benchmarks.programs.names import CONTENDERS, OURS, PEERS
from benchmarks.programs.random_programs import HELD_OUT_ABOVE, random_programs
from benchmarks.programs.steps import Copy
from benchmarks.programs.suites import SUITES, suite
from benchmarks.timing import Call, Result, in_turns, progress, recording
from copyplan.files import write_atomic
from copyplan.runtime.build.toolchain import gpu_available

Binders = dict[str, Callable[[Workspace], Call]]
Builds = dict[str, dict[str, ours.Build]]
"""By program and contender."""
_TORCH_PEERS = PEERS.keys() - {"cupy", "batch"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    add = parser.add_argument
    add("programs", nargs="*", help=f"suites ({', '.join(SUITES)}) or graph files; by default many")
    add("--random", type=int, default=0, metavar="N", help="N random programs")
    add("--seed", type=int, default=0, help=f"of those; above {HELD_OUT_ABOVE} only for final measurements")
    add("--only", nargs="+", default=["*"], metavar="NAME", help="these programs; patterns work too")
    add("-D", dest="symbols", action="append", default=[], metavar="N=8", help="a symbol of the graph files")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, metavar="NAME", help="%(choices)s")
    add("--no-peers", action="store_true", help="only the limit and copyplan")
    add("--peers-only", nargs="+", default=[], metavar="NAME", help="leave copyplan out of these programs")
    add("--target", choices=("cuda", "sim"), default="cuda", help="sim only shows that small programs run")
    add("--budget", type=float, default=0.04, metavar="S", help="timing of one contender (%(default)s s)")
    add("--profile", type=Path, help="a device profile for the cost model")
    add("--threads", type=int, help="copyplan's host threads")
    add("--no-zero-copy", action="store_true", help="compile with zero_copy=False")
    add("--build-only", metavar="ARCH", help="compile for ARCH, such as sm_90, and stop; needs no GPU")
    add("-o", "--output", type=Path, default=Path("programs.json"), help="the results (%(default)s)")
    add("--load", type=Path, metavar="JSON", help="report on these results, and run nothing")
    add("--chart", type=Path, help="write the chart here, as .svg or .png")
    return parser


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _from_file(path: Path, definitions: Sequence[str]) -> Case:
    graph = json.loads(path.read_text(encoding="utf-8"))
    values = {name: int(value) for name, _, value in (each.partition("=") for each in definitions)}
    return Case(path.stem, "files", graph, {n: v for n, v in values.items() if n in graph.get("symbols", ())})


def _images(options: argparse.Namespace) -> list[Image]:
    shrunk, words = options.target == "sim", options.programs or ["many"] * (not options.random)
    cases = [case for name in SUITES if name in words for case in suite(name, shrunk)]
    cases += [_from_file(Path(word), options.symbols) for word in words if word not in SUITES]
    cases += random_programs(options.random, options.seed, shrunk)
    # `symbolic` holds the programs of `many` too, and comes after it.
    chosen = {case.name: case for case in cases if _matches(case.name, options.only)}
    if not chosen:
        raise ValueError(f"no program is selected, of {', '.join(case.name for case in cases)}")
    return [Image(case) for case in chosen.values()]


def _names(options: argparse.Namespace) -> list[str]:
    absent = set(PEERS) if options.no_peers or options.target == "sim" or options.build_only else set()
    if not absent and not importlib.util.find_spec("torch"):
        progress("PyTorch is not installed")
        absent = _TORCH_PEERS
    return [name for name in CONTENDERS if name in options.contenders and name not in absent]


def _variants(case: Case, names: Sequence[str], options: Any, arch: str | None) -> dict[str, ours.Variant]:
    if _matches(case.name, options.peers_only):
        return {}
    shared = {"target": options.target, "arch": arch, "threads": options.threads}
    shared["profile"] = copyplan.DeviceProfile.load(options.profile) if options.profile else None
    shared["zero_copy"] = not options.no_zero_copy
    variants = {}
    if "tuned" in names or "unbound" in names:
        variants["tuned"] = ours.Variant(case, shared)
    if "symbolic" in names and case.symbolic:
        variants["symbolic"] = ours.Variant(case.symbolic, shared)
    if "unoptimized" in names:
        variants["unoptimized"] = ours.Variant(case, shared | {"optimize": False})
    return variants


def _peers(names: Sequence[str]) -> Binders:
    binders: Binders = {"cupy": cuda_peers.cupy_loop, "batch": cuda_peers.memcpy_batch}
    if _TORCH_PEERS.intersection(names):
        from benchmarks.programs import torch_peers

        binders |= {"torch": torch_peers.loop, "foreach": torch_peers.foreach, "graph": torch_peers.graph}
        binders |= {"streams": torch_peers.streams, "staged": torch_peers.staged}
        binders["host_cast"] = partial(torch_peers.staged, cast_on_host=True)
    return binders


def _ours(builds: Mapping[str, ours.Build]) -> Binders:
    binders: Binders = {name: build.bound for name, build in builds.items()}
    return binders | ({"unbound": builds["tuned"].unbound} if "tuned" in builds else {})


def measure(binders: Binders, space: Workspace, budget_s: float) -> dict[str, Result]:
    """Bind all contenders, check one call of each, and time warm ones. A failure becomes a result."""
    results: dict[str, Result] = {}
    calls: dict[str, Call] = {}
    for name, bind in binders.items():
        with recording(results, name):
            calls[name] = bind(space)
    for name in calls.keys() - {"limit"}:
        with recording(results, name):
            space.reset()
            calls[name]()
            if not space.is_right():
                results[name] = {"status": "wrong"}
    right = {name: call for name, call in calls.items() if name not in results}
    results |= in_turns(right, budget_s, space.new_indices if space.has_indices else None, rewarm=True)
    return {name: results[name] for name in binders}


def _described(image: Image) -> dict[str, Any]:
    copies = (step for step in image.steps if isinstance(step, Copy))
    routes = {f"{image.side(step.src.view)} to {image.side(step.dst.view)}" for step in copies}
    sizes = {"steps": len(image.steps), "bytes": image.traffic.total()}
    return {"name": image.case.name, "suite": image.case.suite, "route": ", ".join(sorted(routes)), **sizes}


def _run(images: Sequence[Image], device: Device, options: Any) -> dict[str, Any]:
    """Build on all cores while this process gets ready; then, with the workers gone, time."""
    names, arch = _names(options), options.build_only or device.arch
    settings = {name: getattr(options, name) for name in ("budget", "seed", "threads", "no_zero_copy")}
    results: dict[str, Any] = {"settings": settings, "programs": []}
    builds: Builds = {}
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
        for case in sorted((image.case for image in images), key=lambda case: -len(case.graph["body"])):
            variants = _variants(case, names, options, arch)
            builds[case.name] = {name: ours.Build(variant, pool) for name, variant in variants.items()}
        pending = {build.future: build for each in builds.values() for build in each.values()}
        if options.build_only:
            return {"refusals": [refusal for future in pending if (refusal := future.result())]}
        peers = _peers(names)
        pools = Pools(device, images)
        for future in as_completed(pending):
            with suppress(Exception):  # It is raised again, and recorded, when the contender is bound.
                _ = pending[future].program
    progress(f"built {len(pending)} programs")
    for image in images:
        own = builds.pop(image.case.name)
        binders = {"limit": cuda_peers.limit, **_ours(own), **({} if image.inexpressible else peers)}
        if not _matches(image.case.name, options.peers_only):
            binders["copy_many"] = ours.copy_many
        entered = {name: binders[name] for name in names if name in binders}
        timed = measure(entered, Workspace(pools, image), options.budget)
        for build in own.values():
            build.close()
        results["programs"].append({**_described(image), "results": timed})
        results["machine"] = machine(device)
        write_atomic(options.output, json.dumps(results) + "\n")
        progress(image.case.name + (f" has no peers: {image.inexpressible}" if image.inexpressible else ""))
    return results


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the benchmark. Returns 1 if copyplan refused a program, failed or gave a wrong result."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        if options.load:
            results = json.loads(options.load.read_text(encoding="utf-8"))
            report.text(results)
        else:
            images = _images(options)
            options.output.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        parser.error(f"{type(error).__name__}: {error}")
    if options.build_only:
        refusals = _run(images, Simulator(), options)["refusals"]
        print(*refusals, sep="\n", end="\n" * bool(refusals))
        return int(bool(refusals))
    if not options.load:
        if options.target == "cuda" and not gpu_available():
            parser.error("there is no GPU; try --target sim or --build-only sm_90")
        results = _run(images, Simulator() if options.target == "sim" else Gpu(), options)
    print(report.text(results))
    if options.chart:
        report.chart(results, options.chart)
    return int(any(report.faults(results, OURS)))


if __name__ == "__main__":
    sys.exit(main())
