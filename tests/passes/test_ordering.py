"""Host work, queued work and threads are ordered as the graph says, and no more than that."""

import threading
from functools import cache

import numpy as np
import pytest

import copyplan
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    REGISTER,
    SHARED,
    array,
    assert_call_is_right,
    compute,
    copy,
    graph,
    kernel,
    loop,
    only,
    switched,
    threads,
    transient,
    trial_of,
)

ARRAYS = {
    "d": array(DEVICE, 4, "N"),
    "e": array(DEVICE, 4, "N"),
    "p": array(PINNED, 4, "N"),
    "q": array(PINNED, 4, "N"),
    "h": array(HEAP, 4, "N"),
    "r": transient(REGISTER, 1),
    "row": transient(PINNED, "N"),
    "other": transient(PINNED, "N"),
    "heap_row": transient(HEAP, "N"),
}
HAZARDS = {
    "read_download": [copy("d", "p"), compute("h[0, 0]", "x + 1", x="p[3, N-1]")],
    "read_pageable_download": [copy("d[1]", "heap_row"), copy("heap_row", "h[2]")],
    "host_copy_of_download": [copy("d", "p"), copy("p[:, ::-1]", "h")],
    "host_map_of_download": [
        copy("d", "p"),
        loop(compute("h[1, j]", "2 * x", x="p[2, j]"), j="0:N", schedule="CPU_Multicore"),
    ],
    "overwrite_source": [copy("p", "d"), compute("p[3, N-1]", "7")],
    "overwrite_source_by_copy": [copy("p", "d"), copy("h", "p")],
    "overwrite_download": [copy("d", "p"), compute("p[0, 0]", "7")],
    "upload_of_download": [copy("d[:, ::2]", "p[:, ::2]"), copy("p[::-1, :]", "e")],
    "download_over_upload": [copy("p[:, ::2]", "e[:, ::2]"), copy("d[::-1, :]", "p")],
    "two_downloads": [copy("d", "h"), copy("e[:, ::2]", "h[:, ::2]"), copy("d[0]", "h[3]")],
    "register_ends_with_the_call": [compute("r[0]", "x + 1", x="h[0, 0]"), copy("r[0]", "d[0, 0]")],
    "register_in_a_loop": [loop(compute("r[0]", "x + 1", x="h[i, 0]"), copy("r[0]", "d[i, 0]"), i="0:4")],
    "register_in_a_parallel_loop": [
        loop(
            compute("r[0]", "x + 1", x="h[i, 0]"), copy("r[0]", "d[i, 0]"), i="0:4", schedule="CPU_Multicore"
        )
    ],
    "buffer_refilled": [loop(copy("h[i]", "row"), copy("row", "d[i]"), i="0:4")],
    "buffer_drained_next_time": [
        copy("d[0]", "row"),
        loop(copy("row", "h[i]"), copy("e[i]", "row"), i="0:4"),
    ],
    "carried_through_the_device": [
        loop(
            compute("p[i+1, 0]", "x + 1", x="p[i, 1]"),
            copy("p[i+1, 0]", "d[i, 0]"),
            copy("d[i, 0]", "p[i+1, 1]"),
            i="0:3",
        )
    ],
    "kernel_writes_pinned": [
        kernel(compute("p[0, 0]", "x + 1", x="d[0, 0]"), i="0:1"),
        compute("h[0, 0]", "x", x="p[0, 0]"),
    ],
    "kernel_reads_pinned": [kernel(compute("d[i, 0]", "x", x="p[i, 0]"), i="0:4"), copy("h", "p")],
    "value_passed_after_download": [
        copy("d[0, 0]", "r[0]"),
        kernel(compute("e[i, 0]", "x", x="r[0]"), i="0:4"),
    ],
    "value_passed_each_iteration": [
        loop(copy("h[k, 0]", "r[0]"), kernel(copy("r[0]", "e[k, j]"), j="0:N"), k="0:4"),
    ],
    "scratch_reused": [
        copy("h[:, ::2]", "d[:, ::2]"),
        copy("p[:, ::2]", "e[:, ::2]"),
        copy("d[:, ::2]", "q[:, ::2]"),
    ],
}
# The number of waits that each needs.
INDEPENDENT = {
    "only_queued_work": (0, [copy("p", "d"), copy("d", "e"), copy("e", "q"), copy("q[0]", "d[1]")]),
    "host_work_on_transients": (0, [copy("d", "p"), compute("r[0]", "1"), compute("row[0]", "x", x="r[0]")]),
    "another_buffer": (0, [copy("d[0]", "row"), compute("other[0]", "1"), copy("other[0]", "e[0, 0]")]),
    "source_only_read": (0, [compute("row[0]", "1"), copy("row[0]", "d[0, 0]"), copy("row[0]", "other[0]")]),
    "one_wait_for_many_reads": (
        1,
        [copy("d", "p"), loop(compute("h[0, j]", "x", x="p[0, j]"), j="0:N"), copy("p", "q")],
    ),
    "one_wait_for_the_caller": (1, [copy("h", "p"), copy("p", "d"), copy("h", "q")]),
}
SCENARIOS = HAZARDS | {name: body for name, (_, body) in INDEPENDENT.items()}
SELECTIONS = {
    "rules": copyplan.SelectCopies(),
    "staged": copyplan.SelectCopies("tuned", force="StagedMemcpy"),
    "zero_copy": copyplan.SelectCopies("tuned", force="ZeroCopyKernel"),
}


