"""Calls on a capturing stream: in the simulator, and with CuPy and PyTorch on a GPU."""

import gc
import threading
import weakref
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import copyplan
from copyplan.implementations import Implementation, Match, statement
from copyplan.passes import SelectCopies
from copyplan.runtime import arguments
from copyplan.runtime.sim import control
from tests.helpers.captures import MODES, capturing, follow
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, compute, copy, graph, kernel, loop, transient
from tests.helpers.runtime import new_stream, on_device, on_host, pinned, refusal

HOST_WORK = {
    "tasklet": compute("y[0, 0]", "a", a="x[0, 0]"),
    "host_copy": copy("x[0]", "y[0]"),
    "pageable": copy("heap", "d[0:4, 3]", implementation="StagedMemcpy"),
    "by_value": kernel(compute("d[0, 2]", "a", a="heap[0]"), j="0:1"),
    "no_ends": {"tasklet": "nothing", "inputs": {}, "outputs": {}, "code": ";"},
}
OFF = dict.fromkeys(HOST_WORK, 0)


def transposes():
    """`y = 2 * x` by way of transients, scratch and a kernel, then each kind of host work if asked for."""
    arrays = {
        "x": array(PINNED, "N", "N"),
        "y": array(PINNED, "N", "N"),
        "d": array(DEVICE, "N", "N"),
        "heap": array(HEAP, 4),
        "t": transient(DEVICE, "N", "N", strides=[1, "N"]),
    }
    return graph(
        arrays,
        copy("x", "t", implementation="StagedMemcpy"),
        kernel(compute("t[i, j]", "2 * a", a="t[i, j]"), i="0:N", j="0:N"),
        copy("t", "y"),
        copy("x[:, 0:2]", "d[:, 0:2]", implementation="StagedMemcpy"),
        *(loop(node, **{f"once_{name}": f"0:{name}"}) for name, node in HOST_WORK.items()),
        symbols=" ".join(["N", *HOST_WORK]),
        assume=["N >= 4"],
    )


@cache
def _plan():
    return SelectCopies("tuned").apply(transposes())


def compiled(target):
    return copyplan.compile(_plan(), target=target)


class Case:
    def __init__(self, target, n):
        self.n, zeros = n, np.zeros((n, n), np.int32)
        self.x, self.y, self.d = pinned(target, zeros), pinned(target, zeros), on_device(target, zeros)
        self.arguments = {"x": self.x, "y": self.y, "d": self.d, "heap": np.zeros(4, np.int32), **OFF}
        self.random = np.random.default_rng(n)
        if target == "cuda":
            pytest.importorskip("cupy").cuda.get_current_stream().synchronize()

    def check(self, run, stream):
        self.x[...] = self.random.integers(0, 1 << 20, self.x.shape)
        run()
        stream.synchronize()
        np.testing.assert_array_equal(self.y, 2 * self.x)
        np.testing.assert_array_equal(on_host(self.d)[:, :2], self.x[:, :2])


@pytest.fixture(params=["sim", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "torch"))])
def library(request):
    return request.param


@pytest.fixture
def target(library):
    return "sim" if library == "sim" else "cuda"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("before", ["warm_up", "reserve", "smaller_call", "nothing"])
def test_replays_move_the_data_of_the_moment(library, target, mode, before):
    stream, case, larger = new_stream(target), Case(target, 24), Case(target, 64)
    with compiled(target) as program:
        if before == "reserve":
            program.reserve(N=case.n)
        elif before != "nothing":
            first = case if before == "warm_up" else Case(target, 8)
            program(first.arguments, stream=stream)
            stream.synchronize()
        with capturing(library, stream, mode) as recorded:
            program(case.arguments, stream=stream)
        case.check(recorded.launch, stream)
        larger.check(lambda: program(larger.arguments, stream=stream), stream)
        case.check(recorded.launch, stream)
        case.check(lambda: program(case.arguments), stream)


@pytest.mark.parametrize("mode", MODES)
def test_host_work_is_refused_and_breaks_nothing(library, target, mode):
    stream, case, spoiled = new_stream(target), Case(target, 16), Case(target, 32)
    spoiled.x[...] = 1
    with compiled(target) as program:
        with capturing(library, stream, mode) as recorded:
            for name in HOST_WORK:
                assert refusal(program, spoiled.arguments | {name: 1}, stream=stream).code == "not-capturable"
            assert refusal(program.wait, stream).code == "not-capturable"
            program(case.arguments, stream=stream)
        case.check(recorded.launch, stream)
        assert not spoiled.y.any() and not on_host(spoiled.d).any()
        case.check(lambda: program(case.arguments | {"pageable": 1}, stream=stream), stream)


