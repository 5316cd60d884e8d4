"""What `PlanCopies` decides, edits and reports, under DaCe 1.0 and 2.0 alike."""

import networkx
import numpy as np
import pytest

import copyplan
from copyplan.runtime.build.toolchain import device_architecture
from tests.helpers.paths import DATA
from tests.helpers.sdfg_files import PROGRAMS, analyze, is_illegal

dace = pytest.importorskip("dace")

from dace.transformation.pass_pipeline import Pipeline  # noqa: E402

from copyplan.dace import PlanCopies  # noqa: E402
from copyplan.dace.versions import DACE_1  # noqa: E402
from tests.helpers.dace_sdfgs import (  # noqa: E402
    GPU,
    HEAP,
    PINNED,
    counting,
    host_assignment,
    nodes_of,
    planned,
    program,
    saved,
)
from tests.helpers.dace_simulator import simulate  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:No `gpu_block_size`")
N = dace.symbol("N")


def report_on(sdfg, policy="tuned", **options):
    plan_copies = PlanCopies(policy, **options)
    count = plan_copies.apply_pass(sdfg, {})
    assert count == (len(plan_copies.last_report.changed) or None)
    return plan_copies.last_report


@pytest.mark.parametrize(
    ("copy", "src", "dst", "options"),
    [
        ("a[3] -> b[0]", ([8], GPU), ([1], HEAP), {}),
        ("a[0:N] -> b[0:N]", ([N], GPU), ([N], GPU), {}),
        ("a[0:N] -> b[0:N]", ([N], PINNED), ([N], GPU), {}),
        ("a[0:N] -> b[0:N]", ([N], HEAP), ([N], GPU), {"policy": "rules"}),
        ("a[0:N] -> b[0:N]", ([N], HEAP), ([N], GPU), {"typical_symbols": {"N": 100}}),
        ("a[0:N] -> b[0:N]", ([N], HEAP), ([N], GPU), {"filter": lambda copy: copy.name != "a_to_b"}),
        ("a[0:8, 0:8] -> b[0:8, 0:8]", ([8, 16], PINNED), ([8, 8], GPU), {}),
        ("a[0:8, 0:8] -> b[0:8, 0:8]", ([8, 16], HEAP), ([8, 8], HEAP), {"replace_all": True}),
    ],
)
def test_a_copy_that_gains_nothing_leaves_the_sdfg_as_it_was(copy, src, dst, options):
    sdfg = program(copy, a=src, b=dst)
    before = saved(sdfg)
    report = report_on(sdfg, **options)
    assert [outcome.action for outcome in report.copies] == ["kept"]
    assert (report.gain_us, saved(sdfg)) == (0, before)


def test_the_report_gives_the_gain_at_typical_sizes():
    def uploads():
        return program("a[0:N] -> d[0:N]", "a[0] -> e[0]", a=([N], HEAP), d=([N], GPU), e=([1], GPU))

    assert report_on(uploads()).summary == "Changed 1 of 2 copies; no prediction for 1."
    report = report_on(uploads(), typical_symbols={"N": 1 << 24})
    large, small = report.copies
    assert (large.action, small.action, report.changed) == ("replaced", "kept", (large,))
    assert report.gain_us == large.dace_us - large.planned_us > large.planned_us
    assert "predicted to save" in report.summary
    assert "replaced `a_to_d`: as RuntimeDispatch" in str(report)
    assert Pipeline([PlanCopies()]).apply_pass(uploads(), {}) == {"PlanCopies": 1}


