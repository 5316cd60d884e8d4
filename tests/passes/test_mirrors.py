import json
import random

import numpy as np
import pytest

import copyplan
from copyplan import CopyPlanError, SelectCopies
from copyplan.model.nodes import Copy, Map, Storage
from copyplan.passes import InsertMirrors
from copyplan.readers import dumps
from copyplan.testing import assert_matches_reference
from tests.helpers.mirror_programs import CODE, Refused, allocate, orderly_graph, run, tangled_graph
from tests.helpers.paths import DATA, EXAMPLES

REPAIRED = {"wrong-side-access", "in-kernel-cross-boundary"}
DEVICE, HOST = "GPU_Global", "CPU_Heap"


def array(storage, *shape, **more):
    return {"dtype": "int32", "shape": list(shape), "storage": storage, **more}


def mix(y, x, z=None):
    return {"tasklet": "mix", "inputs": {"x": x, "z": z or x}, "outputs": {"y": y}, "code": CODE}


def copy(src, dst, **more):
    return {"copy": "move", "src": src, "dst": dst, **more}


def loop(*body, schedule="Sequential", **ranges):
    return {"map": "loop", "schedule": schedule, "range": ranges, "body": list(body)}


def kernel(*body, **ranges):
    return loop(*body, schedule="GPU_Device", **ranges)


def graph_of(*body, **arrays):
    arrays = {"d": array(DEVICE, "N"), "h": array(HOST, "N"), **arrays}
    return copyplan.loads(json.dumps({"copyplan": 1, "symbols": ["N", "M"], "arrays": arrays, "body": body}))


def errors(graph):
    return [finding for finding in SelectCopies().analyze(graph).diagnostics if finding.severity == "error"]


def outcome(graph, symbols):
    try:
        return run(graph, symbols)
    except Refused:
        return "refused"


def repaired(graph, policy="tuned"):
    """The repair, once it has been shown legal, final, and equal in meaning."""
    fixed = InsertMirrors(policy).apply(graph)
    assert errors(fixed) == []
    assert InsertMirrors(policy).apply(fixed) == fixed == copyplan.loads(dumps(fixed))
    for n, m in ((0, 0), (0, 3), (3, 0), (1, 1), (7, 4)):
        assert outcome(fixed, {"N": n, "M": m}) == outcome(graph, {"N": n, "M": m})
    return fixed


def outline(body):
    """The copies as text, maps as lists, and `mix` for tasklets."""
    return [
        outline(node.body)
        if isinstance(node, Map)
        else f"{node.src} -> {node.dst}"
        if isinstance(node, Copy)
        else "mix"
        for node in body
    ]


def strides(graph, name):
    return [str(stride) for stride in graph.arrays[name].strides]


def test_a_mirror_that_is_wholly_overwritten_is_not_copied_in():
    fixed = repaired(graph_of(loop(mix("d[i]", "h[i]"), i="0:N")))
    assert outline(fixed.body) == [["mix"], "d_mirror[0:N] -> d[0:N]"]
    assert fixed.arrays["d_mirror"].transient


@pytest.mark.parametrize(
    ("target", "ranges", "copied_in"),
    [
        ("d[2*i+1]", {"i": "0:N"}, False),
        ("d[4*i+j]", {"i": "0:N", "j": "0:4"}, False),
        ("d[N-i]", {"i": "N:0:-1"}, False),
        ("d[4*i+j]", {"i": "0:N", "j": "0:3"}, True),
        ("d[i]", {"i": "0:N", "j": "0:M"}, True),
        ("d[i+j]", {"i": "0:N", "j": "0:i"}, True),
        ("d[i*i % (4*N)]", {"i": "0:N"}, True),
        ("d[i*(M-2)+j]", {"i": "0:N-2", "j": "0:M-2"}, True),
    ],
)
def test_a_mirror_is_copied_in_unless_every_element_is_written(target, ranges, copied_in):
    fixed = repaired(graph_of(loop(mix(target, "h[0]"), **ranges), d=array(DEVICE, "4*N")))
    assert isinstance(fixed.body[0], Copy) == copied_in


