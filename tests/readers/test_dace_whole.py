"""Assigning maps, trip counts, and the whole reading of an SDFG."""

import json

import pytest

import copyplan
from copyplan.analysis.executions import executions
from copyplan.graph import Copy, Fill, Map, Region, walk
from copyplan.lints.advice import with_advice
from copyplan.model.scopes import body_accesses
from copyplan.verification import verify
from tests.helpers.sdfg_files import CORPUS, State, analyze, array, branch, codes, sdfg, transition

GPU = "GPU_Global"


def graph(document):
    return copyplan.loads(json.dumps(document))


def assigning(code, read, written, ranges=None, dtype="float64", storage=GPU, target="B", **memlet):
    """One kernel whose tasklet has the input `x` from `A`, if it is `read`, and the output `y`."""
    state = State()
    entry, leave = state.map("GPU_Device", **ranges or {"i": "0:4", "j": "1:7:2"})
    tasklet = state.node("Tasklet", entry, label="t", code={"string_data": code, "language": "Python"})
    if read:
        state.read_into(entry, tasklet, "A", read, "x")
    state.edge(tasklet, leave, target, None, written, out="y", into="IN_B", **memlet)
    state.edge(leave, state.access(target), target, None, written, out="OUT_B", **memlet)
    return sdfg({"A": array([8, 8], storage), "B": array([8, 8], GPU, dtype=dtype)}, state)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (assigning("y = x", "i;j", "i + 1;j"), ("A[0:4, 1:7:2]", "B[1:5, 1:7:2]", None)),
        (assigning("y = x", "7 - i;j", "j;2*i"), ("A[7:3:-1, 1:7:2]", "B[1:7:2, 0:8:2]", (1, 0))),
        (assigning("y = dace.int8(x)", "i;3", "2;i", {"i": "0:8"}, "int8"), ("A[0:8, 3]", "B[2, 0:8]", None)),
        (assigning("y = x", "0;i", "1;i", {"i": "0:8"}, target="A"), ("A[0, 0:8]", "A[1, 0:8]", None)),
        (assigning("y = (- 1.5)", None, "i;j"), ("-1.5", "B[0:4, 1:7:2]", None)),
    ],
)
def test_a_map_that_only_assigns_is_a_copy_or_fill(document, expected):
    (choice,) = analyze(document).copies
    assert (choice.src, choice.dst, getattr(choice.site.node, "axes", None)) == expected
    assert choice.implementation is not None


def test_such_a_copy_runs():
    assert verify(
        graph(assigning("y = dace.float32(x)", "7 - i;j", "j;2*i", dtype="float32")), target="sim"
    ).ok


@pytest.mark.parametrize(
    "document",
    [
        assigning("y = x + 1", "i;j", "i;j"),
        assigning("y = dace.int8(x)", "i;j", "i;j"),
        assigning("y = x", "i;j", "i;j", dtype="float16"),
        assigning("y = x", "i;j", "i;0"),
        assigning("y = x", "i;0", "i;j"),
        assigning("y = x", "i;i", "i;j"),
        assigning("y = x", "i + j;0", "i;j"),
        assigning("y = x", "i;j", "i;j", {"i": "0:4", "j": "0:i"}),
        assigning("y = x", "i;j", "i;j", wcr="lambda a, b: a + b"),
        assigning("y = x", "i;j", "i;j", dynamic=True),
        assigning("y = x", "i;j", "i + 1;j", target="A"),
        assigning("y = i", None, "i;j"),
        assigning("y = 0.5", None, "i;j", dtype="int32"),
    ],
)
def test_other_maps_stay_maps(document):
    assert analyze(document).copies == ()


def test_an_assigning_map_has_the_findings_of_a_map():
    outside = analyze(assigning("y = x", "i + 6;j", "i;j"))
    assert (codes(outside), outside.copies[0].implementation) == ([], None)
    assert codes(analyze(assigning("y = x", "i;j", "i;j", storage="CPU_Heap"))) == ["wrong-side-access"]


@pytest.mark.parametrize(
    ("name", "count"), [("cartesian_copy_st", 1), ("next_copy2", 1), ("next_boundary", 3)]
)
def test_the_copy_maps_of_gt4py(name, count):
    plan = copyplan.SelectCopies().apply(copyplan.load(CORPUS / "gt4py" / f"{name}.sdfgz"))
    assert len([choice for choice in plan.copies if choice.implementation]) == count


ARRAYS = {"H": array([64, 4]), "D": array([64, 4], GPU), "ids": array([64], dtype="int32")}


def row(index="k"):
    return State("row").copy("H", f"{index};0:4", "D", f"{index};0:4")


def loop(init, condition, update, *blocks, edges=(), **attributes):
    header = {"init_statement": init, "loop_condition": condition, "update_statement": update}
    attributes |= {key: {"string_data": text} for key, text in header.items()}
    nodes = [{**getattr(block, "json", block), "id": at} for at, block in enumerate(blocks or [row()])]
    return {
        "type": "LoopRegion",
        "label": "for",
        "attributes": attributes,
        "nodes": nodes,
        "edges": list(edges),
    }


def guarded(start, condition, opposite, update, *more):
    """The same as DaCe 1.0 spells it."""
    edges = [transition(0, 1, k=start), transition(1, 2, condition), transition(1, 3, opposite)]
    edges += [transition(2, 1, k=update), *more]
    return sdfg(ARRAYS, State("before"), State("guard"), row(), State("after"), edges=edges, version="1.0.2")


LEAVES = {"type": "BreakBlock", "label": "break"}


