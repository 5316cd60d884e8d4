"""Faulty native files: every fault is reported, at its place, with what to do."""

import copy
import json
import random

import pytest

from copyplan import CopyPlanError, SelectCopies
from copyplan.graph.validate import MAX_PARAMETERS, MAX_RANK
from copyplan.readers import dumps, loads
from copyplan.symbolic.parser import MAX_DEPTH
from tests.helpers.paths import DATA, EXAMPLES

TEXT = (DATA / "frozen_version_1.json").read_text()


def findings(text):
    with pytest.raises(CopyPlanError) as refusal:
        loads(text, "g.json")
    return refusal.value.diagnostics


def text_at(text, finding):
    return text.split("\n")[finding.line - 1][finding.column - 1 :]


# Old text, new text, pointer, the text at the finding's position, and parts of its message and help.
FAULTS = [
    ('"copyplan": 1', '"copyplan": 3', "/copyplan", "3", "version 3 is newer", "upgrade"),
    ('"copyplan": 1', '"copyplan": true', "/copyplan", "true", "no format version", '"copyplan": 2'),
    ('"copyplan": 1,', "", "", "{", "`copyplan` is missing", '"copyplan": 2'),
    ('"symbols"', '"symbol"', "/symbol", '"symbol"', "unknown key", "did you mean `symbols`"),
    ('"S"]', '"S", "N"]', "/symbols/3", '"N"]', "already declared", "own name"),
    ('"S"]', '"S", "a b"]', "/symbols/3", '"a b"', "cannot be the name", "letters"),
    ('"S"]', '"S", "h"]', "/symbols/3", '"h"', "name of an array", "rename"),
    ("P >= N", "P != N", "/assume/0", '"P != N"', "not a comparison", ">="),
    ("P >= N", "P >= n", "/assume/0", '"P >= n"', "unknown symbol `n`", "did you mean `N`"),
    (
        '"float32", "shape": []',
        '"float33", "shape": []',
        "/arrays/r",
        '"float33"',
        "unknown dtype",
        "`float32`?",
    ),
    ('"CPU_Pinned"', '"CPU_Pined"', "/arrays/h", '"CPU_Pined"', "unknown storage", "`CPU_Pinned`?"),
    ('"transient"', '"transiant"', "/arrays/r", '"transiant"', "unknown key", "`transient`?"),
    ("true", '"maybe"', "/arrays/r", '"maybe"', "expected true or false", "write true"),
    ('["8*N"]', '"8*N"', "/arrays/flat", '"8*N"', "expected a list", '["N", 4]'),
    ('["8*N"]', "[2.5]", "/arrays/flat", "2.5", "expected an integer", "64"),
    ('["8*N"]', str([2**40] * 3), "/arrays/flat", "[109", "too large for 64-bit offsets", "shape"),
    ('"copyplan": 1', '"copyplan": Infinity', "/copyplan", "Inf", "no format version", '"copyplan": 2'),
    ('["d", "f"]', '["d", "d"]', "/disjoint/0", '["d"', "two different arrays", "pair"),
    ('["d", "f"]', '["d", "r"]', "/disjoint/0/1", '"r"', "is a transient", "remove"),
    ('["d", "f"]', '["d", "ff"]', "/disjoint/0/1", '"ff"', "unknown array", "`f`?"),
    ('["8*N"]', "[true]", "/arrays/flat", "true", "expected an integer", "64"),
    ('["8*N"]', "[-1]", "/arrays/flat", "-1", "is negative", "length"),
    ('["8*N"]', f"[{2**63}]", "/arrays/flat", "922", "64-bit", "2**63"),
    ('["8*N"]', '["N/2"]', "/arrays/flat", '"N/2"', "write `//`", "min(...)"),
    ('["8*N"]', '["i"]', "/arrays/flat", '"i"', "unknown symbol `i`", '"symbols"'),
    ('["8*N"]', str([1] * (MAX_RANK + 1)), "/arrays/flat", "[1, 1", "limit is 32", "merge"),
    ('[1, "P"]', "[1]", "/arrays/d", "[1]", "strides have length 1", "one stride"),
    ('[1, "P"]', '[1, "P"], "layout": "C"', "/arrays/d", '"C"', "both a layout and strides", "keep one"),
    ('"dst": "d"', '"dest": "d"', "/body/0", '"dest"', "unknown key `dest`", "`dst`?"),
    (', "dst": "d"', "", "/body/0", '{"copy"', "`dst` is missing", '"dst": '),
    ('"copy": "upload"', '"cpy": "upload"', "/body/0", '{"cpy"', "no copy, fill, tasklet or map", "`copy`?"),
    (
        '"copy": "upload"',
        '"copy": "u", "map": "m"',
        "/body/0",
        '{"copy"',
        "both a copy and a map",
        "two nodes",
    ),
    ('"dst": "flat"', '"dst": "flta"', "/body/2", '"flta"', "unknown array `flta`", "`flat`?"),
    ('"reshape": "F"', '"reshape": "K"', "/body/2", '"K"', "unknown order", "C, F"),
    ("h[1:-1, ::-1]", "h[0, 0, 0]", "/body/0", '"h[0', "has 3 axes, but `h` has 2", "at most one"),
    ("h[1:-1, ::-1]", "h[0][1]", "/body/0", '"h[0', "one subset", "one pair of brackets"),
    ("h[1:-1, ::-1]", "h[0", "/body/0", '"h[0', "one subset", "one pair of brackets"),
    ("h[1:-1, ::-1]", "h[0:1:1:1]", "/body/0", '"h[0', "more than three parts", "start:stop:step"),
    ("h[1:-1, ::-1]", "h[..., ...]", "/body/0", '"h[.', "more than one `...`", "`:`"),
    ("h[1:-1, ::-1]", "h[r+1]", "/body/0", '"h[r', "`r` is an array", "symbol"),
    ("h[1:-1, ::-1]", "h[i]", "/body/0", '"h[i', "unknown symbol `i`", '"symbols"'),
    ('"GPU_Device"', '"GPU_Devices"', "/body/1", '"GPU_Devices"', "unknown schedule", "`GPU_Device`?"),
    ('"0:N:S"', "4", "/body/1", "4", "is no range", "`0:4`"),
    ('"0:N:S"', '"0:"', "/body/1", '"0:"', "has no stop", "both ends"),
    ('"0:N:S"', '":N:-1"', "/body/1", '":N', "has no start", "both ends"),
    ('"0:N:S"', '"0:i"', "/body/1", '"0:i"', "has no value yet", "circle"),
    ('"0:N:S"', '"0:N", "P": "0:2"', "/body/1", '"P": ', "`P` is already declared", "own name"),
    ('{"i": "0:N:S", "j": "0:min(8, N)"}', "{}", "/body/1", "{}", "no parameter", "add one"),
    ('"f[i, j]"', '"f[i]"', "/body/1/body/1", '"f[i]"', "one element", "index for each axis"),
    ('{"x": "r"}', '{"new": "r"}', "/body/1/body/1", '"new"', "reserved word", "`new_value`"),
    ('{"x": "r"}', '{"x y": "r"}', "/body/1/body/1", '"x y"', "C++ identifier", "letters"),
    ('{"x": "r"}', '{"y": "r"}', "/body/1/body/1", '"y": "f', "both an input and an output", "own name"),
]


