"""Calls inside an application: its devices, registered memory, pending errors and forks."""

import mmap
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import pytest

import copyplan
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, compute, copy, graph, kernel, only, switched
from tests.helpers.runtime import (
    SMOOTH,
    check_smooth,
    on_device,
    on_host,
    output_of,
    refusal,
    smooth_case,
    start_python,
)


@pytest.fixture
def smooth():
    return copyplan.compile(copyplan.load(SMOOTH), target="sim")


def test_a_refused_first_call_ties_the_program_to_no_device(smooth):
    smooth.backend.devices["d"] = 1
    arguments, _ = smooth_case("sim", 3)
    finding = refusal(smooth, **arguments)
    assert (finding.code, finding.pointer) == ("wrong-side-access", "/arrays/d")
    assert "on GPU 1" in finding.message and not arguments["d"].any()
    with control.device(1):
        check_smooth(smooth, "sim")


def test_a_bound_call_runs_on_the_programs_device_and_restores_the_callers(smooth):
    arguments, expected = smooth_case("sim", 3)
    again = smooth.bind(**arguments)
    again()
    arguments["d"][...] = 0
    with control.device(1):
        again()
        assert control.current_device() == 1
        assert "stream is on GPU 1" in refusal(again, stream=control.Stream()).message
        smooth.backend.devices["d"] = 1
        assert "runs on GPU 0" in refusal(again).message
        assert control.current_device() == 1
    np.testing.assert_array_equal(arguments["d"], expected)


def test_a_call_is_recorded_while_another_device_is_current(smooth):
    check_smooth(smooth, "sim")
    (arguments, expected), stream = smooth_case("sim", 3), control.Stream()
    again = smooth.bind(**arguments)
    with control.capture(stream) as recorded, control.device(1):
        again(stream=stream)
    recorded.launch()
    stream.synchronize()
    recorded.close()
    np.testing.assert_array_equal(arguments["d"], expected)


@pytest.mark.parametrize("error", [209, 221, 223, 227])
def test_an_image_that_the_driver_cannot_use(smooth, error):
    with control.failing("cudaLaunchKernel", error=error):
        assert refusal(smooth, **smooth_case("sim", 3)[0]).code == "wrong-architecture"


SHAPE, PAGE = (4, 16, 256), 4096
PIECES = {
    "adjacent": [(0, 5), (5, 6), (6, 16)],
    "hole": [(0, 5), (7, 16)],
    "start": [(0, 9)],
    "middle": [(3, 9)],
    "none": [],
}
ROWS, BOX = "[1:, :, 3:200]", "[:, 1:, 3:200]"
WAYS = {
    "flat": ("", {}),
    "rows": (ROWS, {}),
    "chunks": (BOX, {}),
    "box": (BOX, {"implementation": "MemcpyCUDA3D"}),
    "mapped": (BOX, {"implementation": "ZeroCopyKernel"}),
    "staged": (BOX, {"implementation": "StagedMemcpy"}),
    "unpacked": ("", {"implementation": "StagedMemcpy"}),
}
SCENARIOS = {
    name: [copy(f"h{part}", f"d{part}", **how), copy(f"e{part}", f"h{part}", **how)]
    for name, (part, how) in WAYS.items()
}
SCENARIOS["kernel"] = [kernel(compute("d[i, j, 0]", "x", x="h[i, j, 0]"), i="0:4", j="0:16")]


@cache
def every_way(target, policy):
    arrays = {"h": array(PINNED, *SHAPE), "d": array(DEVICE, *SHAPE), "e": array(DEVICE, *SHAPE)}
    return copyplan.compile(switched(arrays, SCENARIOS), policy, target, pinned_scratch=1 << 14)


@contextmanager
def registered(target, pages):
    """The arguments of `every_way`, with these ranges of the pages of `h` registered."""
    h = np.frombuffer(mmap.mmap(-1, 16 * PAGE), np.int32).reshape(SHAPE)
    h[...] = np.arange(1, h.size + 1).reshape(SHAPE)
    pieces = [(start * PAGE, stop * PAGE) for start, stop in pages]
    with ExitStack() as stack:
        if target == "sim":
            stack.enter_context(control.registered(h, *pieces))
        else:
            runtime = pytest.importorskip("cupy").cuda.runtime
            for start, stop in pieces:
                runtime.hostRegister(h.ctypes.data + start, stop - start, 0)
                stack.callback(runtime.hostUnregister, h.ctypes.data + start)
        yield {"h": h, "d": on_device(target, 0 * np.array(h)), "e": on_device(target, -np.array(h))}


