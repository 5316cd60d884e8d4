"""Fills, axes, conversions and index arrays: reading, writing, and what the checks say."""

import json
from dataclasses import replace

import numpy as np
import pytest

import copyplan
from copyplan.graph import Fill, Indices, rewrite
from copyplan.verification import verify
from tests.helpers.graph_kit import DEVICE, HEAP, array, compute, copy, fill, graph, kernel, transient
from tests.helpers.paths import ROOT

FROZEN = ROOT / "tests" / "data" / "format_2.json"
ARRAYS = {
    "a": array(DEVICE, 6, 4, 5),
    "b": array(DEVICE, 5, 6, 4),
    "f": array(DEVICE, 6, 4, 5, dtype="float32"),
    "z": array(DEVICE, 6, 4, 5, dtype="complex64"),
    "q": array(DEVICE, 6, 4, 5, dtype="float8_e5m2"),
    "ids": array(DEVICE, 3),
    "many": array(DEVICE, 2, 8, dtype="int64"),
    "on host": array(HEAP, 3),
}


def findings(*body, **fields):
    try:
        return copyplan.SelectCopies().analyze(graph(ARRAYS, *body, **fields)).diagnostics
    except copyplan.CopyPlanError as error:
        return error.diagnostics


def test_the_frozen_file_opens_runs_and_is_saved_as_it_is(tmp_path, policy):
    loaded = copyplan.load(FROZEN)
    copyplan.save(loaded, tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_text() == FROZEN.read_text()
    assert verify(loaded, policy=policy, target="sim").ok


@pytest.mark.parametrize(
    ("node", "version"),
    [
        (copy("a[0]", "a[1]", axes=[0, 1], convert=False), 1),
        (copy("a[0:1, :, 2]", "b[0, 0]", axes=[1, 0]), 1),
        (copy("a", "b", axes=[-1, 0, 1]), 2),
        (copy("a[2]", "b[:, 0]", axes=[1, 0]), 2),
        (copy("a[2:3]", "b[:, 0]", axes=[2, 0, 1]), 2),
        (copy("a[ids[1]]", "b[:, 0]", axes=[1, 0]), 2),
        (copy("a[many[1, ::-3]]", "b[:, on host[:]]", axes=[2, 0, 1]), 2),
        (copy("a", "f", convert=True), 2),
        (fill("z[..., ids]", [1, "-inf"]), 2),
    ],
)
def test_a_graph_is_saved_in_the_lowest_version_and_reads_back_equal(node, version):
    written = graph({name: entry for name, entry in ARRAYS.items() if name != "q"}, node)
    document = written.to_dict()
    assert document["copyplan"] == version
    assert copyplan.loads(json.dumps(document)) == written


@pytest.mark.parametrize(
    ("arrays", "node"),
    [
        ("a", fill("a", 0)),
        ("a b", copy("a", "b", axes=[2, 0, 1])),
        ("a f", copy("a", "f", convert=True)),
        ("a ids", copy("a[ids, 0]", "a[:3, 1]")),
        ("q", copy("q[0]", "q[1]")),
    ],
)
def test_version_1_says_to_raise_the_version(arrays, node):
    with pytest.raises(copyplan.CopyPlanError) as caught:
        graph({name: ARRAYS[name] for name in arrays.split()}, node, copyplan=1)
    (finding,) = caught.value.diagnostics
    assert "needs format version 2" in finding.message
    assert '"copyplan": 2' in finding.help


@pytest.mark.parametrize(
    ("clean", "saved"),
    [
        ({"value": 0}, {"value": "0"}),
        ({"value": 2**63 - 1}, {"value": f" +{2**63 - 1} "}),
        ({"value": -0.0}, {"value": "-0.0"}),
        ({"value": True}, {"value": "TRUE"}),
        ({"value": [1e-3, "nan"]}, {"value": ["1E-3", "NaN"]}),
        ({"value": "-inf"}, {"value": "-Infinity"}),
        ({"axes": [-1, 0, 1], "convert": True}, {"axes": ["-1", 0.0, "1.0"], "convert": "true"}),
    ],
)
def test_quoted_numbers_read_like_plain_ones(clean, saved):
    node = fill("z", 1) if "value" in clean else copy("a", "b")
    expected, read = graph(ARRAYS, node | clean), graph(ARRAYS, node | saved, copyplan="2")
    assert json.dumps(read.to_dict()) == json.dumps(expected.to_dict())


def test_an_array_named_like_a_number_is_no_index_array():
    read = graph({"0": array(DEVICE, 3), "a": array(DEVICE, 3, 3)}, copy("a[0]", "0"), copyplan=1)
    assert read.body[0].src.indices is None


@pytest.mark.parametrize(
    ("node", "code", "words"),
    [
        (copy("a", "f"), "dtype-mismatch", '"convert": true'),
        (copy("z", "f", convert=True), "dtype-mismatch", "imaginary"),
        (copy("q", "f", convert=True), "dtype-mismatch", "only moved as bytes"),
        (fill("a", 2**31), "dtype-mismatch", "to 2147483647"),
        (fill("f", [1, 2]), "dtype-mismatch", "cannot hold"),
        (fill("a", "0,5"), "invalid-graph", "such as 0.5"),
        (copy("a", "b", axes=["2.5", 0, 1]), "invalid-graph", "a whole number"),
        (copy("a", "b", axes=[2, 0, "true"]), "invalid-graph", "a whole number"),
        (fill("a[6]", 1), "out-of-bounds", "fill `fill a[6]` writes index 6"),
        (copy("a", "b"), "shape-mismatch", '"axes": [2, 0, 1]'),
        (copy("a", "b", axes=[1, 0, 2]), "shape-mismatch", '"axes": [2, 0, 1]'),
        (copy("a[0]", "b[:, 0]", axes=[2, 0, 1]), "invalid-graph", "a plain index gives no axis"),
        (copy("a", "b", axes=[0, 0, 1]), "invalid-graph", "no permutation"),
        (copy("a[ids, ids]", "b"), "invalid-graph", "more than one index array"),
        (copy("a[many[ids]]", "b"), "invalid-graph", "more than one index array"),
        (copy("a[many]", "b"), "invalid-graph", "more than one axis"),
        (copy("a[f[0, 0]]", "b"), "invalid-graph", "holds float32"),
        (copy("a[idz[:]]", "b"), "invalid-graph", "`ids`"),
        (copy("a[ids + 1]", "b"), "invalid-graph", "stands by itself"),
        (copy("a[ids, 0]", "a[:4, 1]"), "shape-mismatch", "reads shape (3, 5)"),
        (copy("a[ids[0:4], 0]", "a[:4, 1]"), "out-of-bounds", "of `ids`"),
        (fill("a[many[0]]", 0), "overlap", "writes an index twice"),
        (fill("ids[ids]", 0), "overlap", "same elements"),
        (kernel(fill("a[on host[:], i]", 0), i="0:4"), "in-kernel-cross-boundary", "mirror of `on host`"),
        (kernel(compute("a[ids[0], i, 0]", "1"), i="0:4"), "invalid-graph", "takes no index array"),
        (kernel(compute("q[0, i, 0]", "1"), i="0:4"), "invalid-graph", "cannot compute"),
    ],
)
def test_findings(node, code, words):
    (finding,) = findings(node)
    assert finding.code == code
    assert words in f"{finding.message} {finding.help}"


def test_the_builder_takes_numpys_numbers_and_handles_as_indices():
    builder = copyplan.GraphBuilder("test", ["K"])
    z, ids = builder.array("z", np.complex64, (6, 4), DEVICE), builder.array("ids", "int32", "K", DEVICE)
    builder.fill("one", z[ids], np.complex64(complex(1, np.nan)))
    builder.fill("two", z[:, ids[1:"K"]], np.float32(-np.inf))
    builder.copy("three", z[:2, :3], z[3:, :2], axes=np.array([1, 0]))
    assert builder.build().to_dict()["body"] == [
        {"fill": "one", "dst": "z[ids, :]", "value": [1.0, "nan"]},
        {"fill": "two", "dst": "z[:, ids[1:]]", "value": "-inf"},
        {"copy": "three", "src": "z[:2, :3]", "dst": "z[3:, :2]", "axes": [1, 0]},
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda g, node: replace(node, axes=(0, 1)),
        lambda g, node: Fill("f", g.access("a[1:]")._replace(indices=Indices(0, g.access("ids"))), 0),
        lambda g, node: Fill("f", g.access("a")._replace(indices=Indices(3, g.access("ids"))), 0),
        lambda g, node: Fill("f", g.access("a"), "seven"),
    ],
)
def test_malformed_nodes_of_a_pass_are_refused(change):
    before = graph(ARRAYS, copy("a[0]", "a[1]"))
    with pytest.raises(copyplan.CopyPlanError, match="invalid-graph"):
        rewrite(before, lambda node: change(before, node))


