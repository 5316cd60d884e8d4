"""Copies in kernels under `tuned`: their bytes, and what passes decide about tiles, loads and barriers."""

import numpy as np
import pytest

import copyplan
from copyplan.cost.banks import wavefronts
from copyplan.ir.module import Module
from copyplan.ir.steps import AwaitLoads, Barrier, CallCopy, Launch, Loop, Spread, Swap
from copyplan.ir.traversal import children, shared_arrays
from copyplan.passes import barriers
from copyplan.passes.lowering import lowered
from copyplan.runtime.build.nvrtc import compile_source
from copyplan.symbolic.conditions import comparisons
from tests.helpers import tile_programs
from tests.helpers.cli import run
from tests.helpers.graph_kit import (
    DEVICE,
    SHARED,
    array,
    assert_call_is_right,
    compute,
    copy,
    graph,
    kernel,
    loop,
    only,
    switched,
    threads,
    transient,
    trial_of,
)
from tests.helpers.paths import EXAMPLES
from tests.helpers.runtime import needs_cuda_packages, on_device, on_host

ARRAYS = {
    **{name: array(DEVICE, 8, 32) for name in "abc"},
    **{name: transient(SHARED, 32) for name in "st"},
    "rows": transient(SHARED, 8, 32),
    "work": transient(DEVICE, 8, 32),
    "large": transient(SHARED, 100, 256),
}


def module_of(graph, **options) -> Module:
    return lowered(copyplan.SelectCopies("tuned", **options).apply(graph))


def launches(graph, **options):
    return [step for step in module_of(graph, **options).steps() if isinstance(step, Launch)]


def outline(steps):
    """`c`opies, `m`aps of threads, `w`aits, `s`waps and barriers, with loops in parentheses."""
    marks = {CallCopy: "c", AwaitLoads: "w", Barrier: "|", Swap: "s"}
    text = ""
    for step in steps:
        if isinstance(step, Spread) and step.over == "block_threads":
            text += "m"
        else:
            inner = outline(children(step))
            text += marks.get(type(step), f"({inner})" if isinstance(step, Loop) else inner)
    return text


@pytest.mark.parametrize("build", range(2))
def test_random_tiles_match_the_reference(build, target):
    assert tile_programs.faults(build, target) == []


def each(*body):
    return threads(*body, x="0:32")


ORDERS = {
    "two_loads": (
        [copy("a[0]", "s"), copy("b[0]", "t"), each(compute("c[0, x]", "p + q", p="s[x]", q="t[31-x]"))],
        "ccw|m",
    ),
    "halves": ([copy("a[0, 0:16]", "s[0:16]"), copy("a[1, 0:16]", "s[16:32]"), copy("s", "b[0]")], "ccw|c"),
    "used_later": (
        [copy("a[0]", "s"), each(compute("t[x]", "x")), copy("t", "work[0]"), copy("s", "b[0]")],
        "cm|cw|c",
    ),
    "may_share_memory": ([copy("a[0]", "s"), copy("s", "b[0]"), copy("s", "c[0]")], "cw|c|c"),
    "own_elements": ([each(compute("s[x]", "x")), each(compute("b[0, x]", "p", p="s[x]"))], "mm"),
    "others_elements": ([each(compute("s[x]", "x")), each(compute("b[0, x]", "p", p="s[31-x]"))], "m|m"),
    "rows_apart": ([loop(copy("a[k]", "rows[k]"), k="0:8"), copy("rows", "b")], "(c)w|c"),
    "only_read_in_loop": ([copy("a[0]", "s"), loop(copy("s", "b[k]"), k="0:8")], "cw|(c)"),
    "ahead": ([loop(copy("a[k]", "s"), copy("s[::-1]", "b[k]"), k="0:8")], "c(sw|cc)w"),
    "reads_its_own_result": ([loop(copy("a[k]", "s"), copy("s[::-1]", "a[k+1]"), k="0:7")], "(|cw|c)"),
    "keeps_older_elements": (
        [loop(copy("a[k, 0:32-k]", "s[0:32-k]"), copy("s", "b[k]"), k="0:8")],
        "(|cw|c)",
    ),
    "used_after_the_loop": (
        [loop(copy("a[k]", "s"), copy("s", "b[k]"), k="0:8"), copy("s", "work[0]")],
        "(|cw|c)c",
    ),
}
SCENARIOS = {name: [kernel(*body, i="0:1")] for name, (body, _) in ORDERS.items()}
SCENARIOS["large"] = [
    kernel(copy("a", "large[92:100, 224:256]"), copy("large[92:100, 224:256]", "b"), i="0:1")
]
SCENARIOS["whole_rows"] = [kernel(copy("a[0:R]", "b[0:R]"), i="0:1")]


