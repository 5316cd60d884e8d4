"""Overlap on streams: where it is chosen, and that the simulator's hostile order finds no fault in it."""

import io
import json
from contextlib import nullcontext, suppress
from functools import cache, partial

import numpy as np
import pytest

import copyplan
from copyplan.analysis.tasks import repeats_of, tasks_of
from copyplan.passes import Lower, Pipeline, SelectCopies
from copyplan.passes.lower import lanes
from copyplan.passes.optimize.overlap import OverlapCopies
from copyplan.reports.plans import plan_json, plan_text
from copyplan.runtime.sim import SimulatorError, control
from tests.helpers.captures import capturing
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    only,
    switched,
    transient,
)
from tests.helpers.profiles import slow_device
from tests.helpers.runtime import new_stream, on_device, on_host, pinned

ARRAYS = {
    "x": array(PINNED, "C", "M"),
    "y": array(PINNED, "C", "M"),
    "d": array(DEVICE, "C", "M"),
    "e": array(DEVICE, "C", "M"),
    "heap": array(HEAP, "C", "M"),
    "chunk": transient(DEVICE, "M"),
    "kept": transient(DEVICE, "M"),
}


def added(dst, src):
    return kernel(compute(dst, "a + 1", a=src), i="0:M")


def chunks(*body, trips="0:C"):
    return loop(*body, c=trips)


BODIES = {
    "duplex": [copy("x", "d"), copy("e", "y")],
    "through": [chunks(copy("x[c]", "d[c]"), added("d[c, i]", "d[c, i]"), copy("d[c]", "y[c]"))],
    "there_and_back": [chunks(copy("x[c]", "d[c]"), copy("d[c]", "y[c]"), trips="1:C:2")],
    "reused": [chunks(copy("x[c]", "chunk"), added("chunk[i]", "chunk[i]"), copy("chunk", "y[c]"))],
    "read_later": [
        chunks(copy("x[c]", "kept"), added("e[c, i]", "kept[i]"), copy("e[c]", "y[c]")),
        copy("kept", "d[0]"),
    ],
    "two_buffers": [chunks(copy("x[c]", "d[c % 2]"), added("e[0, i]", "d[c % 2, i]"), copy("e[0]", "y[c]"))],
    "long_ago": [
        chunks(copy("y[c - 20]", "d[c]"), added("d[c, i]", "d[c, i]"), copy("d[c]", "y[c]"), trips="20:C")
    ],
    "columns": [
        loop(
            copy("x[:, j]", "d[:, j]"),
            kernel(compute("d[i, j]", "a + 1", a="d[i, j]"), i="0:C"),
            copy("d[:, j]", "y[:, j]"),
            j="0:M",
        )
    ],
    "host_between": [
        chunks(copy("x[c]", "d[c]"), copy("e[c]", "y[c]"), compute("x[0, 0]", "a", a="y[c, 0]")),
    ],
}


IN_STRIPS = {"through": [(5, 70_000)], "there_and_back": [(9, 70_000)], "columns": [(70_000, 5)]}


def expected(name, x, y, d, e):
    """Runs a body in program order."""
    rows = range(len(x))
    match name:
        case "duplex":
            d[...] = x
            y[...] = e
        case "through" | "columns":
            y[...] = d[...] = x + 1
        case "there_and_back":
            y[1::2] = d[1::2] = x[1::2]
        case "reused":
            y[...] = x + 1
        case "read_later":
            d[0] = x[-1]
            y[...] = e[...] = x + 1
        case "two_buffers":
            for c in rows:
                d[c % 2] = x[c]
                y[c] = e[0] = d[c % 2] + 1
        case "long_ago":
            for c in rows[20:]:
                y[c] = d[c] = y[c - 20] + 1
        case "host_between":
            for c in rows:
                d[c] = x[c]
                y[c] = e[c]
                x[0, 0] = y[c, 0]


def overlaps(*body, c=16, m=1 << 20, **options):
    select = SelectCopies("tuned", {"C": c, "M": m} if c else {}, **options)
    return select.apply(graph(ARRAYS, *body, symbols="C M", assume=["C >= 2", "M >= 1"])).running.overlaps


