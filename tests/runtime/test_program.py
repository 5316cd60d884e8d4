"""Calling programs: results, streams, lifetimes and threads."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, Event

import numpy as np
import pytest

import copyplan
from copyplan.runtime.build import toolchain
from copyplan.runtime.sim import control
from tests.helpers.runtime import (
    SMOOTH,
    array,
    check_smooth,
    graph,
    needs_cuda_packages,
    new_stream,
    on_device,
    on_host,
    refusal,
    smooth_case,
)


@pytest.fixture
def smooth(target):
    with copyplan.compile(copyplan.load(SMOOTH), target=target) as program:
        yield program


def staged_graph():
    """Its handle owns everything that can leak: kernels, a transient, scratch, events and threads."""
    arrays = {
        "h": array(["N", 8]),
        "t": array(["N", 4], "GPU_Global", transient=True),
        "d": array(["N", 4], "GPU_Global", layout="F"),
    }
    body = [
        {"copy": "up", "src": "h[:, 2:6]", "dst": "t", "implementation": "StagedMemcpy"},
        {"copy": "turn", "src": "t", "dst": "d"},
    ]
    return graph(arrays, body, ["N"])


def staged_arguments(target, n, seed=0):
    h = np.random.default_rng(seed).random((n, 8), np.float32)
    d = on_device(target, np.zeros((4, n), np.float32)).T
    on_host(d)  # Waits for the upload.
    return {"h": h, "d": d}


def test_sizes_vary_from_call_to_call(smooth, target):
    for n in (3, 0, 1, 9):
        check_smooth(smooth, target, n)


def test_an_interrupted_call_leaves_no_work_on_its_arrays(monkeypatch):
    program = copyplan.compile(copyplan.load(SMOOTH), target="sim")
    prepare = program.backend.prepare

    def interrupted_once_queued(call, arguments):
        def run():
            prepare(call, arguments)()
            raise KeyboardInterrupt

        return run

    monkeypatch.setattr(program.backend, "prepare", interrupted_once_queued)
    arguments, expected = smooth_case("sim", 4)
    with pytest.raises(KeyboardInterrupt):
        program(**arguments)
    np.testing.assert_array_equal(arguments["d"], expected)


def test_a_bound_call_sees_new_data_and_keeps_what_it_uses_alive(target):
    arguments, expected = smooth_case(target, 4)
    again = copyplan.compile(copyplan.load(SMOOTH), target=target).bind(**arguments)
    h, d = weakref.ref(arguments.pop("h")), arguments["d"]
    gc.collect()
    again()
    h()[...] *= 2
    again()
    np.testing.assert_array_equal(on_host(d), 2 * expected)
    del again
    gc.collect()
    assert h() is None


@pytest.mark.parametrize("way", ["call", "address", "bind", "bound call"])
def test_a_call_with_a_stream_only_queues(smooth, target, way):
    arguments, expected = smooth_case(target, 4)
    stream = new_stream(target)
    {
        "call": lambda: smooth(**arguments, stream=stream),
        "address": lambda: smooth(**arguments, stream=stream.ptr),
        "bind": lambda: smooth.bind(**arguments, stream=stream)(),
        "bound call": lambda: smooth.bind(**arguments)(stream=stream),
    }[way]()
    if target == "sim":
        assert not arguments["d"].any()
    smooth.wait(stream)
    np.testing.assert_array_equal(on_host(arguments["d"]), expected)


def test_a_status_becomes_a_finding_at_its_node(target, tmp_path):
    body = [{"copy": "first", "src": "a[0]", "dst": "b[1]"}, {"copy": "second", "src": "a[K]", "dst": "b[0]"}]
    copyplan.save(graph({"a": array([4]), "b": array([2])}, body, ["K"]), tmp_path / "g.json")
    program = copyplan.compile(copyplan.load(tmp_path / "g.json"), target=target)
    a, b = np.arange(1, 5, dtype=np.float32), np.zeros(2, np.float32)
    finding = refusal(program, a=a, b=b, K=4)
    assert (finding.code, finding.pointer) == ("out-of-bounds", "/body/1")
    lines = Path(finding.file).read_text().splitlines()
    assert "second" in "".join(lines[finding.line - 1 : finding.line + 1])
    assert not b.any()
    program(a=a, b=b, K=3)
    assert b.tolist() == [4, 1]


def test_misuse_is_refused_with_a_reason(smooth, target):
    arguments, _ = smooth_case(target, 2)
    assert "by name" in refusal(smooth, arguments["h"]).message
    assert "twice" in refusal(smooth, arguments, d=arguments["d"]).message
    assert "no CUDA stream" in refusal(smooth, **arguments, stream="main").message
    again = smooth.bind(**arguments)
    smooth.close()
    assert "closed" in refusal(again).message
    assert "closed" in refusal(smooth, **arguments).message


def test_wrong_options_are_refused_before_anything_is_built():
    example = copyplan.load(SMOOTH)
    with pytest.raises(ValueError, match="'cuda' or 'sim'"):
        copyplan.compile(example, target="gpu")
    with pytest.raises(ValueError, match="threads"):
        copyplan.compile(example, threads=-1)
    with pytest.raises(ValueError, match="already selected"):
        copyplan.compile(copyplan.SelectCopies().apply(example), symbols={"N": 1})
    with pytest.raises(TypeError, match=r"copyplan\.load"):
        copyplan.compile(SMOOTH)
    refused = copyplan.SelectCopies().analyze(copyplan.load(SMOOTH.with_name("refused_in_kernel.json")))
    assert refusal(copyplan.compile, refused).code == "in-kernel-cross-boundary"


@needs_cuda_packages
def test_without_a_gpu_only_the_call_fails():
    if toolchain.gpu_available():
        pytest.skip("there is a GPU")
    program = copyplan.compile(copyplan.load(SMOOTH))
    interface = {"shape": (1, 1, 4), "typestr": "<f8", "data": (1 << 20, False), "version": 3}
    d = type("Device", (), {"__cuda_array_interface__": interface})()
    with pytest.raises(copyplan.ToolchainError, match='target="sim"'):
        program(h=np.zeros((3, 3, 6)), d=d)


def test_the_handle_lives_from_the_first_call_to_close_or_collection():
    gc.collect()
    with control.counting() as before_the_call:
        kept, dropped = (copyplan.compile(copyplan.load(SMOOTH), target="sim") for _ in range(2))
    assert not before_the_call
    with control.counting() as called:
        check_smooth(kept, "sim")
        check_smooth(dropped, "sim")
    with control.counting() as ended:
        kept.close()
        del dropped
    assert called["live libraries"] == -ended["live libraries"] == 2


@pytest.mark.parametrize("handles", [1, 2])
def test_two_threads_on_two_streams(target, handles):
    programs = [copyplan.compile(staged_graph(), "tuned", target) for _ in range(handles)]
    start = Barrier(2)

    def work(index):
        stream, program = new_stream(target), programs[index % handles]
        start.wait()
        for turn in range(10):
            arguments = staged_arguments(target, 50_000 if target == "cuda" else 40, seed=2 * turn + index)
            program(**arguments, stream=stream)
            program.wait(stream)
            np.testing.assert_array_equal(on_host(arguments["d"]), arguments["h"][:, 2:6])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


def test_closing_while_another_thread_calls(smooth, target):
    again, running = smooth.bind(**smooth_case(target, 8)[0]), Event()

    def call_until_refused():
        try:
            while True:
                again()
                running.set()
        finally:
            running.set()

    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(call_until_refused)
        running.wait()
        smooth.close()
        assert "closed" in refusal(calls.result).message


def device_use(target):
    if target == "sim":
        return sum(total for name, total in control.counts().items() if name.startswith("live "))
    free, total = pytest.importorskip("cupy").cuda.runtime.memGetInfo()
    return total - free


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def assert_flat(target, step, steps):
    """A leak grows in every step. Other processes on the GPU also take memory, but not so steadily."""
    for _ in range(3):
        step()
    gc.collect()
    host, threads, device = resident_bytes(), len(os.listdir("/proc/self/task")), [device_use(target)]
    for _ in range(steps):
        step()
        device.append(device_use(target))
    gc.collect()
    assert np.quantile(np.diff(device), 0.25 if target == "cuda" else 1) <= 0
    assert resident_bytes() - host < 8 << 20
    assert len(os.listdir("/proc/self/task")) <= threads + 2


def test_calls_leave_memory_flat(target):
    calls, n = (500, 2048) if target == "cuda" else (10, 4)
    arguments, stream = staged_arguments(target, n), new_stream(target)
    with copyplan.compile(staged_graph(), "tuned", target) as program:

        def step():
            for _ in range(calls):
                program(**arguments, stream=stream)
            program.wait(stream)

        assert_flat(target, step, 20)
    np.testing.assert_array_equal(on_host(arguments["d"]), arguments["h"][:, 2:6])


def test_create_and_destroy_cycles_leave_memory_flat(target):
    cycles, n = (200, 1 << 19) if target == "cuda" else (10, 4)
    plan, arguments = copyplan.SelectCopies("tuned").apply(staged_graph()), staged_arguments(target, n)

    def step():
        with copyplan.compile(plan, target=target, threads=4) as program:
            program(**arguments)

    assert_flat(target, step, cycles)
    np.testing.assert_array_equal(on_host(arguments["d"]), arguments["h"][:, 2:6])