@pytest.mark.parametrize("name", ORDERS)
def test_barriers_and_waits_stand_where_dependences_need_them(name):
    assert outline(launches(graph(ARRAYS, *SCENARIOS[name]))[0].body) == ORDERS[name][1]


def test_those_kernels_give_the_bytes_of_program_order(target):
    bindings = {name: {**only(SCENARIOS, name), "R": 8} for name in SCENARIOS}
    with copyplan.compile(switched(ARRAYS, SCENARIOS, "R"), "tuned", target) as program:
        for values in (*bindings.values(), {**bindings["whole_rows"], "R": 1}):
            assert assert_call_is_right(program, values, target) is None
        # Each trip reads what the one before wrote through another argument, so no load may run ahead.
        rows = np.arange(9 * 32, dtype=np.int32).reshape(9, 32)
        both, other = on_device(target, rows), on_device(target, rows[:8])
        program(a=both[:8], b=both[1:], c=other, **bindings["ahead"])
        assert on_host(both).tolist() == [rows[0, :: (-1) ** k].tolist() for k in range(9)]


@pytest.mark.parametrize(
    ("left", "said"),
    [(Barrier, "asynchronous load before its wait"), (AwaitLoads, "no barrier lies between|before its wait")],
)
def test_the_simulator_catches_a_missing_wait_or_barrier(left, said, monkeypatch):
    monkeypatch.setattr(barriers, "_barrier", lambda before, awaits: barriers._Placed((left(),), frozenset()))
    with copyplan.compile(graph(ARRAYS, *SCENARIOS["two_loads"]), "tuned", "sim") as program:
        (fault,) = trial_of(program, {}).judge(program)
    assert any(part in fault for part in said.split("|"))


def test_shared_memory_is_limited_by_the_architecture(tmp_path, policy):
    large = graph(ARRAYS, *SCENARIOS["large"])
    for arch, limit in ((None, 49152), ("sm_90,sm_86", 101376)):
        (finding,) = copyplan.SelectCopies(policy, arch=arch).analyze(large).diagnostics
        assert f"needs 102400 bytes of shared memory, above the limit of {limit}" in finding.message
        assert "--arch sm_80" in finding.help
    copyplan.save(large, path := tmp_path / "large.json")
    for command in ("plan", "lint", "draw"):
        codes = [
            run(command, path, "--policy", policy, *more).exit_code
            for more in ([], ["--arch", "sm_80"], ["--arch", "80"])
        ]
        assert codes == [1, 0, 2], command


@pytest.mark.parametrize("shared", [False, True])
def test_no_tile_is_loaded_ahead_of_a_write_through_another_argument(shared, target):
    body = loop(copy("a[k]", "t"), copy("t[::-1]", "b[k + 1]"), k="0:7")
    marching = graph({name: ARRAYS[name] for name in "abt"}, kernel(body, i="0:1"))
    assert [each.name.kind for each in launches(marching)] == ["pipelined", "map"]
    a = np.arange(8 * 32, dtype="int32").reshape(8, 32)
    b = a if shared else np.zeros_like(a)
    source = on_device(target, a.copy())
    result = source if shared else on_device(target, b.copy())
    with copyplan.compile(copyplan.SelectCopies("tuned").apply(marching), target=target) as program:
        program(a=source, b=result)
    for k in range(7):
        b[k + 1] = a[k, ::-1]
    np.testing.assert_array_equal(on_host(result), b)


