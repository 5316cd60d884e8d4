"""`PlanCopies` without a GPU: what it does to an SDFG, and the resulting programs in the simulator."""

import importlib
import runpy
import subprocess
import sys

import numpy as np
import pytest

import copyplan
from tests.helpers.paths import DATA, EXAMPLES, ROOT
from tests.helpers.sdfg_files import PROGRAMS as CORPUS
from tests.helpers.sdfg_files import analyze, corpus_file, is_illegal

dace = pytest.importorskip("dace", "2.0.0b2")

from dace.libraries.standard.nodes.copy import CopyLibraryNode  # noqa: E402
from dace.transformation.pass_pipeline import FixedPointPipeline  # noqa: E402

from benchmarks.dace_programs import GPU, PINNED, PROGRAMS, random_arguments  # noqa: E402
from copyplan.dace import PlanCopies, expansions  # noqa: E402
from tests.helpers.dace_sdfgs import (  # noqa: E402
    HEAP,
    add_copies,
    counting,
    host_assignment,
    nodes_of,
    planned,
    program,
    saved,
)
from tests.helpers.dace_simulator import simulate  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:No `gpu_block_size`")


def test_without_dace_the_import_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("copyplan.dace")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "dace", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs DaCe .* its `dace` extra"):
        importlib.import_module("copyplan.dace")


@pytest.mark.parametrize("version", ["1.0.1", "2.0.0a4", "2.0.0b1"])
def test_an_old_dace_is_told_the_least_version(version, monkeypatch):
    monkeypatch.delitem(sys.modules, "copyplan.dace")
    monkeypatch.setattr(dace, "__version__", version)
    with pytest.raises(ImportError, match=f"from 1.0.2, .* from 2.0.0b2 .{version} is installed"):
        importlib.import_module("copyplan.dace")
    assert '"dace>=1.0.2' in (ROOT / "pyproject.toml").read_text()


def load(name):
    return dace.SDFG.from_file(str(corpus_file(name)))


@pytest.mark.parametrize(
    "path",
    [path for path, entry in CORPUS.items() if entry["dace"].startswith("2.") and not is_illegal(path)],
    ids=lambda path: path.stem,
)
def test_every_legal_program_generates_code_and_lints_clean(path):
    sdfg = dace.SDFG.from_file(str(path))
    arguments = set(sdfg.arglist())
    remaining = analyze(saved(planned(sdfg, replace_all=True)))
    assert remaining.diagnostics == ()
    assert not [c for c in remaining.copies if c.site.crossing and not c.kernel and c.calls]
    assert set(sdfg.arglist()) <= arguments
    if path.stem != "histogram_wcr":
        units = {code.language: code.clean_code for code in sdfg.generate_code() if code.linkable}
        assert ("_session.run(" in units["cpp"]) == ("check_for_" in units.get("cu", ""))


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if name not in ("halo", "halo-thin-with-corners")]
)
def test_whole_programs_match_numpy(name):
    sdfg, symbols = PROGRAMS[name].build(), {"N": 6, "T": 2}
    actual, expected = random_arguments(sdfg, symbols), random_arguments(sdfg, symbols)
    PROGRAMS[name].reference(**expected, **symbols)
    dace.Config.set("compiler", "cuda", "max_concurrent_streams", value=PROGRAMS[name].streams)
    assert simulate(planned(sdfg), **actual, **symbols) == 0
    for key, array in actual.items():
        np.testing.assert_array_equal(array.base, expected[key].base, key)


@pytest.mark.parametrize(("name", "wrong"), [("fortran", "b"), ("hazards", "b"), ("hazards", "c")])
def test_dace_alone_gets_these_wrong(name, wrong):
    sdfg, symbols = PROGRAMS[name].build(), {"N": 6, "T": 2}
    actual, expected = random_arguments(sdfg, symbols), random_arguments(sdfg, symbols)
    PROGRAMS[name].reference(**expected, **symbols)
    simulate(sdfg, **actual, **symbols)
    assert not np.array_equal(actual[wrong], expected[wrong])


def test_dace_alone_refuses_the_thin_halo():
    with pytest.raises(ValueError, match="strided"):
        PROGRAMS["halo-thin"].build().generate_code()


@pytest.mark.parametrize(
    ("name", "waits"), [("small", 0), ("halo-thin", 0), ("concurrent", 0), ("hazards", 2)]
)
def test_waits_are_added_only_where_the_host_needs_them(name, waits):
    code = "".join(
        node.code.as_string for node in nodes_of(planned(PROGRAMS[name].build()), dace.nodes.Tasklet)
    )
    assert code.count("kAlways") + code.count("cudaDeviceSynchronize") == waits


