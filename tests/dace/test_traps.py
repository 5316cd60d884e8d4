"""SDFGs that look like waste, and that an edit would break. None is built."""

import pytest

dace = pytest.importorskip("dace", "2.0.0b2")

from dace.sdfg.state import BreakBlock, ConditionalBlock, ControlFlowRegion, LoopRegion  # noqa: E402

from tests.dace.test_waste import actions, alone, report_on  # noqa: E402
from tests.helpers.dace_sdfgs import GPU, HEAP, PINNED  # noqa: E402
from tests.helpers.dace_waste import TRIPS, N  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:No `gpu_block_size`")


def launch(steps, ranges, code, outputs, **options):
    steps.state.add_mapped_tasklet(
        "work", ranges, {}, code, outputs, dace.ScheduleType.GPU_Device, external_edges=True, **options
    )


def reads_another_part(c):
    c.arrays("$o")
    c.arrays("$g $t", (2 * N,), transient=True)
    c.state().kernel("$t[i]", "i", "0:2 * N").kernel("$g[i]", "i * i", "0:2 * N")
    c.state().copy("$g[0:N]", "$t[0:N]").kernel("$o[i]", "x + y", x="$t[i]", y="$t[N + i]")


def writes_another_part(c):
    c.arrays("$o $t", (2 * N,), transient=True)
    c.arrays("$r", (2 * N,))
    c.state().kernel("$o[i]", "i", "0:2 * N")
    steps = c.state()
    outputs = {"a": steps.memlet("$t[i]"), "b": steps.memlet("$t[N + i]")}
    launch(steps, {"i": "0:N"}, "a = i\nb = 7", outputs, output_nodes={c.own("$t"): steps.node(c.own("$t"))})
    steps.copy("$t[0:N]", "$o[0:N]")
    c.state().kernel("$r[i]", "x + 1", "0:2 * N", x="$o[i]")


def viewed_later(c):
    c.arrays("$o $r")
    c.arrays("$g $t", transient=True)
    c.sdfg.add_view(c.own("$v"), [N], dace.int32, GPU)
    c.state().kernel("$g[i]", "i")
    c.state().copy("$g", "$t").kernel("$o[i]", "x + 1", x="$t[i]")
    c.state().copy("$t", "$v").kernel("$r[i]", "x + 1", x="$v[i]")
    c.state().kernel("$t[i]", "i + 3")


def download_as_wait(c):
    c.arrays("$p", storage=PINNED)
    c.arrays("$h", storage=HEAP)
    c.arrays("$o")
    c.scalar("$s")
    steps = c.state().kernel("$o[i]", "x + 1", x="$p[i]").copy("$o[0]", "$s").on_host("$p[0]", "$h[0]")
    steps.state.add_nedge(steps.node(c.own("$s")), steps.node(c.own("$h")), dace.Memlet())


def counter_goes_on(c):
    c.arrays("$a", (N, N))
    c.arrays("$b $o")
    c.state(c.loop("TRIPS")).copy("$a[$k, $k]", "$b[$k]")
    k = c.own("$k")
    rest = c.add(LoopRegion("rest", f"{k} < N", k, None, f"{k} = {k} + 1"))
    c.state(rest).kernel("$o[i]", "x + 1", x="$o[i]")


def fractional_limit(c):
    c.arrays("$a", (N, N))
    c.arrays("$b $o")
    c.sdfg.add_symbol("limit", dace.float64)
    c.state().kernel("$o[i]", "i")
    c.state(c.loop("limit")).copy("$a[$k, $k]", "$b[$k]")


def size_reassigned(c):
    c.mirrored()
    c.state(n="N").copy("$h[0:$n]", "$g[0:$n]")
    c.state(n="$n - 2").kernel("$g[i]", "i", "0:$n")
    c.download()