def test_a_diagonal_does_not_fill_its_square():
    fixed = repaired(graph_of(loop(mix("d[i, i]", "h[i]"), i="0:N"), d=array(DEVICE, "N", "N")))
    assert outline(fixed.body)[0] == "d[0:N, 0:N] -> d_mirror[0:N, 0:N]"


def test_only_what_is_touched_comes_in_and_only_what_is_written_goes_back():
    body = loop(mix("d[2*i+11, 3]", "d[2*i+10, 3]", "d[2*i+12, 3]"), i="0:5")
    fixed = repaired(graph_of(body, d=array(DEVICE, 100, 8)))
    assert outline(fixed.body) == [
        "d[10:21, 3] -> d_mirror[0:11, 0]",
        ["mix"],
        "d_mirror[1:11:2, 0] -> d[11:21:2, 3]",
    ]


def test_regions_far_apart_get_a_mirror_each():
    fixed = repaired(graph_of(kernel(mix("d[i]", "h[i]", "h[i+900]"), i="0:8"), h=array(HOST, 1000)))
    assert outline(fixed.body) == ["h[0:8] -> h_mirror[0:8]", "h[900:908] -> h_mirror_2[0:8]", ["mix"]]


def test_a_host_mirror_of_a_column_major_array_is_row_major():
    graph = graph_of(loop(mix("d[i, j]", "d[i, j]"), i="0:N", j="0:M"), d=array(DEVICE, "N", "M", layout="F"))
    fixed = repaired(graph, "rules")
    assert strides(fixed, "d_mirror") == ["M", "1"]
    assert fixed.arrays["d_mirror"].storage is Storage.CPU_Pinned
    assert SelectCopies().analyze(fixed).diagnostics == ()
    assert set(repaired(graph, "tuned").arrays) == {"d", "h", "d_mirror"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (kernel(mix("h[i, j]", "d[0]"), i="0:N", j="0:M"), ["M", "1"]),
        (kernel(mix("h[i, j]", "d[0]"), j="0:M", i="0:N"), ["1", "N"]),
        (kernel(loop(mix("h[i, j]", "d[0]"), j="0:M"), i="0:N"), ["1", "N"]),
        (kernel(loop(mix("h[i, j]", "d[0]"), schedule="GPU_ThreadBlock", i="0:N"), j="0:M"), ["1", "N"]),
        (kernel(loop(mix("h[i, j]", "d[0]"), schedule="GPU_ThreadBlock", j="0:M"), i="0:N"), ["M", "1"]),
    ],
)
@pytest.mark.parametrize("layout", "CF")
def test_neighbouring_threads_use_neighbouring_elements_of_a_device_mirror(body, expected, layout):
    assert strides(repaired(graph_of(body, h=array(HOST, "N", "M", layout=layout))), "h_mirror") == expected


def test_under_rules_a_padded_box_crosses_the_bus_in_one_call():
    body = kernel(loop(mix("h[i+1, j+1, k+1]", "h[i+1, j+1, k+1]"), j="0:M", k="0:M"), i="0:N")
    plan = SelectCopies().apply(repaired(graph_of(body, h=array(HOST, "N+2", "M+2", "M+2")), "rules"))
    assert [choice.implementation for choice in plan.copies if choice.site.crossing] == ["MemcpyCUDA1D"] * 2


def test_neighbours_share_a_mirror_until_something_else_touches_the_array():
    first, second = loop(mix("d[i]", "h[i]"), i="0:N"), loop(mix("h[i]", "d[i]"), i="0:N")
    other = {"g": array(HOST, "N"), "e": array(DEVICE, "N")}
    assert outline(repaired(graph_of(first, copy("h", "g"), second, **other)).body) == [
        ["mix"],
        "h[0:N] -> g[0:N]",
        ["mix"],
        "d_mirror[0:N] -> d[0:N]",
    ]
    assert outline(repaired(graph_of(first, copy("e", "d"), second, **other)).body) == [
        ["mix"],
        "d_mirror[0:N] -> d[0:N]",
        "e[0:N] -> d[0:N]",
        "d[0:N] -> d_mirror_2[0:N]",
        ["mix"],
    ]


