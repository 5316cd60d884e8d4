"""A transient of kernels gets memory that gives program order's bytes, or an error."""

import numpy as np
import pytest

import copyplan
from copyplan.analysis.placement import place_arrays
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    threads,
    transient,
)
from tests.helpers.paths import ROOT

GONE, CROSSES, IN_TURN = "does not outlast a kernel", "another thread", "one after the other"
TILE = "i:min(i+3,N)"


def put(at):
    return compute(f"t[{at}]", "1")


def get(at):
    return compute("a[0]", "x", x=f"t[{at}]")


def bump(at):
    return compute(f"t[{at}]", "x + 1", x=f"t[{at}]")


def each(*body):
    return kernel(*body, i="0:N")


def team(*body, j="0:8"):
    return threads(*body, j=j)


def case(name, default, register, *body):
    return pytest.param(body, {"Default": default, "Register": register}, id=name)


# fmt: off
CASES = [
    case("scratch", "private", "private", each(put(0), get(0))),
    case("scratch of two kernels", "private", "private", each(put(0), get(0)), each(put(0), get(0))),
    case("never written", "private", "private", each(get(0))),
    case("accumulator", "private", "private", each(loop(bump(0), k="0:M"), get(0))),
    case("accumulator of each thread", "private", "private", kernel(team(loop(bump(0), k="0:M")), i="0:1")),
    case("tail of a tile", "private", "private",
         kernel(copy(f"a[{TILE}]", "t[0:min(3,N-i)]"), copy("t[0:3]", "a[i:i+3]"), i="0:N:3")),
    case("scratch beyond proof", "private", "private", each(loop(put("k*k%7"), k="0:7"), get(4))),
    case("ring", "private", "private", each(loop(put("(3*k+i)%7"), k="0:7"), get(4))),
    case("sliding scratch", "private", "private", each(put("i"), put("i+1"), get("i"), get("i+1"))),
    case("sliding scratch, unrolled", "private", "private", each(loop(put("i+k*k"), k="0:3"), get("i+4"))),
    case("sliding scratch with a hole", IN_TURN, "private", each(loop(put("i+k*k"), k="0:3"), get("i+3"))),
    case("sliding scratch beyond proof", IN_TURN, "private", each(loop(put("i+k*k"), k="0:M"), get("i+4"))),
    case("diagonal scratch beyond proof", IN_TURN, "private",
         kernel(loop(bump("i+j"), k="0:M"), i="0:4", j="0:4")),
    case("own elements and another's", IN_TURN, "private", each(put("i"), get(0))),
    case("tiles between kernels", "global", "global",
         kernel(copy(f"a[{TILE}]", f"t[{TILE}]"), i="0:N:3"), each(bump("i"))),
    case("tiles in place", "global", "global",
         kernel(loop(bump("k"), k=TILE), copy(f"t[{TILE}]", f"a[{TILE}]"), i="0:N:3")),
    case("flattened", "global", "global", kernel(bump("i*M+j"), get("i*M+j"), i="0:N", j="0:M")),
    case("interleaved", "global", "global", each(loop(bump("k*N+i"), k="0:M"))),
    case("strided", "global", "global", kernel(get("i"), copy("a[0:8]", "t[i:32:4]"), get("i"), i="0:4")),
    case("neighbours", "global", "global", each(bump("2*i"), bump("2*i+1"), get("2*i"))),
    case("permuted", "global", "global", each(put("(i+3)%N")), each(get("i"))),
    case("between launches", "global", "global", loop(each(bump("i")), k="0:M")),
    case("between calls", "global", "global", each(get("i"), put("i"))),
    case("one iteration between calls", "global", "global", kernel(get(0), put(0), i="0:1")),
    case("scratch that is read first", IN_TURN, "private", each(get(0), put(0))),
    case("scratch between launches", IN_TURN, IN_TURN, loop(each(get(0), put(0)), k="0:M")),
    case("scratch between kernels", IN_TURN, IN_TURN, each(put(0)), each(loop(bump(0), k="0:M"))),
    case("scratch that is handed on", IN_TURN, GONE, each(put(0)), each(get(0))),
    case("halves that take turns", IN_TURN, IN_TURN,
         loop(each(put("i+k%2*L"), get("i+(k+1)%2*L")), k="0:M")),
    case("scratch of threads between kernels", IN_TURN, IN_TURN,
         each(put(0)), each(team(get(0), put(0), get(0)))),
    case("values of threads between kernels", "starts undefined", "starts undefined",
         each(put(0)), each(team(bump(0)), team(get(0)))),
    case("values of threads that are handed on", GONE, GONE,
         each(team(put(0)), team(get(0))), each(get(1), get(0))),
    case("half from another kernel", IN_TURN, IN_TURN,
         each(put(0), get(0)), each(put(1), copy("t[0:2]", "a[2*i:2*i+2]"))),
    case("scratch, then kept", IN_TURN, GONE, each(put(0), get(0)), each(put("i")), each(get("i"))),
    case("written in an empty loop", "private", "private", loop(each(put(0)), k="0:0"), each(get(0))),
    case("threads to block", "shared", CROSSES, each(team(put("j")), copy("t[0:8]", "a[0:8]"))),
    case("threads to other threads", "shared", CROSSES, each(team(put("j")), team(get("7-j")))),
    case("threads to shifted threads", "shared", CROSSES, each(team(put("j")), team(get("j"), j="1:8"))),
    case("one thread to all", "shared", CROSSES, each(team(put(0), j="0:1"), team(get(0)))),
    case("threads to the next trip", "shared", CROSSES,
         each(copy("a[0:8]", "t[0:8]"), loop(get(3), team(put("j")), k="0:M"))),
    case("threads that move with the trips", "shared", CROSSES,
         each(loop(team(get("j"), j="k:k+8"), team(put("j"), j="k:k+8"), k="0:M"))),
    case("threads that move, within a trip", "private", "private",
         each(loop(team(put("j"), j="k:k+8"), team(get("j"), j="k:k+8"), k="0:M"))),
    case("all threads to block", CROSSES, CROSSES, each(put(0), team(bump(0)), get(0))),
    case("threads to themselves", "private", "private", each(team(put("j")), team(get("j"), j="0:4"))),
    case("rows of threads to themselves", "private", "private",
         each(team(copy("a[0:2]", "t[2*j:2*j+2]")), threads(get("2*n+1"), n="0:8"))),
    case("windows of threads to themselves", "private", "private",
         each(team(put("j"), put("j+1")), team(get("j")))),
    case("scratch of threads to block", IN_TURN, CROSSES, each(team(put(0)), get(0))),
    case("a value of each thread", "private", "private", each(team(put(0)), team(get(0)))),
    case("block to threads", "private", "private", each(copy("a[0:8]", "t[0:8]"), team(get("7-j")))),
    case("scratch of threads, then of the block", "private", "private",
         each(loop(team(put(0), get(0)), put(0), get(0), k="0:M"))),
]
# fmt: on


