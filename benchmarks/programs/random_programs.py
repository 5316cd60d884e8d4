"""Seeded programs of the kinds that people run, in other shapes, dtypes, layouts, counts and routes."""

from __future__ import annotations

import math
from random import Random

import numpy as np

from benchmarks.programs.drafts import DEVICE, HEAP, PINNED, Case, Draft, copy
from benchmarks.programs.suites import halo, pipeline, tensors

HELD_OUT_ABOVE = 100
"""Seeds above this are for final measurements, and never for tuning."""
_ROUTES = ((PINNED, DEVICE), (DEVICE, PINNED), (HEAP, DEVICE), (DEVICE, HEAP), (DEVICE, DEVICE))


def random_programs(count: int, seed: int, shrunk: bool = False) -> list[Case]:
    """The kinds take turns, so that any seven programs in a row hold one of each."""
    kinds = (_halo, _optimizer, _pipeline, _columns, _blocks, _sequences, _exchange)
    cases = []
    for at in range(count):
        kind, rng = kinds[(seed + at) % len(kinds)], Random(f"{seed} {at}")
        nbytes = _spread(rng, 2e6, 64e6) // (2000 if shrunk else 1)
        cases.append(kind(f"r{seed}_{at}{kind.__name__}", rng, nbytes).case("random"))
    return cases


def _spread(rng: Random, least: float, most: float) -> int:
    """A number whose logarithm is uniform."""
    return round(math.exp(rng.uniform(math.log(least), math.log(most))))


def _count(nbytes: float, dtype: str) -> int:
    return max(1, int(nbytes) // np.dtype(dtype).itemsize)


def _halo(name: str, rng: Random, nbytes: int) -> Draft:
    """Packing or unpacking the halos of 2-D, 3-D or 4-D fields, in C or Fortran order."""
    rank, dtype = rng.choice((2, 3, 4)), rng.choice(("float32", "float64", "complex64", "complex128"))
    fields, width = rng.randint(*{2: (4, 12), 3: (2, 7), 4: (2, 6)}[rank]), rng.randint(1, 3)
    side = _count(4 * nbytes / fields, dtype) ** (1 / rank)
    interior = [max(2 * width, round(side * rng.uniform(0.7, 1.3))) for _ in range(rank)]
    storage, unpack = rng.choice((DEVICE, PINNED, PINNED, HEAP)), rng.random() < 0.5
    layout, corners = rng.choice("CF"), rank < 4 and rng.random() < 0.7
    draft = Draft(name)
    halo(draft, interior, width, fields, dtype, storage, unpack=unpack, layout=layout, corners=corners)
    return draft


def _optimizer(name: str, rng: Random, nbytes: int) -> Draft:
    """A transformer's half-precision weights, with two moments and a step count for each."""
    layers, half = rng.randint(2, 6), rng.choice(("float16", "bfloat16"))
    n = max(2, math.isqrt(nbytes // (layers * 120)))
    shapes = [[3 * n, n], [3 * n], [n, n], [n], [4 * n, n], [4 * n], [n, 4 * n], [n]] * layers
    states = (((half, shape), ("float32", shape), ("float32", shape), ("int64", [1])) for shape in shapes)
    draft = Draft(name)
    tensors(draft, [each for state in states for each in state], *rng.choice(_ROUTES))
    return draft


def _pipeline(name: str, rng: Random, nbytes: int) -> Draft:
    """Chunks that go up, through a kernel and down."""
    chunks, dtype = rng.randint(5, 24), rng.choice(("float32", "float64", "int32"))
    draft = Draft(name, C=chunks, N=_count((nbytes + 8 * min(nbytes, 2e6)) / chunks, dtype))
    pipeline(draft, dtype, rng.choice((PINNED, PINNED, HEAP)), rng.choice(("b = 2 * a;", "b = a - 3;")))
    return draft


def _columns(name: str, rng: Random, nbytes: int) -> Draft:
    """The columns of a table's record batches, in mixed dtypes and odd lengths."""
    choices = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")
    dtypes, batches = rng.choices(choices, k=rng.randint(8, 30)), rng.randint(2, 6)
    rows = _count(nbytes / batches / len(dtypes), "int32")
    lengths = [round(rows * rng.uniform(0.3, 1.7)) | 1 for _ in range(batches)]
    draft = Draft(name)
    tensors(draft, [(dtype, [length]) for length in lengths for dtype in dtypes], *rng.choice(_ROUTES))
    return draft


def _blocks(name: str, rng: Random, nbytes: int) -> Draft:
    """A loop that stacks the interiors of padded blocks, or spreads them out again."""
    blocks, rank, pad = _spread(rng, 24, 400), rng.choice((2, 3)), rng.randint(1, 4)
    dtype, layout = rng.choice(("uint8", "int16", "float32", "float64")), rng.choice("CF")
    side = _count(nbytes / 2 / blocks, dtype) ** (1 / rank)
    shape = [max(2, round(side * rng.uniform(0.7, 1.3))) for _ in range(rank)]
    src, dst = rng.choice(_ROUTES)
    draft, ends = Draft(name), []
    for array, storage, margin in zip("sd", (src, dst), rng.sample((pad, 0), 2), strict=True):
        axes = [("k", blocks), *((f"{margin}:{margin + n}", n + 2 * margin) for n in shape)]
        slices, extents = zip(*(axes if layout == "C" else reversed(axes)), strict=True)
        draft.array(array, dtype, extents, storage, layout=layout)
        ends.append(f"{array}[{', '.join(slices)}]")
    draft.loop("blocks", "k", blocks, copy("block", *ends))
    return draft


def _sequences(name: str, rng: Random, nbytes: int) -> Draft:
    """Sequences of unequal lengths into the rows of a padded batch, or out of them."""
    count, features = rng.randint(16, 128), rng.choice((1, 13, 80, 257))
    dtype, (src, dst) = rng.choice(("int16", "float16", "float32")), rng.choice(_ROUTES)
    longest = _count(nbytes / count / features, dtype)
    draft = Draft(name)
    draft.array("batch", dtype, [count, longest, features], DEVICE)
    for at in range(count):
        length = _spread(rng, max(1, longest / 20), longest)
        draft.array(f"q{at}", dtype, [length, features], src if dst == DEVICE else dst)
        ends = f"q{at}", f"batch[{at}, 0:{length}]"
        draft.copy(f"row{at}", *(ends if dst == DEVICE else reversed(ends)))
    return draft


def _exchange(name: str, rng: Random, nbytes: int) -> Draft:
    """The next layers' tensors go up while the last ones' come down."""
    count, dtype = rng.randint(4, 40), rng.choice(("float16", "float32", "uint8"))
    draft = Draft(name)
    for at in range(count):
        for way, src, dst in ("up", PINNED, DEVICE), ("down", DEVICE, PINNED):
            shape = [_count(nbytes / count * rng.uniform(0.05, 1.5), dtype)]
            draft.array(f"{way}_s{at}", dtype, shape, src)
            draft.array(f"{way}_d{at}", dtype, shape, dst)
            draft.copy(f"{way}{at}", f"{way}_s{at}", f"{way}_d{at}")
    return draft
