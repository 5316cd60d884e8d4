"""Fills, conversions, permutations and index arrays give the reference's bytes."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest

import copyplan
from copyplan.model.dtypes import DTYPES
from copyplan.model.values import value_bytes
from copyplan.passes import InsertMirrors, SelectCopies
from copyplan.runtime.conversion import converted
from copyplan.verification import verify
from copyplan.verification.contents import numpy_dtype
from tests.helpers.every_kernel import run_bad_indices
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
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
from tests.helpers.hard_values import NUMBERS, PAIRS, hard_values, rounding_upwards, same_numbers
from tests.helpers.random_kinds import SIZES, Kinds
from tests.helpers.runtime import new_stream, on_device, on_host, refusal

SIDES = (HEAP, PINNED, DEVICE)


def test_random_nodes_on_every_route_and_in_kernels(target, policy):
    """With the usual scratch, with so little that every stream is cut up, and with none."""
    kinds = Kinds(policy)
    nodes = [
        kinds.node(*ends, SIDES) for ends in product(SIDES, SIDES) for _ in range(1 + 4 * (DEVICE in ends))
    ]
    plan = SelectCopies(policy).apply(kinds.graph([*nodes, *(kinds.in_kernel() for _ in range(4))]))
    for scratch, sizes in (
        (1 << 20, [SIZES, {"N": 1, "M": 2}, {"N": 0, "M": 7}]),
        (256, [SIZES]),
        (0, [SIZES]),
    ):
        with copyplan.compile(plan, target=target, pinned_scratch=scratch, device_scratch=scratch) as program:
            for values in sizes:
                assert not trial_of(program, values, target).illegal
                assert_call_is_right(program, values, target, misaligned=values["N"] == 1)


def test_every_implementation_that_accepts_a_node_does_it(target):
    kinds, by_name = Kinds("forced"), defaultdict(list)
    nodes = [kinds.node(*ends, SIDES) for ends in product(SIDES, SIDES) for _ in range(8)]
    nodes.append(fill(kinds.declare(array(DEVICE, "N", 7)), -1))
    for node, choice in zip(
        nodes, SelectCopies().apply(graph(kinds.arrays, *nodes, symbols="N M")).copies, strict=True
    ):
        for way in () if choice.site.plain else choice.alternatives:
            by_name[way.implementation] += [node | {"implementation": way.implementation}] * way.possible
    assert {name for name, able in by_name.items() if able} - {"Tasklet"} == {
        *("MappedTasklet", "MemcpyCUDANDStrided", "ZeroCopyKernel", "StagedMemcpy", "RuntimeDispatch"),
        *("MemsetCUDA", "ElementKernel", "HostThreads"),
    }
    forced = kinds.graph([node for able in by_name.values() for node in able[-3:]])
    with copyplan.compile(forced, target=target) as program:
        assert_call_is_right(program, SIZES, target)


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


def test_generated_code_converts_each_dtype_and_to_each(target):
    """It shares its conversions with the runtime, whose every pair test_direct_conversions.py tries."""
    ring = [pair for pair in zip(NUMBERS, [*NUMBERS[1:], NUMBERS[0]], strict=True) if pair in PAIRS]
    pairs = [*ring, (DTYPES["float64"], DTYPES["int16"]), (DTYPES["int64"], DTYPES["bfloat16"])]
    arrays, body, given = {}, [], {}
    for (at, (src, dst)), side in product(enumerate(pairs), (HEAP, DEVICE)):
        values, ends = hard_values(src)[:: 61 if src.itemsize == 2 else 3], (f"{side}{at}", f"to{side}{at}")
        for name, dtype, start in zip(
            ends, (src, dst), (values, np.zeros(len(values), numpy_dtype(dst))), strict=True
        ):
            arrays[name] = array(side, len(values), dtype=dtype.name)
            given[name] = on_device(target, start) if side == DEVICE else start.copy()
        body.append(
            kernel(copy(*ends, convert=True), i="0:1") if side == DEVICE else copy(*ends, convert=True)
        )
    with copyplan.compile(graph(arrays, *body), target=target) as program:
        program(given)
    for (at, (src, dst)), side in product(enumerate(pairs), (HEAP, DEVICE)):
        expected = converted(on_host(given[f"{side}{at}"]), src, dst)
        assert same_numbers(on_host(given[f"to{side}{at}"]), expected, dst), (src, dst, side)


def test_the_host_rounds_to_nearest_whatever_the_thread_is_set_to():
    arrays = {"wide": array(HEAP, 40, dtype="float64")}
    ways = ("MappedTasklet", "HostThreads")
    arrays |= {way: array(HEAP, 40, dtype="float32") for way in ways}
    given = {"wide": np.full(40, 1 + 2**-30), **{way: np.zeros(40, "float32") for way in ways}}
    body = [copy("wide", way, convert=True, implementation=way) for way in ways]
    with copyplan.compile(graph(arrays, *body), target="sim") as program, rounding_upwards():
        program(given)
        assert given["wide"].astype("float32")[0] > 1
    assert all((given[way] == 1).all() for way in ways)


def test_bad_indices_touch_nothing_outside_the_arrays(target):
    run_bad_indices(target)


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
