"""`RemoveCopies` and its advice: what goes, what must stay, and what a call then does."""

import json
from collections import Counter

import numpy as np
import pytest

import copyplan
from copyplan import SelectCopies
from copyplan.analysis import liveness
from copyplan.analysis.footprints import Footprint
from copyplan.analysis.site import BoundGraph
from copyplan.graph import Copy, Map, walk
from copyplan.lints.advice import with_advice
from copyplan.passes import Pipeline, RemoveCopies
from copyplan.runtime.sim import control
from copyplan.waste import dead
from copyplan.waste.trimming import Trimmed
from tests.helpers import removal
from tests.helpers.cli import findings, run, write
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    SHARED,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    only,
    switched,
    transient,
)

ARRAYS = {
    **{name: array(DEVICE, "N") for name in "abc"},
    **{name: transient(DEVICE, "N") for name in "tu"},
    "h": array(HEAP, "N"),
    "p": array(PINNED, "N"),
    "q": array(PINNED, "N"),
    "th": transient(HEAP, "N"),
    "tp": transient(PINNED, "N"),
    "s": transient(HEAP, 1),
    "m": array(DEVICE, "N", "N"),
    "f": array(DEVICE, "N", "N", layout="F"),
    "hm": array(HEAP, "N", "N"),
    "tm": transient(DEVICE, "N", "N"),
    "flat": transient(DEVICE, "N*N"),
    "ids": array(HEAP, "N"),
    "device_ids": array(DEVICE, "N"),
    "wide": transient(DEVICE, "N", dtype="int64"),
    "tile": transient(SHARED, 4),
}
FORCED = {"implementation": "MemcpyCUDA1D"}


def each(output, source, over="0:N"):
    return kernel(compute(f"{output}[i]", "x + 1", x=f"{source}[i]"), i=over)


def steps(*body):
    return loop(*body, k="0:T")


def removed(*body, policy="rules", **symbols):
    selection = SelectCopies(policy, symbols, optimize=False)
    return Pipeline([selection, RemoveCopies()]).apply(graph(ARRAYS, *body, symbols="N T", copyplan=2))


def outline(body):
    """Copies as `a>b`, other leaves as their arrays, and maps as their name around their body."""

    def text(node):
        if isinstance(node, Copy):
            return f"{node.src.array}>{node.dst.array}"
        if not isinstance(node, Map):
            return f"{node.outputs['y'].array}=f({node.inputs['x'].array})"
        return outline(node.body) if node.name.startswith("over i") else f"{node.name}({outline(node.body)})"

    return " ".join(map(text, body))


