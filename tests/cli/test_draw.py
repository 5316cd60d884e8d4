"""`copyplan draw`."""

import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.helpers.cli import CLEAN, REFUSED, run, with_odd_names, write

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def node(dot, text):
    """The name and the attributes of the one node whose label has `text`."""
    (match,) = (m for m in re.finditer(r"^ *(n\d+) \[(.*)\];$", dot, re.MULTILINE) if text in m[2])
    return match[1], match[2]


def fill(attributes):
    return re.search(r'fillcolor="(#\w+)"', attributes)[1]


def test_a_copy_joins_arrays_coloured_by_side():
    result = run("draw", "-", input=CLEAN)
    assert result.exit_code == 0
    (h, host), (d, device) = node(result.stdout, "<b>h</b>"), node(result.stdout, "<b>d</b>")
    copy, _ = node(result.stdout, "<b>MemcpyCUDA1D</b>")
    assert fill(host) != fill(device)
    assert re.findall(r"(n\d+) -> (n\d+)", result.stdout) == [(h, copy), (copy, d)]


def test_a_refusal_is_red_and_inside_its_kernel():
    result = run("draw", "-", input=REFUSED)
    assert result.exit_code == 1
    kernel = re.search(r"subgraph cluster\w+ \{(.*?)\}", result.stdout, re.DOTALL)[1]
    assert "kernel &nbsp;<b>each_row</b>" in kernel
    copy, attributes = node(kernel, "in-kernel-cross-boundary")
    assert 'color="#cf222e"' in attributes
    assert f"{node(result.stdout, '<b>h</b>')[0]} -> {copy} " in result.stdout


@needs_graphviz
def test_names_stay_text_in_the_picture():
    graph = json.loads(with_odd_names())
    graph["name"] = '<b>&amp;"\\N\\'
    assert run("draw", "-", "-o", "g.svg", input=json.dumps(graph)).stdout == "Wrote g.svg\n"
    assert graph["name"] in [element.text for element in ElementTree.parse("g.svg").iter()]


def test_without_graphviz_the_dot_file_is_written():
    result = run("draw", "-", "-o", "g.svg", input=CLEAN, PATH="")
    assert (result.exit_code, result.stdout, os.listdir()) == (0, "Wrote g.dot\n", ["g.dot"])
    assert "install `graphviz`" in result.stderr
    assert Path("g.dot").read_text() == run("draw", "-", input=CLEAN).stdout


def test_a_failure_of_graphviz_keeps_the_old_picture():
    write("bin/dot", "#!/bin/sh\necho half; echo no layout >&2; exit 3").chmod(0o755)
    picture = write("g.svg", "old")
    result = run("draw", "-", "-o", picture, input=CLEAN, PATH="bin")
    assert (result.exit_code, picture.read_text()) == (2, "old")
    assert "no layout" in result.stderr


@pytest.mark.parametrize("output", ["g.dot", "g.json", "absent/g.dot"])
def test_a_bad_output_name_loses_nothing(output):
    source = write("g.dot", CLEAN)
    result = run("draw", source, "-o", output)
    assert (result.exit_code, source.read_text(), os.listdir()) == (2, CLEAN, ["g.dot"])
    assert output in result.stderr