@cache
def plan_of(selection):
    return SELECTIONS[selection].apply(switched(ARRAYS, SCENARIOS, "N"))


def values_of(scenario, length=600):
    return {"N": length, **only(SCENARIOS, scenario)}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_dependent_work_is_ordered(selection, target):
    with copyplan.compile(
        plan_of(selection), target=target, pinned_scratch=4096, device_scratch=4096
    ) as program:
        for scenario in SCENARIOS:
            assert_call_is_right(program, values_of(scenario), target)


@pytest.mark.parametrize("selection", SELECTIONS)
def test_work_that_the_caller_queued_comes_first(selection):
    with copyplan.compile(plan_of(selection), target="sim") as program, control.Stream() as stream:
        for scenario in SCENARIOS:
            trial = trial_of(program, values_of(scenario))
            for name in "pqhde":
                late = trial.arguments[name].copy()
                trial.arguments[name][...] = 0
                stream.copy(trial.arguments[name], late)
            program(trial.arguments, stream=stream)
            stream.synchronize()
            assert trial.differences() == [], scenario


@pytest.mark.parametrize("selection", SELECTIONS)
def test_calls_on_two_streams_share_transients_and_scratch_safely(selection):
    """The later call's stream runs first, so it would overwrite what the earlier one still needs."""
    with (
        copyplan.compile(plan_of(selection), target="sim") as program,
        control.Stream() as a,
        control.Stream() as b,
    ):
        for scenario in SCENARIOS:
            # The second call needs larger transients, and the third the same.
            calls = [(a, 40), (b, 600), (a, 600), (a, 600)]
            trials = [
                trial_of(program, values_of(scenario, n), seed=seed) for seed, (_, n) in enumerate(calls)
            ]
            for trial, (stream, _) in zip(trials, calls, strict=True):
                program(trial.arguments, stream=stream)
            b.synchronize()
            a.synchronize()
            assert [trial.differences() for trial in trials] == [[]] * 4, scenario


@pytest.mark.parametrize("scenario", INDEPENDENT)
def test_no_needless_wait(scenario):
    with copyplan.compile(plan_of("rules"), target="sim") as program, control.Stream() as stream:
        trial = trial_of(program, values_of(scenario))
        with control.counting() as counted:
            program(trial.arguments, stream=stream)
        assert (
            counted["call cudaStreamSynchronize"] + counted["call cudaEventSynchronize"]
            == INDEPENDENT[scenario][0]
        )
        stream.synchronize()
        assert trial.differences() == []


def test_closing_waits_for_work_that_uses_the_programs_memory():
    with control.Stream() as stream:
        with copyplan.compile(plan_of("staged"), target="sim") as program:
            trial = trial_of(program, values_of("register_ends_with_the_call") | {"run_scratch_reused": 1})
            program(trial.arguments, stream=stream)
        stream.synchronize()
    assert trial.differences() == []


@pytest.mark.parametrize("selection", ["staged", "zero_copy"])
def test_one_buffer_passed_for_two_arguments_is_ordered(selection):
    with copyplan.compile(plan_of(selection), target="sim") as program:
        arguments = trial_of(program, values_of("read_download")).arguments
        program(arguments | {"h": arguments["p"]})
    expected = arguments["d"].copy()
    expected[0, 0] = expected[3, -1] + 1
    np.testing.assert_array_equal(arguments["p"], expected)


