"""The copies that calibration times: a fixed, seeded mix of the kinds that programs hold."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator
from math import pow, prod
from typing import NamedTuple

from copyplan.cost.shape import measure
from copyplan.layout import CopyLayout, Dim, View, pair
from copyplan.symbolic import ZERO, Facts, as_expr

ITEMSIZES = (1, 4, 8)
RANK = 3
_SEED = 90
_LEAST_BYTES = 2048
_MEMBER_ALIGNMENT = 256


class Operand(NamedTuple):
    """One end: its first element and its strides, in elements."""

    offset: int
    strides: tuple[int, ...]


class Probe(NamedTuple):
    """A copy of rank 3; some extents may be 1."""

    itemsize: int
    extents: tuple[int, ...]
    src: Operand
    dst: Operand

    @property
    def layout(self) -> CopyLayout:
        """The normal form."""
        src, dst = (
            View(
                self.itemsize,
                ZERO + end.offset * self.itemsize,
                tuple(
                    Dim(as_expr(n), as_expr(s * self.itemsize))
                    for n, s in zip(self.extents, end.strides, strict=True)
                ),
            )
            for end in (self.src, self.dst)
        )
        return pair(src, dst, None, Facts())

    @property
    def reach(self) -> int:
        """The bytes that the larger end's buffer needs."""
        ends = (self.src, self.dst)
        last = (
            end.offset + sum((n - 1) * s for n, s in zip(self.extents, end.strides, strict=True))
            for end in ends
        )
        return (max(last) + 1) * self.itemsize

    @property
    def padded_reach(self) -> int:
        """The bytes from one member of a batch to the next."""
        return self.reach + -self.reach % _MEMBER_ALIGNMENT


def _between(rng: random.Random, low: float, high: float) -> int:
    return round(low * pow(high / low, rng.random()))


def _operand(rng: random.Random, extents: tuple[int, ...], kind: str) -> Operand:
    strides, stride = [0] * RANK, rng.choice((2, 3, 4)) if kind == "stepped" else 1
    order = list(reversed(range(RANK)))
    while kind == "permuted" and order[1:] == [1, 0]:
        rng.shuffle(order)
    for axis in order:
        strides[axis] = stride
        padding = {"halo": rng.choice((2, 4, 6, 16)), "window": _between(rng, 1, max(extents[axis], 256))}
        if axis == RANK - 1:
            padding["records"] = _between(rng, 8, 256)
        stride *= extents[axis] + padding.get(kind, 0)
    return Operand(rng.choice((0, 1, 3, 16)) if kind in ("halo", "window") else 0, tuple(strides))


def probes(count: int, largest_reach: int, seed: int = _SEED) -> Iterator[Probe]:
    """`count` probes whose ends fit buffers of `largest_reach` bytes."""
    rng = random.Random(seed)
    kinds = [("dense", "dense"), ("dense", "permuted"), ("permuted", "halo"), ("halo", "window")]
    kinds += [("permuted", "dense"), ("records", "dense"), ("dense", "records")]
    kinds += [
        both
        for kind in ("halo", "window", "window", "stepped")
        for both in ((kind, "dense"), ("dense", kind))
    ]
    while count > 0:
        itemsize = rng.choice(ITEMSIZES)
        elements = _between(rng, _LEAST_BYTES, largest_reach // 4) // itemsize
        ends = kinds[count % len(kinds)]
        inner = _between(rng, 1, min(elements, 8 if "records" in ends else 8192))
        middle = elements // inner if rng.random() < 0.4 else _between(rng, 1, elements // inner)
        extents = (elements // (inner * middle), middle, inner)
        probe = Probe(itemsize, extents, *(_operand(rng, extents, kind) for kind in ends))
        if probe.reach <= largest_reach and prod(extents) > 1:
            count -= 1
            yield probe


def batch_probes(count: int, room: int) -> Iterator[dict[Probe, int]]:
    """`count` batches that fit `room` bytes, each as the number of members like each probe."""
    rng = random.Random(_SEED)
    for number in range(count):
        size = _between(rng, min(16 * _LEAST_BYTES, room), room)
        members, kinds = _between(rng, 2, min(400, size // (2 * _LEAST_BYTES))), rng.randint(1, 2)
        reach = size // members - _MEMBER_ALIGNMENT
        strided = [
            probe for probe in probes(16, max(reach, 8 * _LEAST_BYTES), number) if probe.reach <= reach
        ]
        dense = Operand(0, (0, 0, 1))
        flat = [Probe(8, (1, 1, _between(rng, reach // 64, reach // 8)), dense, dense) for _ in range(kinds)]
        # Permuted members go to the tile kernel.
        plain = [probe for probe in strided if not measure(probe.layout).tiled] if number % 2 else []
        yield Counter(rng.choices(rng.sample(plain, kinds) if len(plain) >= kinds else flat, k=members))