GOES = {
    "never read": ([copy("a", "t")], ""),
    "overwritten by a kernel": ([copy("h", "t"), each("t", "a"), copy("t", "h")], "t=f(a) t>h"),
    "overwritten in parts": ([copy("h", "b"), copy("a[0:4]", "b[0:4]"), each("b", "c", "4:N")], "a>b b=f(c)"),
    "read only by dead copies": ([copy("h", "a"), copy("a", "b"), copy("c", "b"), copy("c", "a")], "c>b c>a"),
    "overwritten by a checked gather": ([copy("h", "b"), copy("a[ids[0:N]]", "b")], "a>b"),
    "round trip": ([copy("m[1:-1, 2:]", "tm[2:, 2:]"), copy("tm[2:, 2:]", "m[1:-1, 2:]")], ""),
    "round trip of a part": ([copy("a", "h"), copy("h[2:5]", "a[2:5]")], "a>h"),
    "round trip by two hops": ([copy("a", "tp"), copy("tp", "th"), copy("th", "a")], ""),
    "round trip packed": ([copy("f", "flat"), copy("flat", "f")], ""),
    "transposed and never read": ([copy("m", "tm", axes=[1, 0])], ""),
    "repeated": ([copy("h", "a"), each("b", "a"), copy("h", "a")], "h>a b=f(a)"),
    "relay": ([copy("a", "tp"), copy("tp", "th"), copy("th", "b")], "a>b"),
    "relay packed": ([copy("f", "flat"), copy("flat", "m")], "f>m"),
    "read in place": ([copy("a", "t"), each("b", "t"), each("c", "t")], "b=f(a) c=f(a)"),
    "read in place in a loop": ([copy("a", "t"), steps(each("b", "t"))], "over k(b=f(a))"),
    "a column read once": ([copy("m[:, 0]", "t"), each("b", "t")], "b=f(m)"),
    "written in place": ([each("t", "a"), each("t", "t"), copy("t", "b")], "b=f(a) b=f(b)"),
    "uploaded in place": ([copy("p", "t"), copy("t", "a"), copy("t", "b")], "p>b b>a"),
    "host tasklet": ([copy("h", "th"), compute("p[0]", "x", x="th[1]")], "p=f(h)"),
    "scalar": ([copy("a[3]", "s"), kernel(compute("b[i]", "x", x="s[0]"), i="0:N")], "b=f(a)"),
    "invariant": ([steps(copy("p", "t"), each("a", "t"))], "before over k(p>t) over k(a=f(t))"),
    "invariant, certain trips": ([loop(copy("p", "t"), each("a", "t"), k="0:3")], "p>t over k(a=f(t))"),
    "invariant after a reader": (
        [steps(each("a", "b"), copy("p", "b"))],
        "over k(a=f(b) first trip of over k(p>b))",
    ),
    "invariant relay": (
        [steps(copy("p", "t"), copy("t", "a"), each("a", "a"))],
        "before over k(p>t) over k(t>a a=f(a))",
    ),
    "invariant in two loops": (
        [loop(steps(copy("p", "t"), each("a", "t")), j="0:2")],
        "before over k(p>t) over j(over k(a=f(t)))",
    ),
    "last download": ([steps(each("a", "a"), copy("a", "h"))], "over k(a=f(a)) after over k(a>h)"),
    "last download, source written later": (
        [steps(copy("a", "h"), each("a", "a"))],
        "over k(last trip of over k(a>h) a=f(a))",
    ),
}
STAYS = {
    "kept for the next call": [copy("t", "p"), copy("q", "t")],
    "kept beyond what this call writes": [copy("a[0:T]", "t[0:T]"), copy("t", "h"), copy("p", "t")],
    "overwritten in part": [copy("h", "b"), each("b", "c", "1:N")],
    "overwritten by a loop that may not run": [copy("h", "b"), steps(each("b", "c"))],
    "read by the next trip": [steps(each("a", "t"), copy("m[k]", "t"))],
    "put back after a change": [copy("a", "t"), each("a", "b"), copy("a", "h"), copy("t", "a")],
    "put back reversed": [copy("a", "t"), copy("t[::-1]", "a")],
    "put back in another order": [copy("m", "flat"), copy("flat", "m", reshape="F")],
    "shifted onto itself": [copy("a[1:]", "t[1:]"), copy("t[1:]", "a[:-1]")],
    "source overwritten first": [copy("a", "t"), copy("h", "a"), each("b", "t")],
    "source overwritten by the kernel": [copy("a", "t"), kernel(compute("a[i]", "x", x="t[N-1-i]"), i="0:N")],
    "destination read by the kernel": [kernel(compute("t[i]", "x", x="a[N-1-i]"), i="0:N"), copy("t", "a")],
    "destination read first": [each("t", "a"), copy("b", "h"), copy("t", "b")],
    "temporary written in part": [each("t", "a", "1:N"), copy("t", "b")],
    "a kernel would read over the bus": [copy("p", "t"), each("b", "t")],
    "a kernel would write over the bus": [each("t", "a"), copy("t", "p")],
    "a kernel would address a pinned argument": [copy("p", "tp"), each("b", "tp")],
    "a host tasklet would read the device": [copy("a", "th"), compute("h[0]", "x", x="th[0]")],
    "two uploads for one": [copy("p", "t"), copy("t[1:]", "a[1:]"), copy("t[2:]", "b[2:]")],
    "a column read many times": [copy("m[:, 0]", "t"), steps(each("b", "t"))],
    "a transposed read": [copy("f", "tm"), kernel(compute("m[i, j]", "x", x="tm[i, j]"), i="0:N", j="0:N")],
    "a packed transfer": [copy("hm[:, 0]", "tp"), copy("tp", "a")],
    "forced and dead": [copy("a", "t", **FORCED)],
    "forced reader": [copy("p", "t"), copy("t", "b", **FORCED)],
    "forced writer": [copy("p", "t", **FORCED), copy("t", "b")],
    "forced in a loop": [steps(copy("p", "t", **FORCED), each("a", "t"))],
    "put back transposed": [copy("m", "tm", axes=[1, 0]), copy("tm", "m")],
    "converted": [copy("a", "wide", convert=True), each("b", "wide")],
    "a tile": [kernel(copy("a[0:4]", "tile"), copy("tile", "m[i, 0:4]"), i="0:N")],
    "changed in the loop": [steps(copy("p", "a"), each("a", "a"))],
    "read in the loop": [steps(each("a", "a"), copy("a", "h"), copy("h", "hm[k]"))],
}
INDEXED = {
    "gathered and never read": [copy("a[ids[0:N]]", "t")],
    "overwritten by a scatter": [copy("h", "b"), copy("a", "b[ids[0:N]]")],
    "overwritten by a gather that may skip": [copy("h", "b"), copy("a[device_ids[0:N]]", "b")],
    "read by a gather": [copy("a", "t"), copy("t[ids[0:N]]", "b")],
    "an index array put back": [copy("ids", "th"), copy("th", "ids"), copy("a[ids[0:N]]", "b")],
}