def test_memory_that_is_not_pinned_after_all_is_not_staged(library, target):
    stream, case = new_stream(target), Case(target, 16)
    with compiled(target) as program:
        unpinned = case.arguments | {"x": np.zeros((16, 16), np.int32)}
        with capturing(library, stream, "global") as recorded:
            program(case.arguments, stream=stream)
            if target == "sim":
                program.backend.unpinned.add("x")
            assert refusal(program, unpinned, stream=stream).code == "not-capturable"
        case.check(recorded.launch, stream)


def test_calls_on_two_branches_of_a_capture_take_turns(library, target):
    stream, side, cases = new_stream(target), new_stream(target), [Case(target, 16) for _ in range(3)]
    with compiled(target) as program:
        with capturing(library, stream, "global") as recorded:
            follow(side, stream)
            for case, branch in zip(cases, (stream, side, stream), strict=True):
                program(case.arguments, stream=branch)
            follow(stream, side)
        for case in cases:
            case.check(recorded.launch, stream)


def test_a_program_that_is_captured_again_and_again_holds_few_events():
    arrays = {"a": array(DEVICE, 4), "b": array(DEVICE, 4), "t": transient(DEVICE, 4)}
    stream, a, b = control.Stream(), *np.zeros((2, 4), np.int32)
    with copyplan.compile(graph(arrays, copy("a", "t"), copy("t", "b")), target="sim") as program:
        with control.counting() as change:
            for _ in range(300):
                with control.capture(stream) as recorded:
                    program(a=a, b=b, stream=stream)
        a += 1
        recorded.launch()
        stream.synchronize()
    assert change["live events"] == 256 and b.all()


@pytest.mark.parametrize("bound", [(), ("s",), ("s", "d")])
def test_a_recorded_scalar_lasts_until_close(library, target, bound, monkeypatch):
    """Its bytes are those of a copy, which the caller cannot keep."""
    copies, view_of = [], arguments.view_of

    def watched(value, stream):
        view = view_of(value, stream)
        copies.extend([weakref.ref(view.owner)] * isinstance(value, np.generic))
        return view

    def call(value):
        given = {"s": np.int32(value), "d": d}
        program.bind({name: given.pop(name) for name in bound})(given, stream=stream)

    monkeypatch.setattr(arguments, "view_of", watched)
    stream, d = new_stream(target), on_device(target, np.zeros(1, np.int32))
    written = graph({"s": array(HEAP), "d": array(DEVICE, 1)}, copy("s", "d[0]"))
    with copyplan.compile(written, target=target) as program:
        call(1)
        with capturing(library, stream, "global") as recorded:
            call(7)
        call(2)
        recorded.launch()
        stream.synchronize()
        if library == "sim":
            recorded.close()
        assert on_host(d) == [7] and [each() is not None for each in copies[:2]] == [False, True]
    assert copies[1]() is None


@pytest.mark.parametrize("n", [4, 600])
def test_plain_calls_on_pageable_memory_are_recorded(library, target, n):
    arrays = {"x": array(HEAP, "N", "N"), "y": array(HEAP, "N", "N"), "relay": transient(HEAP, "N", "N")}
    arrays |= {name: transient(DEVICE, "N", "N") for name in "tu"}
    there_and_back = copy("x", "t"), copy("t", "relay"), copy("relay", "u")
    written = graph(arrays, *there_and_back, copy("u[:, 0:2]", "y[:, 1:3]"), symbols="N")
    stream, x, y = new_stream(target), *np.zeros((2, n, n), np.int32)
    with copyplan.compile(written, target=target) as program:
        with capturing(library, stream, "global") as recorded:
            program(x=x, y=y, stream=stream)
        for seed in range(2):
            x[...] = np.random.default_rng(seed).integers(0, 999, x.shape)
            recorded.launch()
            stream.synchronize()
            np.testing.assert_array_equal(y[:, 1:3], x[:, 0:2])