@pytest.mark.parametrize("name", [name for name in BODIES if name != "columns"])
def test_large_work_overlaps_and_small_work_does_not(name):
    (large,) = overlaps(*BODIES[name], c=48)
    assert large.when is True and large.saved_us > 0
    assert overlaps(*BODIES[name], c=48, m=64) == ()
    assert overlaps(*BODIES[name], c=None)[0].load


@pytest.mark.parametrize("c", [16, None])
@pytest.mark.parametrize(
    "body",
    [
        [copy("x", "d"), added("d[0, i]", "d[0, i]"), copy("d", "y")],
        [chunks(copy("x[c]", "d[0]"), added("d[0, i]", "d[0, i]"), copy("d[0]", "y[c]"))],
        [copy("heap", "d"), copy("e", "y")],
        [copy("x", "d", implementation="MemcpyCUDA1D"), copy("e", "y")],
    ],
    ids=["chain", "one argument as the buffer", "pageable", "forced"],
)
def test_what_stays_on_one_stream(body, c):
    assert overlaps(*body, c=c) == ()


def test_many_tasks_that_hide_little_stay_on_one_stream():
    def found(back):
        body = [copy("x[0]", "d[0]"), added("e[1, i]", "d[0, i]"), back] * 8
        select = SelectCopies("tuned", {"C": 2}, optimize=False)
        return OverlapCopies().apply(select.apply(graph(ARRAYS, *body, symbols="C M"))).running.overlaps

    assert found(copy("d[0]", "x[0]")) == ()
    assert found(copy("d[1]", "y[0]")) != ()


def test_streams_limits_the_lanes():
    found = [[each.lanes for each in overlaps(*BODIES["through"], streams=n)] for n in (1, 2, 3, 8)]
    assert found == [[], [2], [3], [3]]
    assert overlaps(*BODIES["through"], optimize=False) == ()


def test_only_a_transient_that_no_value_outlives_is_rotated():
    def rotated(*body):
        return [
            name for found in overlaps(*body) for each in repeats_of(found.items) for name in each.rotated
        ]

    assert rotated(*BODIES["reused"]) == ["chunk"]
    assert rotated(*BODIES["read_later"]) == []
    assert rotated(added("d[0, i]", "chunk[i]"), *BODIES["reused"]) == []
    carried = chunks(added("e[c, i]", "chunk[i]"), copy("x[c]", "chunk"), copy("e[c]", "y[c]"))
    assert overlaps(carried) and rotated(carried) == []


def test_a_plan_shows_the_lanes_and_counts_the_gain():
    written = graph(ARRAYS, *BODIES["reused"], symbols="C M")
    lanes, one = (SelectCopies("tuned", {"C": 16, "M": 1 << 20}, streams=n).apply(written) for n in (None, 1))
    overlapped, in_turn = (json.loads(plan_json(plan, (), why=True)) for plan in (lanes, one))
    assert [each["lane"] for each in overlapped["copies"] + in_turn["copies"]] == [1, 2, None, None]
    assert 0.5 < overlapped["total"]["predicted_us"] / in_turn["total"]["predicted_us"] < 0.65
    for line in ("Overlap on 3 streams, which saves", "lane 0: over i", "spare buffers for `chunk`"):
        assert line in plan_text(lanes)


def test_the_steps_are_printed():
    text = io.StringIO()
    written = graph(ARRAYS, *BODIES["reused"], symbols="C M")
    Pipeline([SelectCopies("tuned", {"C": 16, "M": 1 << 20}), Lower()], text).apply(written)
    for line in ("fork 3 lanes", "with the next buffer for chunk", "task on lane 2, after", "join lanes"):
        assert line in text.getvalue()


@cache
def forced(names=tuple(BODIES)):
    """Planned for a device so slow that overlap pays at any size."""
    # Host work, which never runs, keeps each body out of its neighbours' overlaps.
    fence = loop(compute("heap[0, 0]", "0"), never="0:Z")
    written = switched(
        ARRAYS, {name: [*BODIES[name], fence] for name in names}, "C M Z", assume=["C >= 2", "M >= 1"]
    )
    return SelectCopies("tuned", profile=slow_device()).apply(written)