@pytest.mark.parametrize("name", GOES)
def test_what_goes(name):
    body, expected = GOES[name]
    plan = removed(*body)
    assert outline(plan.running.graph.body) == expected
    assert {found.code for found in with_advice(plan)} & {"dead-copy", "redundant-copy"}


@pytest.mark.parametrize(
    ("body", "helps"),
    [
        ([copy("a", "t"), copy("t", "a")], ["follow the other advice on `t` first", "remove the copy"]),
        ([copy("a", "t"), copy("a", "u"), copy("u", "b")], ["remove the copy", "remove the copy"]),
    ],
)
def test_advice_names_the_advice_that_it_relies_on(body, helps):
    found = [each for each in with_advice(removed(*body)) if each.code.endswith("-copy")]
    assert [each.help.replace(";", ",").partition(",")[0] for each in found] == helps


@pytest.mark.parametrize("name", STAYS)
def test_what_stays(name):
    assert removed(*STAYS[name]).optimized is None


@pytest.mark.parametrize("name", INDEXED)
def test_what_stays_beside_an_index_array(name):
    bound = BoundGraph(graph(ARRAYS, *INDEXED[name], symbols="N", copyplan=2), {})
    assert not Trimmed(bound, removed().options).steps


def test_a_removed_copy_is_no_op_and_says_why():
    plan = SelectCopies("tuned").apply(graph(ARRAYS, *GOES["relay"][0], symbols="N"))
    first, second, third = plan.copies
    assert [(c.implementation, c.calls) for c in (first, second)] == [("NoOp", 0)] * 2
    assert first.reason == "removed: copy `tp to th` can read `a` directly"
    assert third.calls == 1 and third.reason.startswith("reads `a[0:N]` directly; ")


def test_rules_and_no_optimize_remove_nothing():
    of = graph(ARRAYS, copy("a", "t"), symbols="N")
    for selection in (SelectCopies(), SelectCopies("tuned", optimize=False)):
        assert selection.apply(of).copies[0].calls == 1


def test_a_dead_transient_needs_no_second_version():
    assert removed(*GOES["overwritten by a kernel"][0]).optimized.apart is None


