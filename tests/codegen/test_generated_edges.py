"""Generated code at the edges: overflow inside proved indices, maps without iterations, and awkward names."""

import numpy as np
import pytest

import copyplan
from copyplan.codegen.names import stem
from copyplan.testing import assert_matches_reference
from tests.helpers.graph_kit import DEVICE, HEAP, array, compute, copy, graph, kernel, loop, only, switched

ARRAYS = {"a": array(HEAP, 8), "b": array(HEAP, 8)}
OVERFLOWING = {
    "least": (copy("a[0]", "b[min(K*K, 7)]"), 2**32 - 1),
    "remainder": (loop(copy("a[(i*K) % 7]", "b[i]"), i="0:4"), 2**62),
    "extent": (copy("a[0:min(K*K, 7)]", "b[0:min(K*K, 7)]"), 2**32),
    "empty": (copy("a[K*K:3]", "b[K*K:3]"), 2**32 - 1),
    "tasklet": (compute("b[min(K + 2, 7)]", "1"), 2**63 - 1),
    "range": (loop(loop(compute("b[0]", "1"), j="K*K:i"), i="0:2"), 2**32 - 1),
}


def test_overflow_inside_a_proved_index_is_refused():
    built = switched(ARRAYS, {name: [node] for name, (node, _) in OVERFLOWING.items()}, "K")
    program, a = copyplan.compile(built, target="sim"), np.arange(1, 9, dtype=np.int32)
    for name, (_, large) in OVERFLOWING.items():
        b = np.zeros(8, np.int32)
        with pytest.raises(copyplan.CopyPlanError, match="overflows 64 bits"):
            program(a=a, b=b, K=large, **only(OVERFLOWING, name))
        assert not b.any()
        program(a=a, b=b, K=0 if name == "range" else 1, **only(OVERFLOWING, name))
        assert b.any(), name


@pytest.mark.parametrize(
    "node",
    [
        copy("a[0:4*(i+1):i+1]", "b[0:4]"),
        copy("a[(i+1) % N]", "b[7 // (i+1)]"),
        copy("a[0:min(N, 4)]", "b[0:4]"),
        loop(compute("b[j % N]", "1"), j="0:8//N"),
    ],
)
def test_a_map_that_a_binding_empties_gives_no_error_and_no_code(node):
    plan = copyplan.SelectCopies(symbols={"N": 0}).apply(graph(ARRAYS, loop(node, i="0:N"), symbols="N"))
    assert {choice.implementation for choice in plan.copies} <= {"NoOp"}
    assert "// map" not in copyplan.emit(plan).host


def test_a_tasklet_may_end_in_a_backslash():
    tasklet = compute("b[0]", "", x="a[0]") | {"code": "y = x; // in C:\\"}
    assert_matches_reference(graph(ARRAYS, tasklet))


def test_names_of_macros_and_helpers_compile():
    tasklet = {"tasklet": "t", "inputs": {"EOF": "d[0]", "errno": "d[1]"}, "outputs": {"NAN": "d[2]"}}
    tasklet["code"] = "NAN = EOF + errno + (M_PI < INFINITY);"
    on_host = {**tasklet, "inputs": {"EOF": "h[0]", "errno": "h[1]"}, "outputs": {"NAN": "h[2]"}}
    element = {**copy("d[2]", "d[3]"), "copy": "element"}
    built = graph({"d": array(DEVICE, 4), "h": array(HEAP, 4)}, kernel(tasklet, element, i="0:1"), on_host)
    d, h = np.array([2, 3, 0, 0], np.int32), np.array([4, 5, 0, 0], np.int32)
    copyplan.compile(built, target="sim")(d=d, h=h)
    assert (d.tolist(), h.tolist()) == ([2, 3, 6, 6], [4, 5, 10, 0])
    pytest.importorskip("cupy")
    assert list(copyplan.compile(built, arch="sm_90").kernels) == ["map_" + stem("over i")]