def test_two_programs_run_on_two_threads():
    differences = []

    def work(seed):
        with copyplan.compile(plan, target="sim", threads=2) as program, control.Stream() as stream:
            for scenario in HAZARDS:
                trial = trial_of(program, values_of(scenario), seed=seed)
                program(trial.arguments, stream=stream)
                stream.synchronize()
                differences.append(trial.differences())

    plan = plan_of("staged")
    copyplan.compile(plan, target="sim")
    workers = [threading.Thread(target=work, args=[seed]) for seed in (1, 2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert differences == [[]] * (2 * len(HAZARDS))


BLOCK_ARRAYS = {
    "a": array(DEVICE, 3, 4, 40),
    "b": array(DEVICE, 3, 4, 40),
    "long_a": array(DEVICE, 3, 1500),
    "long_b": array(DEVICE, 3, 1500),
    "tile": transient(SHARED, 40),
    "spare": transient(SHARED, 40),
    "long_tile": transient(SHARED, 1500),
    "own": transient(REGISTER, 2),
}
BLOCK_BODIES = {
    "tile_reused": [loop(copy("a[i, k]", "tile"), copy("tile[::-1]", "b[i, k]"), k="0:4")],
    "tile_carried": [
        copy("a[i, 0]", "tile"),
        loop(
            copy("tile[::-1]", "spare"),
            threads(compute("tile[t]", "x + 1", x="spare[(t+1) % 40]"), t="0:40"),
            k="0:3",
        ),
        copy("tile", "b[i, 0]"),
    ],
    "global_between_threads": [
        threads(copy("a[i, 0, t]", "b[i, 0, t]"), t="0:40"),
        threads(copy("b[i, 0, 39-t]", "b[i, 1, t]"), t="0:40"),
    ],
    "written_once": [
        threads(copy("a[i, 0, t]", "b[i, 0, t]"), t="0:40"),
        loop(compute("b[i, 0, 5]", "x + z", x="b[i, 0, 5]", z="b[i, 0, 39]"), k="0:3"),
        threads(compute("b[i, 1, t]", "x", x="b[i, 0, 5]"), t="0:40"),
    ],
    "register_for_every_thread": [
        copy("a[i, 0]", "tile"),
        copy("tile[3:5]", "own"),
        threads(compute("tile[t]", "x + z", x="own[1]", z="a[i, 1, t]"), t="0:40"),
        copy("own", "tile[7:9]"),
        copy("tile", "b[i, 0]"),
    ],
    "tile_shifted_within_itself": [
        copy("a[i, 0]", "tile"),
        copy("tile[0:20]", "tile[39:19:-1]"),
        copy("tile", "b[i, 2]"),
    ],
    "loop_length_differs_by_block": [loop(copy("a[i, k]", "tile"), copy("tile[::-1]", "b[i, k]"), k="0:i+1")],
    "threads_differ_by_block": [
        copy("a[i, 0]", "tile"),
        threads(loop(copy("tile[39-k]", "b[i, t, k]"), k="0:10*t"), t="0:i+2"),
    ],
    "more_iterations_than_threads": [
        threads(copy("long_a[i, t]", "long_tile[1499-t]"), t="0:1500"),
        copy("long_tile", "long_b[i]"),
    ],
}


def test_threads_of_a_block_are_ordered(target):
    scenarios = {name: [kernel(*body, i="0:3")] for name, body in BLOCK_BODIES.items()}
    with copyplan.compile(switched(BLOCK_ARRAYS, scenarios), target=target) as program:
        for scenario in scenarios:
            assert_call_is_right(program, only(scenarios, scenario), target)


def test_pinned_argument_that_is_not_pinned():
    arrays = {"p": array(PINNED, 9, 40), "d": array(DEVICE, 9, 20)}
    body = (
        copy("p[:, ::2]", "d", implementation="ZeroCopyKernel"),
        kernel(copy("p[0, 0]", "d[0, 0]"), i="0:K"),
    )
    with copyplan.compile(graph(arrays, *body, symbols="K"), target="sim") as program:
        program.backend.unpinned.add("p")
        with control.counting() as counted:
            assert_call_is_right(program, {"K": 0})
        assert counted["call cudaLaunchKernel"] == 0
        assert control.library().cudaGetLastError() == 0

        trial = trial_of(program, {"K": 1})
        before = trial.arguments["d"].copy()
        with pytest.raises(copyplan.CopyPlanError, match="wrong-side-access"):
            program(trial.arguments)
        np.testing.assert_array_equal(trial.arguments["d"], before)
