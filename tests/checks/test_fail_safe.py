"""What cannot be proved is tested or refused, and facts that contradict each other prove nothing wrong."""

import numpy as np
import pytest

import copyplan
from tests.helpers.graph_kit import DEVICE, HEAP, array, copy, graph, loop

ARRAYS = {"h": array(HEAP, 8), "d": array(DEVICE, 8), "m": array(HEAP, 8, 8), "n": array(DEVICE, 8, 8)}


def analyzed(*body, bind=None, symbols="A B C D", **fields):
    return copyplan.SelectCopies(symbols=bind).analyze(graph(ARRAYS, *body, symbols=symbols, **fields))


@pytest.mark.parametrize(
    ("assume", "bind", "blamed"),
    [
        (["A > B", "C >= 1", "B > A"], {}, ["A > B", "B > A"]),
        (["5 <= A <= 3"], {}, ["5 <= A <= 3"]),
        (["2*A == 2*B + 1", "C > D"], {}, ["2*A == 2*B + 1"]),
        (["A >= B", "B >= 5", "C > D"], {"A": 3}, ["A >= B", "B >= 5"]),
        (["A + B <= 3", "A > C + 3"], {}, ["A + B <= 3", "A > C + 3"]),
        (["A*B <= 3", "A >= 2", "B >= 2"], {}, ["A*B <= 3", "A >= 2", "B >= 2"]),
        (["min(A, B) > 4", "A < 3"], {}, ["min(A, B) > 4", "A < 3"]),
    ],
)
def test_assumptions_that_contradict_each_other_are_a_finding(assume, bind, blamed):
    (finding,) = analyzed(copy("h[0:A]", "d[0:A]"), assume=assume, bind=bind).diagnostics
    assert (finding.code, finding.pointer) == ("invalid-graph", "/assume")
    assert [text for text in assume if f"`{text}`" in finding.message] == blamed
    assert ("bound" in finding.message) == bool(bind)


def test_a_long_chain_of_assumptions_is_refused_only_if_it_closes():
    names = [f"N{number}" for number in range(300)]
    chain = [f"N{number} > N{number + 1}" for number in range(299)]
    assert not analyzed(symbols=" ".join(names), assume=[*chain, "N299 + 299 >= N0"]).diagnostics
    (finding,) = analyzed(symbols=" ".join(names), assume=[*chain, "N299 + 298 >= N0"]).diagnostics
    assert "and 294 more cannot all hold" in finding.message


def test_a_copy_whose_extents_are_never_all_positive_moves_nothing():
    plan = analyzed(copy("m[B:A, A:B]", "n[A:B, 0:2*A-2*B]"))
    assert not plan.diagnostics
    assert plan.copies[0].implementation == "NoOp"


def test_maps_that_never_all_run_hold_no_fault():
    ranges = {"i": "A:B", "j": "B:C", "k": "C:D", "l": "D:E", "p": "E:F", "q": "F:A"}
    plan = analyzed(loop(copy("h[9]", "d[0]"), **ranges), symbols="A B C D E F")
    assert not plan.diagnostics
    assert plan.copies[0].implementation == "NoOp"


@pytest.mark.parametrize("assume", [["W <= N <= Q"], ["W <= Q", "Q <= N"]])
def test_an_assumption_with_a_symbol_that_a_call_lacks_removes_no_check(assume):
    ends = ({"dtype": "int32", "shape": ["N"], "storage": HEAP, "subset": "0:W"} for _ in range(2))
    call = copyplan.compile(copyplan.plan_copy(*ends, assume=assume).plan, target="sim").entries["copy"]
    src, dst = np.ones(8, np.int32), np.zeros(8, np.int32)
    with pytest.raises(copyplan.CopyPlanError, match=r"does not hold|out-of-bounds"):
        call(src=src[:4], dst=dst[:4], W=6)
    assert not dst.any()
    call(src=src[:4], dst=dst[:4], W=3)
    assert dst.sum() == 3


def test_calls_are_counted_for_a_reshape_whose_volume_stays_factored():
    names = [f"N{number}" for number in range(11)]
    outer, padded = [f"0:{name}+1" for name in names], [f"{name}+2" for name in names]
    arrays = {"a": array(HEAP, *padded, 3, 7, strides=[*(f"S{n}" for n in names), 50, 3])}
    arrays["b"] = array(DEVICE, *padded, 4, 5, strides=[*(f"T{n}" for n in names), -40, -2])
    node = copy(f"a[{', '.join(outer)}, 0:2, 0:3]", f"b[{', '.join(outer)}, 0:3, 0:2]", reshape="C")
    symbols = " ".join(prefix + name for prefix in ("", "S", "T") for name in names)
    (choice,) = copyplan.SelectCopies().apply(graph(arrays, node, symbols=symbols)).copies
    # Pitched calls take one of the eleven axes.
    assert choice.lowering.calls.evaluate(dict.fromkeys(names, 1)) == 6 * 2**10
