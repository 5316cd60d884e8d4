"""Batches, collapsed loops and merged neighbours: what is planned, and the bytes and calls that follow."""

from itertools import product

import numpy as np
import pytest

import copyplan
from copyplan.analysis import footprints
from copyplan.implementations import Implementation, Match
from copyplan.model.nodes import Copy
from copyplan.passes import select
from copyplan.passes.optimize import versions
from copyplan.passes.optimize.batch import BatchCopies
from copyplan.passes.optimize.collapse import CollapseLoops
from copyplan.passes.optimize.merge import MergeCopies
from copyplan.runtime.sim import control
from copyplan.totals import plan_total
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    array,
    assert_call_is_right,
    compute,
    copy,
    fill,
    graph,
    kernel,
    loop,
    only,
    switched,
)
from tests.helpers.programs import batches, generate, transfers
from tests.helpers.programs.census import census
from tests.helpers.programs.runner import faults_together

ARRAYS = {
    "h": array(PINNED, 40, "N"),
    "p": array(HEAP, 40, "N"),
    **{name: array(DEVICE, 40, "N") for name in "abc"},
}


@pytest.fixture(autouse=True, scope="module")
def nothing_is_removed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(select, "OPTIMIZATIONS", (MergeCopies(), CollapseLoops(), BatchCopies()))
        yield


def planned(*body, arrays=ARRAYS, bind=None, **options):
    of = graph(arrays, *body, symbols="N T G")
    return copyplan.SelectCopies("tuned", {"N": 64} if bind is None else bind, **options).apply(of)


def numbers(plan):
    return [(batch := plan.batch_of(choice)) and batch.number for choice in plan.copies]


def work(row, other=None):
    return kernel(compute(f"a[{row}, j]", "x + 1", x=f"a[{row if other is None else other}, j]"), j="0:N")


def halo(ghost="G"):
    axes = [(f"0:{ghost}", f"{ghost}:{n}-{ghost}", f"{n}-{ghost}:{n}") for n in (40, "N")]
    faces = [f"[{rows}, {columns}]" for rows, columns in product(*axes)]
    return [copy("ab"[at % 2] + face, "c" + face) for at, face in enumerate(faces) if at != 4]


def test_each_route_has_its_own_batch():
    body = [each for i in (0, 2, 4) for each in (copy(f"h[{i}]", f"a[{i}]"), copy(f"b[{i}]", f"c[{i}]"))]
    assert numbers(planned(*body)) == [0, 1] * 3


def test_a_dependent_copy_waits_and_says_for_whom():
    plan = planned(*(copy(f"a[{i}]", f"b[{i}]") for i in (0, 2, 4)), copy("b[2]", "a[2]"))
    assert numbers(plan) == [0, 0, 0, None]
    assert list(plan.unbatched.values()) == ["it must keep its order with `a[2] to b[2]`"]


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("0", "may depend on each other through `a`"),
        ("i", "stay apart, so that it can overlap with other work"),
    ],
)
def test_a_copy_that_stays_in_its_loop_says_why(row, why):
    plan = planned(loop(copy("h[i]", f"a[{row}]"), work(row), i="0:40"), bind={"N": 1 << 20})
    (reason,) = plan.unbatched.values()
    assert reason == f"no other copy of its route is near enough, and the trips of map `over i` {why}"


def test_uploads_move_up_and_downloads_down_past_kernels():
    body = []
    for i in (0, 2, 4, 6):
        body += [copy(f"h[{i}]", f"b[{i}]"), work(i + 2, i), copy(f"a[{i + 2}]", f"p[{i}]")]
    plan = planned(*body)
    assert numbers(plan) == [0, 1] * 4
    kernels = [node for node in plan.graph.body if not isinstance(node, Copy)]
    assert [node for node in plan.running.graph.body if not isinstance(node, Copy)] == kernels


def test_large_transfers_stay_beside_their_kernels():
    body = [
        n for i in range(0, 16, 2) for n in (copy(f"h[{i}]", f"a[{i}]"), work(i), copy(f"a[{i}]", f"h[{i}]"))
    ]
    assert planned(*body, bind={"N": 1 << 20}).optimized is None
    assert numbers(planned(*body, bind={"N": 64})) == [0, 1] * 8


def test_forced_copies_and_a_compilers_own_stay_alone():
    forced = copy("a[1]", "b[1]", implementation="MemcpyCUDA1D")
    plan = planned(
        copy("a[0]", "b[0]"), forced, copy("a[2]", "b[2]"), copy("a[4]", "b[4]"), loop(forced, i="0:T")
    )
    assert numbers(plan) == [0, None, 0, 0, None]
    own = Implementation("Own", lambda site, options: Match("always"), lambda site, options: ())
    assert planned(*halo(2), loop(copy("h[i]", "a[i]"), i="0:9"), implementations=[own]).optimized is None


def test_a_preferred_implementation_keeps_its_own_code():
    plan = planned(*(copy(f"h[{i}]", f"a[{i}]") for i in range(9)), force="MemcpyCUDANDStrided")
    assert copyplan.emit(plan).host.count("int32_t copy_h_") == 9