def outcome(storage, body, size=64):
    arrays = {"a": array(DEVICE, "L"), "t": transient(storage, size)}
    plan = copyplan.SelectCopies().analyze(graph(arrays, *body, symbols="L M N"))
    errors = [found.message for found in plan.diagnostics if found.severity == "error"]
    doubts = [found.message for found in plan.diagnostics if found.code == "unclear-storage"]
    return [*errors, *doubts, f"<{plan.memory['t']}>"][0]


@pytest.mark.parametrize(("body", "expected"), CASES)
def test_memory_follows_the_values(body, expected):
    for storage, wanted in expected.items():
        assert (wanted if " " in wanted else f"<{wanted}>") in outcome(storage, body), storage


def test_what_a_block_cannot_hold_is_global_if_it_is_dealt_out():
    dealt = [each(team(put("8*i+j")), get("8*i"))]
    assert outcome("Default", dealt, size=12 * 1024) == "<shared>"
    assert outcome("Default", dealt, size=12 * 1024 + 1) == "<global>"
    assert "above the limit" in outcome("Default", [each(team(put("j")), get(0))], size=12 * 1024 + 1)


def test_shared_memory_does_not_outlast_a_launch():
    assert IN_TURN in outcome("GPU_Shared", [loop(each(get(0), put(0)), k="0:M")])
    assert IN_TURN in outcome("GPU_Shared", [each(put(0)), each(put(1), get(0))])
    assert GONE in outcome("GPU_Shared", [each(put(0)), each(get(0), put(1))])