@pytest.mark.parametrize("device_work_follows", [False, True])
def test_a_host_write_in_the_next_state_is_safe(device_work_follows):
    sdfg = program("h[0:4] -> d[0:4]", h=([4], PINNED), d=([4], GPU), e=([4], GPU))
    following = sdfg.add_state_after(sdfg.start_state)
    overwrite = following.add_tasklet("overwrite", [], ["y"], "y = 9")
    following.add_edge(overwrite, "y", following.add_write("h"), None, dace.Memlet("h[0]"))
    add_copies(following, *["d[0:4] -> e[0:4]"] * device_work_follows)
    waits = any(
        "kAlways" in node.code.as_string for node in nodes_of(planned(sdfg, "rules"), dace.nodes.Tasklet)
    )
    h, d, e = counting(4), np.zeros(4, np.int32), np.zeros(4, np.int32)
    assert simulate(sdfg, h=h, d=d, e=e) == 0
    assert (d.tolist(), waits) == ([0, 1, 2, 3], device_work_follows)


@pytest.mark.parametrize(("in_map", "streams"), [(True, 0), (False, 0), (False, -1)])
def test_the_host_reads_a_heap_array_only_after_its_download(in_map, streams):
    sdfg = program(d=([4, 4], GPU), h=([4, 4], HEAP), r=([1], HEAP))
    state = sdfg.start_state
    d, h = state.add_read("d"), state.add_access("h")
    if in_map:
        entry, exit = state.add_map("rows", {"i": "0:4"}, dace.ScheduleType.Sequential)
        row = CopyLibraryNode("row")
        state.add_memlet_path(d, entry, row, dst_conn="_cpy_in", memlet=dace.Memlet("d[i, 0:4]"))
        state.add_memlet_path(row, exit, h, src_conn="_cpy_out", memlet=dace.Memlet("h[i, 0:4]"))
    else:
        state.add_nedge(d, h, dace.Memlet("d"))
    host_assignment(state, h, "h[3, 2]", "r[0]")
    dace.Config.set("compiler", "cuda", "max_concurrent_streams", value=streams)
    r = np.zeros(1, np.int32)
    assert simulate(planned(sdfg, "rules"), d=counting(4, 4), h=np.zeros((4, 4), np.int32), r=r) == 0
    assert r.tolist() == [14]


def test_the_host_overwrites_a_heap_array_only_after_its_upload():
    sdfg = program("h[0:4] -> d[0:4]", h=([4], HEAP), d=([4], GPU))
    host_assignment(sdfg.start_state, sdfg.start_state.sink_nodes()[0], None, "h[1]")
    h, d = counting(4), np.zeros(4, np.int32)
    assert simulate(planned(sdfg, "rules"), h=h, d=d) == 0
    assert (h.tolist(), d.tolist()) == ([0, 9, 2, 3], [0, 1, 2, 3])


@pytest.mark.parametrize("setting", ["hip", "auto"])
def test_hip_is_refused_unless_no_cuda_is_needed(setting, monkeypatch):
    dace.Config.set("compiler", "cuda", "backend", value=setting)
    monkeypatch.setattr(expansions, "get_gpu_backend", lambda: "hip")
    sdfg = program("h[0:4] -> d[0:4]", h=([4], HEAP), d=([4], GPU))
    before = saved(sdfg)
    with pytest.raises(copyplan.CopyPlanError, match="back end is `hip`"):
        PlanCopies(replace_all=True).apply_pass(sdfg, {})
    assert saved(sdfg) == before
    assert PlanCopies().apply_pass(program("a[3:-1:-1] -> b[0:4]", a=([4], HEAP), b=([4], HEAP)), {})


def test_the_pass_warns_of_a_conversion_that_it_cannot_repair():
    with pytest.warns(UserWarning, match="dace-miscompile.*does not convert"):
        PlanCopies().apply_pass(dace.SDFG.from_file(str(DATA / "dace" / "converting-upload.sdfgz")), {})


def test_the_example_is_planned_whole():
    sdfg = planned(runpy.run_path(str(EXAMPLES / "dace_halo.py"))["exchange"]("example"), replace_all=True)
    assert (len(nodes_of(sdfg, dace.nodes.Tasklet)), nodes_of(sdfg, CopyLibraryNode)) == (2, [])


