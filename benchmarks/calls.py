"""Time what Python adds to a call: small copies of changing shapes, and calls with hundreds of arrays."""

from __future__ import annotations

import argparse
import importlib.util
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import copyplan
from benchmarks.timing import Call, in_turns
from copyplan.runtime.build.toolchain import gpu_available

SHAPES, PAIRS = 500, 120
Maker = Callable[[tuple[int, ...]], Any]


def _makers() -> dict[str, tuple[Maker, Maker, str]]:
    """What makes a destination and a source of float32, and the source's storage."""
    import cupy
    import cupyx

    device = partial(cupy.zeros, dtype="float32")
    makers = {
        "CuPy": (device, device, "GPU_Global"),
        "pinned NumPy to CuPy": (device, partial(cupyx.zeros_pinned, dtype="float32"), "CPU_Pinned"),
        "NumPy to CuPy": (device, partial(np.zeros, dtype="float32"), "CPU_Heap"),
    }
    if importlib.util.find_spec("torch"):
        import torch

        tensor = partial(torch.zeros, device="cuda")
        makers["PyTorch"] = tensor, tensor, "GPU_Global"
        makers["pinned PyTorch"] = tensor, partial(torch.zeros, pin_memory=True), "CPU_Pinned"
    return makers


def _in_rotation(calls: Sequence[Call]) -> Call:
    rotation = cycle(calls)
    return lambda: next(rotation)()


def _changing_shapes(dst: Maker, src: Maker, storage: str) -> dict[str, Call]:
    """Tiles of a matrix, no two of one shape. Each has a bound call of its own, of one symbolic program."""
    builder = copyplan.GraphBuilder("tile", ["R", "C"])
    builder.array("src", "float32", ["R", "C"], storage, strides=[64, 1])
    builder.array("dst", "float32", ["R", "C"], "GPU_Global", strides=[48, 1])
    builder.copy("tile", "src", "dst")
    program = copyplan.compile(builder.build(), "tuned")
    to, start = dst((48, 48)), src((64, 64))
    shapes = random.Random(0).sample([(r, c) for r in range(2, 48) for c in range(2, 48)], SHAPES)
    pairs = [(to[:rows, :columns], start[:rows, :columns]) for rows, columns in shapes]
    return {
        "bound": _in_rotation([program.bind(dst=dst, src=src) for dst, src in pairs]),
        "copy": _in_rotation([partial(copyplan.copy, *pair) for pair in pairs]),
    }


def _many_arrays(dst: Maker, src: Maker, storage: str) -> dict[str, Call]:
    builder, arrays = copyplan.GraphBuilder("many"), {}
    for at in range(PAIRS):
        shape = (4 + at % 7, 32 + at)
        builder.array(f"src{at}", "float32", shape, storage)
        builder.array(f"dst{at}", "float32", shape, "GPU_Global")
        builder.copy(f"copy{at}", f"src{at}", f"dst{at}")
        arrays |= {f"dst{at}": dst(shape), f"src{at}": src(shape)}
    program = copyplan.compile(builder.build(), "tuned")
    pairs = [(arrays[f"dst{at}"], arrays[f"src{at}"]) for at in range(PAIRS)]
    all_but_one = program.bind({name: array for name, array in arrays.items() if name != "src0"})
    return {
        "bound": program.bind(arrays),
        "bound but for one": partial(all_but_one, src0=arrays["src0"]),
        "unbound": partial(program, arrays),
        "copy_many": partial(copyplan.copy_many, pairs),
    }


def _line(label: str, calls: Mapping[str, Call], budget_s: float) -> str:
    for call in calls.values():
        call()
    results = in_turns(calls, budget_s).items()
    return f"  {label:22}" + ", ".join(f"{name} {each.get('us') or each['note']}" for name, each in results)


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the median times in microseconds, from the Python call to completion."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--budget", type=float, default=0.05, help="timing of one call (%(default)s s)")
    options = parser.parse_args(arguments)
    if not gpu_available():
        parser.error("there is no GPU")
    for title, calls in ((f"{SHAPES} shapes", _changing_shapes), (f"{2 * PAIRS} arrays", _many_arrays)):
        print(f"{title}, us")
        for label, maker in _makers().items():
            print(_line(label, calls(*maker), options.budget), flush=True)


if __name__ == "__main__":
    main()
