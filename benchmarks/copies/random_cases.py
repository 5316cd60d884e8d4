"""Random cases of the kinds that programs hold, to test the cost model on shapes it has not seen."""

from __future__ import annotations

import random
from math import prod

import numpy as np

from benchmarks.copies.cases import Case, Operand

DTYPES = ("uint8", "float16", "float32", "float32", "float64", "float64", "complex128")
LEAST_BYTES, MOST_BYTES = 4 << 10, 64 << 20
MOST_ARRAY_BYTES = 256 << 20


def random_cases(count: int, seed: int) -> list[Case]:
    """`count` cases that move 4 KiB to 64 MiB, spread evenly over the logarithm of the size."""
    rng = random.Random(seed)
    cases: list[Case] = []
    while len(cases) < count:
        case = _case(rng, f"random-{seed}-{len(cases)}")
        largest = max(case.nbytes(case.src.shape), case.nbytes(case.dst.shape))
        if LEAST_BYTES <= case.moved_bytes <= MOST_BYTES and largest <= MOST_ARRAY_BYTES:
            cases.append(case)
    return cases


def _case(rng: random.Random, name: str) -> Case:
    dtype = rng.choice(DTYPES)
    size = LEAST_BYTES * (MOST_BYTES / LEAST_BYTES) ** rng.random()
    extents = _extents(rng, size / np.dtype(dtype).itemsize)
    src_kind, dst_kind = rng.choice(
        [("padded", "packed"), ("packed", "padded"), ("padded", "padded"), ("stepped", "packed")] * 2
        + [("packed", "stepped"), ("packed", "packed"), ("packed", "packed")]
    )
    order = list(range(len(extents)))
    permuted = len(extents) > 1 and (src_kind == dst_kind == "packed" or rng.random() < 0.2)
    while permuted and order == sorted(order):
        rng.shuffle(order)
    src, dst = _operand(rng, extents, src_kind, sorted(order)), _operand(rng, extents, dst_kind, order)
    return Case(name, f"{src_kind} to {dst_kind}{', permuted' if permuted else ''}", dtype, src, dst)


def _extents(rng: random.Random, elements: float) -> list[int]:
    rank = rng.choice([1, 2, 2, 2, 3, 3, 3, 4, 4, 5])
    thin = [rng.randint(2, 8)] if rank > 1 and rng.random() < 0.3 else []
    weights = [rng.uniform(1, 2) for _ in range(rank - len(thin))]
    extents = [max(2, round((elements / prod(thin)) ** (weight / sum(weights)))) for weight in weights]
    if rng.random() < 0.5:
        extents = [extent - extent % 16 or extent for extent in extents]
    return extents + thin


def _operand(rng: random.Random, extents: list[int], kind: str, order: list[int]) -> Operand:
    shape, ranges = [], []
    stepped_axes = rng.sample(range(len(extents)), rng.randint(1, min(2, len(extents))))
    for axis, extent in enumerate(extents):
        step = rng.choice([2, 2, 3, 4]) if kind == "stepped" and axis in stepped_axes else 1
        before = after = 0
        if kind == "padded" and (axis == order[-1] or rng.random() < 0.6):
            halo = rng.randint(1, 4)
            before, after = rng.choice([(halo, halo), (0, -extent % 32 or 32), (extent // 2, extent)])
        shape.append(before + extent * step + after)
        ranges.append(range(before, before + extent * step, step))
    return Operand(tuple(shape), tuple(order), tuple(ranges))