def test_a_second_buffer_needs_room():
    arrays = {"a": array(DEVICE, 4, 8192), "b": array(DEVICE, 4, 8192), "t": transient(SHARED, 8192)}
    marching = graph(arrays, kernel(loop(copy("a[k]", "t"), copy("t", "b[k]"), k="0:4"), i="0:1"))
    assert [each.dynamic_shared for each in launches(marching)] == [0]
    assert [each.dynamic_shared for each in launches(marching, arch="sm_80")] == [65536, 0]


@needs_cuda_packages
def test_asynchronous_loads_follow_the_architecture():
    def planned(arch):
        ends = array(DEVICE, "H", "W", subset="y:y+16, x:x+32"), array(SHARED, 16, 32)
        return copyplan.plan_copy(*ends, "kernel", policy="tuned", arch=arch)

    chosen = [planned(arch).implementation for arch in (None, "sm_75", "sm_75,sm_80")]
    assert chosen == ["AsyncTileLoad", "TileCopy", "AsyncTileLoad"]
    reasons = {way.implementation: way.reason for way in planned("sm_75").plan.copies[0].alternatives}
    assert reasons["AsyncTileLoad"] == "asynchronous loads need sm_80 or later"
    caller = """extern "C" __global__ void caller(char* a, long n) {
      __shared__ __align__(16) char tile[2048];
      cp::cp_copy::copy_copy(a, tile, n, n, n);
      a[threadIdx.x] = tile[n];
    }"""
    source = planned(None).code.device + caller
    old, new = (compile_source(source, "caller.cu", arch).ptx for arch in ("compute_75", "compute_80"))
    assert (b"cp.async" in old, b"ld.global.v4" in old, b"cp.async.cg" in new) == (False, True, True)


def test_bank_conflicts_are_counted():
    passes = [
        wavefronts([stride * lane for lane in range(32)], size)
        for stride, size in ((4, 4), (0, 4), (128, 4), (132, 4), (16, 16), (32, 16))
    ]
    assert passes == [1, 1, 32, 1, 4, 8]


@pytest.mark.parametrize(
    ("dtype", "out", "tile", "strides"),
    [
        ("float32", "F", {}, [33, 1]),
        ("float16", "F", {}, [34, 1]),
        ("float32", "C", {}, [32, 1]),
        ("float32", "C", {"layout": "F"}, [1, 33]),
        ("float32", "F", {"strides": [64, 1]}, [64, 1]),
    ],
)
def test_a_turned_tile_is_padded_unless_its_strides_are_stated(dtype, out, tile, strides):
    arrays = {
        "a": array(DEVICE, 64, 64, dtype=dtype),
        "b": array(DEVICE, 64, 64, dtype=dtype, layout=out),
        "t": transient(SHARED, 32, 32, dtype=dtype, **tile),
    }
    part = "[i:i+32, j:j+32]"
    turn = graph(arrays, kernel(copy("a" + part, "t"), copy("t", "b" + part), i="0:64:32", j="0:64:32"))
    assert list(copyplan.SelectCopies("tuned").apply(turn).running.graph.arrays["t"].strides) == strides


@pytest.mark.parametrize(
    ("read", "written", "part", "fastest"),
    [
        ("C", "C", "b[i:i+32, j:j+32]", "j"),
        ("C", "F", "b[i:i+32, j:j+32]", "i"),
        ("F", "C", "b[i:i+32, j:j+32]", "j"),
        ("C", "C", "b[j:j+32, i:i+32]", "i"),
        ("F", "C", "b[i:i+32, 0:32]", "i"),
    ],
)
def test_neighbouring_blocks_write_neighbouring_tiles(read, written, part, fastest):
    arrays = {
        "a": array(DEVICE, 64, 64, layout=read),
        "b": array(DEVICE, 64, 64, layout=written),
        "t": transient(SHARED, 32, 32),
    }
    body = copy("a[i:i+32, j:j+32]", "t"), copy("t", part)
    (launch,) = launches(graph(arrays, kernel(*body, i="0:64:32", j="0:64:32")))
    assert launch.body[-1].loops[-1][0] == fastest