def test_a_mirror_leaves_a_loop_unless_the_loop_changes_the_array():
    reader = kernel(mix("d[i]", "d[i]", "h[i]"), i="0:N")
    fill = "h[0:N] -> h_mirror[0:N]"
    assert outline(repaired(graph_of(loop(reader, mix("g", "h[0]"), t="0:M"), g=array(HOST))).body) == [
        fill,
        [["mix"], "mix"],
    ]
    assert outline(repaired(graph_of(loop(reader, mix("h[0]", "h[0]"), t="0:M"))).body) == [
        [fill, ["mix"], "mix"]
    ]


def test_a_mirror_inside_a_loop_is_as_large_as_one_iteration_needs():
    tile = kernel(mix("h[i]", "d[i]"), i="t:min(t+4, N)")
    fixed = repaired(graph_of(loop(tile, mix("h[t]", "h[t]"), t="0:N:4")))
    assert fixed.arrays["h_mirror"].shape[0].evaluate({"N": 1000}) == 4


def test_a_kernel_inside_a_host_map_sees_what_the_host_wrote():
    body = loop(mix("d[t]", "h[t]"), kernel(mix("e[i]", "e[i]", "d[i]"), i="0:N"), t="0:N")
    fixed = repaired(graph_of(body, e=array(DEVICE, "N")))
    assert outline(fixed.body) == [["mix", "d_mirror[0] -> d[t]", ["mix"]]]


def test_a_legal_read_stays_on_the_array():
    fixed = repaired(graph_of(kernel(mix("d[i]", "h[i]", "h[N-1]"), i="0:1")))
    assert [access.array for access in fixed.body[1].body[0].inputs.values()] == ["h_mirror", "h"]


def test_new_names_clash_with_nothing():
    body = loop(mix("d[d_mirror_2]", "d_mirror[d_mirror_2]"), d_mirror_2="0:N")
    assert "d_mirror_3" in repaired(graph_of(body, d_mirror=array(HOST, "N"))).arrays


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (
            graph_of(
                loop(
                    mix("d[t]", "h[t]"),
                    kernel(mix("d[t]", "d[t]"), i="0:1"),
                    schedule="CPU_Multicore",
                    t="0:N",
                )
            ),
            "kernel `loop` needs `d` itself while it changes, and the threads of map `loop` cannot share",
        ),
        (
            graph_of(
                kernel(mix("h[1]", "d[0]"), mix("d[0]", "h[2]"), i="0:1"), h=array(HOST, 3, strides=[0])
            ),
            "its strides give several elements one address",
        ),
        (
            graph_of(
                loop(kernel(mix("r[i]", "d[t]"), i="0:2"), schedule="CPU_Multicore", t="0:N"),
                r=array("CPU_ThreadLocal", 2, transient=True),
            ),
            "each host thread has its own `r`",
        ),
    ],
    ids=["threads", "strides", "thread-local"],
)
def test_what_cannot_be_repaired_keeps_its_diagnostic_with_the_reason(graph, reason):
    fixed = InsertMirrors().apply(InsertMirrors().apply(graph))
    assert fixed == graph
    (before,), (after,) = errors(graph), errors(fixed)
    assert (after.code, after.message, after.line) == (before.code, before.message, before.line)
    assert len(after.notes) == 1 and reason in after.notes[0]


def test_a_dace_graph_is_left_as_it_is():
    graph = copyplan.load(DATA / "dace" / "programs" / "illegal_host_read.sdfgz")
    fixed = InsertMirrors().apply(graph)
    assert fixed == graph
    assert "native graphs only" in errors(fixed)[0].notes[-1]


def test_calls_that_a_mirror_would_get_wrong_are_refused():
    body = loop(mix("d[i+1]", "e[i]"), i="0:N-1")
    graph = graph_of(body, d=array(DEVICE, "N", strides=["M"]), e=array(DEVICE, "N", strides=[2]))
    program = copyplan.compile(repaired(graph), target="sim")
    memory, h = np.arange(8, dtype=np.int32), np.zeros(4, np.int32)
    for d in (memory[:4], np.lib.stride_tricks.as_strided(memory[1:], (4,), (0,))):
        with pytest.raises(CopyPlanError) as refusal:
            program(d=d, e=memory[::2], h=h)
        assert refusal.value.diagnostics[0].code == "overlap"
        assert memory.tolist() == list(range(8))
    program(d=memory[1::2], e=memory[0::2], h=h)
    assert memory.tolist() == [0, 1, 2, 1, 4, 9, 6, 17]