def test_an_index_array_is_read_and_may_reach_its_whole_axis():
    program = graph(ARRAYS, fill("ids", 1), fill("a[ids, 0]", 0), fill("a[5, 0]", 1), fill("a[:, 1]", 2))
    first, scatter, inside, beside = program.body
    assert set(program.dependences.edges) == {(first, scatter), (scatter, inside)}
    assert beside in program.dependences


def test_a_kernel_gets_the_stride_of_an_indexed_axis_of_extent_1():
    arrays = {"a": array(DEVICE, 1, 4, strides=["S", 1]), "ids": ARRAYS["ids"], "b": array(DEVICE, 2, 3, 4)}
    assert verify(graph(arrays, kernel(copy("a[ids]", "b[i]"), i="0:2"), symbols="S"), target="sim").ok


def test_plan_copy_refuses_a_subset_in_the_description_of_an_index_array():
    end = {"dtype": "int32", "shape": [4], "storage": DEVICE}
    with pytest.raises(copyplan.CopyPlanError, match="slice it where it is used"):
        copyplan.plan_copy(end | {"subset": "ids"}, end, arrays={"ids": end | {"subset": "::-1"}})


def test_the_warnings_take_indices_to_be_unknown():
    arrays = ARRAYS | {"t": transient(DEVICE, 6)}
    body = fill("t[:3]", 0), copy("t[ids]", "a[:3, 0, 0]"), kernel(fill("a[many[0, i]]", 1), i="0:2")
    assert copyplan.SelectCopies().analyze(graph(arrays, *body)).diagnostics == ()
