"""The simulator orders streams only as CUDA promises, and holds code to the rules of stream capture."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import copyplan
from copyplan.runtime.sim import SimBackend, SimulatorError, control
from tests.helpers.runtime import array
from tests.helpers.runtime import graph as graph_of
from tests.helpers.sim_probes import RAMP, Machine, loaded_probes

MODES = ["global", "thread_local", "relaxed"]
REVERSED = RAMP.reshape(4, 64)[:, ::-1].ravel()
EXTERNAL = 1


@pytest.fixture(scope="module")
def probes():
    with loaded_probes() as library:
        yield library


@pytest.fixture
def machine(probes):
    return Machine(probes)


@pytest.fixture
def stream():
    with control.Stream() as made:
        yield made


@pytest.fixture
def on(machine):
    return lambda stream, probe, choice=0: machine.queue(probe, ctypes.c_void_p(stream.ptr), choice)


@pytest.fixture
def kept(machine):
    """Makes the probes' event and allocation, and gives a function that releases one of them early."""
    machine.queue("keep")
    left = ["drop_event", "drop_memory"]
    yield lambda probe: (left.remove(probe), machine.queue(probe))
    for probe in left:
        machine.queue(probe)


def raises_if(condition, message):
    return pytest.raises(SimulatorError, match=message) if condition else nullcontext()


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as other:
        return other.submit(function, *arguments).result()


@pytest.mark.parametrize("seed", range(4))
def test_a_pipeline_with_all_its_events_is_right(machine, on, stream, seed):
    with control.stream_order(seed):
        with control.joined():
            on(stream, "pipeline")
        stream.synchronize()
    assert machine.pinned.tolist() == REVERSED.tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("left_out", [1, 2, 3])
def test_each_missed_dependence_is_caught_in_any_order(on, stream, left_out, seed):
    on(stream, "pipeline", left_out)
    with control.stream_order(seed), pytest.raises(SimulatorError, match="on another stream are unordered"):
        stream.synchronize()


def test_a_missed_join_is_caught(on, stream):
    with (
        pytest.raises(SimulatorError, match="left a memcpy on a stream that it did not join"),
        control.joined(),
    ):
        on(stream, "pipeline", 4)


def test_every_call_of_a_program_must_join(on, stream):
    backend = SimBackend(
        SimpleNamespace(name="empty", device="", host="", kernels=(), support=(), tasklets=())
    )
    with pytest.raises(SimulatorError, match="did not join"):
        backend.prepare(lambda: on(stream, "pipeline", 4), [])()


def test_only_shared_bytes_with_a_writer_are_a_hazard(machine, on, stream):
    on(stream, "interleaving", 1)
    stream.synchronize()
    assert machine.device[:4].tolist() == [0, 99, 1, 99]
    on(stream, "interleaving", 126)
    with pytest.raises(SimulatorError, match=r"a memset and kernel number .* offset 126 of buffer"):
        stream.synchronize()


def test_a_wait_runs_only_its_own_stream_and_orders_what_follows(machine, on, stream):
    assert on(stream, "ordered_by_the_host") == 0
    stream.synchronize()
    assert machine.device[:2].tolist() == [2, 3]


def test_only_blocking_streams_take_turns_with_the_legacy_stream(machine, on, stream):
    on(stream, "beside_the_legacy_stream", 0)
    assert machine.device[:3].tolist() == [3, 2, 1]
    with pytest.raises(SimulatorError, match="unordered"):
        on(stream, "beside_the_legacy_stream", 1)


def test_the_seed_decides_the_order_of_unordered_work(machine):
    def order(seed):
        machine.device[:] = 0
        with control.stream_order(seed):
            machine.run("tickets")
        return tuple(machine.device[:4])

    assert order(0) == (4, 3, 2, 1)
    assert order(5) == order(5)
    assert len({order(seed) for seed in range(1, 20)}) > 8