@pytest.mark.parametrize(
    ("old", "new", "pointer", "at", "message", "help"), FAULTS, ids=[f[4] for f in FAULTS]
)
def test_one_fault_gives_one_finding(old, new, pointer, at, message, help):
    text = TEXT.replace(old, new)
    (finding,) = findings(text)
    assert (finding.code, finding.file, finding.pointer) == ("invalid-graph", "g.json", pointer)
    assert text_at(text, finding).startswith(at)
    assert message in finding.message
    assert help in finding.help


def test_all_faults_come_together_whatever_the_key_order():
    text = TEXT
    for old, new in [
        ('"CPU_Heap"', '"heap", "x": 1'),
        ('"h[1:-1, ::-1]", "dst": "d"', '"hh", "dst": "d[K]", "why": 0'),
        ('"GPU_Device"', '"GPU"'),
        ('"d[i, j]"', '"d[i, k]"'),
    ]:
        text = text.replace(old, new)
    expected = [
        ("/arrays/flat", "unknown storage `heap`"),
        ("/arrays/flat", "unknown key `x`"),
        ("/body/0", "unknown key `why`"),
        ("/body/0", "unknown array `hh`"),
        ("/body/0", "unknown symbol `K`"),
        ("/body/1", "unknown schedule `GPU`"),
        ("/body/1/body/0", "unknown symbol `k`"),
    ]
    reversed_keys = json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs))))
    for variant in (text, reversed_keys):
        assert [(finding.pointer, finding.message) for finding in findings(variant)] == expected