SCENARIOS = {
    "in_place": [copy("a", "t"), kernel(compute("b[i]", "x + 1", x="t[N-1-i]"), i="0:N")],
    "hoisted": [
        steps(copy("h[2:6]", "u[0:4]"), kernel(compute("b[i]", "x + z", x="u[i]", z="b[i]"), i="0:4"))
    ],
    "dead": [copy("a[4:8]", "b[0:4]"), copy("a[0:4]", "b[0:4]")],
    "kept": [
        copy("kept", "a[0:4]"),
        copy("b[0:4]", "c[0:4]"),
        copy("c[4:8]", "a[0:4]"),
        copy("h[0:4]", "kept"),
    ],
}


@pytest.fixture(scope="module")
def call():
    """Runs one scenario on arguments that count from 0, and gives them and the number of memcpys."""
    arrays = {name: ARRAYS[name] for name in "abchtu"} | {"kept": transient(DEVICE, 4)}
    plan = Pipeline([SelectCopies(), RemoveCopies()]).apply(switched(arrays, SCENARIOS, "N T"))
    with copyplan.compile(plan, target="sim") as program:

        def call(scenario, size=8, trips=0, **given):
            arguments = {name: np.arange(size, dtype=np.int32) for name in "abch"} | given
            with control.counting() as counts:
                program(**arguments, T=trips, **only(SCENARIOS, scenario))
            return {name: each.tolist() for name, each in arguments.items()}, counts["call cudaMemcpyAsync"]

        yield call


def test_a_kernel_reads_in_place_unless_arguments_share_memory(call):
    expected, shared = list(range(8, 0, -1)), np.arange(8, dtype=np.int32)
    for given, copies in (({}, 0), ({"a": shared, "b": shared}, 1)):
        results, made = call("in_place", **given)
        assert (results["b"], made) == (expected, copies)


def test_a_misaligned_source_is_still_copied(call):
    source = np.zeros(33, np.uint8)[1:].view(np.int32)
    source[:] = range(8)
    results, made = call("in_place", a=source)
    assert (results["b"], made) == (list(range(8, 0, -1)), 1)


@pytest.mark.parametrize(("size", "trips", "expected"), [(8, 3, [6, 10, 14, 18]), (4, 0, [0, 1, 2, 3])])
def test_an_upload_runs_once_and_not_at_all_without_trips(call, size, trips, expected):
    results, made = call("hoisted", size, trips)
    assert (results["b"][:4], made) == (expected, min(trips, 1))


def test_a_dead_copy_is_still_refused(call):
    assert call("dead")[1] == 1
    target = np.full(6, 9, np.int32)
    with pytest.raises(copyplan.CopyPlanError, match="out-of-bounds"):
        call("dead", 6, b=target)
    assert target.tolist() == [9] * 6


def test_a_call_as_written_reads_what_an_optimised_call_kept(call):
    assert call("kept", h=np.full(8, 7, np.int32))[1] == 3
    shared = np.zeros(8, np.int32)
    assert call("kept", a=shared, b=shared)[0]["c"][:4] == [7] * 4


SEEDS = range(75)


def test_random_programs_keep_their_results():
    kinds = Counter()
    assert [fault for seed in SEEDS for fault in removal.faults(removal.wasteful(seed), kinds)] == []
    assert len(kinds) >= 8, kinds


@pytest.mark.parametrize("planted", ["next call", "last writer", "arguments apart"])
def test_random_programs_catch_a_planted_fault(planted, monkeypatch):
    if planted == "next call":
        own = liveness.Liveness.__init__
        monkeypatch.setattr(liveness.Liveness, "__init__", lambda self, *given: own(self, *given[:2]))
    elif planted == "last writer":
        monkeypatch.setattr(dead, "_made_equal", lambda *_: True)
    else:
        monkeypatch.setattr(Trimmed, "apart", None)
    assert any(removal.faults(removal.wasteful(seed), Counter()) for seed in SEEDS)


