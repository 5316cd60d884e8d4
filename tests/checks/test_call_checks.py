"""What depends on symbol values is checked by the generated code, exactly, before any byte moves."""

import ctypes
from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import copyplan
from copyplan.codegen.names import prefix
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    array,
    assert_call_is_right,
    compute,
    copy,
    graph,
    kernel,
    loop,
    only,
    switched,
    transient,
)

ARRAYS = {
    "first_in": array(HEAP, 4),
    "first_out": array(HEAP, 4),
    "h": array(HEAP, 24),
    "d": array(DEVICE, 24),
    "m": array(DEVICE, 6, 8),
    "n": array(HEAP, 6, 8),
    "folded": array(DEVICE, 4, 3, strides=["A", "B"]),
    "stacked": array(DEVICE, 2, 3, 3, strides=["A", "B", "C"]),
}
# Each scenario can break one rule only, so that the code of its refusal is beyond doubt.
CHECKS = {
    "bounds": ("out-of-bounds", [copy("h[4*A-3:4*A-3+2*B]", "d[5*C-2:5*C-2+2*B]")]),
    "stepped_bounds": ("out-of-bounds", [copy("h[5*A:5*A-(B+1)*C:-B-1]", "d[0:C]")]),
    "affine_in_a_map": ("out-of-bounds", [loop(copy("h[2*A*i+B]", "d[23-C*i]"), i="0:D+1")]),
    "affine_in_a_kernel": ("out-of-bounds", [kernel(compute("d[i]", "x", x="m[i-A, B+i]"), i="C:C+D")]),
    "stepped_map": ("out-of-bounds", [kernel(compute("d[i]", "1"), i="A:7*B:C+1")]),
    "not_affine": ("out-of-bounds", [kernel(compute("d[i]", "x", x="m[0, (A*i) % (B+6)]"), i="0:C+D")]),
    "peak_inside": ("out-of-bounds", [loop(compute("n[0, 0]", "x", x="h[i*(2*A-i)+3*B]"), i="0:2*A+1")]),
    "triangle": ("out-of-bounds", [loop(copy("h[4*j+A]", "d[i]"), i="0:B+3", j="C:i")]),
    "sometimes_empty": ("out-of-bounds", [loop(copy("h[9*i:9*i+A-i]", "d[0:A-i]"), i="0:B+C")]),
    "extents": ("shape-mismatch", [copy("n[0:A, 0:B]", "m[0:C, 0:D]")]),
    "counts": ("shape-mismatch", [copy("h[0:2*A+B]", "m[0:C, 0:D]")]),
    "extents_in_a_map": ("shape-mismatch", [loop(copy("n[i, 0:A*i % 5]", "m[i, 0:B*i % 5]"), i="0:C")]),
    "progressions": ("overlap", [copy("d[A:A+4*(B+1):B+1]", "d[C:C+3*(D+1)+1:D+1]")]),
    "row_and_column": ("overlap", [copy("m[A, B:B+2]", "m[C:C+2, D]")]),
    "boxes": ("overlap", [copy("n[0:4:2, A:A+3]", "n[B:B+2, C:C+3]")]),
    "overlap_in_a_kernel": (
        "overlap",
        [kernel(copy("m[i, A:A+2]", "m[i, (B*i+C) % 7:(B*i+C) % 7+2]"), i="0:D")],
    ),
    "lattices": ("overlap", [loop(copy("m[i+A, 2*j]", "m[j+B, 7-C-i]"), i="0:2", j="min(D, 1):-1:-1")]),
    "triangles": ("overlap", [loop(copy("d[2*i+j+A]", "d[23-3*j-B-C]"), i="0:D+1", j="0:i+1")]),
    "clipped_tiles": (
        "overlap",
        [
            loop(copy("d[t:min(t+2, A+3)]", "d[A+2*B+4-min(t+2, A+3):A+2*B+4-t]"), t="C:A+3:2"),
            loop(copy("d[i*i % 7]", "d[i+B+2]"), i="0:D"),
        ],
    ),
    "repeated_targets": ("overlap", [copy("n[0:4, 0:3]", "folded")]),
    "repeated_targets_3d": ("overlap", [copy("h[0:12]", "stacked[:, :, 0:2]")]),
    "zero_step": ("invalid-graph", [copy("h[10:10+2*(A-B):A-B]", "d[0:2]")]),
    "zero_map_step": ("invalid-graph", [loop(copy("h[i]", "d[i]"), i="3:9:A-B")]),
    "zero_divisor": ("invalid-graph", [copy("h[12 // A]", "d[7 % B]")]),
}
# The first copy would show that something was done before the refusal.
SCENARIOS = {name: [copy("first_in", "first_out"), *body] for name, (_, body) in CHECKS.items()}


@cache
def checking_program():
    return copyplan.compile(switched(ARRAYS, SCENARIOS, "A B C D"), target="sim")


@pytest.mark.parametrize("scenario", CHECKS)
def test_refusal_agrees_with_enumeration(scenario):
    random, outcomes = Random(scenario), Counter()
    for _ in range(120):
        values = {name: random.randrange(5) for name in "ABCD"}
        if scenario == "repeated_targets_3d":
            values["A"] *= 3
        finding = assert_call_is_right(checking_program(), values | only(SCENARIOS, scenario))
        outcomes[finding and finding.code] += 1
        assert finding is None or finding.pointer.startswith("/body/")
    assert outcomes.keys() == {None, CHECKS[scenario][0]}


@cache
def aliasing_program():
    arrays = {name: array(HEAP, "R", "C", dtype="int16", strides=[f"{name}0", f"{name}1"]) for name in "ab"}
    return copyplan.compile(graph(arrays, copy("a", "b"), symbols="R C a0 a1 b0 b1"), target="sim")