def test_a_faulty_node_does_not_hide_the_findings_of_the_others():
    graph = loads(TEXT.replace('"dst": "flat"', '"dst": "flt"').replace("::-1", "2:10"), lenient=True)
    assert [node.name for node in graph.body] == ["upload", "scale"]
    found = {(finding.pointer, finding.code) for finding in SelectCopies().analyze(graph).diagnostics}
    assert {("/body/0", "out-of-bounds"), ("/body/2", "invalid-graph")} <= found


def test_thousands_of_findings_are_each_placed():
    body = [{"copy": f"c{i}", "src": "a", "dst": f"b{i}"} for i in range(2000)]
    document = {"copyplan": 1, "arrays": {"a": {"dtype": "int8", "shape": [1]}}, "body": body}
    for indent in (None, 1):
        text = json.dumps(document, indent=indent)
        lines = text.split("\n")
        placed = [lines[f.line - 1].startswith(f'"b{i}"', f.column - 1) for i, f in enumerate(findings(text))]
        assert placed == [True] * 2000


def nested(depth, index="0"):
    body = [{"copy": "c", "src": f"a[{index}]", "dst": "b[0]"}]
    for level in range(depth):
        body = [{"map": "m", "range": {f"i{level}": "0:N"}, "body": body}]
    arrays = {name: {"dtype": "int8", "shape": ["N"]} for name in "ab"}
    return json.dumps({"copyplan": 1, "symbols": ["N", "M"], "arrays": arrays, "body": body})


def test_the_deepest_graph_goes_through_every_pass():
    graph = loads(nested(MAX_PARAMETERS, "i0" + "//M" * MAX_DEPTH))
    assert loads(dumps(graph)) == graph
    assert len(graph.dataflow) == 2 * MAX_PARAMETERS + 3
    assert [choice.implementation for choice in SelectCopies().apply(graph).copies] == ["Tasklet"]


def test_one_map_deeper_is_refused():
    (finding,) = findings(nested(MAX_PARAMETERS + 1))
    assert "more than 64 parameters" in finding.message


VALUES = [
    *(None, True, 0, -1, 3, 2**62, 1e99, float("nan"), "", "N", "i", "h", "d", "F", [], {}, [[]], {"": ""}),
    *("0:N:0", "N:0:-1", "0:N//(N-N)", "i%N:N**64", "d[::0]", "d[::N-P]", "d[-99, ::-N]", "h[N//S:, 0]"),
    *("GPU_Shared", "GPU_ThreadBlock", "GPU_Device", "Register", "CPU_Heap", "complex128", "NoOp", ["N", 0]),
]


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for member in value.values() if isinstance(value, dict) else value:
            yield from containers(member)


def mutated(document, rng):
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2, 4])):
        places = list(containers(document))
        parent = rng.choice(places)
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        old, action = parent[key], rng.random()
        if action < 0.1:
            del parent[key]
        elif action < 0.2:
            parent[key] = copy.deepcopy(rng.choice(places))
        elif action < 0.6 and isinstance(old, str):
            cut = rng.randrange(len(old) + 1)
            parent[key] = old[:cut] + rng.choice(["", *"-1N:,[]()*%0", "//2"]) + old[cut + rng.randrange(2) :]
        else:
            parent[key] = copy.deepcopy(rng.choice(VALUES))
    return json.dumps(document, indent=1)


def test_fuzzed_graphs_give_only_placed_diagnostics():
    rng = random.Random(3)
    seeds = [json.loads(TEXT), *(json.loads(path.read_text()) for path in sorted(EXAMPLES.glob("*.json")))]
    valid = 0
    for round_ in range(800):
        graph = loads(mutated(rng.choice(seeds), rng), lenient=True)
        plan = SelectCopies(policy=("rules", "tuned")[round_ % 2]).analyze(graph)
        assert all(finding.line and finding.message and finding.help for finding in plan.diagnostics)
        if not graph.findings:
            valid += 1
            assert loads(dumps(graph)) == graph
    assert 50 < valid < 750
