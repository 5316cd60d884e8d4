"""Advice that is right when it is followed."""

import json
import re

import numpy as np
import pytest

import copyplan
from tests.helpers.runtime import array, graph, refusal


def copy_help(src, dst, subset="a"):
    made = graph({"a": array(src), "b": array(dst)}, [{"copy": "c", "src": subset, "dst": "b"}], ["B"])
    return refusal(copyplan.SelectCopies().apply, made).help


@pytest.mark.parametrize(
    ("src", "subset", "dst", "expected"),
    [
        (["B", 5, 5, 3], "a", ["B", 3, 5, 5], lambda a: a.transpose(0, 3, 1, 2)),
        ([1, 5, 4, 3], "a", [1, 3, 5, 4], lambda a: a.transpose(0, 3, 1, 2)),
        ([4, 3, 9], "a[:, 1, 2:8]", [6, 4], lambda a: a[:, 1, 2:8].T),
    ],
)
def test_the_offered_permutation_gives_the_transpose(src, subset, dst, expected):
    help = copy_help(src, dst, subset)
    assert help.index('"axes"') < help.index("memory order") < help.index('"reshape"')
    axes = json.loads(re.search(r'"axes": (\[.*?\])', help)[1])
    read = "a[0]" if src[0] == 1 and "with a plain index on each axis of extent 1" in help else subset
    body = [{"copy": "c", "src": read, "dst": "b", "axes": axes}]
    document = {"copyplan": 2, "symbols": ["B"], "arrays": {"a": array(src), "b": array(dst)}, "body": body}
    made = copyplan.Graph.from_dict(document)
    a = np.random.default_rng(0).random([2 if extent == "B" else extent for extent in src], "float32")
    b = np.zeros(expected(a).shape, "float32")
    copyplan.compile(made, target="sim")(a=a, b=b, B=2)
    assert (b == expected(a)).all()


def test_other_extents_get_no_permutation():
    help = copy_help([2, 6], [3, 4])
    assert "permute" not in help and "memory order" in help


@pytest.mark.parametrize(
    ("storage", "start"),
    [
        ("GPU_Managed", "copyplan allocates no managed memory"),
        ("CPU_Unified", "copyplan allocates no managed memory"),
        ("GPU_Constant", "use one of"),
        ("GPU_Local", "use one of"),
        ("GPU_Shard", "did you mean `GPU_Shared`"),
        ("CPU_Haep", "did you mean `CPU_Heap`"),
        ("GPUGlobal", "did you mean `GPU_Global`"),
    ],
)
def test_only_a_slip_gets_a_storage_suggested(storage, start):
    assert refusal(graph, {"a": array([1], storage)}).help.startswith(start)