views = st.tuples(st.integers(0, 24), st.integers(0, 9), st.integers(0, 9))


@settings(max_examples=400)
@given(rows=st.integers(0, 3), columns=st.integers(0, 4), source=views, destination=views)
def test_arguments_that_share_a_byte_are_refused(rows, columns, source, destination):
    def view(data, start, *strides):
        return np.ndarray((rows, columns), np.int16, data, start, [2 * stride for stride in strides])

    def bytes_of(start, row, column):
        return [
            start + 2 * (i * row + j * column) + k
            for i in range(rows)
            for j in range(columns)
            for k in (0, 1)
        ]

    memory = np.arange(128, dtype=np.uint8)
    expected = memory.copy()
    strides = dict(zip(("a0", "a1", "b0", "b1"), (*source[1:], *destination[1:]), strict=True))
    call = aliasing_program().bind(a=view(memory, *source), b=view(memory, *destination), **strides)
    read, written = bytes_of(*source), bytes_of(*destination)
    if len(set(written)) < len(written) or set(read) & set(written):
        with pytest.raises(copyplan.CopyPlanError, match="overlap"):
            call()
    else:
        call()
        expected[written] = expected[read]
    np.testing.assert_array_equal(memory, expected)


@cache
def interleaving_program():
    arrays = {name: array(HEAP, 1, 2, dtype="int8", strides=[0, "S"]) for name in "ab"}
    body = loop(copy("a[0, i % 2]", "b[0, j % 2]"), i="0:N", j="0:N")
    return copyplan.compile(graph(arrays, body, copy("a[0, 0]", "b[0, 5*L]"), symbols="L N S"), target="sim")


def test_iterations_are_not_walked_where_all_of_them_together_share_no_byte():
    memory = np.zeros((1, 4), np.int8)
    # A walk would take years to reach the fault of the next copy.
    with pytest.raises(copyplan.CopyPlanError, match="out-of-bounds"):
        interleaving_program()(a=memory[:, ::2], b=memory[:, 1::2], N=2**30, L=1)
    with pytest.raises(copyplan.CopyPlanError, match="overlap"):
        interleaving_program()(a=memory[:, 1:3], b=memory[:, 0:2], N=2, L=0)


@pytest.mark.parametrize(
    "values",
    [
        {"K": 2**62, "A": 2, "C": 0, "N": 0},
        {"K": 0, "A": 0, "C": 0, "N": 2**63 - 1},
    ],
)
def test_an_index_that_would_wrap_is_refused(values):
    body = (
        copy("h[min(max(K*(A % B) - K*(C % B), 0), 3)]", "g[0]"),
        loop(copy("h[min(max(i - 5, 0), 3)]", "g[1]"), i="-N:1-N"),
    )
    arrays = {name: array(HEAP, 4) for name in "hg"}
    program = copyplan.compile(graph(arrays, *body, symbols="A B C K N"), target="sim")
    with pytest.raises(copyplan.CopyPlanError, match="overflows"):
        program(h=np.arange(4, dtype=np.int32), g=np.zeros(4, np.int32), B=3, **values)


SIZES = graph(
    {
        "a": array(HEAP, 4),
        "b": array(HEAP, 4),
        "wide": array(DEVICE, 4, strides=["S"]),
        "work": transient(DEVICE, "N", "M"),
    },
    copy("a", "b"),
    copy("a", "wide"),
    copy("a[0]", "work[0, 0]"),
    loop(copy("a[K*K*i]", "b[0]"), i="0:L"),
    symbols="K L M N S",
    assume=["N >= M"],
)
FINE = {"K": 1, "L": 2, "M": 1, "N": 1, "S": 1}


def status_in_c(values, handle_wanted=True, missing=None):
    """Call the C entry point, which has none of Python's checks before it. Returns its status and `b`."""
    loaded = copyplan.compile(SIZES, target="sim").backend.load()
    create, run, destroy = (
        loaded.library[f"{prefix('test')}_{name}"] for name in ("create", "run", "destroy")
    )
    handle = ctypes.c_void_p()
    assert create(ctypes.byref(handle), loaded.image) == 0
    arrays = {"a": np.ones(4, np.int32), "b": np.zeros(4, np.int32), "wide": np.zeros(4, np.int32)}
    entry = copyplan.SelectCopies().apply(SIZES).entries[0]
    buffers = [
        control.Buffer(arrays[p.array.name].ctypes.data, 16, p.memory, "array", arrays) for p in entry.arrays
    ]
    pointers = [
        ctypes.c_void_p(None if name == missing else data.ctypes.data) for name, data in arrays.items()
    ]
    with control.lent(buffers):
        symbols = [ctypes.c_int64((FINE | values)[name]) for name in entry.symbols]
        status = run(handle if handle_wanted else None, *pointers, *symbols, None)
        control.library().cudaDeviceSynchronize()
        destroy(handle)
    return status, arrays["b"].tolist()


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ({"L": -1}, 5),
        ({"M": 2}, 5),
        ({"N": 2**32, "M": 2**32}, 5),
        ({"N": 2**62}, 5),
        ({"S": 2**62}, 5),
        ({"S": 2**60}, 5),
        ({"K": 2**32}, 5),
        ({"K": 2, "L": 2**62 + 1}, 5),
        ({"L": 2**63 - 1}, 1),
        ({"N": 2**50}, 8),
    ],
)
def test_c_caller_gets_a_status_for_bad_sizes_and_nothing_changes(values, status):
    assert status_in_c(values) == (status, [0] * 4)


def test_c_caller_gets_a_status_for_null_pointers():
    assert status_in_c({}) == (0, [1] * 4)
    assert status_in_c({}, handle_wanted=False) == (6, [0] * 4)
    assert status_in_c({}, missing="wide") == (6, [0] * 4)