def test_a_tile_that_threads_read_by_columns_is_padded():
    arrays = {"a": array(DEVICE, 32, 32), "b": array(DEVICE, 32, 32), "t": transient(SHARED, 32, 32)}
    body = copy("a", "t"), threads(copy("t[x, y]", "b[y, x]"), y="0:32", x="0:32")
    plan = copyplan.SelectCopies("tuned").apply(graph(arrays, kernel(*body, i="0:1")))
    assert "`t` is padded to strides 33, 1" in plan.copies[0].reason


def test_a_block_takes_an_iteration_whose_copies_are_long():
    rows = graph(ARRAYS, *SCENARIOS["whole_rows"], symbols="R")
    found = [[each.per_block for each in launches(rows, symbols=bound)] for bound in ({"R": 8}, {"R": 1}, {})]
    assert found == [[True], [False], [True, False]]


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("p", 256),
        ("p + threadIdx.x", 1024),
        ("__syncthreads_count(p)", 1024),
        ("__shfl_sync(~0u, p, 0)", 1024),
    ],
)
def test_threads_take_several_iterations_unless_a_tasklet_can_tell(code, count):
    points = threads(compute("b[0, x]", code, p="s[x]"), y="0:32", x="0:32")
    (launch,) = launches(graph(ARRAYS, kernel(copy("a[0]", "s"), points, i="0:N"), symbols="N"))
    assert launch.threads == count


def test_a_tasklet_with_shared_memory_of_its_own_keeps_its_barriers(target):
    code = "__shared__ int32_t held[32]; held[x] = p; __syncthreads(); y = held[31 - x];"
    mirror = compute("rows[k, x]", "", p="a[k, x]") | {"code": code}
    body = loop(each(mirror), k="0:8"), copy("rows", "b")
    mirroring = graph({name: ARRAYS[name] for name in ("a", "b", "rows")}, kernel(*body, i="0:1"))
    rows = np.arange(8 * 32, dtype=np.int32).reshape(8, 32)
    result = on_device(target, np.zeros_like(rows))
    with copyplan.compile(mirroring, "tuned", target) as program:
        program(a=on_device(target, rows), b=result)
    np.testing.assert_array_equal(on_host(result), rows[:, ::-1])


@pytest.mark.parametrize(("code", "spent"), [("y = p;", True), ("__shared__ int own[9000]; y = p;", False)])
def test_spare_shared_memory_is_left_to_a_tasklet_that_declares_some(code, spent):
    arrays = {"a": array(DEVICE, 4, 32, 32), "b": array(DEVICE, 4, 32, 32), "t": transient(SHARED, 32, 32)}
    turn = threads(compute("b[k, u, x]", "", p="t[x, u]") | {"code": code}, u="0:32", x="0:32")
    marching = graph(arrays, kernel(loop(copy("a[k]", "t"), turn, k="0:4"), i="0:1"))
    sizes = [tile.size for tile in shared_arrays(launches(marching)[0])]
    assert sizes == ([32 * 33 * 4] * 2 if spent else [32 * 32 * 4])


def test_no_check_walks_over_the_tiles_of_ordinary_sizes():
    (entry,) = module_of(copyplan.load(EXAMPLES / "kernels/tiled_stencil.json")).entries
    walks = [check for check in entry.checks if any(visit.which == "all" for visit in check.visits)]
    assert walks
    assert all(leaf.right.constant >= 1 << 24 for check in walks for leaf in comparisons(check.only_if))
    assert all(check.only_if is not True for check in walks)
