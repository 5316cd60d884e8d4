"""What can be proved wrong is a finding; what symbols decide is not."""

import pytest

import copyplan
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    REGISTER,
    SHARED,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    threads,
    transient,
)

ARRAYS = {
    "a": array(DEVICE, "N"),
    "b": array(DEVICE, "N"),
    "m": array(DEVICE, "N", "M"),
    "six": array(DEVICE, 6),
    "h": array(HEAP, "N"),
    "repeats": array(DEVICE, 3, 2, strides=[1, 2]),
    "interleaves": array(DEVICE, 3, 2, strides=[2, 3]),
    "r": transient(REGISTER, 1),
    "sized": transient(REGISTER, "N"),
    "tile": transient(SHARED, 6),
    "huge": transient(SHARED, 12289),
}


def errors(*body, bind=None, **fields):
    plan = copyplan.SelectCopies(symbols=bind).analyze(graph(ARRAYS, *body, symbols="N M", **fields))
    return [finding for finding in plan.diagnostics if finding.severity == "error"]


@pytest.mark.parametrize(
    ("node", "code", "says"),
    [
        (copy("a[1:N+1]", "b"), "out-of-bounds", "reads index N on axis 0 of `a`, whose extent is N"),
        (copy("a[0]", "six[6]"), "out-of-bounds", "writes index 6"),
        (kernel(copy("a[i+1]", "b[i]"), i="0:N"), "out-of-bounds", "reads index N "),
        (kernel(compute("b[i]", "x", x="a[i-1]"), i="0:N"), "out-of-bounds", "reads index -1 "),
        (copy("a[1:]", "b"), "shape-mismatch", "shape (N - 1) but writes shape (N)"),
        (copy("six[2:2]", "a[0:3]"), "shape-mismatch", "shape (0) but writes shape (3)"),
        (copy("interleaves", "six[0:5]"), "shape-mismatch", "shape (3, 2) but writes shape (5)"),
        (copy("six[0:4]", "six[2:6]"), "overlap", "the same elements of `six`"),
        (copy("m[:, 0]", "m[::-1, 0]"), "overlap", "the same elements of `m`"),
        (copy("six", "repeats"), "overlap", "more than once"),
        (compute("a[0]", "1"), "wrong-side-access", "on the host"),
        (kernel(compute("h[0]", "1"), i="0:1"), "wrong-side-access", "inside kernel"),
        (compute("tile[0]", "1"), "shared-outside-kernel", "outside any kernel"),
        (threads(compute("h[0]", "1"), t="0:1"), "invalid-graph", "outside any kernel"),
        (kernel(copy("a", "sized"), i="0:1"), "invalid-graph", "symbolic size"),
        (kernel(copy("a[0]", "huge[0]"), i="0:1"), "invalid-graph", "49168 bytes of shared memory"),
        (
            kernel(compute("r", "0"), threads(compute("r", "x + 1", x="r"), t="0:1025"), i="0:1"),
            "invalid-graph",
            "1025",
        ),
        (copy("a[2**62]", "b[0]"), "invalid-graph", "overflows 64 bits"),
    ],
)
def test_a_proven_fault_is_a_finding(node, code, says):
    (finding,) = errors(node)
    assert finding.code == code
    assert says in finding.message
    assert finding.help


@pytest.mark.parametrize(
    "node",
    [
        copy("a[0:M]", "b[0:M]"),
        copy("a", "m[0, :]"),
        copy("six[0::2]", "six[1::2]"),
        copy("a[0:N-1]", "a[1:N]"),
        copy("m[:, 0]", "m[:, 1]"),
        copy("repeats", "six"),
        copy("six", "interleaves"),
        copy("six[9:9]", "a[N+4:N]"),
        loop(copy("a[0]", "six[7]"), i="N:N"),
        kernel(copy("a[4*i:min(4*i+4, N)]", "b[4*i:min(4*i+4, N)]"), i="0:N"),
        loop(loop(copy("a[j+1]", "b[j]"), j="0:i"), i="0:N"),
    ],
)
def test_a_copy_that_can_be_right_is_no_finding(node):
    assert errors(node) == []


@pytest.mark.parametrize(
    ("node", "bind", "code"),
    [
        (copy("a[0:M]", "b[0:M]"), {"N": 3, "M": 4}, "out-of-bounds"),
        (copy("a[0:N-1]", "a[1:N]"), {"N": 3}, "overlap"),
        (copy("a[::M]", "b[::M]"), {"M": 0}, "invalid-graph"),
        (copy("a[N//M]", "b[0]"), {"M": 0}, "invalid-graph"),
        (copy("a", "b"), {"N": -1}, "invalid-graph"),
        (copy("a", "b"), {"n": 1}, "invalid-graph"),
    ],
)
def test_binding_symbols_decides(node, bind, code):
    assert errors(node) == []
    assert {finding.code for finding in errors(node, bind=bind)} == {code}


def test_an_axis_that_binding_makes_one_long_still_counts():
    arrays = {"a": array(HEAP, "N", 6), "b": array(DEVICE, 6, "N")}
    plan = copyplan.SelectCopies(symbols={"N": 1}).analyze(graph(arrays, copy("a", "b"), symbols="N"))
    assert [finding.code for finding in plan.diagnostics] == ["shape-mismatch"]


def test_an_assumption_is_checked_against_bindings():
    (finding,) = errors(copy("a", "b"), assume=["N >= M"], bind={"N": 1, "M": 2})
    assert "`N >= M` does not hold" in finding.message


def test_shared_memory_does_not_pass_between_kernels():
    (finding,) = errors(kernel(copy("six", "tile"), i="0:1"), kernel(copy("tile", "six"), j="0:1"))
    assert "does not outlast a kernel" in finding.message
