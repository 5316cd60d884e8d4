"""Time copies inside kernels under both policies and beside a flat copy, checked against NumPy first."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from fnmatch import fnmatch
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

import copyplan
from benchmarks.devices import CORES, Device, Gpu, Simulator, machine, random_bytes
from benchmarks.tiles.cases import Case, cases
from benchmarks.timing import Call, Result, in_turns, recording
from copyplan.files import write_atomic
from copyplan.runtime.build.toolchain import gpu_available

POLICIES = ("rules", "tuned")
_BAND = 256


class Workspace:
    """A case's arguments on the device, and its inputs on the host."""

    def __init__(self, device: Device, case: Case, noise: Any, landing: Any) -> None:
        self.device, self.case, self.noise, self.landing = device, case, noise, landing
        graph = copyplan.Graph.from_dict(case.graph)
        self.arrays = [array for _, array in sorted(graph.arrays.items()) if not array.transient]
        self.flat = [device.allocate(prod(self._shape(a)) * a.dtype.itemsize) for a in self.arrays]
        self.inputs = []
        for number, (array, flat) in enumerate(zip(self.arrays[:-1], self.flat, strict=False)):
            data = noise[number : number + flat.size]
            if case.computes:
                data = (data[: flat.size // array.dtype.itemsize] % 8).astype(array.dtype.name).view(np.uint8)
            device.transfer(flat, data)()
            self.inputs.append(self._shaped(array, data))

    def _shape(self, array: Any) -> list[int]:
        return [extent.evaluate(self.case.symbols) for extent in array.shape]

    def _shaped(self, array: Any, flat: Any) -> Any:
        order = "C" if array.strides[-1] == 1 else "F"
        return flat.view(array.dtype.name).reshape(self._shape(array), order=order)

    def limit(self) -> Call:
        """A flat copy of as many bytes as the result has."""
        return self.device.transfer(self.flat[-1], self.flat[0][: self.flat[-1].size])

    def checked(self, program: copyplan.Program) -> Call:
        """The bound call, once it has been seen to give NumPy's bits."""
        named = {a.name: self._shaped(a, flat) for a, flat in zip(self.arrays, self.flat, strict=True)}
        call, result = program.bind({**named, **self.case.symbols}), self.flat[-1]
        self.device.transfer(result, self.noise[-result.size :])()
        call()
        self.device.transfer(self.landing[: result.size], result)()
        found = self._shaped(self.arrays[-1], self.landing[: result.size])
        bits = f"u{found.itemsize}"

        def is_right(first: int) -> bool:
            rows = slice(first, min(first + _BAND, len(found)))
            return np.array_equal(found[rows].view(bits), self.case.expected(rows, *self.inputs).view(bits))

        with ThreadPoolExecutor(
            1 if len(self.inputs) > 1 else CORES
        ) as threads:  # BLAS has threads of its own.
            if not all(threads.map(is_right, range(0, len(found), _BAND))):
                raise AssertionError("the result is wrong")
        return call


def _measure(
    space: Workspace, builds: Mapping[str, Future[copyplan.Program]], budget_s: float
) -> dict[str, Result]:
    results: dict[str, Result] = {}
    calls = {"limit": space.limit()}
    for policy, build in builds.items():
        with recording(results, policy):
            calls[policy] = space.checked(build.result())
    return results | in_turns(calls, budget_s)


def _print_row(name: str, results: Mapping[str, Result]) -> float | None:
    """Returns the time of `tuned` over the limit, unless a contender failed."""
    if failed := {contender: each["note"] for contender, each in results.items() if "us" not in each}:
        print(f"{name}: {failed}", file=sys.stderr)
        return None
    limit, rules, tuned = (float(results[contender]["us"]) for contender in ("limit", *POLICIES))
    times = f"{limit:.0f} | {rules:.0f} | {tuned:.0f}"
    print(f"| {name} | {times} | {tuned / limit:.2f} | {rules / tuned:.2f} |", flush=True)
    return tuned / limit


def main(arguments: list[str] | None = None) -> int:
    """Run the benchmark. The status is 1 if a program failed or gave a wrong result."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tiles", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="NAME", help="these programs; patterns work too")
    add("--target", choices=("cuda", "sim"), default="cuda", help="sim only shows that small programs run")
    add("--budget", type=float, default=0.04, metavar="S", help="timing of one contender (%(default)s s)")
    add("-o", "--output", type=Path, help="write the results here, as JSON")
    options = parser.parse_args(arguments)
    on_gpu = options.target == "cuda"
    if on_gpu and not gpu_available():
        parser.error("there is no GPU; --target sim checks small forms of the programs")
    size = 8192 if on_gpu else 128
    chosen = [case for case in cases(size) if any(fnmatch(case.name, pattern) for pattern in options.only)]
    if not chosen:
        parser.error(f"no program is selected, of {', '.join(case.name for case in cases(size))}")
    device: Device = Gpu() if on_gpu else Simulator()
    with ThreadPoolExecutor(CORES) as pool:
        builds = [
            {
                p: pool.submit(copyplan.compile, copyplan.Graph.from_dict(case.graph), p, options.target)
                for p in POLICIES
            }
            for case in chosen
        ]
        most = 5 * size * size
        noise, landing = random_bytes(most), device.pinned(most)
    print(f"Microseconds on {device.describe()['gpu']}:\n")
    print(
        "| Program | Limit | `rules` | `tuned` | `tuned` / limit | `rules` / `tuned` |\n|---|" + "---:|" * 5
    )
    results, ratios = {}, {}
    for case, own in zip(chosen, builds, strict=True):
        results[case.name] = _measure(Workspace(device, case, noise, landing), own, options.budget)
        ratios[case.name] = _print_row(case.name, results[case.name])
    print()
    for group in dict.fromkeys(case.group for case in chosen if not case.computes):
        if found := [ratio for case in chosen if case.group == group and (ratio := ratios[case.name])]:
            print(f"{group}: `tuned` / limit is {statistics.geometric_mean(found):.2f} (geometric mean)")
    if options.output:
        write_atomic(options.output, json.dumps({"machine": machine(device), "programs": results}, indent=1))
    return int(None in ratios.values())


if __name__ == "__main__":
    raise SystemExit(main())
