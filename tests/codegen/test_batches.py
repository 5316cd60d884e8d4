"""The runtime of batches, driven by tables."""

from random import Random

import numpy as np
import pytest

from copyplan.analysis.placement import Memory
from copyplan.cost.batch import batch_cost
from copyplan.cost.shape import measure
from copyplan.runtime.bare_batches import BareBatches, Row
from copyplan.runtime.calibrate import rows_of
from copyplan.runtime.probes import batch_probes
from copyplan.runtime.sim import control
from tests.helpers.batch_tables import (
    DEVICE_SCRATCH,
    MEMORIES,
    PINNED_SCRATCH,
    PROFILES,
    THREADS,
    WAYS,
    Arrays,
    check_random_table,
    random_rows,
)


def transfers(counted):
    return sum(count for name, count in counted.items() if name.startswith("call cudaMemcpy"))


def launches(counted, family=""):
    return sum(
        count for name, count in counted.items() if name.startswith("kernel ") and f"kernel_{family}" in name
    )


class Batch:
    """`count` members of 6 rows each, which are strided on the device."""

    def __init__(self, route, way="default", count=12, run=40, target="sim", options=None):
        self.route, self.batches = route, BareBatches(target, PROFILES[way], options)
        pitches = [run + 8 * (memory is Memory.GLOBAL) for memory in MEMORIES[route]]
        self.rows = [
            Row((0, 6 * at * pitches[0]), (1, 6 * at * pitches[1]), run, [(6, *pitches)])
            for at in range(count)
        ]
        self.sizes = [6 * count * pitch for pitch in pitches]
        self.arrays = Arrays(target, route, self.sizes)

    def bind(self, arrays=None, **options):
        return self.batches.bind(self.route, self.rows, (arrays or self.arrays).bases, **options)

    def counted_call(self, **options):
        with control.counting() as counted:
            self.arrays.assert_call_is_right(self.bind(**options), self.rows)
        return counted


@pytest.mark.parametrize(("route", "way", "zero_copy"), WAYS)
def test_random_tables(route, way, zero_copy, target):
    for seed in range(4):
        check_random_table(
            target, route, way, zero_copy, seed, 30_000 if target == "sim" else 10 ** (4 + seed)
        )


@pytest.mark.parametrize(("route", "way"), [("device", "kernel"), ("pageable_upload", "staged")])
def test_more_members_than_a_launch_can_carry(route, way, target):
    rows, sizes = random_rows(Random(1), 200, 300)
    arrays = Arrays(target, route, sizes)
    call = BareBatches(target, PROFILES[way]).bind(route, rows, arrays.bases)
    for _ in range(2):
        arrays.assert_call_is_right(call, rows)


@pytest.mark.parametrize("route", ["pageable_upload", "pageable_download"])
def test_threads_pack_across_members_and_wrap_the_ring(route, target):
    options = {THREADS: 4, PINNED_SCRATCH: 1 << 18, DEVICE_SCRATCH: 1 << 19}
    batch = Batch(route, "staged", 30, 6416, target, options)
    batch.arrays.assert_call_is_right(batch.bind(), batch.rows)


@pytest.mark.parametrize("route", MEMORIES)
def test_a_repeated_small_batch_is_one_launch(route):
    batch = Batch(route)
    first, _, repeated = (batch.counted_call() for _ in range(3))
    assert (launches(first), launches(first, "inline_batch"), transfers(first)) == (1, 1, 0)
    assert (launches(repeated), launches(repeated, "batch"), transfers(repeated)) == (1, 1, 0)
    assert not repeated["call cudaMalloc"]


def test_queued_calls_keep_their_descriptors_while_newer_tables_push_them_out():
    batch = Batch("device")
    many = [Arrays("sim", "device", batch.sizes, seed) for seed in range(20)]
    expected = [arrays.refill(batch.rows) for arrays in many]
    with control.Stream() as one, control.Stream() as other:
        for at, arrays in enumerate(many):
            with arrays.lent():
                for _ in range(3):
                    batch.bind(arrays, stream=(one, other)[at % 2].ptr)()
    for arrays, values in zip(many, expected, strict=True):
        arrays.assert_hold(values)


@pytest.mark.parametrize("route", ["pinned_upload", "pinned_download"])
def test_memory_may_be_pinned_in_one_call_and_not_in_the_next(route):
    batch = Batch(route)
    slot = MEMORIES[route].index(Memory.PINNED)
    for memory in Memory.PINNED, Memory.PINNED, Memory.PAGEABLE, Memory.PAGEABLE, Memory.PINNED:
        batch.arrays.memories[slot] = memory
        assert bool(batch.counted_call()["call cudaEventRecord"]) == (memory is Memory.PAGEABLE)
    size = batch.sizes[slot]
    for pieces, whole in ([(0, 1000), (1000, size)], True), ([(0, 1000), (1100, size)], False):
        with control.registered(batch.arrays.arrays[slot], *pieces):
            assert bool(batch.counted_call()["call cudaEventRecord"]) != whole