def test_two_large_dense_transfers_gain_nothing():
    plan = planned(copy("h[0]", "a[0]"), copy("h[2]", "a[2]"), bind={"N": 1 << 24})
    assert set(plan.unbatched.values()) == {"a batch is predicted to be no faster"}


@pytest.mark.parametrize(
    ("bind", "strides", "tested"),
    [({"N": 64, "G": 2}, ["N", 1], False), ({}, ["N", 1], True), ({"N": 64, "G": 2}, ["T", 1], True)],
)
def test_a_symbolic_halo_is_one_batch_too(bind, strides, tested):
    plan = planned(*halo(), arrays=ARRAYS | {"c": array(DEVICE, 40, "N", strides=strides)}, bind=bind)
    assert [(len(batch.copies), batch.tested) for batch in plan.running.batches] == [(8, tested)]


@pytest.mark.parametrize(
    ("src", "dst", "ranges", "layout"),
    [
        ("h[i]", "a[i+3]", {"i": "0:10"}, "2560 bytes"),
        ("h[i, 0:8]", "a[9-i, 0:8]", {"i": "0:10"}, "10 runs of 32 bytes"),
        ("h[i, k]", "a[k, i]", {"i": "0:10", "k": "0:6"}, "6 x 10 runs of 4 bytes"),
        ("h[4*i+k]", "a[4*i+k]", {"i": "0:10", "k": "0:4"}, "10240 bytes"),
        ("b[0]", "a[i]", {"i": "0:T"}, "T runs of 256 bytes"),
        ("p[i]", "h[i]", {"i": "0:40:2"}, "20 runs of 256 bytes"),
    ],
)
def test_an_affine_loop_is_one_copy(src, dst, ranges, layout):
    (choice,) = planned(loop(copy(src, dst), **ranges)).running.copies
    assert (str(choice.site.layout), choice.site.place.loops) == (layout, ())


def test_a_step_too_large_for_a_stride_is_no_axis():
    assert not planned(loop(copy("h[i]", "a[i]"), i=f"0:T:{2**62}")).running.collapsed


@pytest.mark.parametrize(
    ("src", "dst", "tested"),
    [("h[i, 0:i+1]", "a[i, 0:i+1]", False), ("h[i//2]", "a[i]", False), ("h[i]", "a[(i+T)%40]", True)],
)
def test_other_independent_trips_are_a_batch(src, dst, tested):
    (batch,) = planned(loop(copy(src, dst), i="0:30")).running.batches
    assert batch.tested == tested


@pytest.mark.parametrize(("src", "dst"), [("a[i]", "a[i+1]"), ("h[i]", "a[0]"), ("h[i, 0:8]", "a[0, i:i+8]")])
def test_dependent_trips_stay_a_loop(src, dst):
    plan = planned(loop(copy(src, dst), i="0:30"))
    assert plan.optimized is None
    assert list(plan.unbatched.values()) == ["its trips over `i` may depend on each other"]


@pytest.mark.parametrize(
    ("body", "ranges", "calls"),
    [
        ([copy("h[i]", "a[i]"), copy("a[i]", "b[i]")], {"i": "0:30"}, 2),
        ([copy("h[i]", "a[i]"), work("i"), copy("a[i]", "h[i]")], {"i": "0:30"}, 2),
        ([copy("h[i]", "b[i]"), work(0), copy("a[0]", "c[i]")], {"i": "0:30"}, 31),
        ([copy("a[i]", "b[i]"), copy("b[i]", "c[i]")], {"t": "0:5", "i": "0:30"}, 10),
        ([copy("h[i]", "a[i+1]"), copy("a[i]", "h[i+1]")], {"i": "0:30"}, 60),
    ],
)
def test_a_body_is_distributed_where_dependences_allow(body, ranges, calls):
    assert plan_total(planned(loop(*body, **ranges))).calls == calls


def test_tiles_merge_into_one_copy():
    tiles = [f"[{rows}, {columns}]" for rows in ("0:2", "2:3", "3:9") for columns in ("0:5", "5:N")]
    plan = planned(*(copy("h" + tile, "a" + tile) for tile in tiles))
    assert [(choice.src, choice.dst) for choice in plan.running.copies] == [("h[0:9, 0:64]", "a[0:9, 0:64]")]


@pytest.mark.parametrize(
    "body",
    [
        [copy("a[0]", "a[1]"), copy("a[1]", "a[2]")],
        [copy("h[0]", "a[0]"), copy("b[1]", "h[1]"), copy("h[1]", "a[1]")],
        [copy("h[0, 0:T]", "a[0, 0:T]"), copy("h[0, T:9]", "a[0, T:9]")],
        [copy("h[0:2, 0:2]", "a[0:2, 0:2]"), copy("h[0:2, 2:4]", "a[2:4, 0:2]")],
    ],
    ids=["chain", "written between", "perhaps backwards", "other axis"],
)
def test_near_misses_do_not_merge(body):
    assert len(planned(*body).running.copies) == len(body)


