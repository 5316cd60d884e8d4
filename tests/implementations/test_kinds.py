"""Fills, conversions, permutations and index arrays give the reference's bytes."""

import numpy as np
import pytest

import copyplan
from copyplan.checks.dtypes import no_conversion
from copyplan.model.dtypes import DTYPES
from copyplan.model.values import value_bytes
from copyplan.passes import InsertMirrors
from copyplan.verification import verify
from copyplan.verification.contents import numpy_dtype
from copyplan.verification.conversion import converted
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    array,
    assert_call_is_right,
    copy,
    fill,
    graph,
    kernel,
    only,
    switched,
    transient,
    trial_of,
)
from tests.helpers.hard_values import hard_values, same_numbers
from tests.helpers.random_kinds import SIZES, Kinds
from tests.helpers.runtime import new_stream, on_device, on_host, refusal

NUMBERS = [dtype for dtype in DTYPES.values() if dtype.has_values]
PAIRS = [(src, dst) for src in NUMBERS for dst in NUMBERS if src != dst and not no_conversion(src, dst)]


def test_random_nodes_on_one_side_and_in_kernels(target, policy):
    kinds = Kinds(policy)
    nodes = [kinds.node(side, side, [side]) for side in (HEAP, DEVICE) for _ in range(12)]
    program = kinds.graph([*nodes, *(kinds.in_kernel() for _ in range(8))])
    with copyplan.compile(program, policy=policy, target=target) as compiled:
        for values in (SIZES, {"N": 1, "M": 2}, {"N": 0, "M": 7}):
            assert not trial_of(compiled, values, target).illegal
            assert_call_is_right(compiled, values, target, misaligned=values["N"] == 1)


def test_the_reference_converts_as_exact_arithmetic_does():
    for src, dst in PAIRS:
        if src.name in ("int64", "uint64", "float64") and "float" in dst.name:
            values = hard_values(src)[:: 23 if src.name == "float64" else 1]
            exact = b"".join(value_bytes(value.item(), dst) for value in values)
            assert same_numbers(converted(values, src, dst), np.frombuffer(exact, np.uint8), dst), (src, dst)
    floats = np.array([np.nan, -np.inf, 2.0**63, -1.9, 255.9, 256])
    assert list(converted(floats, DTYPES["float64"], DTYPES["uint8"])) == [0, 0, 255, 0, 255, 255]
    assert list(converted(floats, DTYPES["float64"], DTYPES["int64"])) == [
        0,
        -(2**63),
        2**63 - 1,
        -1,
        255,
        256,
    ]


@pytest.mark.parametrize("side", [HEAP, DEVICE])
def test_every_pair_of_dtypes(target, side):
    inputs = {dtype.name: hard_values(dtype) for dtype in NUMBERS}
    arrays = {name: array(side, len(values), dtype=name) for name, values in inputs.items()}
    arrays |= {f"{s.name}_{d.name}": array(side, len(inputs[s.name]), dtype=d.name) for s, d in PAIRS}
    outputs = {f"{s.name}_{d.name}": np.zeros(len(inputs[s.name]), numpy_dtype(d)) for s, d in PAIRS}
    body = [copy(s.name, f"{s.name}_{d.name}", convert=True) for s, d in PAIRS]
    arguments = inputs | outputs
    if side == DEVICE:
        body = [kernel(*body, i="0:1")]
        arguments = {name: on_device(target, values) for name, values in arguments.items()}
    with copyplan.compile(graph(arrays, *body), target=target) as program:
        program(arguments)
    for src, dst in PAIRS:
        got = on_host(arguments[f"{src.name}_{dst.name}"])
        assert same_numbers(got, converted(inputs[src.name], src, dst), dst), (src, dst)


SCENARIOS = {
    "gather": [fill("first", 1), copy("a[i]", "b[:3]")],
    "scatter": [fill("first", 1), copy("a[:3]", "b[i]")],
    "within": [fill("first", 1), copy("a[i]", "a[j]")],
    "across": [fill("first", 1), copy("a[i]", "b[j]")],
    "written": [copy("i", "own"), copy("a[own]", "b[:3]")],
    "device": [copy("d[k]", "e[:3]")],
    "kernel": [kernel(copy("d[t]", "e[k[t]]"), t="0:3")],
}