def test_a_symbolic_shape_is_global_unless_it_is_scratch():
    assert IN_TURN in outcome("Default", [each(put("i"), put("i+M"), get("i"))], size="L")
    assert "symbolic size" in outcome("Default", [each(put(0), get(0))], size="L")


@pytest.mark.parametrize("storage", ["Register", "GPU_Shared"])
def test_chosen_scratch_that_is_read_first_is_a_warning(storage):
    built = graph({"a": array(DEVICE, 1), "t": transient(storage, 1)}, each(bump(0)), symbols="N")
    assert [found.code for found in copyplan.SelectCopies().apply(built).diagnostics] == [
        "uninitialized-read"
    ]


def test_bound_symbols_serve_the_proofs():
    body = [each(put(0)), each(get(0))]
    built = graph({"a": array(DEVICE, 1), "t": transient("Default", 1)}, *body, symbols="N")
    assert place_arrays(built).in_turn and not place_arrays(built, {"N": 1}).in_turn


def on(target, values):
    if target == "sim":
        return values
    import cupy

    return cupy.asarray(values)


@pytest.mark.parametrize(("name", "added"), [("kernels", 100), ("threads", 0)])
def test_values_arrive(target, name, added):
    program = copyplan.compile(
        copyplan.load(ROOT / f"tests/data/transient-between-{name}.json"), target=target
    )
    a, b = on(target, np.arange(1, 9, dtype=np.int32)), on(target, np.zeros(8, np.int32))
    program(a=a, b=b)
    assert b.tolist() == [value + added for value in range(1, 9)]


@pytest.mark.parametrize("storage", ["Default", "Register", "GPU_Shared"])
def test_maps_that_run_in_turn_give_program_order(target, policy, storage):
    first = kernel(compute("t[0]", "i"), compute("t[1]", "100"), i="0:N")
    add = compute("t[0]", "x + j", x="t[0]")
    second = each(compute("t[2]", "0"), team(add, copy("t[0]", "a[i, j]"), j="0:3"))
    arrays = {"a": array(DEVICE, "N", 3), "t": transient(storage, 3)}
    program = copyplan.compile(graph(arrays, first, second, symbols="N"), policy, target)
    assert {found.code for found in program.plan.diagnostics} == {"unclear-storage"}
    a = on(target, np.zeros((3, 3), np.int32))
    program(a=a)
    assert a.tolist() == [[2, 3, 5], [5, 6, 8], [8, 9, 11]]


def test_a_kernel_takes_more_than_4096_bytes_of_parameters(target):
    names = [f"a{n}" for n in range(514)]
    arrays = {name: array(DEVICE, 1) for name in names} | {"sum": array(DEVICE, 1)}
    total = compute("sum[i]", " + ".join(names), **{name: f"{name}[i]" for name in names})
    program = copyplan.compile(graph(arrays, kernel(total, i="0:1")), target=target)
    values = on(target, np.arange(515, dtype=np.int32))
    program({name: values[at : at + 1] for at, name in enumerate(arrays)})
    assert values.tolist()[-1] == sum(range(514))


def test_parameters_beyond_the_limit_are_a_finding():
    def errors(count):
        arrays = {"a": array(DEVICE, "N", dtype="complex128"), "h": array(HEAP, count, dtype="complex128")}
        inputs = {f"x{n}": f"h[{n}]" for n in range(count)}
        plan = copyplan.SelectCopies().analyze(
            graph(arrays, each(compute("a[i]", "x0", **inputs)), symbols="N")
        )
        return [found.message for found in plan.diagnostics]

    assert errors(2046) == []
    assert errors(2047) == ["kernel `over i` takes 32768 bytes of parameters, above CUDA's limit of 32764"]
