"""The simulator runs correct CUDA code correctly, and each of its strict checks fires."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from copyplan.runtime.sim import SimulatorError, control
from tests.helpers.sim_probes import RAMP, Machine, loaded_probes


@pytest.fixture(scope="module")
def probes():
    with loaded_probes() as library:
        yield library


@pytest.fixture
def machine(probes):
    return Machine(probes)


@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        ("flat", RAMP),
        ("pitched_to_the_last_byte", [*range(6), *range(125, 131), *range(250, 256)]),
        ("sliced", [0, 1, 8, 9, 16, 17, 32, 33, 40, 41, 48, 49]),
        ("nothing", []),
        ("numbered", RAMP + 3),
        ("poisoned", [0xCD] * 256),
        ("private_redeclared", [0xCD, 0xCD, 1, 1] * 2),
        ("shared_redeclared", [0xCD, 0xCD, 1, 1] * 2),
        ("host_writes_between_rows", [0, 1, 2, 3, 8, 9, 10, 11]),
        ("relay", RAMP),
        ("filled", [7, 7, 7, 0, 9, 9, 0, 0, 9, 9]),
        ("largest_arguments", [5]),
        ("intrinsics", [3, 32, 27, 0, 5, 0x11, 0x88, 0x44, 0x55]),
        ("only_pinned_has_a_device_pointer", []),
    ],
)
def test_correct_code_gives_the_right_device_memory(machine, probe, expected):
    assert machine.run(probe) == 0
    assert machine.device.tolist() == [*expected, *[0] * (256 - len(expected))]


def test_interleaved_ends_do_not_overlap(machine):
    machine.device[:] = RAMP
    machine.run("interleaved")
    assert machine.device.tolist() == (RAMP | 1).tolist()


def test_kernels_address_pinned_memory(machine):
    machine.run("numbered_pinned")
    assert machine.pinned.tolist() == (RAMP + 3).tolist()


def test_barriers_order_the_threads_of_each_block(machine):
    machine.device[:] = RAMP
    machine.run("reversed")
    assert machine.device.tolist() == RAMP.reshape(4, 64)[:, ::-1].ravel().tolist()


@pytest.mark.parametrize("probe", ["flat", "numbered"])
def test_work_is_held_back_until_a_wait(machine, probe):
    machine.queue(probe)
    assert not machine.device.any()
    machine.run("nothing")
    assert machine.device.any()


VIOLATIONS = {
    "wrong_kind": "wrong kind 2 for a copy from host to device",
    "flat_overrun": "writes 256 bytes out of bounds, at offset 1 of device buffer",
    "flat_underrun": "reads 8 bytes out of bounds, at offset -1 of pageable buffer",
    "row_overrun": "reads 257 bytes out of bounds",
    "pitch_below_width": "bad pitch 7",
    "pitch_too_large": "bad pitch 2147483648",
    "negative_pitch": "bad pitch",
    "negative_height": "out of bounds",
    "height_above_ysize": "above an end's ysize",
    "slice_overrun": "out of bounds",
    "overlapping_ends": "overlap",
    "empty_grid": "bad grid 0 x",
    "tall_grid": "bad grid 1 x 65536",
    "long_grid": "bad grid 2147483648",
    "large_block": "bad block 1025",
    "above_launch_bound": "bad block 65 x 1 x 1, for at most 64",
    "unknown_kernel": "the kernel does not exist",
    "misaligned_word": "8 bytes misaligned for 8",
    "kernel_overrun": "kernel number, block 3: thread 63 writes 1 bytes out of bounds",
    "kernel_touches_pageable": "wrong side, in pageable",
    "global_race": "thread 1 writes 1 bytes in a race with thread 0",
    "no_barrier_after_write": "race",
    "no_barrier_before_reuse": "race",
    "shared_overrun": "thread 63 writes 1 bytes out of bounds of a shared array",
    "barrier_skipped": "divergent barrier: some threads have returned",
    "two_barriers": "divergent barrier: threads wait at lines",
    "host_touches_device": "host code reads 1 bytes on the wrong side, in device",
    "host_overrun": "host code reads 256 bytes out of bounds",
    "host_misaligned": "host code reads 4 bytes misaligned",
    "read_before_download": "host code reads pinned buffer without waiting",
    "write_before_upload": "host code writes pinned buffer without waiting",
    "stale_stream": "the stream does not exist",
    "stale_event": "the event does not exist",
    "free_of_an_argument": "no live device allocation",
    "kernel_on_other_device": "writes 8 bytes on device 0 from device 1",
    "stream_of_other_device": "the stream is of device 0, and device 1 is current",
    "event_of_other_device": "the event and the stream are of different devices",
    "memset_overrun": "writes 257 bytes out of bounds",
    "memset_of_pageable": "wrong side, in pageable",
    "memset_pitch_below_width": "bad pitch 3",
    "read_before_memset": "host code reads pinned buffer without waiting",
    "too_many_arguments": "32768 bytes of arguments",
    "source_freed_early": "memory that was freed",
}


@pytest.mark.parametrize("probe", VIOLATIONS)
def test_violation_is_reported_and_the_simulator_recovers(machine, probe):
    with pytest.raises(SimulatorError, match=VIOLATIONS[probe]):
        machine.run(probe)
    machine.device[:] = RAMP
    assert machine.run("reversed") == 0
    assert machine.device[0] == 63


def test_calls_kernels_and_allocations_are_counted(machine):
    with control.counting() as counted:
        machine.run("numbered")
        machine.queue("allocate_and_keep")
    calls = {"call cudaLaunchKernel": 1, "call cudaStreamSynchronize": 1, "call cudaMalloc": 1}
    assert counted == {**calls, "kernel number": 1, "blocks": 4, "live allocations": 1}
    with control.counting() as counted:
        machine.queue("release_kept")
    assert counted["live allocations"] == -1


def test_only_the_chosen_call_fails(machine):
    with control.failing("cudaMemcpyAsync", skip=1):
        statuses = [machine.run(probe) for probe in ("numbered", "flat", "flat", "flat")]
    assert statuses == [0, 0, 999, 0]
    with control.failing():
        assert machine.queue("allocate_and_keep") == 2


def test_a_failure_has_the_chosen_code(machine):
    with control.failing("cudaMemcpyAsync", error=227):
        assert machine.run("flat") == 227
    assert control.library().cudaGetLastError() == 227


def test_a_pending_error_outlasts_good_calls(machine):
    with control.pending_error(9):
        assert machine.run("flat") == 0
        assert control.last_error() == control.last_error() == 9
    assert control.last_error() == 0


def test_each_thread_has_its_current_device():
    with control.device(1), ThreadPoolExecutor(1) as other:
        assert (control.current_device(), other.submit(control.current_device).result()) == (1, 0)
    assert control.current_device() == 0


def test_devices_have_attributes(machine):
    assert machine.run("multiprocessors", 1) == 132
    assert machine.run("multiprocessors", 2) == -101 == -control.library().cudaGetLastError()


def test_each_device_has_its_default_stream(machine):
    machine.queue("flat")
    with control.device(1):
        control.library().cudaDeviceSynchronize()
    assert not machine.device.any()
    machine.run("nothing")
    assert machine.device.any()


def test_pointers_tell_their_type_and_device(machine):
    assert machine.run("attributes") == 20_10_00_21
    with control.registered(machine.pinned, (0, 200)), control.registered(machine.pageable, (0, 1)):
        assert machine.run("attributes") == 20_00_10_21


@pytest.mark.parametrize("probe", ["flat", "rows_of_pinned"])
@pytest.mark.parametrize(
    ("pieces", "status"),
    [([(0, 256)], 0), ([(0, 128), (128, 256)], 1), ([(0, 64), (128, 256)], 1), ([(64, 256)], 1)],
)
def test_a_memcpy_must_lie_in_one_registration(machine, probe, pieces, status):
    with control.registered(machine.pinned, *pieces):
        assert machine.run(probe) == status == control.library().cudaGetLastError()
    assert machine.device.any() == (status == 0)


def test_kernels_cross_registrations_but_no_hole(machine):
    with control.registered(machine.pinned, (0, 100), (100, 256)):
        machine.run("numbered_pinned")
    assert machine.pinned.tolist() == (RAMP + 3).tolist()
    with (
        control.registered(machine.pinned, (0, 100), (101, 256)),
        pytest.raises(SimulatorError, match="thread 36 writes 1 bytes on the wrong side"),
    ):
        machine.run("numbered_pinned")


def test_registrations_cannot_overlap(machine):
    with (
        pytest.raises(SimulatorError, match="AlreadyRegistered"),
        control.registered(machine.pageable, (0, 9), (8, 16)),
    ):
        pass


def test_callers_work_waits_on_its_stream():
    src, dst = RAMP.copy(), np.zeros_like(RAMP)
    with control.Stream() as stream:
        stream.copy(dst, src)
        assert not dst.any()
        stream.synchronize()
        assert dst.tolist() == src.tolist()
