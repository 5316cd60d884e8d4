"""Random loops of uploads, kernels and downloads, overlapped: `python -m tests.helpers.pipelines 200`.

Each is compared with the same graph under `rules`, and the simulator reports any unordered work.
"""

import argparse
import random
from unittest import mock

import numpy as np

import copyplan
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    array,
    compute,
    copy,
    fill,
    graph,
    kernel,
    loop,
    transient,
)
from tests.helpers.profiles import slow_device
from tests.helpers.programs.runner import parse_seeds

_ROWS, _COLUMNS = 64, 8
_PER_BUILD = 10
_ARGUMENTS = {"x": PINNED, "y": PINNED, "d": DEVICE, "e": DEVICE}
_INDICES = {"_pinned": PINNED, "_heap": HEAP, "_device": DEVICE}


def _draft(seed):
    """The arrays and the nodes of one program. Its transient is written whole before it is read."""
    draw = random.Random(seed)
    arrays = {f"{name}{seed}": array(storage, _ROWS, _COLUMNS) for name, storage in _ARGUMENTS.items()}
    arrays[f"t{seed}"] = transient(DEVICE, 1, _COLUMNS)

    def end(names, variables):
        name, at = draw.choice(names), draw.choice(variables)
        rows = [at, at, f"{at} + {draw.choice([1, 2, 20])}", f"{at} % 2", f"{at} // 3", f"40 - {at}", "0"]
        return f"{name}{seed}[{0 if name == 't' else draw.choice(rows)}"

    def node(variables, device):
        width = draw.choice([_COLUMNS, "W", "W", 3])
        start = [draw.choice([0, f"{_COLUMNS} - {width}"]) for _ in range(2)]
        sides = draw.choice(
            [("xy", device), (device, "xy"), (device, device), ("xy", device), (device, "xy")]
        )
        src, dst = (end(side, variables) for side in sides)
        if draw.random() < 0.3 or src.split("[")[0] == dst.split("[")[0]:
            return kernel(compute(f"{dst}, i]", "(a + 1) % 1000", a=f"{src}, i]"), i=f"0:{width}")
        read, written = (f"{each}, {at}:{at} + {width}]" for each, at in zip((src, dst), start, strict=True))
        kind = draw.random()
        if kind < 0.1:
            return fill(written, seed)
        if kind < 0.3:
            indexed = f", ids{draw.choice(list(_INDICES))}[0:{width}]]"
            return copy(src + indexed, written) if kind < 0.2 else copy(read, dst + indexed)
        return copy(read, written)

    def body(variables, device):
        nodes = []
        if "t" not in device and draw.random() < 0.4:
            nodes, device = [copy(f"{end('xy', variables)}, :]", f"t{seed}[0, :]")], device + "tt"
        for _ in range(draw.randint(2, 4)):
            if len(variables) < 3 and draw.random() < (0.7, 0.15)[len(variables) - 1]:
                name = "ab"[len(variables) - 1]
                trips = draw.choice(
                    ["0:N", "N - 1:-1:-1", "0:N:2", "0:3"] if name == "a" else ["0:3", "0:N // 8"]
                )
                nodes.append(loop(*body([name, *variables[:-1], name], device), **{name: trips}))
            else:
                nodes.append(node(variables, device))
        return nodes

    return arrays, body(["5"], "de")


def faults(seeds):
    """The arrays that differ from program order, and the waits between lanes that the calls made."""
    drafts = [_draft(seed) for seed in seeds]
    arrays = {name: each for own, _ in drafts for name, each in own.items()}
    lists = {f"ids{name}": array(storage, _COLUMNS) for name, storage in _INDICES.items()}
    nodes = (node for _, own in drafts for node in own)
    written = graph(arrays | lists, *nodes, symbols="N W", assume=["N <= 40", f"W <= {_COLUMNS}"])
    draw = np.random.default_rng(seeds.start)
    names = [name for name, each in arrays.items() if not each.get("transient")]
    wanted = {name: draw.integers(0, 1000, (_ROWS, _COLUMNS), np.int32) for name in names}
    found, wrong = {name: values.copy() for name, values in wanted.items()}, []
    options = {"target": "sim", "profile": slow_device(), "streams": 2 + bool(seeds.start % 3)}
    with (
        mock.patch("copyplan.implementations.together._STRIP", 100),
        copyplan.compile(written, target="sim") as in_order,
        copyplan.compile(written, "tuned", **options) as overlapped,
        control.counting() as change,
    ):
        for order, (n, w) in enumerate([(40, 8), (0, 8), (5, 0), (23, 3)]):
            others = {name: draw.permutation(_COLUMNS).astype(np.int32) for name in lists} | {"N": n, "W": w}
            in_order(wanted | others)
            with control.stream_order(order):
                overlapped(found | others)
            wrong += [f"{name} at N={n}" for name in names if (found[name] != wanted[name]).any()]
    return wrong, change["call cudaStreamWaitEvent"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=parse_seeds, help="COUNT or FIRST:STOP")
    seeds, failed = parser.parse_args().seeds, False
    for at in range(0, len(seeds), _PER_BUILD):
        wrong, waits = faults(own := seeds[at : at + _PER_BUILD])
        print(f"seeds {own.start}:{own.stop}: {waits} waits, {len(wrong)} faults", *wrong, flush=True)
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
