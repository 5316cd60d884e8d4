"""What the pass removes, batches and takes out of loops: the same SDFGs with and without it."""

import numpy as np
import pytest

from copyplan.lints.advice import with_advice
from copyplan.passes.select import SelectCopies
from copyplan.runtime.build.toolchain import device_architecture
from copyplan.runtime.sim import control
from tests.helpers.paths import DATA

dace = pytest.importorskip("dace", "2.0.0b2")

from benchmarks.halo_dace import placed  # noqa: E402
from copyplan.dace import PlanCopies  # noqa: E402
from copyplan.dace.programs import find_programs  # noqa: E402
from copyplan.dace.reading import Reading  # noqa: E402
from tests.helpers import dace_waste  # noqa: E402
from tests.helpers.dace_sdfgs import GPU, planned, saved  # noqa: E402
from tests.helpers.dace_simulator import Simulated  # noqa: E402
from tests.helpers.dace_waste import CASES, Case, N, arguments, program  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:No `gpu_block_size`")


def alone(build):
    return program([(build, {})])


def report_on(sdfg, **options):
    plan_copies = PlanCopies(**options)
    plan_copies.apply_pass(sdfg, {})
    sdfg.validate()
    return plan_copies.last_report


def actions(report):
    return {outcome.name: outcome.action for outcome in report.copies}


def shapes_of(sdfg):
    return {name: list(map(str, sdfg.arrays[name].shape)) for name in sdfg.arglist() if name in sdfg.arrays}


def on_gpu(sdfg, folder):
    import cupy

    dace.Config.set("compiler", "cuda", "cuda_arch", value=device_architecture().removeprefix("sm_"))
    sdfg.build_folder = str(folder / sdfg.name)
    compiled = sdfg.compile()

    def run(*scenario):
        def place(name, array):
            return placed(array, sdfg.arrays[name].storage)

        arrays, symbols = arguments(shapes_of(sdfg), *scenario, place)
        cupy.cuda.runtime.deviceSynchronize()
        compiled(**arrays, **symbols)
        return {name: cupy.asnumpy(array) for name, array in arrays.items()}

    return run


def simulated(sdfg, _):
    built = Simulated(sdfg)

    def run(*scenario):
        arrays, symbols = arguments(shapes_of(sdfg), *scenario)
        assert built(**arrays, **symbols) == 0
        return arrays

    return run


def test_the_results_stay_the_same(target, tmp_path):
    before, after = program(name="before"), program(name="after")
    found = actions(report_on(after))
    for name, action in (item for _, expected in CASES for item in expected.items()):
        assert found[name] in (("kept", "replaced") if action == "stays" else (action,)), name
    assert list(after.arglist()) == list(before.arglist())

    dace.Config.set("compiler", "allow_view_arguments", value=True)
    runs = [(simulated if target == "sim" else on_gpu)(sdfg, tmp_path) for sdfg in (before, after)]
    size, waits = 6 if target == "sim" else 1500, {}
    for trips, shared in (5, False), (3, False), (0, False), (3, True):
        results = []
        for run in runs:
            with control.counting() as counts:
                results.append(run(size, trips, shared))
            waits[run, trips] = counts["call cudaStreamSynchronize"] + counts["call cudaFree"]
        for name, expected in results[0].items():
            np.testing.assert_array_equal(results[1][name], expected, f"{name}, {trips} trips, {shared=}")
    if target == "sim":
        in_a_trip = [(waits[run, 5] - waits[run, 3]) / 2 for run in runs]
        assert in_a_trip[1] < in_a_trip[0] / 2


@pytest.mark.parametrize(
    ("name", "action", "count", "advice"),
    [
        ("page-table", "batched", 1, "many-small-copies"),
        ("relay-chain", "batched", 3, "redundant-copy"),
        ("result-uploaded", "removed", 1, "dead-copy"),
        ("scalar-through-host", "removed", 3, "redundant-copy"),
        ("temporary-then-copy", "removed", 1, "redundant-copy"),
    ],
)
def test_saved_programs_reach_their_least(name, action, count, advice):
    sdfg = dace.SDFG.from_file(str(DATA / "dace" / "waste" / f"{name}.sdfgz"))
    reading = Reading(sdfg)
    assert advice in {each.code for each in with_advice(SelectCopies().apply(reading.graph))}
    programs = find_programs(reading, SelectCopies("tuned"), lambda _: True)
    assert [len(each.plans[0].running.copies) for each in programs] == ([1] if action == "batched" else [])
    assert list(actions(report_on(sdfg)).values()).count(action) == count


