"""A Python constant whose docstring names one of the support code has its value."""

import ast
import importlib
import itertools
import re

import pytest

from tests.helpers.paths import ROOT

PACKAGE = ROOT / "src" / "copyplan"


def twins():
    for path in sorted(PACKAGE.rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        for first, then in itertools.pairwise(ast.parse(text).body) if "` of support/" in text else ():
            named = re.match(r'"""`(k\w+)` of support/(\S+\.(?:h|cuh))', ast.get_source_segment(text, then))
            if named and isinstance(first, ast.Assign):
                module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
                yield module, first.targets[0].id, *named.groups()


TWINS = list(twins())


def test_some_are_found():
    assert {"RANKS", "TRANSFER_COST"} <= {name for _, name, _, _ in TWINS}


@pytest.mark.parametrize(("module", "name", "constant", "file"), TWINS)
def test_both_languages_agree(module, name, constant, file):
    source = (PACKAGE / "codegen" / "support" / file).read_text(encoding="utf-8")
    # An enumerator stands for its position.
    for names in re.findall(r"enum \w+ \{(.*?)\}", source):
        source += "".join(f"{name} = {at};" for at, name in enumerate(names.split(",")))
    spelled = re.search(rf"\b{constant}(?:\[\])? = (\{{.*?\}}|[^;,]+)", source)[1]
    in_python = re.sub(r"\bu?int\d+_t\b", "int", spelled).translate(str.maketrans("{}", "()"))
    assert eval(in_python) == getattr(importlib.import_module(module), name)
