"""Random kernels that copy tiles, many to a build: `python -m tests.helpers.tile_programs 0:50`."""

import argparse
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import copyplan
from copyplan.model.dtypes import DTYPES
from tests.helpers.graph_kit import (
    DEVICE,
    REGISTER,
    SHARED,
    array,
    copy,
    graph,
    kernel,
    loop,
    threads,
    transient,
    trial_of,
)
from tests.helpers.programs.runner import parse_seeds

KERNELS_PER_BUILD = 8
_DTYPES = ("uint8", "int8", "float16", "int16", "int32", "float32", "int64", "complex64", "complex128")
_BINDINGS = (
    {"H": 48, "W": 128, "P": 144},
    {"H": 37, "W": 75, "P": 77},
    {"H": 35, "W": 69, "P": 80},
    {"H": 1, "W": 3, "P": 4},
)


class _Draft:
    """One kernel from a matrix of its own to another."""

    def __init__(self, seed):
        self.random, self.seed, self.arrays = random.Random(seed), seed, {}
        self.dtype = self.pick(*_DTYPES)
        narrow = DTYPES[self.dtype].itemsize <= 2
        self.shape = self.pick(("H", "W"), ("H", "W"), (32, 128), (35, 70), (21, 99))
        self.tile = (
            self.pick(3, 8, 16, 16, 20, 32),
            self.pick(3, 16, 24, 33, *([64, 64, 100] if narrow else [32])),
        )
        self.src, self.dst = self.matrix(readable=True), self.matrix()
        self.kernel = self.pick(
            *[self.staged] * 3, *[self.marching] * 3, self.relayed, self.by_threads, self.direct
        )()

    def pick(self, *choices):
        return self.random.choice(choices)

    def new(self, description):
        name = f"s{self.seed}_{len(self.arrays)}"
        self.arrays[name] = description
        return name

    def matrix(self, readable=False):
        rows, columns = self.shape
        pitch = "P" if columns == "W" else columns + self.pick(1, 2, -columns % 16)
        strides = [
            [pitch, 1],
            [f"-{pitch}", 1],
            [f"2*{pitch}", 2],
            *([[0, 1], [pitch, -1]] if readable else []),
        ]
        layout = self.pick({}, {}, {"layout": "F"}, {"strides": [pitch, 1]}, {"strides": self.pick(*strides)})
        return self.new(array(DEVICE, rows, columns, dtype=self.dtype, **layout))

    def local(self, storage, shape, lengths):
        """A transient, and a function from indices to the part of it that holds `lengths`."""
        margin = self.pick(0, 0, 0, 1, 4)
        rows, columns = shape[0], shape[1] + margin
        stated = {"strides": [self.pick(columns + 1, -columns), 1]}
        name = self.new(
            transient(
                storage, rows, columns, dtype=self.dtype, **self.pick({}, {}, {}, {"layout": "F"}, stated)
            )
        )
        return (
            f"{name}[0:{lengths[0]}, {margin}:{margin}+{lengths[1]}]",
            lambda y, x: f"{name}[{y}, {margin}+{x}]",
        )

    def tiling(self, tile):
        """The ranges of `i` and `j`, the extents of the tile there, and its subset."""
        ranges = {at: f"0:({size}+{n - 1})//{n}" for at, n, size in zip("ij", tile, self.shape, strict=True)}
        lengths = [
            n if isinstance(size, int) and size % n == 0 else f"min({n}, {size}-{n}*{at})"
            for at, n, size in zip("ij", tile, self.shape, strict=True)
        ]
        part = ", ".join(
            f"{n}*{at}:{n}*{at}+{length}" for at, n, length in zip("ij", tile, lengths, strict=True)
        )
        return ranges, lengths, f"[{part}]"

    def drain(self, held, element, lengths, part):
        """Out of the tile: by the block, or by threads that mirror it."""
        at = f"{self.dst}[{self.tile[0]}*i+y, {self.tile[1]}*j+x]"
        axes = [("y", f"0:{lengths[0]}"), ("x", f"0:{lengths[1]}")][:: self.pick(1, -1)]
        mirrored = threads(copy(element("y", f"{lengths[1]}-1-x"), at), **dict(axes))
        return self.pick(copy(held, self.dst + part), copy(held, self.dst + part), mirrored)

    def staged(self):
        ranges, lengths, part = self.tiling(self.tile)
        held, element = self.local(SHARED, self.tile, lengths)
        return kernel(copy(self.src + part, held), self.drain(held, element, lengths, part), **ranges)

    def marching(self):
        """Loops over tiles, which may read back what they wrote."""
        ranges, lengths, part = self.tiling(self.tile)
        held, element = self.local(SHARED, self.tile, lengths)
        body = [copy(self.src + part, held), self.drain(held, element, lengths, part)]
        if self.pick(True, False, False):
            back, _ = self.local(SHARED, self.tile, lengths)
            body += [copy(self.pick(self.src, self.dst) + part, back), copy(back, self.matrix() + part)]
        last = f"{ranges['j'][2:]}-1"
        if self.pick(True, False, False, False):
            return kernel(loop(*body, **ranges), once="0:1")
        return kernel(
            loop(*body, j=self.pick(ranges["j"], f"{last}:-1:-1", ranges["j"] + ":2")), i=ranges["i"]
        )

    def relayed(self):
        ranges, lengths, part = self.tiling(self.tile)
        (first, _), (second, _) = (self.local(SHARED, self.tile, lengths) for _ in range(2))
        return kernel(
            copy(self.src + part, first), copy(first, second), copy(second, self.dst + part), **ranges
        )

    def by_threads(self):
        """Each thread takes a small tile into its registers, directly or by way of shared memory."""
        tile = self.pick(1, 2, 4), self.pick(3, 4, 8, 16)
        ranges, lengths, part = self.tiling(tile)
        own, _ = self.local(REGISTER, tile, lengths)
        if self.pick(True, False):
            return kernel(copy(self.src + part, own), copy(own, self.dst + part), **ranges)
        band = self.new(transient(SHARED, tile[0], 128, dtype=self.dtype))
        rows, columns = part[1:].partition(f", {tile[1]}*j:")[0], f"{tile[1]}*j:{tile[1]}*j+{lengths[1]}"
        load = copy(f"{self.src}[{rows}, :]", f"{band}[0:{lengths[0]}, 0:{self.shape[1]}]")
        each = copy(f"{band}[0:{lengths[0]}, {columns}]", own), copy(own, self.dst + part)
        return kernel(load, threads(*each, j=ranges["j"]), i=ranges["i"])

    def direct(self):
        """From global to global memory, by a thread or by a block."""
        ranges, _, part = self.tiling(self.tile)
        move = copy(self.src + part, self.dst + part)
        other = threads(
            copy(f"{self.src}[0, 0]", f"{self.new(transient(REGISTER, 1, dtype=self.dtype))}[0]"), t="0:40"
        )
        return kernel(move, *self.pick([], [other]), **ranges)