def breaks(c):
    c.mirrored((N, N))
    loop, leave = c.loop("N"), ControlFlowRegion("leave")
    c.add(ConditionalBlock("done"), loop).add_branch(dace.properties.CodeBlock(c.own("$k >= TRIPS")), leave)
    leave.add_node(BreakBlock("out"), is_start_block=True)
    c.state(loop).kernel("$g[$k, i]", "i + 1")
    c.download()


def no_thread(c):
    c.mirrored()
    steps = c.state()
    launch(steps, {"i": "0:N", "j": "0:TRIPS"}, "a = i", {"a": steps.memlet("$g[i]")})
    c.download()


def accumulates(c):
    c.mirrored()
    launch(c.state(), {"i": "0:N"}, "a = i", {"a": dace.Memlet(c.own("$g[i]"), wcr="lambda a, b: a + b")})
    c.download()


@pytest.mark.parametrize(
    "build",
    [
        reads_another_part,
        writes_another_part,
        viewed_later,
        download_as_wait,
        counter_goes_on,
        fractional_limit,
        size_reassigned,
        breaks,
        no_thread,
        accumulates,
    ],
)
def test_every_copy_stays(build):
    assert set(actions(report_on(alone(build))).values()) <= {"kept", "replaced"}


@pytest.mark.parametrize(
    ("storage", "transient", "merges"), [(PINNED, True, False), (HEAP, False, False), (HEAP, True, True)]
)
def test_a_loop_waits_before_the_host_rewrites_an_upload(storage, transient, merges):
    """DaCe leaves the upload's wait to the kernel's state."""

    def feeds(c):
        c.arrays("$p", (1,), storage, transient)
        c.arrays("$h", storage=HEAP)
        c.arrays("$g $o")
        loop = c.loop("TRIPS")
        c.state(loop).on_host("$p[0]", "$h[$k]")
        c.state(loop).copy("$p[0]", "$g[0]")
        c.state(loop).kernel("$o[i]", "x + y", x="$o[i]", y="$g[0]")

    assert bool(report_on(alone(feeds)).loops) == merges


def test_an_array_keeps_its_values_between_trips_when_its_other_state_loses_it():
    def sums(c):
        c.arrays("$o")
        c.arrays("$sum $unread", transient=True)
        steps = c.state(c.loop("TRIPS"))
        steps.node(c.own("$sum")).setzero = True
        steps.kernel("$sum[i]", "x + 1", x="$sum[i]").kernel("$o[i]", "x + 1", x="$sum[i]")
        c.state().copy("$sum", "$unread")

    sdfg = alone(sums)
    assert list(actions(report_on(sdfg)).values()) == ["removed"]
    assert sdfg.arrays["sums_sum"].lifetime is dace.AllocationLifetime.SDFG


def test_a_scalar_stays_on_the_host_if_only_its_wait_holds_up_a_writer():
    def rival(c):
        c.arrays("$g $o", transient=True)
        c.scalar("$s")
        c.state().kernel("$g[i]", "i")
        steps = c.state(c.loop("TRIPS")).copy("$g[0]", "$s").kernel("$o[i]", "x + i", x="$s")
        steps.kernel("$g[i]", "i + $k")

    assert list(actions(report_on(alone(rival))).values()) == ["kept"]


@pytest.mark.parametrize("trap", ["none", "divisor", "nosync", "pinned"])
def test_a_temporary_stays_in_its_trip(trap):
    def chunks(c):
        c.arrays("$o")
        c.arrays("$a", storage=PINNED if trap == "pinned" else GPU)
        c.arrays("$t", (dace.symbolic.int_ceil(N, TRIPS if trap == "divisor" else 2),), transient=True)
        steps = c.state(c.loop("TRIPS")).kernel("$t[i]", "x + 1", "0:1", x="$a[i]")
        steps.kernel("$o[i]", "x + i", x="$t[0]").state.nosync = trap == "nosync"

    sdfg = alone(chunks)
    report_on(sdfg)
    assert (sdfg.arrays["chunks_t"].lifetime is dace.AllocationLifetime.SDFG) == (trap == "none")