@pytest.mark.parametrize("mode", MODES)
def test_each_replay_moves_the_data_of_its_moment(machine, on, stream, mode):
    with control.capture(stream, mode) as graph:
        on(stream, "pipeline")
        assert stream.capture_status() == "active"
    stream.synchronize()
    assert (stream.capture_status(), machine.pinned.tolist()) == ("none", RAMP.tolist())
    for added in (1, 2):
        machine.pinned[:] = RAMP + added
        graph.launch()
        stream.synchronize()
        assert machine.pinned.tolist() == (REVERSED + added).tolist()


def test_replays_on_two_streams_follow_each_other(machine, on, stream):
    with control.capture(stream) as graph:
        on(stream, "pipeline")
    with control.Stream() as other:
        graph.launch(), graph.launch(), graph.launch(other)
    assert machine.pinned.tolist() == REVERSED.tolist()


def test_kernel_arguments_are_captured_by_value(machine, on, stream):
    with control.capture(stream) as graph:
        on(stream, "number_from", 7)
    on(stream, "number_from", 100)
    graph.launch()
    stream.synchronize()
    assert machine.device[:2].tolist() == [7, 8]


def test_a_replay_shows_a_missed_dependence(on, stream):
    with control.capture(stream) as graph:
        on(stream, "pipeline", 3)
    graph.launch()
    with pytest.raises(SimulatorError, match="unordered"):
        stream.synchronize()


def test_a_capture_must_join_its_streams(on, stream):
    with pytest.raises(SimulatorError, match="was not joined"), control.capture(stream):
        on(stream, "pipeline", 4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "probe",
    [
        "free_device", "free_pinned", "allocate_pinned", "register_range", "wait_for_other_stream",
        "query_other_stream", "wait_for_event", "query_event", "blocking_memcpy",
    ],
)  # fmt: skip
def test_only_the_relaxed_mode_allows_unsafe_calls(on, stream, mode, probe):
    with raises_if(mode != "relaxed", "unsafe while this thread captures"), control.capture(stream, mode):
        assert on(stream, probe) == 0


def test_unloading_a_library_is_unsafe(on, stream):
    with (
        pytest.raises(SimulatorError, match="cudaLibraryUnload: the call is unsafe"),
        control.capture(stream),
    ):
        on(stream, "unload")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("thread_mode", MODES)
def test_a_threads_own_mode_decides_what_it_may_call(on, stream, mode, thread_mode):
    call = (stream, "allocate_in_mode", MODES.index(thread_mode))
    with raises_if("relaxed" not in (mode, thread_mode), "this thread"), control.capture(stream, mode):
        on(*call)
    with raises_if(mode == thread_mode == "global", "another thread"), control.capture(stream, mode):
        in_another_thread(on, *call)


INVALIDATING = {
    "wait_for_stream": "the stream is capturing",
    "query_stream": "the stream is capturing",
    "destroy_stream": "the stream is capturing",
    "wait_for_device": "a stream of the device is capturing",
    "query_captured_event": "last recorded in a capture",
    "follow_outside_work": "recorded outside the capture",
    "fork_to_legacy_stream": "the legacy stream cannot capture",
    "merge_captures": "of another capture",
    "end_on_fork": "began on another stream",
}


@pytest.mark.parametrize("probe", INVALIDATING)
def test_no_mode_allows_this_and_the_stream_recovers(machine, on, stream, probe):
    with pytest.raises(SimulatorError, match="CaptureInvalidated"), control.capture(stream, "relaxed"):
        with pytest.raises(SimulatorError, match=INVALIDATING[probe]):
            on(stream, probe)
        assert (stream.capture_status(), on(stream, "number_from")) == ("invalidated", 901)
    on(stream, "pipeline")
    stream.synchronize()
    assert machine.pinned.tolist() == REVERSED.tolist()


