"""How long `copyplan.compile` takes for a program that the cache has not seen. Needs no GPU.

    python -m benchmarks.build_time [FILE.json ...] [--baseline CHECKOUT]

Each checkout gets an empty cache, in which one small copy is built first. Each figure is from a process
of its own, without the time to import copyplan and CuPy and to read the graph.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
POLICIES = ("rules", "tuned")

# It runs in other checkouts too, so it uses only what the first release has.
_MEASURE = """
import os, sys, time
import copyplan, cupy
graph, compile = copyplan.load(sys.argv[1]), copyplan.compile
cpu, wall = sum(os.times()[:4]), time.perf_counter()
code = compile(graph, sys.argv[2]).code
print(sum(os.times()[:4]) - cpu, time.perf_counter() - wall, len(code.host) + len(code.device))
"""


class Build(NamedTuple):
    """Seconds of CPU, compilers included, and on the clock; and the bytes of source."""

    cpu: float
    wall: float
    size: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} | {self.wall:.2f} | {self.size / 1000:.0f}"


def _graph(
    name: str, symbols: list[str], arrays: dict[str, Any], ends: list[tuple[str, str]]
) -> dict[str, Any]:
    body = [{"copy": f"c{at}", "src": src, "dst": dst} for at, (src, dst) in enumerate(ends)]
    return {"copyplan": 1, "name": name, "symbols": symbols, "arrays": arrays, "body": body}


def _array(storage: str, *shape: int | str, layout: str = "C") -> dict[str, Any]:
    return {"dtype": "float32", "shape": shape, "storage": storage, "layout": layout}


def _one_copy(name: str, storage: str) -> dict[str, Any]:
    arrays = {"h": _array(storage, "M", "N"), "d": _array("GPU_Global", "M", "N", layout="F")}
    return _graph(name, ["M", "N"], arrays, [("h", "d")])


def _tensors(count: int) -> dict[str, Any]:
    sides = ("h", "CPU_Heap"), ("d", "GPU_Global")
    arrays = {f"{side}{at}": _array(storage, 64 << at % 11) for at in range(count) for side, storage in sides}
    return _graph("tensors", [], arrays, [(f"h{at}", f"d{at}") for at in range(count)])


def _boxes(count: int) -> dict[str, Any]:
    shape = f"N + {count}", "N + 8", "N + 8"
    arrays = {
        "h": _array("CPU_Pinned", *shape),
        "d": _array("GPU_Global", *shape),
        "e": _array("GPU_Global", *shape, layout="F"),
    }
    ends = []
    for at in range(count):
        box, (src, dst) = f"[{at}:N + {at}, 1:N + {at % 7}, 2:N + {at % 5}]", ("hd", "de", "dh")[at % 3]
        ends.append((src + box, dst + box))
    return _graph("symbolic_boxes", ["N"], arrays, ends)


def _written(folder: Path, graph: dict[str, Any]) -> Path:
    path = folder / f"{graph['name']}.json"
    path.write_text(json.dumps(graph), encoding="utf-8")
    return path


def measure(checkout: Path, cache: Path, file: Path, policy: str) -> Build:
    """Build one file with the copyplan of `checkout`."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "COPYPLAN_CACHE_DIR": str(cache)}
    command = [sys.executable, "-W", "ignore", "-c", _MEASURE, str(file), policy]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{checkout} cannot build {file}")
    return Build(*map(float, done.stdout.split()))


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "files", nargs="*", type=Path, help="graphs to build beside one copy; default: two large ones"
    )
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another checkout to compare with")
    parser.add_argument("--policy", choices=POLICIES, help="default: both")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "src" / "copyplan").is_dir():
        parser.error(f"{options.baseline} has no src/copyplan")
    checkouts = [ROOT, *([options.baseline.resolve()] if options.baseline else [])]
    heads = ["Program", "Policy", "CPU s", "Wall s", "Source kB"]
    if options.baseline:
        heads += ["Baseline CPU s", "Wall s", "Source kB", "CPU ratio"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = options.files or [_written(folder, graph) for graph in (_tensors(240), _boxes(100))]
        files = [_written(folder, _one_copy("one_copy", "CPU_Pinned")), *files]
        cases = [(file, policy) for file in files for policy in POLICIES if options.policy in (None, policy)]
        for file, policy in [(_written(folder, _one_copy("first_build", "CPU_Heap")), "tuned"), *cases]:
            builds = [measure(each, folder / f"cache{at}", file, policy) for at, each in enumerate(checkouts)]
            ratios = [f"{other.cpu / builds[0].cpu:.1f}" for other in builds[1:]]
            print(f"| {' | '.join([file.stem, policy, *map(str, builds), *ratios])} |", flush=True)


if __name__ == "__main__":
    main()