class Call:
    def __init__(self, target, name, c=48, m=6, names=BODIES):
        self.name, self.random = name, np.random.default_rng(c)
        zeros = np.zeros((c, m), np.int32)
        self.host = {each: pinned(target, zeros) for each in "xy"}
        self.device = {
            each: on_device(target, self.random.integers(0, 999, (c, m), np.int32)) for each in "de"
        }
        self.others = {"heap": zeros, "Z": 0, **only(names, name)}

    def on(self, program, **stream):
        program(self.host | self.device | self.others, **stream)

    def check(self, run):
        for values in self.host.values():
            values[...] = self.random.integers(0, 999, values.shape)
        wanted = {name: on_host(values).copy() for name, values in (self.host | self.device).items()}
        if self.host["x"] is self.host["y"]:
            wanted["y"] = wanted["x"]
        expected(self.name, **wanted)
        run()
        for name, values in (self.host | self.device).items():
            np.testing.assert_array_equal(on_host(values), wanted[name], name)


@pytest.mark.parametrize("name", BODIES)
def test_every_byte_is_that_of_program_order(name):
    with copyplan.compile(forced(), target="sim") as program:
        # Strips hold 1 MiB, and one of them alone has nothing to overlap with.
        for seed, size in enumerate(IN_STRIPS.get(name, [(48, 6), (48, 3), (48, 9)])):
            call = Call("sim", name, *size)
            with control.stream_order(seed), control.counting() as change:
                call.check(partial(call.on, program))
            assert change["call cudaStreamWaitEvent"] >= 2


@pytest.mark.gpu
def test_every_byte_is_that_of_program_order_on_a_gpu():
    with copyplan.compile(forced()) as program:
        for name in BODIES:
            for size in [(48, 6), *IN_STRIPS.get(name, [(48, 1 << 15)])]:
                call = Call("cuda", name, *size)
                call.check(partial(call.on, program))


@pytest.mark.parametrize(("c", "m", "strips"), [(48, 6, 1), (9, 70_000, 2), (5, 300_000, 2)])
def test_chunks_of_unknown_size_go_in_strips(c, m, strips):
    call = Call("sim", "there_and_back", c, m)
    with copyplan.compile(forced(), target="sim") as program, control.counting() as change:
        call.check(lambda: call.on(program))
    calls = sum(n for name, n in change.items() if name.startswith(("call cudaMemcpy", "call cudaLaunch")))
    assert (calls, "call cudaStreamWaitEvent" in change) == (2 * strips, strips > 1)


@pytest.mark.parametrize(("c", "calls"), [(250, 32), (40, 2)])
def test_many_small_chunks_of_known_size_go_in_strips(c, calls):
    plan = SelectCopies("tuned", {"C": c, "M": 1 << 14}).apply(
        graph(ARRAYS, *BODIES["through"], symbols="C M")
    )
    total = json.loads(plan_json(plan, (), why=False))["total"]
    assert (total["calls"], total["bus_bytes"], bool(plan.running.overlaps)) == (calls, c << 17, calls > 2)


def test_strips_add_up_to_the_loop():
    plan = SelectCopies("tuned").apply(graph(ARRAYS, *BODIES["through"], symbols="C M"))
    assert plan.copies[0].reason.startswith("the trips over `c` that make up 1 MiB go as one copy")
    assert json.loads(plan_json(plan, (), why=False))["total"]["bus_bytes"] == "8*C*M"


def test_a_call_weighs_its_work_by_a_profile_that_is_not_in_its_own_text():
    written = graph(ARRAYS, *BODIES["duplex"], symbols="C M")
    usual, slow = (
        copyplan.emit(SelectCopies("tuned", profile=profile).apply(written)).host.rpartition("// end copy")[2]
        for profile in (None, slow_device())
    )
    assert usual == slow and "fork_lanes" in usual
    with copyplan.compile(written, "tuned", target="sim") as program:
        for m, forks in ((1 << 10, False), (1 << 18, True)):
            call = Call("sim", "duplex", 2, m, names=[])
            del call.others["Z"]
            with control.counting() as change:
                call.check(partial(call.on, program))
            assert ("call cudaStreamWaitEvent" in change) == forks