@pytest.mark.parametrize("blocking", [False, True])
def test_a_blocking_capture_bars_the_legacy_stream(machine, on, blocking):
    with (
        control.Stream(blocking) as stream,
        raises_if(blocking, "legacy stream is used"),
        control.capture(stream),
    ):
        assert (on(stream, "ask_legacy_stream"), stream.capture_status()) == (906 * blocking, "active")
        on(stream, "use_legacy_stream")
    machine.run("nothing")
    assert machine.device[0] == (not blocking)


def test_captures_begin_and_end_in_pairs(machine, on, stream):
    with pytest.raises(SimulatorError, match="the legacy stream cannot capture"):
        machine.queue("begin_capture", None, 0)
    with pytest.raises(SimulatorError, match="not capturing"):
        on(stream, "end_capture")
    with pytest.raises(SimulatorError, match="already capturing"), control.capture(stream):
        on(stream, "begin_capture")
    with pytest.raises(SimulatorError, match="began in another thread"), control.capture(stream):
        in_another_thread(on, stream, "end_capture")


def test_a_capture_cannot_launch_a_graph(stream):
    with control.capture(stream) as graph:
        pass
    with (
        pytest.raises(SimulatorError, match="cudaGraphLaunch: the stream is capturing"),
        control.capture(stream),
    ):
        graph.launch()


@pytest.mark.parametrize("probe", ["follow_kept", "wait_for_kept"])
def test_a_captured_event_is_useless_until_it_is_recorded_again(on, stream, kept, probe):
    with control.capture(stream):
        on(stream, "record_kept")
    with pytest.raises(SimulatorError, match="last recorded in a capture"):
        on(stream, probe)
    assert on(stream, "record_kept") == on(stream, probe) == 0


def test_external_events_order_a_replay_with_other_streams(machine, on, stream, kept):
    with control.capture(stream) as graph:
        on(stream, "follow_kept", EXTERNAL)
        on(stream, "number_from", 2)
        on(stream, "record_kept", EXTERNAL)
    with control.Stream() as other:
        on(other, "number_from", 1)
        on(other, "record_kept")
        graph.launch()
        on(other, "wait_for_kept")
        assert machine.device[0] == 2
    kept("drop_event")
    with pytest.raises(SimulatorError, match="external event was destroyed"):
        graph.launch()


@pytest.mark.parametrize("probe", ["record_kept", "follow_kept"])
def test_the_external_flags_need_a_capture(on, stream, kept, probe):
    with pytest.raises(SimulatorError, match="the external flag"):
        on(stream, probe, EXTERNAL)


@pytest.mark.parametrize("user", range(3), ids=["memcpy", "memset", "kernel"])
def test_a_replay_cannot_touch_freed_memory(machine, on, stream, kept, user):
    with control.capture(stream) as graph:
        on(stream, "use_kept_memory", user)
    kept("drop_memory")
    machine.queue("allocate_and_keep")  # It must not get the same address.
    with pytest.raises(SimulatorError, match="memory that was freed"):
        graph.launch(), stream.synchronize()
    machine.queue("release_kept")


def test_a_programs_call_is_replayed_until_the_program_is_closed(stream):
    arrays = {name: array([16], "GPU_Global", dtype="int32") for name in "ab"}
    flip = {"copy": "flip", "src": "a[15 - i]", "dst": "b[i]"}
    flipping = graph_of(
        arrays, [{"map": "each", "schedule": "GPU_Device", "range": {"i": "0:16"}, "body": [flip]}]
    )
    a, b = np.zeros((2, 16), np.int32)
    with copyplan.compile(flipping, target="sim") as program:
        program(a=a, b=b)
        with control.capture(stream) as graph:
            program(a=a, b=b, stream=stream)
        for first in (1, 50):
            a[:] = first + np.arange(16)
            graph.launch()
            stream.synchronize()
            assert b.tolist() == a[::-1].tolist()
    with pytest.raises(SimulatorError, match="was unloaded"):
        graph.launch()
    graph.close()
    with pytest.raises(SimulatorError, match="the graph does not exist"):
        graph.launch()