@pytest.mark.parametrize(
    ("document", "count"),
    [
        (sdfg(ARRAYS, loop("k = 0", "(k < 64)", "k = (k + 1)")), 64),
        (sdfg(ARRAYS, loop("k = 1", "k <= 9", "k = k + 4")), 3),
        (sdfg(ARRAYS, loop("k = 9", "(k > (- 1))", "k = (k + (- 2))")), 5),
        (sdfg(ARRAYS, loop("j = 0", "j < 9", "j = j + 1", loop("k = 0", "k < j", "k = k + 1"))), 36),
        (guarded("2", "(k < 10)", "(not (k < 10))", "k + 1"), 8),
        (guarded("2", "(k < 10)", "(k >= 10)", "k + 3"), 3),
        (sdfg(ARRAYS, loop("k = 1", "k < 64", "k = 2 * k")), None),
        (sdfg(ARRAYS, loop("k = 0", "k < 64", "k = k - 1")), None),
        (sdfg(ARRAYS, loop("k = 0", "k < 64", "k = k + 1", inverted=True)), None),
        (sdfg(ARRAYS, loop("k = 0", "k < 9", "k = k + 1", row(), LEAVES, edges=[transition(0, 1)])), None),
        (
            sdfg(
                ARRAYS, loop("k = 0", "k < 9", "k = k + 1", row(), State(), edges=[transition(0, 1, k="5")])
            ),
            None,
        ),
        (guarded("2", "(k < 10)", "(k > 10)", "k + 1"), None),
        (guarded("2", "(k < 10)", "(k >= 10)", "k + 1", transition(2, 3, "k == 5")), None),
    ],
)
def test_trip_counts(document, count):
    plan = analyze(document)
    found = executions(plan.bound, plan.copies[0].site.scope)
    assert (found and found.value) == count
    loops = [node for node, _ in walk(plan.graph.whole_program.body) if isinstance(node, Map | Region)]
    assert isinstance(loops[0], Region if count is None else Map)


def test_the_trips_of_a_loop_get_advice_only_when_asked():
    plan = analyze(sdfg(ARRAYS, loop("k = 0", "(k < 64)", "k = (k + 1)")))
    (advice,) = with_advice(plan)
    assert (codes(plan), advice.code) == ([], "many-small-copies")
    assert "the 64 trips" in advice.message


def test_an_index_that_an_edge_reads_is_an_index_array():
    pages = loop("k = 0", "k < 8", "k = k + 1", State(), row("x"), edges=[transition(0, 1, x="(ids[k])")])
    (copy,) = (
        n for n, _ in walk(graph(sdfg(ARRAYS, pages)).whole_program.body) if isinstance(n, Copy | Fill)
    )
    assert (str(copy.src), str(copy.dst)) == ("H[ids[k], 0:4]", "D[ids[k], 0:4]")


def touched(document):
    found = body_accesses(graph(document).whole_program.body)
    return {f"{'writes' if written else 'reads'} {access}" for access, written in found}


def node(kind="Tasklet", code="y = 1", language="Python", written="2", classpath="", memlet=(), **attributes):
    state = State()
    made = state.node(kind, label="n", code={"string_data": code, "language": language}, **attributes)
    state.json["nodes"][made]["classpath"] = classpath
    state.edge(made, state.access("T"), "T", None, written, out="y", **dict(memlet))
    return sdfg({"T": array([8], transient=True), "U": array([3], transient=True), "A": array([5])}, state)


CHANGES_T = {"reads T[0:8]", "writes T[0:8]"}
GEMM = {"kind": "LibraryNode", "classpath": "dace.libraries.blas.nodes.gemm.Gemm", "written": "0:4"}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (node(), {"writes T[2]"}),
        (node(code="if c:\n    y = 1"), {"reads T[2]", "writes T[2]"}),
        (node(memlet={"dynamic": True}), {"reads T[2]", "writes T[2]"}),
        (node(memlet={"wcr": "lambda a, b: a + b"}), {"reads T[2]", "writes T[2]"}),
        (node(code="y[0] = 1", written="0:4"), CHANGES_T),
        (node(code="y = U[0]"), {"writes T[2]", "reads U[0:3]", "writes U[0:3]"}),
        (node(code="y = 1;", language="CPP"), CHANGES_T | {"reads A[0:5]", "writes A[0:5]"}),
        (node(**GEMM), {"writes T[0:4]"}),
        (node(**GEMM, beta=1), {"reads T[0:4]", "writes T[0:4]"}),
        (node(**GEMM | {"classpath": "someone.Gemm"}), CHANGES_T),
        (sdfg(ARRAYS, branch("ids[3] > 0", State())), {"reads ids[0:64]"}),
        (sdfg(ARRAYS, State(), State(), edges=[transition(0, 1, x="H[0, 0]")]), {"reads H[0:64, 0:4]"}),
    ],
)
def test_what_is_not_certain_is_read_and_written(document, expected):
    assert touched(document) == expected


def test_a_state_with_data_in_an_index_reaches_everything():
    arrays = ARRAYS | {"s": array([1], kind="Scalar", dtype="int32", transient=True)}
    assert {"reads s[0]", "writes H[0:64, 0:4]", "reads D[0:64, 0:4]"} <= touched(sdfg(arrays, row("s")))


def test_a_symbol_that_edges_assign_keeps_states_dependent():
    states = State(), row("x"), row("x + 1")
    whole = graph(
        sdfg(ARRAYS, *states, edges=[transition(0, 1, x="1"), transition(1, 2, x="0")])
    ).whole_program
    assert whole.dependences.has_edge(*whole.body)