def check_way(program, way, arguments, around=ExitStack):
    before = arguments["h"].copy()
    inside = np.zeros(SHAPE, bool)
    inside[{"": np.s_[:], ROWS: np.s_[1:, :, 3:200], BOX: np.s_[:, 1:, 3:200]}[WAYS[way][0]]] = True
    call = program.bind(arguments | only(SCENARIOS, way))
    with around():
        call()
    np.testing.assert_array_equal(on_host(arguments["d"]), np.where(inside, before, 0))
    np.testing.assert_array_equal(arguments["h"], np.where(inside, -before, before))


@pytest.mark.parametrize("pieces", ["adjacent", "hole", "start", "middle"])
def test_copies_of_memory_that_is_registered_in_pieces(target, policy, pieces):
    for way in WAYS:
        with registered(target, PIECES[pieces]) as arguments:
            check_way(every_way(target, policy), way, arguments)


def test_a_registration_inside_one_page():
    with registered("sim", []) as arguments, control.registered(arguments["h"], (5001, 5100)):
        check_way(every_way("sim", "rules"), "flat", arguments)


def test_a_kernel_takes_adjacent_pieces_and_refuses_a_hole(target):
    program, values = every_way(target, "rules"), only(SCENARIOS, "kernel")
    with registered(target, PIECES["adjacent"]) as arguments:
        program(arguments | values)
        np.testing.assert_array_equal(on_host(arguments["d"])[..., 0], arguments["h"][..., 0])
    with registered(target, PIECES["hole"]) as arguments:
        assert refusal(program, arguments | values).code == "wrong-side-access"
        assert not on_host(arguments["d"]).any()


@contextmanager
def error_stays_pending(target, program):
    """The runtime is the one that the program's host code is linked with."""
    invalid_device = 101
    runtime = control.library() if target == "sim" else program.backend.load().library
    assert runtime.cudaSetDevice(9999) == invalid_device
    try:
        yield
    finally:
        last = runtime.cudaGetLastError()
    assert last == invalid_device


@pytest.mark.parametrize("pieces", PIECES)
def test_a_pending_error_outlasts_a_good_call(target, pieces):
    program = every_way(target, "rules")
    for way in WAYS:
        with registered(target, PIECES[pieces]) as arguments:
            check_way(program, way, arguments, lambda: error_stays_pending(target, program))


def test_a_pending_error_outlasts_a_large_staged_copy(target):
    arrays = {"h": array(HEAP, 1 << 21), "d": array(DEVICE, 1 << 21), "out": array(HEAP, 1 << 21)}
    plan = copyplan.SelectCopies(force="StagedMemcpy").apply(graph(arrays, copy("h", "d"), copy("d", "out")))
    program, h = copyplan.compile(plan, target=target, threads=2), np.arange(1 << 21, dtype=np.int32)
    out = 0 * h
    call = program.bind(h=h, d=on_device(target, out), out=out)
    with error_stays_pending(target, program):
        call()
    np.testing.assert_array_equal(out, h)


FORK = """
import os, signal, threading
import numpy as np
import copyplan
from helpers.graph_kit import DEVICE, HEAP, array, copy, graph

arrays = {"h": array(HEAP, 1 << 21), "d": array(DEVICE, 1 << 21), "out": array(HEAP, 1 << 21)}
plan = copyplan.SelectCopies(force="StagedMemcpy").apply(graph(arrays, copy("h", "d"), copy("d", "out")))
program, h = copyplan.compile(plan, target="sim", threads=2), np.arange(1 << 21, dtype=np.int32)
out = 0 * h
again = program.bind(h=h, d=0 * h, out=out)

def in_a_child():
    if (child := os.fork()) == 0:
        signal.alarm(20)
        h[...] += 1
        try:
            again()
        except copyplan.CopyPlanError as error:
            os._exit(2 if "fork" in str(error) else 1)
        program.close()
        os._exit(0 if (out == h).all() else 1)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

def keep_calling():
    while not stop.is_set():
        again()
        called.set()

in_a_child()
again()
in_a_child()
called, stop = threading.Event(), threading.Event()
thread = threading.Thread(target=keep_calling)
thread.start()
called.wait()
for _ in range(5):
    in_a_child()
stop.set()
thread.join()
"""


def test_a_forked_child_can_call_or_is_told_why_not():
    bound, idle, *busy = output_of(start_python(FORK)).split()[-7:]
    assert (bound, idle) == ("0", "0") and {*busy} <= {"0", "2"}


def test_cuda_that_refuses_a_forked_child_is_explained(smooth):
    with control.failing("cudaLaunchKernel", error=3):
        assert "forked" in refusal(smooth, **smooth_case("sim", 3)[0]).message