@pytest.mark.parametrize("seed", range(80))
def test_any_graph_keeps_its_meaning_and_its_refusals(seed):
    rng = random.Random(seed)
    graphs = (tangled_graph(rng.random()) for _ in range(100))
    graph = next(g for g in graphs if (found := errors(g)) and {f.code for f in found} <= REPAIRED)
    fixed = InsertMirrors(rng.choice(["rules", "tuned"])).apply(graph)
    assert errors(fixed) == []
    assert copyplan.loads(dumps(fixed)) == fixed
    for size in (0, 3, 6, 30, 30, 30):
        symbols = {"N": rng.randrange(5), "M": rng.randrange(5), "K": rng.choice([0, 1, 1, 2, 2]), "P": size}
        assert outcome(fixed, symbols) == outcome(graph, symbols), symbols


@pytest.mark.parametrize(
    "never",
    [
        loop(copy("d[t]", "h[t]"), j="0:0", t="0:N"),
        loop(loop(mix("h[t]", "h[j]"), t="0:N"), j="N:0"),
        loop(mix("d[t]", "h[t]"), j="0:N", k="N:j", t="0:M"),
        loop(copy("d[t:j]", "h[t:j]"), j="0:N", t="j:N"),
    ],
)
def test_what_never_runs_shapes_no_mirror(never):
    fixed = repaired(graph_of(kernel(never, copy("h", "d"), i="0:1")))
    assert outline(fixed.body[:1]) == ["h[0:N] -> h_mirror[0:N]"] and len(fixed.body) == 2


def on_device(buffer, view):
    import cupy

    copied = cupy.asarray(buffer)
    start = copied.data + (view.ctypes.data - buffer.ctypes.data if view.size else 0)
    return copied, cupy.ndarray(view.shape, view.dtype, start, view.strides)


def call(program, graph, symbols, target):
    """As `run`, by the generated code."""
    buffers, views = {}, {}
    for name, entry in graph.arrays.items():
        rng = np.random.default_rng(list(name.encode()))
        made = allocate(entry, symbols, lambda size, rng=rng: rng.integers(0, 999, size))
        buffers[name], views[name] = on_device(*made) if (target, entry.storage) == ("cuda", DEVICE) else made
    program(**views, **symbols)
    return {name: buffer.tolist() for name, buffer in buffers.items()}


def test_generated_code_keeps_unwritten_elements_in_mixed_layouts(target, policy):
    graph = orderly_graph(policy, maps=8 if policy == "rules" else 3)
    program = copyplan.compile(InsertMirrors(policy).apply(graph), policy, target)
    for n, m in ((5, 7), (1, 1), (0, 3), (3, 0), (2, 2), (34, 9)):
        assert call(program, graph, {"N": n, "M": m}, target) == run(graph, {"N": n, "M": m})


@pytest.mark.parametrize(
    ("path", "bindings"),
    [
        (EXAMPLES / "refused_in_kernel.json", [{"N": 0}, {"N": 300}]),
        (
            DATA / "cases" / "host-source-inside-kernel.json",
            [{"N": 4, "W": 3}, {"N": 4, "W": 1}, {"N": 1, "W": 1}],
        ),
        (DATA / "cases" / "host-tasklet-writes-device.json", [{"N": 1}, {"N": 5}]),
    ],
    ids=["example", "kernel", "host"],
)
def test_the_refused_graphs_lint_clean_and_give_the_meant_result(path, bindings, target):
    graph = copyplan.load(path)
    fixed = copyplan.loads(dumps(InsertMirrors().apply(graph)))
    for policy in ("rules", "tuned"):
        for symbols in ({}, *bindings):
            assert SelectCopies(policy, symbols).analyze(fixed).diagnostics == ()
    assert_matches_reference(fixed, bindings, target=target, reference=graph)
