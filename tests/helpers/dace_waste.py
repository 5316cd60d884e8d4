"""One SDFG with many cases of waste and of traps that look like it, so that all share a build."""

import dace
import numpy as np
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from tests.helpers.dace_sdfgs import GPU, HEAP, PINNED

N, TRIPS = dace.symbol("N"), dace.symbol("TRIPS")
CASES = []


class Case:
    """Adds blocks to the end of an SDFG. A `$` in any text stands for the case's own prefix."""

    def __init__(self, sdfg, name):
        self.sdfg, self.prefix = sdfg, f"{name}_"

    def own(self, text):
        return text.replace("$", self.prefix)

    def arrays(self, names, shape=(N,), storage=GPU, transient=False):
        for name in self.own(names).split():
            self.sdfg.add_array(name, shape, dace.int32, storage, transient=transient)

    def scalar(self, name, storage=HEAP):
        self.sdfg.add_scalar(self.own(name), dace.int32, storage, transient=True)

    def add(self, block, region=None, **edge):
        region = self.sdfg if region is None else region
        last = region.sink_nodes()
        region.add_node(block, is_start_block=not last, ensure_unique_name=True)
        for before in last:
            region.add_edge(before, block, dace.InterstateEdge(**edge))
        return block

    def state(self, region=None, **assignments):
        assigned = {self.prefix + name: self.own(value) for name, value in assignments.items()}
        return Steps(self, self.add(dace.SDFGState(self.own("$state")), region, assignments=assigned))

    def loop(self, stop, start=0):
        k = self.own("$k")
        return self.add(LoopRegion(self.own("$loop"), f"{k} < {stop}", k, f"{k} = {start}", f"{k} = {k} + 1"))

    def branch(self, condition):
        block, body = self.add(ConditionalBlock(self.own("$if"))), ControlFlowRegion(self.own("$then"))
        block.add_branch(dace.properties.CodeBlock(self.own(condition)), body)
        return body

    def mirrored(self, shape=(N,)):
        """Uploads the argument `$h` to the transient `$g`."""
        self.arrays("$h", shape, HEAP)
        self.arrays("$g", shape, transient=True)
        self.state().copy("$h", "$g")

    def download(self):
        self.state().copy("$g", "$h")


class Steps:
    """The operations of a state. Each reads the latest access node of an array, and writes a new one."""

    def __init__(self, case, state):
        self.case, self.state, self.latest = case, state, {}

    def memlet(self, text):
        text = self.case.own(text)
        return dace.Memlet(text) if "[" in text else self.case.sdfg.make_array_memlet(text)

    def node(self, name, written=False):
        if written or name not in self.latest:
            self.latest[name] = self.state.add_access(name)
        return self.latest[name]

    def copy(self, src, dst):
        read, written = self.memlet(src), self.memlet(dst)
        read.other_subset = written.subset
        self.state.add_nedge(self.node(read.data), self.node(written.data, True), read)
        return self

    def kernel(self, out, code, span="0:N", **inputs):
        reads, written = {name: self.memlet(text) for name, text in inputs.items()}, self.memlet(out)
        self.state.add_mapped_tasklet(
            written.data,
            {"i": self.case.own(span)},
            reads,
            f"out = {self.case.own(code)}",
            {"out": written},
            dace.ScheduleType.GPU_Device,
            external_edges=True,
            input_nodes={each.data: self.node(each.data) for each in reads.values()},
            output_nodes={written.data: self.node(written.data, True)},
        )
        return self

    def on_host(self, out, value):
        tasklet, read, written = (
            self.state.add_tasklet("store", ["x"], ["y"], "y = x"),
            *map(self.memlet, (value, out)),
        )
        self.state.add_edge(self.node(read.data), None, tasklet, "x", read)
        self.state.add_edge(tasklet, "y", self.node(written.data, True), None, written)
        return self


def case(**actions):
    """Registers a case, with what must become of its copies `SRC_to_DST`. `stays` is kept or replaced."""

    def register(build):
        prefix = f"{build.__name__}_"
        names = (prefix + name.replace("_to_", f"_to_{prefix}") for name in actions)
        CASES.append((build, dict(zip(names, actions.values(), strict=True))))
        return build

    return register