def tile_graph(seeds):
    """A kernel for each seed. An array's name starts with it."""
    drafts = [_Draft(seed) for seed in seeds]
    arrays = {name: each for draft in drafts for name, each in draft.arrays.items()}
    return graph(arrays, *(draft.kernel for draft in drafts), symbols="H P W")


def faults(build, target="sim", **options):
    """What goes wrong in the kernels of one build, on aligned and on misaligned arrays."""
    seeds = range(build * KERNELS_PER_BUILD, (build + 1) * KERNELS_PER_BUILD)
    with copyplan.compile(tile_graph(seeds), "tuned", target, **options) as program:
        return [
            f"build {build} at {values}{', misaligned' * misaligned}: {fault}"
            for values in _BINDINGS
            for misaligned in (False, True)
            for fault in trial_of(program, values, target, misaligned=misaligned).judge(program)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", type=parse_seeds, help="COUNT or FIRST:STOP")
    parser.add_argument("--target", choices=["sim", "cuda"], default="sim")
    parser.add_argument("--arch", help="as for compile")
    parser.add_argument("--jobs", type=int, help="by default one for each core; 1 stays in this process")
    given = parser.parse_args()
    run = partial(faults, target=given.target, arch=given.arch)
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        count = 0
        for found in (map if given.jobs == 1 else pool.map)(run, given.builds):
            count += len(found)
            print(*found, sep="\n", end="\n" * bool(found), flush=True)
    print(f"{len(given.builds) * KERNELS_PER_BUILD} kernels: {count} faults")
    return int(count > 0)


if __name__ == "__main__":
    raise SystemExit(main())