def test_a_batch_is_never_split_between_stretches():
    arrays = ARRAYS | {"near": array(DEVICE, "C"), "far": array(HEAP, "C"), "f": array(DEVICE, 2, "C", "M")}
    gathers = [copy(f"e[{ids}[0:C]]", f"f[{at}]") for at, ids in enumerate(["near", "far"])]
    plan = SelectCopies("tuned").apply(graph(arrays, copy("x", "d"), *gathers, symbols="C M"))
    assert len(plan.running.batches) == 1 and plan.running.overlaps == ()


def test_arguments_that_share_memory_run_in_order():
    call = Call("sim", "duplex")
    call.host["y"] = call.host["x"]
    with copyplan.compile(forced(), target="sim") as program, control.counting() as change:
        call.check(lambda: call.on(program))
    assert "call cudaStreamCreate" not in change


@pytest.mark.parametrize(("scratch", "buffers"), [(0, 0), (24, 1), (1 << 20, 2)])
def test_spare_buffers_keep_to_the_scratch_budget(scratch, buffers):
    call = Call("sim", "reused")
    with copyplan.compile(forced(), target="sim", device_scratch=scratch) as program:
        program.reserve(M=6)
        with control.counting() as change:
            call.check(lambda: call.on(program))
    assert change["call cudaMalloc"] == buffers


@pytest.mark.parametrize("name", ["duplex", "reused", "two_buffers"])
def test_overlap_is_captured_while_other_calls_go_on(target, name):
    library = "sim" if target == "sim" else "cupy"
    first, second, eager = (new_stream(target) for _ in range(3))
    calls = [Call(target, name, c=8, m=m) for m in (6, 9, 12)]
    with copyplan.compile(forced(), target=target) as program:
        with capturing(library, first, "relaxed") as one, capturing(library, second, "relaxed") as other:
            for _ in range(2):
                calls[0].on(program, stream=first)
                calls[1].on(program, stream=second)
                calls[2].on(program, stream=eager)
        eager.synchronize()
        calls[0].check(lambda: (one.launch(), first.synchronize()))
        calls[1].check(lambda: (other.launch(), second.synchronize()))


@pytest.mark.parametrize("captured", [False, True])
def test_the_caller_sees_one_stream_after_any_failure(captured):
    """The simulator requires the joins after each call, and at the end of a capture."""
    call, stream = Call("sim", "reused", c=3, names=["reused"]), control.Stream()
    for skip in range(300):
        with control.counting() as change, copyplan.compile(forced(("reused",)), target="sim") as program:
            program.reserve(M=6)
            around = control.capture(stream) if captured else nullcontext()
            with around, control.failing(skip=skip), suppress(copyplan.CopyPlanError):
                call.on(program, stream=stream)
            stream.synchronize()
            call.check(lambda: call.on(program))
        assert [name for name in change if name.startswith("live")] == []
        if not any(name.startswith("failed") for name in change):
            break
    assert 30 < skip < 299


def test_a_missed_dependence_is_caught():
    plan = forced.__wrapped__(("through",))
    for task, _ in tasks_of(plan.running.overlaps[0].items):
        task.touches = task.touches if task.lane != 2 else ()
    call = Call("sim", "through", *IN_STRIPS["through"][0], names=["through"])
    with copyplan.compile(plan, target="sim") as program, pytest.raises(SimulatorError, match="unordered"):
        call.on(program)


def test_a_missed_join_is_caught(monkeypatch):
    monkeypatch.setattr(lanes, "Join", lambda: lanes.StartTask(0, ()))
    call = Call("sim", "duplex", names=["duplex"])
    with (
        copyplan.compile(forced(("duplex",)), target="sim") as program,
        pytest.raises(SimulatorError, match="join"),
    ):
        call.on(program)