@case(h_to_g="removed")
def rows(c):
    c.mirrored((N, N))
    c.state(c.loop("N")).kernel("$g[$k, i]", "i + $k")
    c.download()


@case(h_to_g="stays")
def in_part(c):
    c.mirrored()
    c.state().kernel("$g[i]", "i", "0:N - 1")
    c.download()


@case(h_to_g="stays")
def under_branch(c):
    c.mirrored()
    c.state(c.branch("TRIPS > 0")).kernel("$g[i]", "i")
    c.download()


@case(h_to_g="stays")
def no_trip(c):
    c.mirrored()
    c.state(c.loop("TRIPS")).kernel("$g[i]", "i + $k")
    c.download()


@case(h_to_g="stays")
def viewed(c):
    c.mirrored()
    c.arrays("$o")
    c.sdfg.add_view(c.own("$v"), [N], dace.int32, GPU)
    steps = c.state().copy("$g", "$v")
    steps.kernel("$o[i]", "x + 1", x="$v[i]")
    c.state().kernel("$g[i]", "i")
    c.download()


def _scalar_in_loop(c):
    c.arrays("$a")
    c.arrays("$o", transient=True)
    c.arrays("$r")
    c.scalar("$s")
    c.state().kernel("$o[i]", "i")
    loop = c.loop("TRIPS")
    return loop, c.state(loop).copy("$a[$k]", "$s").kernel("$o[i]", "x + y", x="$o[i]", y="$s")


@case(a_to_s="removed")
def scalar(c):
    _scalar_in_loop(c)
    c.state().copy("$o", "$r")


@case(a_to_s="kept")
def host_reads(c):
    c.arrays("$h", storage=HEAP)
    _scalar_in_loop(c)[1].on_host("$h[$k]", "$s")
    c.state().copy("$o", "$r")


@case(a_to_s="kept")
def edge_reads(c):
    loop, _ = _scalar_in_loop(c)
    c.state(loop, n="$s").kernel("$o[i]", "x + $n", x="$o[i]")
    c.state().copy("$o", "$r")


@case(g_to_s="replaced")
def overwritten(c):
    c.mirrored()
    c.scalar("$s")
    steps = c.state(c.loop("TRIPS")).copy("$g[1]", "$s").kernel("$g[1]", "x + 5", "0:1", x="$s")
    steps.kernel("$g[0]", "x - y", "0:1", x="$g[1]", y="$s")
    c.download()


@case(g_to_s="replaced")
def pivot(c):
    c.mirrored()
    c.scalar("$s")
    c.state(c.loop("TRIPS")).copy("$g[0]", "$s").kernel("$g[i]", "x + y", x="$g[i]", y="$s")
    c.download()


@case(t_to_g="removed")
def in_place(c):
    c.mirrored((2 * N + 1, N))
    c.arrays("$t", transient=True)
    c.state(c.loop("TRIPS")).kernel("$t[i]", "x + i", x="$g[2 * i + 1, $k]").copy(
        "$t", "$g[1:2 * N + 1:2, $k]"
    )
    c.download()


@case(t_to_g="stays")
def shifted(c):
    c.mirrored((N + 1,))
    c.arrays("$t", transient=True)
    c.state().kernel("$t[i]", "x + 1", x="$g[i]").copy("$t", "$g[1:N + 1]")
    c.download()


@case(t_to_g="stays")
def read_between(c):
    """The old values are read beside the kernel, and only the copy waits for that."""
    c.mirrored()
    c.arrays("$t $u", transient=True)
    c.arrays("$o")
    steps = c.state().kernel("$t[i]", "3 * i").kernel("$u[i]", "x + 1", x="$g[i]")
    steps.state.add_nedge(steps.node(c.own("$u")), steps.node(c.own("$t")), dace.Memlet())
    steps.copy("$t", "$g").kernel("$o[i]", "x + y", x="$u[i]", y="$g[i]")
    c.download()


@case(g_to_t="removed")
def sliced(c):
    c.mirrored((3, N + 2))
    c.arrays("$t", transient=True)
    c.arrays("$o")
    c.state().copy("$g[1, 2:N + 2]", "$t").kernel("$o[i]", "x - y", x="$t[i]", y="$t[N - 1 - i]")