@pytest.mark.parametrize("name", ["illegal_two_levels_deep", "illegal_host_to_shared", "overlapping_shift"])
@pytest.mark.parametrize(
    "wrap", [lambda alone: alone, lambda alone: FixedPointPipeline([alone])], ids=["alone", "piped"]
)
def test_a_refusal_leaves_the_sdfg_as_it_was(name, wrap):
    sdfg = load(name)
    before = saved(sdfg)
    with pytest.raises(copyplan.CopyPlanError) as raised:
        wrap(PlanCopies()).apply_pass(sdfg, {})
    assert raised.value.diagnostics[0].code == analyze(before).diagnostics[0].code
    assert saved(sdfg) == before


@pytest.mark.parametrize("name", ["explicit_nodes", "tiled_matmul_shared", "references_oob_tiles"])
def test_a_second_run_changes_nothing(name):
    sdfg = load(name)
    assert FixedPointPipeline([PlanCopies(replace_all=True)]).apply_pass(sdfg, {})
    before = saved(sdfg)
    assert PlanCopies(replace_all=True).apply_pass(sdfg, {}) is None
    assert saved(sdfg) == before


def test_a_later_run_adds_the_new_copies():
    sdfg = program("a[0:4, 1:3] -> d[0:4, 0:2]", a=([4, 4], HEAP), d=([4, 4], GPU), b=([8], PINNED))
    planned(sdfg, replace_all=True)
    add_copies(sdfg.add_state_after(sdfg.start_state), "d[0:4, 0:2] -> b[0:8]")
    a, b = counting(4, 4), np.zeros(8, np.int32)
    assert simulate(planned(sdfg, "rules"), a=a, b=b, d=np.zeros_like(a)) == 0
    np.testing.assert_array_equal(b, a[:, 1:3].ravel())


def test_parallel_edges_self_copies_offsets_and_omitted_subsets():
    N = dace.symbol("N")
    copies = ["a[0:2] -> d[5:7]", "d[0:2] -> d[2:4]", "a[1:N + 1] -> e"]
    sdfg = program(*copies, a=([N + 1], HEAP), d=([8], GPU), e=([2 * N + 2], GPU))
    sdfg.arrays["d"].offset = [1]
    state = sdfg.start_state
    first = state.edges()[0]
    state.add_nedge(first.src, first.dst, dace.Memlet("a[3] -> [4]"))
    a, d, e = counting(4) + 10, counting(8), np.zeros(8, np.int32)
    assert simulate(planned(sdfg, "rules", replace_all=True), a=a, d=d, e=e, N=3) == 0
    assert (d.tolist(), e.tolist()) == ([0, 1, 2, 1, 2, 13, 10, 11], [11, 12, 13, 0, 0, 0, 0, 0])


def test_a_view_with_a_false_storage_and_a_symbol_that_callers_do_not_pass():
    sdfg = program(d=([dace.symbol("unused")], GPU), h=([dace.symbol("unused"), 2], HEAP))
    sdfg.add_view("v", [4], dace.int32, dace.StorageType.Register)
    state = sdfg.start_state
    window, target = state.add_access("v"), state.add_write("h")
    state.add_edge(state.add_read("d"), None, window, "views", dace.Memlet("d[2:6]"))
    state.add_nedge(window, target, dace.Memlet("v[0:2] -> [2, 0:2]"))
    state.add_nedge(window, target, dace.Memlet("v[2:4] -> [0, 0:2]"))
    h = np.zeros((3, 2), np.int32)
    assert simulate(planned(sdfg, "rules"), d=counting(6), h=h) == 0
    assert h.tolist() == [[4, 5], [0, 0], [2, 3]]


def test_a_refusal_at_call_time_is_reported_and_moves_nothing(capfd):
    b = np.zeros(4)
    assert simulate(planned(load("one_sided_symbolic"), "rules"), A=np.ones(8), B=b, N=8, M=4) != 0
    assert "copyplan: copy `A_to_B` reads shape (8) but writes shape (4)" in capfd.readouterr().err
    assert not b.any()


def test_host_copies_are_replaced_only_where_dace_fails_and_need_no_cuda():
    copies = ["a[0:6] -> f[0:2, 0:3]", "a[5:-1:-1] -> r[0:6]", "a[0:2:2] -> s[1]", "a[3] -> s[4]"]
    flat = ([6], HEAP)
    sdfg = planned(program(*copies, a=flat, f=([2, 3], HEAP, [1, 2]), r=flat, s=flat))
    assert [node.label for node in nodes_of(sdfg, dace.nodes.Tasklet)] == [
        f"copy_a_to_{name}" for name in "frs"
    ]
    (frame,) = (code.clean_code for code in sdfg.generate_code() if code.linkable)
    assert "cuda" not in frame
    a, f, r, s = (
        counting(6) + 1,
        np.zeros((2, 3), np.int32, "F"),
        np.zeros(6, np.int32),
        np.zeros(6, np.int32),
    )
    simulate(sdfg, a=a, f=f, r=r, s=s)
    assert (f.tolist(), r.tolist(), s.tolist()) == (
        [[1, 3, 5], [2, 4, 6]],
        [6, 5, 4, 3, 2, 1],
        [0, 1, 0, 0, 4, 0],
    )


