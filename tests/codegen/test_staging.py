"""The host's half of a staged copy: packing, and its threads."""

import os
import subprocess

import pytest

import copyplan
from copyplan.codegen.support_files import pasted
from copyplan.runtime.build.toolchain import find_compiler
from copyplan.runtime.sim import build, control
from copyplan.testing import assert_matches_reference
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, assert_call_is_right, copy, graph, trial_of
from tests.helpers.paths import DATA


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
def test_rows_far_enough_apart_to_be_prefetched(rows, target):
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


def sparse_upload(layout, target, **options):
    """`A` by `B` rows of 12 bytes, 80 apart in pinned memory, which the host then overwrites."""
    arrays = {
        "h": array(PINNED, "A", "B+1", 20),
        "d": array(DEVICE, "A", "B", 3, layout=layout),
        "new": array(HEAP, "A", "B+1", 20),
    }
    body = copy("h[:, 1:, 5:8]", "d", implementation="StagedMemcpy"), copy("new", "h")
    return copyplan.compile(graph(arrays, *body, symbols="A B"), target=target, **options)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    "options", [{"threads": 1}, {"threads": 4}, {"threads": 3, "pinned_scratch": 5000}], ids=str
)
def test_the_copy_engine_and_the_threads_share_sparse_pinned_rows(layout, options, target):
    program = sparse_upload(layout, target, **options)
    sizes = [(1, 50_001), (97, 523), (9, 5000)] + [(300, 999), (1, 700_001)] * (10 if target == "cuda" else 0)
    for slices, rows in sizes:
        assert_call_is_right(program, {"A": slices, "B": rows}, target)


@pytest.mark.parametrize(
    ("rows", "options", "shared"),
    [(60_000, {}, True), (20_000, {}, False), (60_000, {"device_scratch": 1 << 19}, False)],
)
def test_rows_are_shared_if_they_are_many_and_fit_one_box(rows, options, shared):
    program = sparse_upload("F", "sim", threads=1, **options)
    with control.counting() as counted:
        assert_call_is_right(program, {"A": 1, "B": rows})
    assert counted["call cudaMemcpyAsync"] > 0
    assert (counted["call cudaMemcpy2DAsync"] > 0) == shared


@pytest.mark.parametrize("function", ["cudaEventRecord", "cudaEventQuery", "cudaEventSynchronize"])
def test_a_failure_while_sharing_is_reported_and_leaves_the_program_usable(function):
    program, values = sparse_upload("F", "sim", threads=1), {"A": 1, "B": 60_000}
    with control.failing(function), pytest.raises(copyplan.CopyPlanError, match=function):
        program(trial_of(program, values).arguments)
    assert_call_is_right(program, values)


@pytest.mark.parametrize(
    ("function", "skip"),
    [("cudaMemcpy2DAsync", 0), ("cudaMemcpy2DAsync", 2), ("cudaHostGetDevicePointer", 0)],
)
def test_the_threads_pack_what_the_copy_engine_cannot_fetch(function, skip):
    program = sparse_upload("F", "sim", threads=1)
    with control.counting() as counted, control.failing(function, skip, times=10**6):
        assert_call_is_right(program, {"A": 1, "B": 60_000})
    assert counted[f"failed {function}"] > 0
    assert counted["call cudaMemcpy2DAsync"] - counted["failed cudaMemcpy2DAsync"] == skip


def test_rows_that_need_many_calls_are_not_shared():
    arrays = {"h": array(PINNED, 200, 200, 3, strides=[4007, 20, 1]), "d": array(DEVICE, 200, 200, 3)}
    with control.counting() as counted:
        assert_matches_reference(graph(arrays, copy("h", "d", implementation="StagedMemcpy")), threads=1)
    assert counted["call cudaMemcpyAsync"] > 0 == counted["call cudaMemcpy2DAsync"]


def test_the_pool_and_the_ring_by_themselves(tmp_path):
    (tmp_path / "main.cpp").write_text(pasted(["staging/ring.h"]) + (DATA / "ring_probe.cpp").read_text())
    flags = ["-std=c++17", "-O1", "-pthread", f"-I{build.INCLUDE}"]
    subprocess.run([*find_compiler().command, *flags, "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True, timeout=60)
    assert done.stdout.splitlines() == [
        "4 threads in each of 3 jobs",
        "end at 3000 with 3072 claimed: refused, then 64 blocks",
        "end at 3073 with 3072 claimed: accepted, then 4 blocks",
    ]