@pytest.fixture(scope="module", params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def indexed(request):
    """Runs one scenario, and gives its refusal, if any, and the arrays."""
    arrays = {name: array(HEAP if name in "ab" else DEVICE, 4, 2) for name in "abde"}
    arrays |= {"i": array(HEAP, 3), "j": array(HEAP, 3), "k": array(DEVICE, 3), "first": array(HEAP, 1)}
    arrays["own"] = transient(HEAP, 3)
    with copyplan.compile(switched(arrays, SCENARIOS), target=request.param) as program:

        def run(scenario, i, j=(0, 1, 2), alias=False, stream=False):
            rows, none = np.arange(8, dtype="int32").reshape(4, 2), np.full((4, 2), -1, "int32")
            given = {"a": rows, "b": rows if alias else none, "first": np.zeros(1, "int32")}
            given |= {"i": np.int32(i), "j": np.int32(j)}
            given |= {
                n: on_device(request.param, x) for n, x in {"d": rows, "e": none, "k": np.int32(i)}.items()
            }
            try:
                if stream:
                    program(**given, **only(SCENARIOS, scenario), stream=(own := new_stream(request.param)))
                    assert refusal(program.wait, own).code == "out-of-bounds"
                    program.wait(own)
                else:
                    program(**given, **only(SCENARIOS, scenario))
                finding = None
            except copyplan.CopyPlanError as error:
                (finding,) = error.diagnostics
            return finding, {name: on_host(values)[..., 0].tolist() for name, values in given.items()}

        yield run


@pytest.mark.parametrize(
    ("scenario", "arguments", "code", "words"),
    [
        ("gather", {"i": [0, 4, 1]}, "out-of-bounds", "reads index 4 of `a`, by entry 1"),
        ("scatter", {"i": [0, 1, -1]}, "out-of-bounds", "writes index -1 of `b`"),
        ("scatter", {"i": [3, 1, 3]}, "overlap", "index 3 of `b` more than once"),
        ("within", {"i": [3, 3, 2]}, "overlap", "reads elements that it writes"),
        ("across", {"i": [3, 3, 0], "alias": True}, "overlap", "reads elements that it writes"),
        ("gather", {"i": [3, 3, 2], "alias": True}, "overlap", "reads elements that it writes"),
    ],
)
def test_indices_on_the_host_are_checked_before_a_byte_moves(indexed, scenario, arguments, code, words):
    finding, arrays = indexed(scenario, **arguments)
    assert (finding.code, finding.pointer[-7:]) == (code, "/body/1")
    assert words in finding.message
    assert (arrays["first"], arrays["a"]) == (0, [0, 2, 4, 6])


@pytest.mark.parametrize(("scenario", "alias"), [("within", False), ("across", True), ("gather", True)])
def test_indices_that_keep_the_ends_apart_are_legal_in_one_array(indexed, scenario, alias):
    finding, arrays = indexed(scenario, [3, 3, 3], alias=alias)
    assert (finding, arrays["a"]) == (None, [6, 6, 6, 6])


@pytest.mark.parametrize(
    ("scenario", "name", "rows"),
    [("written", "b", [6, -1, 0, -1]), ("device", "e", [6, -1, 0, -1]), ("kernel", "e", [4, -1, -1, 0])],
)
def test_other_indices_are_checked_as_they_are_used(indexed, scenario, name, rows):
    finding, arrays = indexed(scenario, [3, -(2**31), 0])
    assert (finding.code, arrays[name]) == ("out-of-bounds", rows)
    assert "index -2147483648" in finding.message
    assert indexed(scenario, [3, 1, 0])[0] is None


def test_a_bad_index_on_a_stream_is_reported_once_by_the_next_wait(indexed):
    finding, arrays = indexed("device", [3, 4, 0], stream=True)
    assert (finding, arrays["e"]) == (None, [6, -1, 0, -1])


def test_fix_mirrors_the_ends_and_the_index_arrays_of_a_kernel():
    arrays = {"h": array(HEAP, 9, 4), "ids": array(HEAP, 6), "d": array(DEVICE, 6, 4), "o": array(HEAP, 9, 5)}
    body = copy("h[ids[2*t : 2*t + 2]]", "d[2*t : 2*t + 2]"), fill("o[ids[t]]", 7)
    refused = graph(arrays, kernel(*body, t="0:3"))
    fixed = InsertMirrors().apply(refused)
    assert verify(fixed, target="sim", reference=refused).ok


@pytest.mark.parametrize("scope", ["host", "kernel"])
def test_plan_copy_takes_the_same_keys(scope):
    pages = {"dtype": "float32", "shape": ["P", 8], "storage": DEVICE}
    ids = {"ids": {"dtype": "int32", "shape": ["K"], "storage": DEVICE}}
    turned = {"dtype": "float16", "shape": [8, "K"], "storage": DEVICE}
    gather = copyplan.plan_copy(
        pages | {"subset": "ids"}, turned, scope, arrays=ids, axes=[1, 0], convert=True
    )
    clear = copyplan.plan_copy(None, pages | {"subset": "ids, 1:"}, scope, arrays=ids, value=0)
    for single, step in ((gather, "convert_element<Float16, Plain<float>>"), (clear, "fill_element<4, 4>")):
        assert single.plan.graph.symbols == ("K", "P")
        assert step in single.code.device