def test_many_allocations_are_checked_while_the_first_members_cross():
    sizes = [400_000] + [64] * 14
    rows = [Row((at, 0), (15 + at, 0), size) for at, size in enumerate(sizes)]
    arrays = Arrays("sim", "pinned_download", sizes * 2)
    call = BareBatches("sim", PROFILES["kernel"]).bind("pinned_download", rows, arrays.bases)
    for expected in 1, 2:
        with control.counting() as counted:
            arrays.assert_call_is_right(call, rows)
        assert launches(counted) == expected
    arrays.memories[-1] = Memory.PAGEABLE
    arrays.assert_call_is_right(call, rows)


@pytest.mark.parametrize("route", [route for route in MEMORIES if route != "device"])
def test_without_zero_copy_the_copy_engine_crosses_the_bus(route):
    """Members that follow each other in host memory share a call."""
    counted = Batch(route).counted_call(zero_copy=False)
    assert (launches(counted), transfers(counted), counted["call cudaHostGetDevicePointer"]) == (1, 1, 0)


@pytest.mark.parametrize("option", [PINNED_SCRATCH, DEVICE_SCRATCH])
def test_without_scratch_the_rows_go_in_turn(option):
    counted = Batch("pageable_upload", options={option: 0}).counted_call(zero_copy=False)
    assert transfers(counted) == 12


@pytest.mark.parametrize("function", ["cudaMalloc", "cudaHostAlloc"])
def test_a_batch_does_without_what_it_cannot_allocate(function):
    batch = Batch("pageable_download")
    with control.failing(function, times=100):
        assert sum(batch.counted_call()[f"failed {function}"] for _ in range(3))


def test_a_member_with_a_huge_stride_goes_by_itself():
    batch, stride = Batch("device"), (1 << 31) + 16
    far, out = np.zeros(stride + 8, np.uint8), np.zeros(16, np.uint8)
    far[:8], far[stride:] = 1, 2
    rows, bases = [*batch.rows, Row((2, 0), (3, 0), 8, [(2, stride, 8)])], [far.ctypes.data, out.ctypes.data]
    call = batch.batches.bind("device", rows, batch.arrays.bases + bases)
    with control.lent(control.Buffer(a.ctypes.data, a.size, Memory.GLOBAL, "far", a) for a in (far, out)):
        batch.arrays.assert_call_is_right(call, batch.rows)
    assert out.tolist() == [1] * 8 + [2] * 8


@pytest.mark.parametrize(
    ("route", "zero_copy"), [("device", True), ("pinned_upload", True), ("pinned_download", False)]
)
def test_a_recorded_batch_outlives_later_tables(route, zero_copy):
    batch = Batch(route)
    with control.Stream() as stream:
        with control.capture(stream) as graph, batch.arrays.lent():
            batch.bind(stream=stream.ptr, zero_copy=zero_copy)()
        for seed in range(10):
            other = Arrays("sim", route, batch.sizes, seed)
            other.assert_call_is_right(batch.bind(other, zero_copy=zero_copy), batch.rows)
        expected = batch.arrays.refill(batch.rows)
        with control.counting() as counted:
            graph.launch()
            stream.synchronize()
        graph.close()
    batch.arrays.assert_hold(expected)
    assert launches(counted) == 1


@pytest.mark.parametrize("route", ["pageable_upload", "pinned_download"])
def test_a_capture_refuses_memory_that_is_not_pinned(route):
    batch = Batch(route)
    batch.arrays.memories = [Memory.PAGEABLE if m is Memory.PINNED else m for m in batch.arrays.memories]
    with control.Stream() as stream:
        with control.capture(stream) as graph, batch.arrays.lent():
            with pytest.raises(RuntimeError, match="pageable"):
                batch.bind(stream=stream.ptr)()
            assert stream.capture_status() == "active"
        graph.close()
    batch.counted_call()


@pytest.mark.parametrize("route", MEMORIES)
def test_planning_counts_the_calls_that_a_batch_makes(route):
    batches, ways = BareBatches("sim", PROFILES["default"]), set()
    for at, members in enumerate(batch_probes(8, 1 << 17)):
        # Members that touch in host memory would share calls, which shapes do not tell.
        rows = [
            row._replace(src=(0, row.src[1] + 256 * n), dst=(1, row.dst[1] + 256 * n))
            for n, row in enumerate(rows_of(members))
        ]
        shapes = {measure(probe.layout): count for probe, count in members.items()}
        cost = batch_cost(PROFILES["default"], route, shapes, zero_copy=at < 4)
        arrays = Arrays("sim", route, [1 << 18] * 2)
        with control.counting() as counted:
            arrays.assert_call_is_right(batches.bind(route, rows, arrays.bases, zero_copy=at < 4), rows)
        assert launches(counted) + transfers(counted) == cost.calls, cost
        ways.add(cost.way)
    assert ways - {"in_turn"}
