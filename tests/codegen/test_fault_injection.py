"""A failed CUDA call or allocation gives a status, leaks nothing, and leaves the program usable."""

import gc
from functools import cache

import pytest

import copyplan
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    REGISTER,
    array,
    assert_call_is_right,
    compute,
    copy,
    graph,
    kernel,
    loop,
    transient,
    trial_of,
)

ARRAYS = {
    "h": array(HEAP, 6, 8, "N"),
    "p": array(PINNED, 6, 8, "N"),
    "d": array(DEVICE, 6, 8, "N", layout="F"),
    "e": array(DEVICE, 6, 8, "N"),
    "on_device": transient(DEVICE, "N"),
    "pinned": transient(PINNED, "N"),
    "pageable": transient(HEAP, "N"),
    "r": transient(REGISTER, 1),
}
BODY = [
    copy("h[0, 0]", "on_device"),
    copy("on_device", "pinned"),
    copy("on_device", "pageable"),
    loop(compute("r[0]", "x + z", x="pinned[i]", z="pageable[i]"), copy("r[0]", "e[0, 0, i]"), i="0:2"),
    kernel(compute("e[1, 1, j]", "x + 1", x="p[0, 0, 0]"), j="0:N"),
    copy("h[1, :, 1:]", "e[2, :, 1:]", implementation="MemcpyCUDA2D"),
    copy("h[3:, 1:, 1:]", "e[3:, 1:, 1:]", implementation="MemcpyCUDA3D"),
    copy("p[0:2, 0:2, ::2]", "e[0:2, 2:4, ::2]", implementation="ZeroCopyKernel"),
    copy("h[:, :, 1:]", "d[:, :, 1:]", implementation="StagedMemcpy"),
    copy("d", "e"),
    copy("d[:, 1:, :]", "h[:, 1:, :]", implementation="StagedMemcpy"),
]
VALUES = {"N": 30}
# Without the first kind the program has a slower way; a failed release costs the caller nothing.
MAY_SUCCEED = {"cudaMalloc", "cudaHostAlloc", "pthread_create", "cudaHostGetDevicePointer"}
MAY_SUCCEED |= {"cudaEventCreateWithFlags", "cudaFree", "cudaFreeHost"}


@cache
def plan():
    return copyplan.SelectCopies().apply(graph(ARRAYS, *BODY, symbols="N"))


def new_program(**options):
    return copyplan.compile(
        plan(), target="sim", **{"pinned_scratch": 4096, "device_scratch": 4096} | options
    )


def named(counted, kind):
    return {name.split()[1]: total for name, total in counted.items() if name.startswith(kind)}


@pytest.fixture(autouse=True)
def no_stray_programs():
    """A program that an earlier test dropped must not be destroyed while calls are counted."""
    gc.collect()


@pytest.mark.parametrize("warm", [False, True], ids=["first-call", "growing-call"])
@pytest.mark.parametrize("times", [1, 10**6], ids=["once", "from-then-on"])
def test_failure_at_every_call(times, warm):
    failed_functions = set()
    for skip in range(10**4):
        with control.counting() as whole_life, new_program() as program:
            if warm:
                assert_call_is_right(program, {"N": 8})
            trial, code = trial_of(program, VALUES), None
            with control.counting() as counted, control.failing(skip=skip, times=times):
                try:
                    program(trial.arguments)
                except copyplan.CopyPlanError as error:
                    code = error.diagnostics[0].code
            failed = set(named(counted, "failed"))
            if code is None:
                assert failed <= MAY_SUCCEED and trial.differences() == [], (skip, failed)
            else:
                assert code in ("cuda-error", "out-of-memory", "wrong-side-access") and failed, (skip, code)
            assert_call_is_right(program, VALUES)
        assert named(whole_life, "live") == {}, (skip, failed)
        control.check()
        failed_functions |= failed
        if not failed:
            break
    queueing = {"cudaMemcpyAsync", "cudaMemcpy2DAsync", "cudaMemcpy3DAsync", "cudaLaunchKernel"}
    assert failed_functions >= queueing | {"cudaMalloc", "cudaHostAlloc", "malloc", "cudaStreamSynchronize"}


def test_failure_while_closing_leaks_nothing():
    for skip in range(10**4):
        with control.counting() as counted:
            program = new_program()
            assert_call_is_right(program, VALUES)
            with control.failing(skip=skip):
                program.close()
        control.check()
        assert named(counted, "live") == {}, skip
        if not named(counted, "failed"):
            break
    assert skip > 3


@pytest.mark.parametrize("function", ["cudaMalloc", "cudaHostAlloc", "pthread_create"])
def test_staging_falls_back_without_scratch_or_threads(function):
    arrays = {"h": array(HEAP, 600, 1200), "d": array(DEVICE, 600, 1100, layout="F")}
    body = copy("h[:, 7:1107]", "d"), copy("d", "h[:, 0:1100]")
    selection = copyplan.SelectCopies("tuned", force="StagedMemcpy")
    with copyplan.compile(selection.apply(graph(arrays, *body)), target="sim", threads=3) as program:
        with control.counting() as counted, control.failing(function, times=10**6):
            assert_call_is_right(program, {})
        assert counted[f"failed {function}"] > 0
        assert control.library().cudaGetLastError() == 0