def test_a_refused_copy_can_be_skipped():
    sdfg = program("d[0:4] -> d[1:5]", "a[0:N] -> e[0:N]", a=([N], HEAP), d=([8], GPU), e=([N], GPU))
    with pytest.raises(copyplan.CopyPlanError, match="overlap"):
        report_on(sdfg)
    with pytest.warns(UserWarning, match="overlap"):
        report = report_on(sdfg, skip_refused=True)
    assert [outcome.action for outcome in report.copies] == ["skipped", "replaced"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": -1}, ValueError, "threads is -1"),
        ({"filter": "a_to_d"}, TypeError, "function of a copy"),
        ({"typical_symbols": {"M": 4}}, ValueError, "typical_symbols has `M`"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        report_on(program("a[0:N] -> d[0:N]", a=([N], HEAP), d=([N], GPU)), **options)


def test_a_later_write_still_follows_without_an_empty_edge_into_its_map():
    sdfg = program("a[0:N] -> b[0:N]", a=([N], GPU), b=([N], GPU))
    state = sdfg.start_state
    a, b = state.nodes()
    _, entry, _ = state.add_mapped_tasklet(
        "overwrite",
        {"i": "0:4"},
        {"x": dace.Memlet("a[i]")},
        "y = 2 * x",
        {"y": dace.Memlet("b[i]")},
        dace.ScheduleType.GPU_Device,
        external_edges=True,
        input_nodes={"a": a},
        output_nodes={"b": b},
    )
    (copy,) = (
        node for node in nodes_of(planned(sdfg, replace_all=True), dace.nodes.Tasklet) if "copy" in node.label
    )
    assert copy in networkx.ancestors(state.nx, entry)
    assert not any(edge.data.is_empty() for edge in state.in_edges(entry))


def test_the_first_copy_makes_the_handle_if_no_init_code_runs():
    dace.Config.set("compiler", "cuda", "max_concurrent_streams", value=-1)
    sdfg = planned(program("d[0:4] -> h[0:4]", d=([4], GPU), h=([4], PINNED)))
    h = np.zeros(4, np.int32)
    simulate(sdfg, runs_init_code=False, d=counting(4), h=h)
    assert h.tolist() == [0, 1, 2, 3]


def mixed():
    """Uploads, a reversal, downloads in a map, host code that must wait, and a copy that stays."""
    square = [N, N]
    sdfg = program(
        "f[0:N, 0:N] -> d[0:N, 0:N]",
        "r[3:-1:-1] -> s[0:4]",
        f=(square, HEAP, [1, N]),
        d=(square, GPU),
        e=(square, GPU),
        h=(square, PINNED),
        g=(square, HEAP),
        **dict.fromkeys("rs", ([4], HEAP)),
    )
    state = sdfg.add_state_after(sdfg.start_state)
    e, h, g = (state.add_access(name) for name in "ehg")
    state.add_nedge(state.add_read("d"), e, dace.Memlet("d[0:N, 0:N] -> [0:N, 0:N]"))
    entry, exit = state.add_map("columns", {"i": "0:N"}, dace.ScheduleType.Sequential)
    sdfg.add_transient("column", [N], dace.int32, GPU)
    column = state.add_access("column")
    state.add_memlet_path(e, entry, column, memlet=dace.Memlet("e[0:N, i] -> [0:N]"))
    state.add_memlet_path(column, exit, h, memlet=dace.Memlet("h[i, 0:N]"))
    host_assignment(state, h, "h[1, 2]", "s[0]")
    state.add_nedge(e, g, dace.Memlet("e[1:N, 0:N - 1] -> [0:N - 1, 1:N]"))
    return sdfg


def run_on_gpu(sdfg, **arguments):
    import cupy
    import cupyx

    placed = dict(arguments)
    for name, array in sdfg.arglist().items():
        if array.storage == PINNED:
            placed[name] = cupyx.zeros_like_pinned(arguments[name])
        elif array.storage == GPU:
            placed[name] = cupy.asarray(arguments[name])
    cupy.cuda.runtime.deviceSynchronize()
    dace.Config.set("compiler", "cuda", "cuda_arch", value=device_architecture().removeprefix("sm_"))
    dace.Config.set("compiler", "allow_view_arguments", value=True)
    sdfg(**placed)
    for name in arguments.keys() & sdfg.arrays.keys():
        arguments[name][...] = cupy.asnumpy(placed[name])
    return 0


def test_a_program_matches_numpy(target, tmp_path, monkeypatch):
    sdfg, size = mixed(), 6 if target == "sim" else 700
    report = report_on(sdfg, threads=2, pinned_scratch=1 << 20)
    actions = {outcome.name: outcome.action for outcome in report.copies}
    assert [actions[name] for name in ("f_to_d", "r_to_s", "column_to_h")] == ["repaired"] * 3
    assert (actions["d_to_e"], actions["e_to_g"]) == ("kept", "replaced")
    assert "THREADS, 2}, {COPYPLAN_OPTION_PINNED_SCRATCH, 1048576}}" in sdfg.global_code["frame"].code
    sdfg.build_folder = str(tmp_path)
    if DACE_1:
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-include {DATA / 'dace' / 'old_cub.h'} -std=c++17")
    f, r, s = np.asfortranarray(counting(size, size)), counting(4), np.zeros(4, np.int32)
    d, e, h, g = (np.zeros((size, size), np.int32) for _ in range(4))
    run = simulate if target == "sim" else run_on_gpu
    assert run(sdfg, f=f, d=d, e=e, h=h, g=g, r=r, s=s, N=size) == 0
    np.testing.assert_array_equal([d, e, h.T], [f] * 3)
    np.testing.assert_array_equal(g, np.pad(f[1:, :-1], [(0, 1), (1, 0)]))
    assert s.tolist() == [f[2, 1], 2, 1, 0]


@pytest.mark.skipif(not DACE_1, reason="test_pass.py has the programs of DaCe 2.0")
@pytest.mark.parametrize(
    "path",
    [path for path, entry in PROGRAMS.items() if entry["dace"].startswith("1.") and not is_illegal(path)],
    ids=lambda path: path.stem,
)
def test_every_legal_program_of_dace_1_generates_code(path):
    sdfg = dace.SDFG.from_file(str(path))
    arguments = set(sdfg.arglist())
    remaining = analyze(saved(planned(sdfg, replace_all=True)))
    assert not [c for c in remaining.copies if c.site.crossing and not c.kernel and c.calls]
    assert set(sdfg.arglist()) <= arguments
    if path.stem != "converge_while_v1":  # DaCe 1.0's CUDA generator fails on the edges of a loop region.
        assert sdfg.generate_code()
