import importlib
import json
import pkgutil
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import copyplan
from copyplan import CopyPlanError
from copyplan.graph import Access, Copy, DType, Graph, Map, Range, Schedule, Tasklet, rewrite, walk
from copyplan.passes import Pipeline, SelectCopies
from tests.helpers.paths import DATA, EXAMPLES, ROOT

OWN_PASS = runpy.run_path(str(EXAMPLES / "own_pass.py"))
RELEASED_PATHS = """
    load loads save GraphBuilder Graph SelectCopies Plan passes.plan.CopyChoice DeviceProfile plan_copy
    single_copy.SingleCopy passes.Pass passes.Pipeline passes.InsertMirrors dace.PlanCopies emit
    codegen.emit.Code compile Program runtime.entry.BoundCall runtime.kernels.Kernel CopyPlanError
    Diagnostic ToolchainError testing.assert_matches_reference testing.assert_matches_snapshot
    testing.code_extension
"""


@pytest.fixture
def graph():
    return OWN_PASS["row_by_row"]()


class Mine:
    def __init__(self, apply):
        self.apply = apply


def refusal(function, *arguments, **keywords):
    with pytest.raises(CopyPlanError) as caught:
        function(*arguments, **keywords)
    assert {finding.code for finding in caught.value.diagnostics} == {"invalid-graph"}
    return str(caught.value)


@pytest.mark.parametrize("path", RELEASED_PATHS.split())
def test_released_paths_import(path):
    if path.startswith("dace."):
        pytest.importorskip("dace")
    module, _, name = f"copyplan.{path}".rpartition(".")
    assert getattr(importlib.import_module(module), name).__name__ == name


def test_every_name_is_documented_and_found():
    reference = (ROOT / "docs/api.md").read_text()
    for name in set(copyplan.graph.__all__) - {"Graph"}:
        assert f"::: copyplan.graph.{name}\n" in reference
        assert pkgutil.resolve_name(f"copyplan.graph:{name}")


def test_the_package_is_there_after_a_bare_import_and_loads_little():
    code = "import sys, copyplan; copyplan.graph.rewrite; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_example_merges_the_rows(graph, capsys):
    merged = OWN_PASS["MergeRows"]().apply(graph)
    assert merged.body == (Copy("upload", graph.access("table[:, :16]"), graph.access("columns")),)
    table, columns = np.arange(320, dtype="float32").reshape(5, 64), np.zeros((5, 16), "float32")
    copyplan.compile(merged, target="sim")(table=table, columns=columns)
    assert (columns == table[:, :16]).all()
    runpy.run_path(str(EXAMPLES / "own_pass.py"), run_name="__main__")
    assert "MemcpyCUDA2D" in capsys.readouterr().out


def test_rewrite_goes_innermost_first_and_takes_one_several_or_none(graph):
    seen = []

    def double(node):
        seen.append((node.name, len(getattr(node, "body", ()))))
        yield from (node, node)

    doubled = rewrite(graph, double)
    assert seen == [("upload", 0), ("rows", 2)]
    assert len({id(node) for node, _ in walk(doubled.body)}) == 6
    assert len(SelectCopies().apply(doubled).copies) == 4
    assert rewrite(graph, lambda node: node) == graph
    assert rewrite(graph, lambda node: None).body == rewrite(graph, lambda node: []).body == ()


MALFORMED = [
    (lambda copy: replace(copy, src="table[i]"), "expected Access in"),
    (lambda copy: replace(copy, src=("table", copy.src.ranges)), "found the tuple"),
    (lambda copy: replace(copy, src=Access("table", (Range(0, 1), Range(0, 16)))), "expected Expr"),
    (lambda copy: replace(copy, src=copy.src._replace(array="tabel")), "did you mean `table`"),
    (lambda copy: replace(copy, src=Access("table", ())), "for each axis"),
    (lambda copy: replace(copy, reshape="X"), "'C' or 'F' or None"),
    (lambda copy: replace(copy, name=None), "expected str"),
    (lambda copy: replace(copy, left_alone="why not"), "leaves no copy alone"),
    (lambda copy: Map("m", Schedule.Sequential, {"j": Range.of(0, 2)}, [copy]), "expected tuple"),
    (lambda copy: Map("m", "Sequential", {"j": Range.of(0, 2)}, (copy,)), "copyplan.graph.Schedule"),
    (lambda copy: Map("m", Schedule.Sequential, {"j": range(2)}, (copy,)), "Range.of"),
    (lambda copy: Map("m", Schedule.Sequential, {"i": Range.of(0, 2)}, (copy,)), "already declared"),
    (lambda copy: Tasklet("t", {}, {}, None), "has no code"),
    (lambda copy: Tasklet("t", {1: copy.src}, {}, ""), "keys()"),
    (lambda copy: "copy", "expected Copy or"),
    (lambda copy: {"copy": "c"}, "found the dict"),
    (lambda copy: 7, "found the int"),
]


