"""The generated code and the findings of every example, and what keeps that text stable."""

import difflib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict

import pytest

import copyplan
from copyplan.testing import assert_matches_snapshot
from tests.helpers.paths import DATA, EXAMPLES, POLICIES

# The snapshots of halo_exchange.json stand for halo.json, which is twice as long.
PATHS = sorted(path for path in EXAMPLES.glob("*.json") if path.stem != "halo")
LEGAL = [path for path in PATHS if not path.stem.startswith("refused")]
DIGESTS = """
import hashlib, sys, copyplan
for path in sys.argv[1:]:
    for policy in "rules", "tuned":
        code = copyplan.emit(copyplan.SelectCopies(policy).apply(copyplan.load(path)))
        print(hashlib.sha256((code.device + code.host + code.header).encode()).hexdigest())
"""


def texts(document, policy, **options):
    code = copyplan.emit(copyplan.SelectCopies(policy, **options).apply(copyplan.loads(json.dumps(document))))
    return code.device, code.host, code.header


@pytest.mark.parametrize("path", LEGAL, ids=lambda path: path.stem)
def test_code(path, policy, snapshot):
    assert_matches_snapshot(copyplan.emit(copyplan.SelectCopies(policy).apply(copyplan.load(path))), snapshot)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_choices_and_findings(path, policy, snapshot):
    plan = copyplan.SelectCopies(policy).analyze(copyplan.loads(path.read_bytes(), path.name))
    choices = [f"{choice.name}: {choice.implementation}, calls: {choice.calls}" for choice in plan.copies]
    assert {"choices": choices, "findings": [asdict(finding) for finding in plan.diagnostics]} == snapshot


def test_code_depends_on_neither_hash_seed_nor_path(tmp_path):
    paths = [
        *LEGAL,
        DATA / "cases" / "pinned-scalar-ordering.json",
        DATA / "dace" / "programs" / "halo_exchange3d.sdfgz",
    ]
    moved = [shutil.copy(path, tmp_path / f"{index}.graph") for index, path in enumerate(paths)]
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", DIGESTS, *files], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed, files in (("1", paths), ("2", moved))
    ]
    assert outputs[0] == outputs[1]
    assert len(outputs[0].split()) == len(paths) * len(POLICIES)


def with_keys_reversed(value, key=None):
    if isinstance(value, list):
        return [with_keys_reversed(item) for item in value]
    if not isinstance(value, dict) or key == "range":  # A map's parameters are ordered.
        return value
    return {name: with_keys_reversed(value[name], name) for name in reversed(value)}


@pytest.mark.parametrize("path", LEGAL, ids=lambda path: path.stem)
def test_code_does_not_depend_on_key_order(path, policy):
    document = json.loads(path.read_text())
    assert texts(with_keys_reversed(document), policy) == texts(document, policy)


def test_changing_one_copy_changes_only_its_own_lines(policy):
    """Whatever changes must also change when the copy is alone in the graph."""
    shape = {"dtype": "float32", "shape": ["N", "N", 8]}
    arrays = {"h": shape | {"storage": "CPU_Pinned"}, "d": shape | {"storage": "GPU_Global"}}
    arrays["e"] = arrays["d"] | {"layout": "F"}
    others = [
        {"copy": "before", "src": "d", "dst": "e"},
        {"copy": "after", "src": "e[:, :, 0]", "dst": "h[:, :, 0]"},
    ]

    def changed_lines(surrounded):
        versions = []
        for subset in "[:, :, 1:5]", "[:, :, 2:6]":
            middle = {"copy": "middle", "src": "h" + subset, "dst": "d" + subset}
            body = [others[0], middle, others[1]] if surrounded else [middle]
            document = {"copyplan": 1, "name": "g", "symbols": ["N"], "arrays": arrays, "body": body}
            versions.append("".join(texts(document, policy, optimize=False)).splitlines())
        return [
            line for line in difflib.unified_diff(*versions, n=0) if not line.startswith(("@@", "---", "+++"))
        ]

    assert changed_lines(surrounded=True) == changed_lines(surrounded=False) != []


def test_adding_a_copy_leaves_the_lines_of_the_others(policy):
    document = json.loads((EXAMPLES / "halo_exchange.json").read_text())
    longer = document | {"body": [*document["body"], document["body"][0] | {"copy": "again"}]}
    for before, after in zip(
        *(texts(each, policy, optimize=False) for each in (document, longer)), strict=True
    ):
        lines = iter(after.splitlines())
        assert [line for line in before.splitlines() if line not in lines] == []