@case(t_to_y="stays")
def shared_result(c):
    c.arrays("$x $y")
    c.arrays("$t", transient=True)
    c.state().kernel("$t[i]", "a + 1", a="$x[i]").copy("$t", "$y")


@case(x_to_t="stays")
def shared_source(c):
    c.arrays("$x $y")
    c.arrays("$t", transient=True)
    c.state().copy("$x", "$t").kernel("$y[i]", "a + 1", a="$t[i]")


@case(x_to_p="batched", p_to_q="batched", q_to_y="batched")
def relay(c):
    c.arrays("$x $y")
    c.arrays("$p", storage=PINNED, transient=True)
    c.arrays("$q", storage=HEAP, transient=True)
    c.state().copy("$x", "$p").copy("$p", "$q").copy("$q", "$y")


@case(a_to_b="batched")
def pages(c):
    c.arrays("$a", (N, 3), PINNED)
    c.arrays("$b", (N, 3))
    c.arrays("$ids $slots", storage=HEAP)
    loop = c.loop("N")
    c.state(loop)
    c.state(loop, page="$ids[$k]", slot="$slots[$k]").copy("$a[$page, 0:3]", "$b[$slot, 0:3]")


@case(a_to_b="batched")
def diagonal(c):
    c.arrays("$a", (N, N))
    c.arrays("$b")
    c.state(c.loop("TRIPS")).copy("$a[$k, $k]", "$b[$k]")


@case(a_to_b="stays")
def counter_read(c):
    c.arrays("$a", (N, N))
    c.arrays("$b $o")
    c.state(c.loop("N")).copy("$a[$k, $k]", "$b[$k]")
    c.state().kernel("$o[i]", "i + $k")


@case(a_to_b="batched")
def faces(c):
    c.arrays("$a $b $c", (N, N))
    steps = c.state().copy("$a[0, 0:N]", "$b[0, 0:N]").copy("$a[0:N, 1]", "$b[2, 0:N]")
    steps.kernel("$c[0, i]", "7").kernel("$c[1, i]", "8").copy("$a[3, 0:N]", "$c[3, 0:N]")


@case()
def temporaries(c):
    """One grows, one would have a negative size without a trip, and one starts each trip at zero."""
    c.arrays("$o")
    c.sdfg.add_symbol(c.own("$k"), dace.int32)
    c.arrays("$grows", (dace.symbol(c.own("$k")) + 1,), transient=True)
    c.arrays("$late", (TRIPS - 1,), transient=True)
    c.arrays("$zero", transient=True)
    steps = c.state(c.loop("TRIPS")).kernel("$grows[i]", "i + $k", "0:$k + 1")
    steps.kernel("$late[i]", "x + i", "0:TRIPS - 1", x="$grows[$k]")
    steps.kernel("$zero[$k]", "x + 1", "0:1", x="$late[TRIPS - 2]").node(c.own("$zero")).setzero = True
    steps.kernel("$o[i]", "x + y", x="$o[i]", y="$zero[i]")


def program(cases=CASES, name="waste"):
    sdfg = dace.SDFG(name)
    for symbol in N, TRIPS:
        sdfg.add_symbol(symbol.name, dace.int32)
    for build, _ in cases:
        build(Case(sdfg, build.__name__))
    sdfg.reset_cfg_list()
    return sdfg


def arguments(shapes, size, trips, shared, place=lambda name, array: array):
    """Seeded arrays. With `shared`, each `y` starts one element into its `x`, and page slots repeat."""
    symbols, random, made = {"N": size, "TRIPS": trips}, np.random.default_rng(size), {}
    for name, shape in sorted(shapes.items()):
        values = random.integers(0, size, [eval(extent, {}, symbols) for extent in shape], np.int32)
        if name.endswith("_slots") and not shared:
            values = random.permutation(size).astype(np.int32)
        if shared and name.endswith("_x"):
            both = place(name, np.append(values, np.int32(-1)))
            made[name], made[f"{name[:-1]}y"] = both[:-1], both[1:]
        elif name not in made:
            made[name] = place(name, values)
    return made, symbols