def tile_sdfg(*, with_threads):
    """Mirrors each 8 x 24 tile of `a`, whose pitch is a symbol, by way of shared memory."""
    sdfg, schedules = dace.SDFG("tiles"), dace.ScheduleType
    for name in "ab":
        sdfg.add_array(name, [16, 24], dace.float32, GPU, strides=[dace.symbol("P"), 1])
    sdfg.add_transient("t", [8, 24], dace.float32, dace.StorageType.GPU_Shared)
    state = sdfg.add_state()
    entry, leave = state.add_map("blocks", {"i": "0:2"}, schedules.GPU_Device)
    tile, rows = state.add_access("t"), "[8*i:8*i+8, 0:24]"
    state.add_memlet_path(state.add_read("a"), entry, tile, memlet=dace.Memlet(f"a{rows}->[0:8, 0:24]"))
    inner = schedules.GPU_ThreadBlock if with_threads else schedules.Sequential
    first, last = state.add_map("threads", {"y": "0:8", "x": "0:24"}, inner)
    move = state.add_tasklet("move", {"p"}, {"q"}, "q = p")
    state.add_memlet_path(tile, first, move, dst_conn="p", memlet=dace.Memlet("t[y, 23-x]"))
    result = dace.Memlet("b[8*i+y, x]")
    state.add_memlet_path(move, last, leave, state.add_write("b"), src_conn="q", memlet=result)
    return sdfg


def test_a_block_loads_its_tile_in_wide_words():
    assert PlanCopies().apply_pass(tile_sdfg(with_threads=False), {}) is None
    sdfg = planned(tile_sdfg(with_threads=True))
    assert "DeferredWord<16>" in sdfg.global_code["cuda"].as_string
    for pitch in (24, 25):
        a, b = np.random.default_rng(0).random((2, 16, pitch), np.float32)[:, :, :24]
        simulate(sdfg, a=a, b=b, P=pitch)
        assert b.tolist() == a[:, ::-1].tolist()


def test_right_copies_in_kernels_and_those_of_plug_ins_stay_with_dace():
    assert PlanCopies("rules").apply_pass(load("tiled_matmul_shared"), {}) is None
    sdfg = load("explicit_nodes")
    nodes_of(sdfg, CopyLibraryNode)[0].implementation = "SomePlugIn"
    assert [node.implementation for node in nodes_of(planned(sdfg, replace_all=True), CopyLibraryNode)] == [
        "SomePlugIn"
    ]


def test_the_result_generates_code_without_copyplan(tmp_path, monkeypatch):
    planned(load("fortran_fields"), replace_all=True, optimize=False).save(str(tmp_path / "planned.sdfg"))
    monkeypatch.setenv("DACE_compiler_cuda_backend", "cuda")
    script = (
        "import sys; sys.modules['copyplan'] = None; import dace;"
        "print(*(unit.clean_code for unit in dace.SDFG.from_file('planned.sdfg').generate_code()))"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "int32_t copy_t_to_dc(" in result.stdout, result.stderr


def test_bad_arguments():
    with pytest.raises(ValueError, match="unknown policy"):
        PlanCopies("fastest")
    (inner,) = nodes_of(load("nested_symbol_mapping"), dace.nodes.NestedSDFG)
    with pytest.raises(ValueError, match="outermost"):
        PlanCopies().apply_pass(inner.sdfg, {})


def test_a_program_in_the_place_of_its_sdfg_is_told_what_to_call():
    @dace.program
    def clear(a: dace.float64[4]):
        a[:] = 0

    with pytest.raises(TypeError, match=r"not DaceProgram: .* to_sdfg"):
        PlanCopies().apply_pass(clear, {})


def test_a_wrong_copy_that_the_filter_excludes_gives_a_warning():
    sdfg = program("f[0:2, 0:3] -> d[0:2, 0:3]", f=([2, 3], HEAP, [1, 2]), d=([2, 3], GPU))
    with pytest.warns(UserWarning, match="dace-miscompile.*permutes"):
        assert PlanCopies(filter=lambda copy: False).apply_pass(sdfg, {}) is None
