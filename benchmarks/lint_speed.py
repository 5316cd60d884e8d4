"""Time `copyplan lint` beside DaCe on SDFGs of many distinct symbolic 3-D copies."""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

COPIES_PER_STATE = 10
ROUTES = [
    ("CPU_Heap", "GPU_Global"),
    ("GPU_Global", "CPU_Heap"),
    ("CPU_Pinned", "GPU_Global"),
    ("GPU_Global", "CPU_Pinned"),
    ("GPU_Global", "GPU_Global"),
]
SYMBOLS = ("N", "M", "K")


def generate(path: str, count: int) -> None:
    """Save an SDFG of `count` boxes copied between padded arrays. No two have the same extents."""
    import dace
    from dace.libraries.standard.nodes.copy import CopyLibraryNode

    rng, sdfg = random.Random(0), dace.SDFG("many_copies")
    for name in SYMBOLS:
        sdfg.add_symbol(name, dace.int64)
    sizes, state = [dace.symbol(name, dace.int64) for name in SYMBOLS], sdfg.add_state("s0")
    for number, code in enumerate(rng.sample(range(64**3), count)):
        if number and number % COPIES_PER_STATE == 0:
            state = sdfg.add_state_after(state, f"s{number}")
        extents = [size + code // 64**axis % 64 for axis, size in enumerate(sizes)]
        memlets = []
        for name, storage in zip((f"a{number}", f"b{number}"), rng.choice(ROUTES), strict=True):
            halos = [rng.randrange(4) for _ in extents]
            shape = [extent + 2 * halo for extent, halo in zip(extents, halos, strict=True)]
            sdfg.add_array(name, shape, dace.float64, dace.StorageType[storage])
            box = [(halo, halo + extent - 1, 1) for extent, halo in zip(extents, halos, strict=True)]
            memlets.append(dace.Memlet(data=name, subset=dace.subsets.Range(box)))
        node = CopyLibraryNode(f"copy{number}")
        state.add_edge(state.add_read(memlets[0].data), None, node, node.INPUT_CONNECTOR_NAME, memlets[0])
        state.add_edge(node, node.OUTPUT_CONNECTOR_NAME, state.add_write(memlets[1].data), None, memlets[1])
    sdfg.save(path)


def _print_time(select: Callable[[], int]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    copies = select()
    print(
        json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "copies": copies})
    )


def select_with_dace(path: str) -> None:
    """Import DaCe, load the file and run its selector on every copy; print the selector's time."""
    import dace
    from dace.libraries.standard.nodes.copy import CopyLibraryNode, select_copy_implementation

    sdfg = dace.SDFG.from_file(path)
    nodes = [item for item in sdfg.all_nodes_recursive() if isinstance(item[0], CopyLibraryNode)]
    _print_time(lambda: len([select_copy_implementation(node, state) for node, state in nodes]))


def select_with_copyplan(path: str) -> None:
    """Load the file, then check and select every copy, warnings included; print the time of that."""
    import copyplan

    graph, select = copyplan.load(path), copyplan.SelectCopies()
    _print_time(lambda: sum(choice.implementation is not None for choice in select.apply(graph).copies))


class Usage(NamedTuple):
    """Seconds of wall and CPU time, and the peak resident memory."""

    wall: float
    cpu: float
    mib: float = 0


def _process(*arguments: object) -> tuple[Usage, bytes]:
    """Run Python in a fresh process; return what it used and what it printed."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    assert process.stdout is not None
    with process.stdout:
        output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"python {' '.join(map(str, arguments))} ended with status {process.returncode}")
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024), output


def _call(function: Callable[..., None], *arguments: object) -> tuple[Usage, bytes]:
    return _process("-c", f"from benchmarks.lint_speed import *; {function.__name__}{arguments!r}")


def _lint(path: Path) -> Usage:
    return _process("-c", "from copyplan.cli import main; main()", "lint", path)[0]


def _selection(output: bytes, count: int) -> Usage:
    report = json.loads(output)
    if report["copies"] != count:
        sys.exit(f"{report['copies']} of {count} copies were selected")
    return Usage(report["wall"], report["cpu"])


def _round(files: Sequence[Path], count: int) -> dict[str, Usage]:
    """Measure everything once, so that a change in the machine's load meets both sides alike."""
    small, medium, large = files
    whole, output = _call(select_with_dace, str(medium))
    return {
        "DaCe: import, load and select": whole,
        "DaCe: select": _selection(output, count),
        "DaCe: import": _process("-c", "import dace")[0],
        "lint": _lint(medium),
        "select": _selection(_call(select_with_copyplan, str(medium))[1], count),
        "lint, 10 copies": _lint(small),
        "lint, ten times the copies": _lint(large),
    }


def _report(usage: dict[str, Usage], count: int) -> str:
    lines = [f"{f'{count:,} copies':46}{'wall s':>9}{'CPU s':>9}{'MiB':>7}"]
    lines += [
        f"{name:46}{u.wall:9.3f}{u.cpu:9.3f}{f'{u.mib:7.0f}' * bool(u.mib)}" for name, u in usage.items()
    ]
    lines.append(f"\n{'ratio':46}{'wall':>9}{'CPU':>9}   goal")
    for over, under, goal in (
        ("DaCe: import, load and select", "lint", "at least 5"),
        ("DaCe: select", "select", "at least 2"),
        ("lint, 10 copies", "DaCe: import", "at most 0.6"),
        ("lint, ten times the copies", "lint", "at most 12, in under 1,024 MiB"),
    ):
        wall, cpu = usage[over].wall / usage[under].wall, usage[over].cpu / usage[under].cpu
        lines.append(f"{f'{over} / {under}':46}{wall:9.2f}{cpu:9.2f}   {goal}")
    return "\n".join(lines)


def main() -> None:
    """Generate the files, measure, and print the medians."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lint_speed", description=__doc__)
    parser.add_argument("--copies", type=int, default=1000, help="in the main file (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each figure (%(default)s)")
    parser.add_argument("--folder", type=Path, help="keep the generated files here, and use them again")
    parser.add_argument("-o", "--output", type=Path, help="write every measurement here, as JSON")
    options = parser.parse_args()
    if not 1 <= options.copies <= 25_000 or options.rounds < 1:
        parser.error("give 1 to 25,000 copies and at least one round")
    with tempfile.TemporaryDirectory() as scratch:
        folder, files = options.folder or Path(scratch), []
        folder.mkdir(parents=True, exist_ok=True)
        for count in (10, options.copies, 10 * options.copies):
            files.append(path := folder / f"copies_{count}.sdfg")
            if not path.exists():
                print(f"generating {path}", file=sys.stderr)
                # In a process of its own: a child's peak memory starts from its parent's.
                _call(generate, str(path.with_suffix(".part")), count)
                path.with_suffix(".part").rename(path)
        _lint(files[0])
        rounds = []
        for number in range(options.rounds):
            print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
            rounds.append(_round(files, options.copies))
    medians = {
        n: Usage(*map(statistics.median, zip(*(r[n] for r in rounds), strict=True))) for n in rounds[0]
    }
    print(_report(medians, options.copies))
    if options.output:
        document: list[dict[str, Any]] = [{name: used._asdict() for name, used in r.items()} for r in rounds]
        options.output.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
