"""What native files mean, and that saving and loading keep it."""

import itertools
import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from copyplan import CopyPlanError
from copyplan.files import write_atomic
from copyplan.graph.graph import Graph
from copyplan.graph.schema import json_schema
from copyplan.graph.validate import validate
from copyplan.model.data import Assumption
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Access, Array, Copy, Map, Region, Schedule, Storage, Tasklet
from copyplan.readers import dumps, load, loads, save
from copyplan.symbolic import ONE, ZERO, Range, as_expr, minimum, symbol
from tests.helpers.paths import DATA, EXAMPLES

FROZEN = DATA / "frozen_version_1.json"
GRAPH_FILES = [
    FROZEN,
    *sorted(EXAMPLES.glob("*.json")),
    *sorted(path for path in (DATA / "cases").glob("*.json") if path.stem != "manifest"),
]
N = symbol("N")


def graph_with(body, shape=("N",), names=("a",), **keys):
    arrays = {name: {"dtype": "int32", "shape": list(shape)} for name in names}
    return loads(
        json.dumps({"copyplan": 1, "symbols": ["N", "A", "B"], "arrays": arrays, "body": body, **keys})
    )


def copies(sources):
    return [{"copy": "c", "src": source, "dst": source} for source in sources]


def indices(axis, values):
    return list(range(*(part.evaluate(values) for part in axis[:3])))


def test_a_version_1_file_keeps_its_meaning():
    p, s, i, j = map(symbol, "PSij")
    eight, real = as_expr(8), DTYPES["float32"]
    arrays = [
        Array("h", real, (N + 2, eight), (eight, ONE), Storage.CPU_Pinned),
        Array("d", real, (N, eight), (ONE, p), Storage.GPU_Global),
        Array("f", real, (N, eight), (ONE, N), Storage.GPU_Global),
        Array("flat", real, (8 * N,), (ONE,), Storage.CPU_Heap),
        Array("r", real, (), (), Storage.Register, transient=True),
    ]
    _, d, f, flat, r = map(Access.whole, arrays)
    element = (Range.at(i), Range.at(j))
    kernel = (
        Copy("load", Access("d", element), r),
        Tasklet("twice", {"x": r}, {"y": Access("f", element)}, "y = 2 * x;"),
    )
    body = (
        Copy("upload", Access("h", (Range.of(1, N + 1), Range.of(7, -1, -1))), d),
        Map("scale", Schedule.GPU_Device, {"i": Range.of(0, N, s), "j": Range.of(0, minimum(8, N))}, kernel),
        Copy("download", f, flat, "F", "MemcpyCUDA1D"),
    )
    facts = (Assumption("P >= N", (p - N,)), Assumption("0 < S <= 4", (s - 1, 4 - s)))
    named = {array.name: array for array in arrays}
    assert load(FROZEN) == Graph("frozen", ("N", "P", "S"), named, body, facts, disjoint=(("d", "f"),))


@pytest.mark.parametrize("extent", [6, "N"])
def test_slices_select_what_pythons_do_and_survive_saving(extent):
    ends = [None, -6, -2, -1, 0, 1, 5]
    slices = [slice(*parts) for parts in itertools.product(ends, ends, [None, 1, 2, -1, -3])]
    texts = [":".join("" if p is None else str(p) for p in (s.start, s.stop, s.step)) for s in slices]
    graph = graph_with(copies(f"a[{text}]" for text in texts), [extent])
    for chosen, node in zip(slices, graph.body, strict=True):
        assert indices(node.src.ranges[0], {"N": 6}) == list(range(6))[chosen], chosen
    assert loads(dumps(graph)) == graph


@pytest.mark.parametrize("extent", [6, "N"])
@pytest.mark.parametrize("step", ["A", "-A", "A-B"])
def test_omitted_ends_follow_the_sign_of_a_symbolic_step(extent, step):
    graph = graph_with(copies([f"a[::{step}]", f"a[3::{step}]", f"a[:-3:{step}]"]), [extent])
    for values in ({"N": 6, "A": 2, "B": 1}, {"N": 6, "A": 1, "B": 3}):
        by = eval(step, dict(values))
        expected = [
            list(range(6))[part] for part in (slice(None, None, by), slice(3, None, by), slice(None, -3, by))
        ]
        assert [indices(node.src.ranges[0], values) for node in graph.body] == expected
    assert loads(dumps(graph)) == graph


def test_an_assumption_settles_a_steps_sign():
    graph = graph_with(copies(["a[::A-B]"]), assume=["B > A"])
    assert graph.body[0].src.ranges[0][:2] == (N - 1, -1)
    assert loads(dumps(graph)) == graph


def test_nothing_is_clamped_and_only_numbers_count_from_the_end():
    graph = graph_with(copies(["a[-9:99]", "a[A-1:-B]", "a[2-3]"]), [6])
    expected = [Range.of(-3, 99), Range.of(symbol("A") - 1, -symbol("B")), Range.at(5)]
    assert [node.src.ranges[0] for node in graph.body] == expected
    assert loads(dumps(graph)) == graph


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("a", "a[0:N, 0:3, 0:4]"),
        ("a[...]", "a[:, :, :]"),
        ("a[1]", "a[1, :, :]"),
        ("a[1,]", "a[1, :, :]"),
        ("a[..., -1]", "a[:, :, 3]"),
        ("a[0, ..., 1]", "a[0, :, 1]"),
        ("a[0, 1, ..., 2]", "a[0, 1, 2]"),
        (" a [ min(A, B) : max(A, B) , : : 2 ] ", "a[min(A,B):max(A,B),::2,:]"),
    ],
)
def test_short_subsets(short, full):
    first, second = graph_with(copies([short, full]), ["N", 3, 4]).body
    assert first == second