def _relay(count):
    names = ["a", *(f"t{k}" for k in range(count)), "b"]
    arrays = {name: transient(DEVICE, 4) for name in names} | {name: array(DEVICE, 4) for name in "ab"}
    return arrays, [copy(names[k], names[k + 1]) for k in range(count + 1)]


def _rows(count, *nodes):
    arrays = {name: array(DEVICE, count, count) for name in "ab"} | {"t": transient(DEVICE, count)}
    return arrays, [copy(*(end.format(k=k) for end in ends)) for k in range(count) for ends in nodes]


LARGE = {
    "relay": _relay,
    "independent": lambda count: _rows(count, ("a[{k}]", "b[{k}]")),
    "one buffer": lambda count: _rows(count, ("a[{k}]", "t"), ("t", "b[{k}]")),
    "shrinking": lambda count: _rows(count, ("a[{k}, {k}:]", "b[0, {k}:]")),
    "rows and columns": lambda count: _rows(count, ("a[{k}]", "b[{k}]"), ("a[{k}]", "b[:, {k}]")),
}


@pytest.mark.parametrize("name", LARGE)
def test_the_work_grows_with_the_copies(name, monkeypatch):
    conflicts, asked = Footprint.conflicts, []
    monkeypatch.setattr(Footprint, "conflicts", lambda *given: asked.append(None) or conflicts(*given))
    monkeypatch.setattr("copyplan.analysis.siblings._SPARE_STEPS", 0)

    def work(count):
        arrays, body = LARGE[name](count)
        plan = SelectCopies().apply(graph(arrays, *body))
        asked.clear()
        remaining = RemoveCopies().apply(plan).running.graph.body
        assert len(list(walk(remaining))) == {"relay": 1, "rows and columns": 2 * count}.get(name, count)
        return len(asked)

    assert work(120) < 4.5 * work(40)


@pytest.fixture
def wasteful(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = [copy("a", "u"), steps(copy("p", "t"), each("a", "t"))]
    return write("waste.json", json.dumps(graph(ARRAYS, *body, symbols="N T").to_dict(), indent=1))


@pytest.mark.parametrize(
    ("setting", "options", "codes"),
    [
        ("", [], []),
        ("", ["--advice"], ["dead-copy", "redundant-copy"]),
        ("", ["--select", "redundant-copy"], ["redundant-copy"]),
        ("", ["--advice", "--ignore", "redundant-copy"], ["dead-copy"]),
        ("advice = true", [], ["dead-copy", "redundant-copy"]),
        ("advice = true", ["--no-advice"], []),
        ("advice = true", ["--select", "overlap"], []),
        ('select = ["dead-copy"]', [], ["dead-copy"]),
    ],
)
def test_advice_is_given_only_on_request(wasteful, setting, options, codes, monkeypatch):
    write("pyproject.toml", f"[tool.copyplan]\n{setting}\n")
    if not codes:
        monkeypatch.delattr(Trimmed, "__init__")
    assert findings(wasteful, "--strict", *options) == (int(bool(codes)), [(str(wasteful), c) for c in codes])
    assert findings(wasteful, *options)[0] == 0


@pytest.mark.parametrize("output", ["text", "concise", "json", "github", "sarif"])
def test_advice_counts_all_executions_in_every_format(wasteful, output):
    shown = run("lint", wasteful, "--advice", "--format", output, "-D", "N=1000", "-D", "T=50").stdout
    assert "it moves 200,000 bytes across the bus in 50 executions, which takes about" in shown


def test_plan_always_shows_advice(wasteful):
    assert "warning[dead-copy]" in run("plan", wasteful).stderr
    shown = json.loads(run("plan", wasteful, "--format", "json", "--policy", "tuned").stdout)
    assert [found["code"] for found in shown["diagnostics"]] == ["dead-copy", "redundant-copy"]