@pytest.mark.parametrize(
    ("policy", "spelled"), [("rules", "cudaMemcpyAsync(dst, src"), ("tuned", "run_in_turn(")]
)
def test_many_like_copies_are_a_table(policy, spelled):
    of = graph(ARRAYS, *(copy(f"h[{i % 7}]", f"a[{i % 5}]") for i in range(40)), symbols="N")
    code = copyplan.emit(copyplan.SelectCopies(policy, {"N": 8}, optimize=False).apply(of))
    own = code.host.rpartition("// end copyplan support")[2]
    assert (own.count(spelled), own.count(",  // h["), "int32_t copy_" in own) == (1, 40, False)


@pytest.fixture(scope="module")
def scenarios():
    bodies = {
        "halo": halo(),
        "pages": [loop(copy("h[i, 1:9]", "a[i+2, 0:8]"), i="0:T")],
        "ragged": [loop(copy("h[i, 0:min(i, 20)]", "a[i, 0:min(i, 20)]"), i="0:T")],
        "ring": [loop(copy("b[i]", "a[(i+3)%G]"), i="0:T")],
        "beside_fills": [*halo(), fill("b[0, 0:G]", 1), work(0), fill("c[1, 0:G]", 2)],
        "many": [loop(copy("b[0, i:i+1-min(i%1000, 1)]", "c[1, i:i+1-min(i%1000, 1)]"), i="0:N")],
    }
    with copyplan.compile(switched(ARRAYS, bodies, "N T G"), policy="tuned", target="sim") as program:
        yield bodies, program


@pytest.mark.parametrize(
    ("name", "values", "most"),
    [
        ("halo", {"G": 3}, 1),
        ("halo", {"G": 13}, 8),
        ("pages", {"T": 30}, 1),
        ("pages", {"T": 0}, 0),
        ("ragged", {"T": 40}, 1),
        ("ragged", {"T": 1}, 0),
        ("ring", {"T": 30, "G": 40}, 1),
        ("ring", {"T": 30, "G": 10}, 3),
    ],
)
def test_the_bytes_are_right_and_the_calls_few(scenarios, name, values, most):
    bodies, program = scenarios
    values = only(bodies, name) | {"N": 24, "T": 0, "G": 1} | values
    assert assert_call_is_right(program, values) is None
    arguments = {each: np.zeros((40, 24), np.int32) for each in ARRAYS}
    for _ in range(2):
        program(arguments | values)
    with control.counting() as counts:
        program(arguments | values)
    moving = ("call cudaMemcpy", "call cudaLaunch", "call cuLaunch")
    assert min(most, 1) <= sum(count for call, count in counts.items() if call.startswith(moving)) <= most


def test_rows_are_kept_only_for_the_same_table_and_symbols(scenarios):
    bodies, program = scenarios
    for n, g in ((24, 3), (24, 3), (24, 2), (30, 2), (24, 3)):
        assert assert_call_is_right(program, only(bodies, "beside_fills") | {"N": n, "T": 0, "G": g}) is None


def test_more_trips_than_one_table_holds(scenarios):
    bodies, program = scenarios
    n = 130_000
    arguments = {each: np.zeros((40, n), np.int32) for each in ARRAYS}
    for factor in (1, 2):  # The second call must not take the last part for the whole table.
        values = arguments["b"][0] = factor * np.arange(n)
        program(arguments | only(bodies, "many") | {"N": n, "T": 0, "G": 1})
        assert np.array_equal(arguments["c"][1], values * (np.arange(n) % 1000 == 0))


def test_bad_indices_met_on_both_sides_fail_only_their_own_call():
    arrays = ARRAYS | {"ids": array(DEVICE, "N")}
    of = graph(arrays, copy("a[0, ids[0:N]]", "b[0]"), copy("a[1]", "p[1, ids[0:N]]"), symbols="N")
    arguments = {each: np.zeros((40, 4), np.int32) for each in ARRAYS}
    with copyplan.compile(of, "tuned", target="sim") as program:
        with pytest.raises(copyplan.CopyPlanError, match="out-of-bounds"):
            program(arguments, ids=np.array([0, 1, 9, 3], np.int32))
        arguments["a"][1] = range(4)
        program(arguments, ids=np.array([3, 2, 1, 0], np.int32))
    assert arguments["p"][1].tolist() == [3, 2, 1, 0]


def test_random_programs_hold_every_optimisation():
    found = census(range(32))
    assert (len(found), min(found.values()) >= 1) == (5, True), found


@pytest.mark.parametrize(
    ("fault", "part"),
    [("missed dependence", batches.loop_to_distribute), ("skipped alias test", transfers.twins)],
)
def test_random_programs_catch_a_planted_fault(fault, part, monkeypatch):
    monkeypatch.setattr(generate, "PARTS", (part,))
    assert faults_together(range(4), policy="tuned") == []
    if fault == "missed dependence":
        monkeypatch.setattr(footprints.Footprint, "conflicts", lambda *_: False)
    else:
        monkeypatch.setattr(versions, "all_apart", lambda conditions: None)
    (found, *_) = faults_together(range(4), policy="tuned")
    assert "elements differ" in found or "in a race" in found
