"""`GraphBuilder` gives the graphs, and the findings, of files."""

import numpy as np
import pytest
import sympy

from copyplan import CopyPlanError, GraphBuilder, load
from copyplan.symbolic import Range, symbol
from tests.helpers.paths import DATA


def test_a_built_graph_equals_the_file():
    n, p, s, i, j = sympy.symbols("N P S i j")
    builder = GraphBuilder("frozen", [n, p, "S"], assume=[p >= n, "0 < S <= 4"], disjoint=[("d", "f")])
    h = builder.array("h", np.float32, [n + 2, np.int64(8)], "CPU_Pinned")
    d = builder.array("d", np.dtype("float32"), (n, 8), "GPU_Global", strides=[1, "P"])
    f = builder.array("f", "float32", ["N", 8], "GPU_Global", layout="F")
    flat = builder.array("flat", "float32", "8*N", "CPU_Heap")
    r = builder.array("r", "float32", [], "Register", transient=True)
    builder.copy("upload", h[1:-1, ::-1], d[...])
    with builder.map("scale", {i: (0, n, s), "j": (0, sympy.Min(8, n))}, "GPU_Device"):
        builder.copy("load", d[i, "j"], "r")
        builder.tasklet("twice", {"x": r[()]}, {"y": f[i, j]}, "y = 2 * x;")
    builder.copy("download", f, flat, reshape="F", implementation="MemcpyCUDA1D")
    assert builder.build() == load(DATA / "frozen_version_1.json")


def test_ranges_and_floor_division():
    builder = GraphBuilder("g", "N")
    with builder.map("m", {"i": range(5, -1, -2), "j": "0:N", "k": (1, (sympy.Symbol("N") + 1) // 2)}):
        pass
    n = symbol("N")
    expected = {"i": Range.of(5, -1, -2), "j": Range.of(0, n), "k": Range.of(1, (n + 1) // 2)}
    assert builder.build().body[0].ranges == expected


def test_a_built_graph_does_not_change_with_its_builder():
    builder = GraphBuilder("g")
    a = builder.array("a", "int8", 4)
    first = builder.build()
    builder.copy("c", a[:2], a[2:])
    assert (len(first.body), len(builder.build().body)) == (0, 1)


def test_faults_come_together_with_pointers():
    builder = GraphBuilder("g", ["N"])
    a = builder.array("a", "int8", ["N"])
    builder.array("b", "int9", ["N"])
    with builder.map("m", {"i": "0:N"}):
        builder.copy("inside", a["i"], 3)
    builder.copy("outside", a["i"], a[0])
    with pytest.raises(CopyPlanError) as refusal:
        builder.build()
    assert [(finding.pointer, finding.message) for finding in refusal.value.diagnostics] == [
        ("/arrays/b", "unknown dtype `int9`"),
        ("/body/0/body/0", "expected text in `dst`, found `3`"),
        ("/body/1", "unknown symbol `i`"),
    ]


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("a", [1], "already declared"),
        ("b", [1.5], "no integer"),
        ("b", [sympy.Symbol("N") / 2], "cannot use"),
    ],
)
def test_values_that_no_file_could_hold_are_refused_at_once(name, shape, cause):
    builder = GraphBuilder("g", ["N"])
    builder.array("a", "int8", [1])
    with pytest.raises(CopyPlanError, match=cause):
        builder.array(name, "int8", shape)