def test_a_second_run_changes_nothing():
    sdfg = planned(
        program([(build, {}) for build in (dace_waste.scalar, dace_waste.pivot, dace_waste.relay)])
    )
    once = saved(sdfg)
    assert PlanCopies().apply_pass(sdfg, {}) is None
    assert saved(sdfg) == once


@pytest.mark.parametrize("options", [{"optimize": False}, {"policy": "rules"}])
def test_it_can_be_turned_off(options):
    sdfg = alone(dace_waste.scalar)
    written = saved(sdfg)
    assert PlanCopies(**options).apply_pass(sdfg, {}) is None
    assert saved(sdfg) == written


@pytest.mark.parametrize("build", [dace_waste.scalar, dace_waste.rows, dace_waste.relay, dace_waste.pages])
def test_the_filter_protects_a_copy(build):
    assert set(actions(report_on(alone(build), filter=lambda copy: False)).values()) == {"kept"}


def test_the_report_keeps_the_first_pointers():
    first = report_on(alone(dace_waste.rows), optimize=False)
    assert [each.pointer for each in report_on(alone(dace_waste.rows)).copies] == [
        each.pointer for each in first.copies
    ]


def test_a_read_through_a_reference_keeps_an_upload():
    def referenced(c):
        c.mirrored()
        c.arrays("$o")
        c.sdfg.add_reference(c.own("$r"), [N], dace.int32, GPU)
        steps = c.state()
        steps.state.add_edge(
            steps.node(c.own("$g")), None, steps.node(c.own("$r")), "set", steps.memlet("$g")
        )
        c.state().kernel("$o[i]", "x + 1", x="$r[i]")
        c.state().kernel("$g[i]", "i")
        c.download()

    assert "removed" not in actions(report_on(alone(referenced))).values()


@pytest.mark.parametrize(("waits_for_all", "action"), [(True, "batched"), (False, "replaced")])
def test_uploads_that_can_overlap_with_a_kernel_stay_apart(waits_for_all, action):
    def uploads(c):
        c.arrays("$h0 $h1 $h2 $h3", storage=dace.StorageType.CPU_Heap)
        c.arrays("$g0 $g1 $g2 $g3 $o")
        steps = c.state()
        for at in range(4):
            steps.copy(f"$h{at}", f"$g{at}")
        inputs = {f"x{at}": f"$g{at}[i]" for at in range(4 if waits_for_all else 1)}
        steps.kernel("$o[i]", " + ".join([*inputs, "1"]), **inputs)

    assert set(actions(report_on(alone(uploads))).values()) == {action}


def test_a_map_with_a_temporary_of_its_own_is_not_batched():
    def rows(c):
        c.arrays("$a $b", (N, N))
        c.arrays("$t", transient=True)
        steps = c.state()
        entry, exit = steps.state.add_map("rows", {"i": "0:N"}, dace.ScheduleType.Sequential)
        a, t, b = (steps.node(c.own(name)) for name in ("$a", "$t", "$b"))
        steps.state.add_memlet_path(a, entry, t, memlet=steps.memlet("$a[0:N, i] -> [0:N]"))
        steps.state.add_memlet_path(t, exit, b, memlet=steps.memlet("$b[i, 0:N]"))

    assert "batched" not in actions(report_on(alone(rows))).values()


def test_an_array_that_starts_at_zero_keeps_its_first_node():
    def zeroed(c):
        c.arrays("$a $o")
        c.arrays("$t", transient=True)
        c.state().copy("$a[0]", "$t[0]").node(c.own("$t")).setzero = True
        c.state().kernel("$t[0]", "i + 1", "0:1").kernel("$o[i]", "x + 1", x="$t[i]")

    assert "removed" not in actions(report_on(alone(zeroed))).values()


def test_temporaries_are_allocated_once_unless_each_trip_needs_a_new_one():
    sdfg = planned(alone(dace_waste.temporaries))
    once = {name for name, array in sdfg.arrays.items() if array.lifetime is dace.AllocationLifetime.SDFG}
    assert once == {"temporaries_grows", "temporaries_late"}


@pytest.mark.parametrize("rival", ["transfer", "callback", "none"])
def test_a_loop_keeps_its_streams_for_transfers_and_callbacks(rival):
    sdfg = program([])
    c = Case(sdfg, "c")
    c.arrays("$g")
    c.arrays("$h", storage=dace.StorageType.CPU_Pinned)
    loop = c.loop("TRIPS")
    c.state(loop).kernel("$g[i]", "x + 1", x="$g[i]")
    if rival == "transfer":
        c.state(loop).copy("$g", "$h")
    elif rival == "callback":
        c.state(loop).state.add_tasklet("look", [], [], "look();", dace.Language.CPP, side_effects=True)
    report_on(sdfg)
    assert any(state.nosync for state in sdfg.states()) == (rival == "none")
