"""The host's half of a staged copy: packing, and its threads."""

import os

import pytest
from graph_kit import DEVICE, HEAP, PINNED, array, assert_call_is_right, copy, graph

import copyplan
from copyplan.testing import assert_matches_reference


@pytest.mark.parametrize("host", [HEAP, PINNED])
def test_large_staged_copies_use_threads_and_wrap_the_ring(host, target):
    """Long rows go to the ring with non-temporal stores, and short ones are gathered first."""
    arrays = {"h": array(host, "R", "C+3"), "d": array(DEVICE, "R", "C"), "out": array(host, "R", "C+5")}
    staged = graph(arrays, copy("h[:, 3:]", "d"), copy("d", "out[::-1, 1:C+1]"), symbols="R C")
    bindings = [{"R": 2100, "C": 1024}, {"R": 30_000, "C": 4}]
    options = {"force": "StagedMemcpy", "threads": 4, "pinned_scratch": 1 << 20, "device_scratch": 3 << 20}
    assert_matches_reference(staged, bindings, policy="tuned", target=target, **options)


def there_and_back(target, **options):
    """`R` rows of `W` bytes, `P` apart in host arrays that end with their last row."""
    host = array(HEAP, "R", "W", dtype="uint8", strides=["P", 1])
    arrays = {"h": host, "d": array(DEVICE, "R", "W", dtype="uint8"), "out": host}
    plan = copyplan.SelectCopies("tuned", force="StagedMemcpy").apply(
        graph(arrays, copy("h", "d"), copy("d", "out"), symbols="R W P")
    )
    return copyplan.compile(plan, target=target, **options)


def test_rows_that_share_cache_lines_leave_their_gaps_alone(target):
    program = there_and_back(target)
    for pitch in range(2, 19):
        for width in range(1, pitch):
            assert_call_is_right(program, {"R": 31 + 7 * width + pitch, "W": width, "P": pitch}, target)


@pytest.mark.parametrize("rows", [2, 4, 5, 47, 48, 49, 700])
def test_prefetched_rows_are_each_moved_once(rows, target):
    program = there_and_back(target)
    for width in 1, 3, 24, 64, 65, 257, 600:
        assert_call_is_right(program, {"R": rows, "W": width, "P": width + 70}, target)


def test_more_threads_than_cores(target):
    """Every helper wakes on the caller's core, and steps aside or joins late."""
    program, cores = there_and_back(target, threads=6, pinned_scratch=1 << 18), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        for rows in 700, 3000, 900, 8000:
            assert_call_is_right(program, {"R": rows, "W": 1000, "P": 1003}, target)
        program.close()
    finally:
        os.sched_setaffinity(0, cores)
