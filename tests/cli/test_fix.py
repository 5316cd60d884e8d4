import json
import os
import shutil

import pytest
from typer.testing import CliRunner

import copyplan
from copyplan.cli.app import app
from copyplan.passes import InsertMirrors
from tests.helpers.paths import DATA, EXAMPLES

REFUSED = EXAMPLES / "refused_in_kernel.json"


def invoke(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


@pytest.mark.parametrize(
    "path",
    [
        REFUSED,
        *(DATA / "cases" / f"{n}.json" for n in ("host-source-inside-kernel", "host-tasklet-writes-device")),
    ],
    ids=lambda path: path.stem,
)
def test_fix_in_place_gives_a_clean_file_and_converges(path, tmp_path):
    file = shutil.copyfile(path, tmp_path / "graph.json")
    assert "copyplan fix" in invoke("lint", file).stdout
    assert invoke("fix", file, "-o", file).exit_code == 0
    assert copyplan.load(file) == InsertMirrors().apply(copyplan.load(path))
    assert json.loads(invoke("lint", file, "--format", "json").stdout) == []
    again = invoke("fix", file, "--diff")
    assert (again.exit_code, again.stdout, again.stderr) == (0, "", "nothing to repair\n")


def test_the_diff_holds_only_the_repair():
    lines = invoke("fix", REFUSED, "--diff", "--policy", "tuned").stdout.splitlines()[2:]
    (removed,) = [line for line in lines if line.startswith("-") and "CPU_Heap" not in line]
    added = [line for line in lines if line.startswith("+") and "CPU_Heap" not in line]
    assert "fetch_row" in removed
    assert len(added) == 3 and all("table_mirror" in line for line in added)


def test_fix_works_in_a_pipe_and_leaves_symbols_unbound():
    result = invoke("fix", "-", "-o", "-", "-D", "N=8", input=REFUSED.read_text())
    assert copyplan.loads(result.stdout) == InsertMirrors().apply(copyplan.load(REFUSED))


def unrepairable():
    document = json.loads(REFUSED.read_text())
    document["arrays"]["result"] |= {"storage": "CPU_Heap", "shape": [4], "strides": [0]}
    document["body"][0]["range"] = {"i": "0:4"}
    return json.dumps(document)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (unrepairable(), "no mirror can repair this: `result` is written"),
        (REFUSED.read_text().replace("row[3]", "row[4]"), "out-of-bounds"),
        (REFUSED.read_text()[:-20], "invalid-graph"),
    ],
    ids=["unrepairable", "another-error", "truncated"],
)
def test_a_failed_fix_leaves_the_output_whole(text, said, tmp_path):
    source, output = tmp_path / "in.json", tmp_path / "out.json"
    source.write_text(text)
    output.write_text("earlier work")
    result = invoke("fix", source, "-o", output)
    assert result.exit_code == 1
    assert said in result.stderr and "copyplan fix" not in result.stderr
    assert output.read_text() == "earlier work"


def test_a_failed_write_leaves_the_output_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    output = tmp_path / "out.json"
    output.write_text("earlier work")
    monkeypatch.setattr(os, "fsync", full)
    result = invoke("fix", REFUSED, "-o", output)
    assert (result.exit_code, output.read_text()) == (2, "earlier work")
    assert "No space left" in result.stderr
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([REFUSED], "give -o OUT"),
        ([REFUSED, "-o", "-", "--diff"], "cannot share standard output"),
        ([DATA / "dace" / "programs" / "illegal_host_read.sdfgz", "--diff"], "native graphs only"),
    ],
)
def test_what_fix_cannot_start_on(arguments, said):
    result = invoke("fix", *arguments)
    assert result.exit_code == 2
    assert said in result.stderr