@pytest.mark.parametrize("mode", MODES)
def test_other_work_leaves_a_capture_whole(library, target, mode):
    """Programs are loaded, called, closed and collected meanwhile, the recorded one among them."""
    stream, other, case, eager = new_stream(target), new_stream(target), Case(target, 16), Case(target, 32)
    program, closed, dropped = (compiled(target) for _ in range(3))
    eager.x[...] = 3

    def meanwhile(each):
        each(eager.arguments, stream=other)
        each.wait(other)

    with capturing(library, stream, mode) as recorded:
        program(case.arguments, stream=stream)
        meanwhile(program), meanwhile(closed)
        thread = threading.Thread(target=meanwhile, args=[dropped])
        thread.start(), thread.join()
        closed.close()
        del program, dropped
        gc.collect()
    assert (eager.y == 6).all()
    case.check(recorded.launch, stream)


@pytest.mark.gpu
def test_a_call_without_a_stream_is_recorded_on_the_current_one():
    torch = pytest.importorskip("torch")
    arrays = {"a": array(DEVICE, 64), "b": array(DEVICE, 64), "t": transient(DEVICE, 64)}
    a, b = (torch.zeros(64, dtype=torch.int32, device="cuda") for _ in range(2))
    with copyplan.compile(graph(arrays, copy("a", "t"), copy("t", "b"))) as program:
        with torch.cuda.graph(recorded := torch.cuda.CUDAGraph()):
            program(a=a, b=b)
        a += 7
        recorded.replay()
        assert (b == 7).all()


def test_close_frees_what_graphs_kept():
    stream, case = control.Stream(), Case("sim", 16)
    with control.counting() as change, compiled("sim") as program:
        with control.capture(stream) as recorded:
            program(case.arguments, stream=stream)
        program(Case("sim", 32).arguments)
        recorded.close()
    assert [name for name in change if name.startswith("live")] == []


def test_a_failure_at_any_call_leaves_the_program_usable():
    stream, case = control.Stream(), Case("sim", 8)
    for skip in range(200):
        with compiled("sim") as program:
            program.reserve(N=4)
            with control.capture(stream) as recorded:
                with (
                    control.counting() as change,
                    control.failing(skip=skip),
                    suppress(copyplan.CopyPlanError),
                ):
                    program(case.arguments, stream=stream)
                program(case.arguments, stream=stream)
            case.check(recorded.launch, stream)
        if not any(name.startswith("failed") for name in change):
            break
    assert 10 < skip < 199


def test_reserve_allocates_ahead_and_keeps_values():
    arrays = {"x": array(DEVICE, "N"), "y": array(DEVICE, "N"), "t": transient(DEVICE, "N")}
    x, y = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    with copyplan.compile(
        graph(arrays, copy("t", "y"), copy("x", "t"), symbols="N"), target="sim"
    ) as program:
        program(x=x, y=y)
        program.reserve(N=100)
        with control.counting() as change:
            program(x=x, y=y)
            np.testing.assert_array_equal(y, x)
            program(x=np.zeros(100, np.int32), y=np.zeros(100, np.int32))
        assert "call cudaMalloc" not in change
        for wrong in ({}, {"N": -1}, {"N": 1, "M": 1}, {"N": 1.5}, {0: 1}, 8):
            assert refusal(program.reserve, wrong).code == "invalid-argument"
        assert refusal(program.reserve, N=2**62).code == "invalid-graph"


def test_capturable_names_each_node_that_cannot_be_recorded(policy):
    found = SelectCopies(policy, capturable=True).analyze(transposes()).diagnostics
    errors = [(each.code, each.pointer) for each in found if each.severity == "error"]
    places = ["/body/4/body/0", "/body/5/body/0", "/body/6/body/0", "/body/7/body/0/body/0", "/body/8/body/0"]
    assert errors == [("not-capturable", place) for place in places]


def test_capturable_selects_no_way_that_works_on_the_host():
    arrays = {"h": array(PINNED, 1 << 20, 64), "d": array(DEVICE, 1 << 20, 2)}
    gather, forced = (
        graph(arrays, copy("h[:, 0:2]", "d", **k)) for k in ({}, {"implementation": "StagedMemcpy"})
    )
    own = Implementation("Own", lambda *_: Match("any"), lambda *_: statement(";"))

    def chosen(**options):
        return SelectCopies("tuned", zero_copy=False, **options).apply(gather).copies[0].implementation

    assert (chosen(), chosen(implementations=[own])) == ("StagedMemcpy", "Own")
    assert chosen(capturable=True) == chosen(capturable=True, implementations=[own]) == "MemcpyCUDA2D"
    assert refusal(SelectCopies(capturable=True).apply, forced).code == "not-capturable"
