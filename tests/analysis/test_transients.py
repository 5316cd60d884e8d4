"""Transients are shared or private as their uses need. The expected values are written out."""

import numpy as np
import pytest

import copyplan
from copyplan.analysis.coverage import self_contained
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    REGISTER,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    threads,
    transient,
)


def multicore(*body, **ranges):
    return loop(*body, schedule="CPU_Multicore", **ranges)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ([copy("a[i, :]", "t"), copy("t[1:3]", "a[i, 0:2]")], True),
        ([copy("t", "a[i, :]"), copy("a[i, :]", "t")], False),
        ([compute("t[1]", "1"), compute("a[i, 0]", "x", x="t[0]")], False),
        ([loop(compute("t[j]", "1"), j="0:4"), loop(compute("a[i, k]", "x", x="t[3-k]"), k="0:4")], True),
        ([loop(compute("t[j]", "1"), j="0:3"), copy("t", "a[i, :]")], False),
        ([loop(compute("t[j]", "1"), j="0:4:2"), copy("t[0:3]", "a[i, 0:3]")], False),
        ([loop(copy("a[i, 0:2]", "t[2*j:2*j+2]"), j="0:2"), copy("t", "a[i, :]")], True),
        ([*(compute(f"t[{n}]", "1") for n in range(4)), compute("a[i, 0]", "x", x="t[N]")], True),
        ([loop(compute("t[0]", "1"), j="0:N"), compute("a[i, 0]", "x", x="t[0]")], False),
        ([compute("t[i % 4]", "1"), compute("a[i, 0]", "x", x="t[i % 4]")], True),
    ],
)
def test_reads_are_covered_only_by_earlier_writes(body, expected):
    built = graph({"a": array(HEAP, 8, 4), "t": transient(HEAP, 4)}, loop(*body, i="0:8"), symbols="N")
    assert self_contained(built.arrays["t"], built.body[0]) is expected


def test_threads_of_a_multicore_map_never_share_scratch():
    arrays = {name: array(HEAP, "N", 8) for name in ("a", "own", "sized", "dealt")}
    arrays |= {"t": transient("CPU_ThreadLocal", 8), "u": transient(HEAP, "W"), "v": transient(HEAP, "N", 8)}
    built = graph(
        arrays,
        multicore(copy("a[i, i%2:8]", "t[i%2:8]"), copy("t[i%2:8]", "own[i, i%2:8]"), i="0:N"),
        multicore(copy("a[i, i%2:8]", "u[i%2:8]"), copy("u[i%2:8]", "sized[i, i%2:8]"), i="0:N"),
        multicore(copy("a[i, :]", "v[i, :]"), copy("v[i, :]", "dealt[i, :]"), i="0:N"),
        symbols="N W",
    )
    program = copyplan.compile(built, target="sim", threads=4)
    assert copyplan.emit(program.plan).host.count("parallel_for(cx") == 2
    a = np.arange(40_000 * 8, dtype=np.int32).reshape(-1, 8)
    own, sized, dealt = (np.zeros_like(a) for _ in range(3))
    program(a=a, own=own, sized=sized, dealt=dealt, W=8)
    expected = a.copy()
    expected[1::2, 0] = 0
    assert (own == expected).all() and (sized == expected).all() and (dealt == a).all()


def test_values_that_outlive_an_iteration_are_kept():
    arrays = {name: array(DEVICE, "N") for name in ("across_kernels", "across_blocks")}
    arrays |= {"across_turns": array(HEAP, 2, 4), "history": transient(HEAP, 2, 4)}
    arrays |= {"t": transient("Default", 2, 300), "r": transient(REGISTER, 2)}
    remember = [compute("history[k, j]", "10*k + j"), compute("across_turns[k, j]", "x", x="history[0, j]")]
    built = graph(
        arrays,
        loop(multicore(loop(*remember, j="2*b:2*b+2"), b="0:2"), k="0:2"),
        kernel(compute("t[0, i]", "i"), i="0:N"),
        kernel(compute("t[1, i]", "0"), compute("across_kernels[i]", "x", x="t[0, i]"), i="0:N"),
        kernel(
            threads(compute("r[0]", "n"), n="0:N"),
            threads(compute("r[1]", "0"), compute("across_blocks[n]", "x", x="r[0]"), n="0:N"),
            i="0:1",
        ),
        symbols="N",
    )
    out = {name: np.zeros(300, np.int32) for name in ("across_kernels", "across_blocks")}
    turns = np.zeros((2, 4), np.int32)
    program = copyplan.compile(built, target="sim")
    program(**out, across_turns=turns)
    assert "history_storage" not in copyplan.emit(program.plan).host
    assert turns.tolist() == [[0, 1, 2, 3]] * 2
    assert all((values == np.arange(300)).all() for values in out.values())


def findings(*body, bind=None):
    arrays = {"a": array(DEVICE, "N", 4), "r": transient(REGISTER, 1), "t": transient("Default", "K")}
    plan = copyplan.SelectCopies(symbols=bind).analyze(graph(arrays, *body, symbols="N K"))
    return [finding.message for finding in plan.diagnostics]


def test_what_no_thread_can_keep_is_refused():
    keep, use = compute("r", "1"), compute("a[s, n]", "x", x="r")
    ragged = {"s": "0:4", "n": "0:s+1"}
    assert "not rectangular" in findings(kernel(threads(keep, **ragged), threads(use, **ragged), i="0:1"))[0]
    assert "does not outlast a kernel" in findings(kernel(keep, i="0:N"), kernel(use, s="0:N", n="0:4"))[0]


def test_scratch_of_symbolic_size_needs_a_binding():
    scratch = kernel(copy("a[i, :]", "t[0:4]"), copy("t[3::-1]", "a[i, :]"), i="0:N")
    assert "symbolic size" in findings(scratch)[0]
    assert findings(scratch, bind={"K": 4}) == []


def test_an_empty_copy_does_not_move_a_register_to_the_host():
    assert findings(copy("r[0:0]", "a[0, 0:0]"), kernel(copy("a[i, 0]", "r"), i="0:N")) == []