def test_scalars():
    assert {node.src for node in graph_with(copies(["a", "a[]", "a[()]", "a[...]"]), []).body} == {
        Access("a", ())
    }


def test_any_text_names_an_array():
    names = ["a", "a[0]", " a", "*/", 'q"\n', "x/y~z", "数据", "a.b", "class"]
    graph = graph_with(copies([*names, *(f"{name}[0:1]" for name in names)]), names=names)
    assert [node.src.array for node in graph.body] == names * 2
    assert graph.arrays["x/y~z"].origin.pointer == "/arrays/x~1y~0z"
    assert loads(dumps(graph)) == graph


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("N >= 2", [N - 2]),
        ("N>2", [N - 3]),
        ("N <= 2", [2 - N]),
        ("N < 2", [1 - N]),
        ("N == 2", [N - 2, 2 - N]),
    ],
)
def test_assumptions(text, facts):
    assert list(graph_with([], assume=[text]).assumptions[0].nonnegative) == facts


def test_map_parameters_nest_as_written_but_after_those_they_use():
    def order(ranges):
        return list(graph_with([{"map": "m", "range": ranges, "body": []}]).body[0].ranges)

    assert order({"j": "0:N", "i": "0:N"}) == ["j", "i"]
    for items in itertools.permutations([("i", "0:N"), ("j", "0:i"), ("k", "j:i")]):
        assert order(dict(items)) == ["i", "j", "k"]


def test_map_ranges_do_not_count_from_the_end():
    graph = graph_with([{"map": "m", "range": {"i": "N-1:-1:-1", "j": "-2:2", "k": ":N"}, "body": []}])
    assert graph.body[0].ranges == {"i": Range.of(N - 1, -1, -1), "j": Range.of(-2, 2), "k": Range.of(0, N)}


@pytest.mark.parametrize("path", GRAPH_FILES, ids=lambda path: path.stem)
def test_saving_round_trips(path, tmp_path):
    graph = load(path)
    save(graph, tmp_path / "saved")
    assert load(tmp_path / "saved") == graph
    assert dumps(load(tmp_path / "saved")) == dumps(graph)
    assert validate(graph) == ()


def test_saved_text_has_a_line_for_each_node():
    lines = dumps(load(EXAMPLES / "smooth.json")).splitlines()
    assert lines[10:13] == [
        '    {"copy": "upload", "src": "h[1:-1, 1:-1, 1:5]", "dst": "d"},',
        '    {"map": "ends", "schedule": "GPU_Device", "range": {"i": "0:N", "j": "0:N"}, "body": [',
        '      {"copy": "load", "src": "d[i, j, :]", "dst": "row"},',
    ]


def access(*ranges, array="a"):
    return Copy("c", Access(array, ranges), Access("a", (Range.at(0),)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"separate_copies": True}, "a DaCe graph cannot be saved"),
        ({"body": (Region("state", "state", ()),)}, "no control-flow regions"),
        ({"body": (access(Range.of(-2, 1)),)}, "would count from the end"),
        ({"body": (access(Range(ZERO, N, ONE, N)),)}, "one plain range for each axis"),
        ({"body": (access(),)}, "one plain range for each axis"),
        ({"body": (access(array="b"),)}, "unknown array `b`"),
        ({"body": (access(Range.of(0, N**N)),)}, "must be a literal"),
        ({"symbols": ()}, "unknown symbol `N`"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_and_the_old_file_stays(change, cause, tmp_path):
    (tmp_path / "out.json").write_text("old")
    with pytest.raises(CopyPlanError, match=cause):
        save(replace(graph_with([]), **change), tmp_path / "out.json")
    assert (tmp_path / "out.json").read_text() == "old"


def test_a_graph_that_lost_faulty_nodes_is_not_saved():
    graph = loads(FROZEN.read_text().replace('"dst": "flat"', '"dst": "flt"'), lenient=True)
    with pytest.raises(CopyPlanError, match="unknown array `flt`"):
        dumps(graph)


def test_an_atomic_write_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomic(link, "né")
    assert (real.read_bytes(), real.stat().st_mode & 0o777, link.is_symlink()) == ("né".encode(), 0o640, True)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def disk_full(_descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space left.*out'"):
        write_atomic(tmp_path / "out", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_loaded_graph_can_go_to_another_process():
    graph = load(FROZEN)
    graph.source.locate("/body/1")
    clone = pickle.loads(pickle.dumps(graph))
    assert (clone, clone.source.locate("/body/1")) == (graph, (15, 5))


def test_the_schema_lists_the_keys_and_spellings():
    schema = json_schema()
    assert schema["required"] == ["copyplan", "arrays", "body"]
    assert schema["properties"]["arrays"]["additionalProperties"]["properties"]["storage"]["enum"] == list(
        Storage
    )
    assert schema["$defs"]["MapEntry"]["properties"]["body"]["items"] == schema["properties"]["body"]["items"]
    assert graph_with([], **{"$schema": "schema.json"}) == graph_with([])


def test_loading_imports_no_heavy_package():
    script = (
        "import sys, copyplan.readers as readers; assert 'pydantic' not in sys.modules;"
        "readers.load(sys.argv[1]); print(*sorted({'sympy', 'networkx', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, FROZEN], text=True) == "\n"