@pytest.mark.parametrize(("change", "words"), MALFORMED)
def test_a_malformed_node_names_its_maker(graph, change, words):
    def spoil(node):
        return change(node) if isinstance(node, Copy) else node

    text = refusal(rewrite, graph, spoil)
    assert words in text and "spoil`" in text
    (loop,) = graph.body
    by_hand = replace(graph, body=(replace(loop, body=(change(loop.body[0]),)),))
    for apply in (lambda graph: by_hand, lambda graph: rewrite(graph, spoil)):
        text = refusal(Pipeline([Mine(apply), SelectCopies()]).apply, graph)
        assert words in text and "the pass `Mine`" in text
    assert words in refusal(by_hand.to_dict)


@pytest.mark.parametrize(
    "fields", [{"name": "other"}, {"dtype": "float32"}, {"dtype": DType("float32", 8)}, {"shape": (4, 64)}]
)
def test_a_malformed_array_names_the_pass(graph, fields):
    spoilt = replace(graph, arrays={**graph.arrays, "table": replace(graph.arrays["table"], **fields)})
    assert "`Mine`" in refusal(Pipeline([Mine(lambda graph: spoilt)]).apply, graph)


def test_a_pass_returns_a_graph_whose_own_lists_become_tuples(graph):
    assert Pipeline([Mine(lambda graph: replace(graph, body=list(graph.body)))]).apply(graph) == graph
    assert "Mine.apply returned NoneType" in refusal(Pipeline([Mine(lambda graph: None)]).apply, graph)


def test_dace_graphs_are_rewritten_too():
    for path in sorted((DATA / "dace" / "programs").glob("*.sdfgz")):
        graph = copyplan.load(path)
        assert rewrite(graph, replace) == graph
    graph = copyplan.load(DATA / "dace" / "programs" / "halo_exchange3d.sdfgz")
    lost = Access("lost", ())
    assert "`lost`" in refusal(rewrite, graph, lambda n: replace(n, src=lost) if isinstance(n, Copy) else n)
    assert "DaCe graph" in refusal(graph.to_dict)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_dicts_are_the_form_of_the_file(path, tmp_path):
    graph = copyplan.load(path)
    copyplan.save(graph, tmp_path / "saved.json")
    assert graph.to_dict() == json.loads((tmp_path / "saved.json").read_text())
    assert Graph.from_dict(graph.to_dict()) == Graph.from_dict(json.loads(path.read_text())) == graph


def test_bad_dicts_are_refused(graph):
    circle = graph.to_dict()
    circle["body"].append(circle)
    for document in (circle, None, "{}", {}, {**graph.to_dict(), "name": object()}, {(): 1}):
        assert refusal(Graph.from_dict, document)
    with pytest.raises(TypeError, match=r"not dict: Graph\.from_dict"):
        copyplan.loads(graph.to_dict())
    with pytest.raises(TypeError, match=r"copyplan\.load takes a path"):
        copyplan.loads(EXAMPLES / "smooth.json")
    with pytest.raises(copyplan.CopyPlanError, match="`load` a path"):
        copyplan.loads("examples/smooth.json")


def test_arrays_and_subsets_come_from_text(graph):
    table = graph.arrays["table"]
    wider = graph.with_array("twin", dtype=table.dtype, shape=table.shape, storage=table.storage)
    assert wider.arrays["twin"] == replace(table, name="twin") and "twin" not in graph.arrays
    assert str(wider.access("twin[i, 1:-1]")) == "twin[i, 1:63]"
    assert "already declared" in refusal(graph.with_array, "table", dtype="int8", shape=[])
    assert "unknown symbol `M`" in refusal(graph.with_array, "x", dtype="int8", shape=["M"])
    assert "did you mean `table`" in refusal(graph.access, "tabel[0]")
    assert "has 3 axes" in refusal(graph.access, "table[0, 0, 0]")
