"""Random tables of independent copies, run as batches and checked against NumPy.

As a script it tries many more: `python -m tests.helpers.batch_tables TARGET TABLES [LARGEST_MEMBER]`.
"""

import sys
from contextlib import nullcontext
from math import prod
from random import Random

import numpy as np

from copyplan import DeviceProfile
from copyplan.analysis.placement import Memory
from copyplan.runtime.bare_batches import BareBatches, Row
from copyplan.runtime.calibrate import slowed
from copyplan.runtime.sim import control
from tests.helpers.runtime import on_device, on_host, pinned

MEMORIES = {
    "pinned_upload": (Memory.PINNED, Memory.GLOBAL),
    "pinned_download": (Memory.GLOBAL, Memory.PINNED),
    "pageable_upload": (Memory.PAGEABLE, Memory.GLOBAL),
    "pageable_download": (Memory.GLOBAL, Memory.PAGEABLE),
    "device": (Memory.GLOBAL, Memory.GLOBAL),
}
PINNED_SCRATCH, DEVICE_SCRATCH, THREADS = 1, 2, 0
PROFILES = {
    "default": DeviceProfile.default(),
    "kernel": slowed({"memcpy": "call", "staged": "latency"}),
    "staged": slowed({"memcpy": "call", "zero_copy": "latency"}),
    "boxed": slowed({"memcpy": "pitched_byte", "staged": "packed_byte"}),
}
WAYS = [
    *((route, "kernel", True) for route in ("device", "pinned_upload", "pinned_download")),
    *((route, "boxed", False) for route in ("pinned_upload", "pinned_download")),
    *((route, "staged", zero_copy) for route in MEMORIES if route != "device" for zero_copy in (True, False)),
    *((route, "default", True) for route in MEMORIES),
]


def _end(rng, start, run, extents, unit, source):
    """The offset and strides of an end that lies after `start`, and where it ends."""
    order, strides, size = list(range(len(extents))), [0] * len(extents), run
    dense = rng.random() < 0.4
    if rng.random() < 0.3:
        rng.shuffle(order)
    offset = start + (0 if dense and rng.random() < 0.6 else -start % unit + unit * rng.randrange(4))
    for axis in order:
        if source and not dense and rng.random() < 0.1:
            continue
        size += 0 if dense else unit * rng.choice((0, 1, 3, 16))
        strides[axis] = size
        size *= extents[axis]
    stop = offset + size
    for axis, extent in enumerate(extents):
        if rng.random() < 0.15:
            offset += (extent - 1) * strides[axis]
            strides[axis] *= -1
    return offset, strides, stop


def random_rows(rng, count, largest):
    """Rows over slots 0 and 1 (sources) and 2 and 3 (destinations), and the bytes of each slot."""
    rows, sizes = [], [1] * 4
    for _ in range(count):
        unit = rng.choice((1, 2, 4, 8, 16, 16))
        room = max(int(largest ** rng.random()) // unit, 1)
        extents = []
        for _ in range(rng.choice((0, 0, 1, 1, 2, 2, 3, 5))):
            extents.append(int(room ** rng.random()))
            room //= extents[-1]
        run, slots = unit * room, (rng.randrange(2), 2 + rng.randrange(2))
        ends = [_end(rng, sizes[slot], run, extents, unit, slot < 2) for slot in slots]
        for slot, (_, _, stop) in zip(slots, ends, strict=True):
            sizes[slot] = stop
        axes = list(zip(extents, ends[0][1], ends[1][1], strict=True))
        if rng.random() < 0.05:
            axes.append((rng.choice((0, -2)), 1, 1))
        rows.append(Row((slots[0], ends[0][0]), (slots[1], ends[1][0]), run, axes))
    return rows, sizes


class Arrays:
    """Random bytes for each slot of a table. The first half of the slots are sources."""

    def __init__(self, target, route, sizes, seed=0):
        self.target, self.random = target, np.random.default_rng(seed)
        self.memories = [MEMORIES[route][2 * slot >= len(sizes)] for slot in range(len(sizes))]
        place = {Memory.GLOBAL: on_device, Memory.PINNED: pinned, Memory.PAGEABLE: lambda _, values: values}
        self.arrays = [
            place[memory](target, np.zeros(size, np.uint8))
            for memory, size in zip(self.memories, sizes, strict=True)
        ]
        self.bases = [a.ctypes.data if isinstance(a, np.ndarray) else a.data.ptr for a in self.arrays]

    def lent(self):
        if self.target != "sim":
            return nullcontext()
        return control.lent(
            control.Buffer(base, array.size, memory, "slot", array)
            for base, array, memory in zip(self.bases, self.arrays, self.memories, strict=True)
        )

    def refill(self, rows):
        """Give every slot new bytes, and return those that the rows must leave."""
        expected = [self.random.integers(256, size=array.size, dtype=np.uint8) for array in self.arrays]
        for array, values in zip(self.arrays, expected, strict=True):
            np.copyto(array, values) if isinstance(array, np.ndarray) else array.set(values)
        for src, dst, run, axes in rows:
            shape = [*(max(axis[0], 0) for axis in axes), run]
            if prod(shape):
                read, written = (
                    np.ndarray(shape, np.uint8, expected[slot], offset, [*(axis[at] for axis in axes), 1])
                    for at, (slot, offset) in ((1, src), (2, dst))
                )
                written[...] = read
        return expected

    def assert_hold(self, expected):
        for array, values in zip(self.arrays, expected, strict=True):
            assert np.array_equal(on_host(array), values), np.flatnonzero(on_host(array) != values)

    def assert_call_is_right(self, call, rows):
        expected = self.refill(rows)
        with self.lent():
            call()
        self.assert_hold(expected)


def check_random_table(target, route, way, zero_copy, seed, largest=30_000):
    """Run a table as a new one, again, and with other pointers. Odd seeds get little scratch."""
    rng = Random(f"{route} {way} {zero_copy} {seed}")
    small = {PINNED_SCRATCH: largest // 3, DEVICE_SCRATCH: largest // 4, THREADS: 3}
    batches = BareBatches(target, PROFILES[way], small if seed % 2 else {})
    rows, sizes = random_rows(rng, rng.randint(2, 24), largest)
    first, second = (Arrays(target, route, sizes, seed + at) for at in range(2))
    for arrays in first, second, first:
        arrays.assert_call_is_right(batches.bind(route, rows, arrays.bases, zero_copy=zero_copy), rows)


if __name__ == "__main__":
    for seed in range(int(sys.argv[2])):
        check_random_table(sys.argv[1], *WAYS[seed // 2 % len(WAYS)], seed, *map(int, sys.argv[3:]))
    print(f"{sys.argv[2]} tables are right")
