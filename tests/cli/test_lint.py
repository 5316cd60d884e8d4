"""`copyplan lint`: which files it takes, its options, its settings and its formats."""

import gzip
import json
import re
from pathlib import Path

import pytest

from copyplan.cli import common
from tests.helpers.cli import BROKEN, CLEAN, REFUSED, SLOW, findings, run, with_odd_names, write

pytestmark = pytest.mark.usefixtures("scratch_folder")

SYMBOLIC = CLEAN.replace("h[1:N+1]", "h[5]").replace('"dst": "d"', '"dst": "d[0]"')
"""Out of bounds only for N below 5."""


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "options", "status", "codes"),
    [
        (CLEAN, "", 0, []),
        (CLEAN, "--strict", 0, []),
        (BROKEN, "", 1, ["out-of-bounds"]),
        (SLOW, "", 0, ["slow-copy"]),
        (SLOW, "--strict", 1, ["slow-copy"]),
        (SLOW, "--strict --policy tuned", 0, []),
        (SLOW, "--strict --ignore slow-copy", 0, []),
        (BROKEN, "--select overlap", 0, []),
        (BROKEN, "--select overlap,out-of-bounds", 1, ["out-of-bounds"]),
        (BROKEN, "--select overlap --select OUT_OF_BOUNDS", 1, ["out-of-bounds"]),
        (BROKEN, "--select out-of-bounds --ignore out-of-bounds", 0, []),
        (BROKEN[:-9], "--select overlap", 1, ["invalid-graph"]),
        (BROKEN[:-9], "--ignore invalid-graph", 0, []),
        (SYMBOLIC, "-D N=5", 0, []),
        (SYMBOLIC, "-D N=4", 1, ["out-of-bounds"]),
        (SYMBOLIC, "-D M=4", 1, ["invalid-graph"]),
        ('{"name": "other"}', "", 1, ["invalid-graph"]),
        ('{"name": "other"}', "--skip-unrelated", 0, []),
    ],
    ids=lambda value: value if isinstance(value, str) and "{" not in value else "",
)
def test_status_and_codes(text, options, status, codes):
    assert findings(write("g.json", text), *options.split()) == (status, [("g.json", code) for code in codes])


def test_a_malformed_node_does_not_hide_other_findings():
    graph = json.loads(BROKEN)
    graph["body"].append({"copy": "typo", "src": "hh", "dst": "d"})
    _, found = findings(write("g.json", json.dumps(graph)))
    assert sorted(code for _, code in found) == ["invalid-graph", "out-of-bounds"]


def test_a_folder_yields_its_graphs_in_order():
    graphs = ["a.json", "b.sdfgz", "c.json.gz", "sub/deep/d.JSON"]
    for name in graphs:
        write(name, gzip.compress(BROKEN.encode()) if name.endswith("z") else BROKEN)
    for name in (".hidden/g.json", "env/g.json", "node_modules/g.json", "notes.txt"):
        write(name, BROKEN)
    write("env/pyvenv.cfg", "")
    write("package.json", '{"dependencies": {"copyplan": "1"}}')
    write("tsconfig.json", '{\n  // a comment\n  "strict": true,\n}')
    write("list.json", "[1, 2]")
    write("empty.json", "")
    Path("sub/loop").symlink_to("..")
    assert findings() == (1, [(name, "out-of-bounds") for name in graphs])
    assert findings("a.json", ".", "./a.json") == findings()
    assert "Skipped 4 other JSON files" in run("lint").stdout
    assert findings(".hidden") == (1, [(".hidden/g.json", "out-of-bounds")])


def test_damaged_graphs_in_a_folder_are_not_skipped():
    write("cut.json", CLEAN[:-9])
    write("empty.sdfg", "{}")
    assert findings() == (1, [("cut.json", "invalid-graph"), ("empty.sdfg", "invalid-graph")])


def test_a_missing_file_does_not_stop_the_rest():
    result = run("lint", "absent.json", write("g.json", BROKEN))
    assert result.exit_code == 2
    assert "error[out-of-bounds]" in result.stdout
    assert result.stderr == "error: absent.json: No such file or directory\n"


def test_an_internal_fault_does_not_stop_the_rest(monkeypatch):
    load = common.load_graph
    monkeypatch.setattr(common, "load_graph", lambda p, lenient: 1 / 0 if p.stem == "a" else load(p))
    write("a.json", CLEAN)
    write("b.json", BROKEN)
    assert findings() == (2, [("b.json", "out-of-bounds")])
    assert run("lint").stderr.startswith("error: a.json: internal fault")


def test_standard_input():
    assert findings("-", input=gzip.compress(BROKEN.encode())) == (1, [("<stdin>", "out-of-bounds")])
    assert '"src": "h[2:N+2]"' in run("lint", "-", input=BROKEN).stdout


def test_bindings_apply_to_the_graphs_that_have_the_symbol():
    write("with.json", SYMBOLIC)
    write("without.json", SLOW)
    assert findings(".", "-D", "N=4") == (1, [("with.json", "out-of-bounds"), ("without.json", "slow-copy")])
    assert findings("without.json", "--skip-unrelated", "-D", "N=4") == (0, [("without.json", "slow-copy")])
    assert "no graph has a symbol `n`; did you mean `N`?" in run("lint", "-D", "n=4").stderr


@pytest.mark.parametrize(
    ("settings", "options", "status", "codes"),
    [
        ("strict = true", "", 1, ["slow-copy"]),
        ("strict = true", "--no-strict", 0, ["slow-copy"]),
        ('ignore = ["slow-copy"]', "", 0, []),
        ('ignore = ["slow-copy"]', "--ignore overlap", 0, []),
        ('ignore = ["slow-copy"]', "--select slow-copy", 0, ["slow-copy"]),
        ('select = ["overlap"]', "", 0, []),
        ('policy = "tuned"', "", 0, []),
        ('policy = "tuned"', "--policy rules", 0, ["slow-copy"]),
        ("symbols = { N = 4 }", "", 1, ["slow-copy", "out-of-bounds"]),
        ("symbols = { N = 4 }", "-D N=5", 0, ["slow-copy"]),
        ('exclude = ["sub/"]', "", 0, []),
        ('exclude = ["sl*.json"]', "", 0, []),
        ('exclude = ["./sub/slow.json"]', "", 0, []),
        ('exclude = ["other/slow.json"]', "", 0, ["slow-copy"]),
        ('exclude = ["sub"]', "project/sub/slow.json", 0, ["slow-copy"]),
        ('exclude = ["sub"]', "project/sub/slow.json --skip-unrelated", 0, []),
    ],
)
def test_settings(settings, options, status, codes):
    write("project/pyproject.toml", f"[tool.copyplan]\n{settings}")
    write("project/sub/pyproject.toml", '[project]\ndependencies = ["copyplan"]')
    write("project/sub/slow.json", SLOW)
    write("project/sub/symbolic.json", SYMBOLIC)
    actual, found = findings(*options.split())
    assert (actual, [code for _, code in found]) == (status, codes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ingore = []", "has no setting `ingore`; did you mean `ignore`?"),
        ('ignore = ["slowcopy"]', "`ignore` in [tool.copyplan]: there is no code `slowcopy`; did you mean"),
        ('ignore = "slow-copy"', "expected a list of strings"),
        ('strict = "yes"', "expected true or false"),
        ('policy = "fast"', "choose from `rules`, `tuned`"),
        ("symbols = { N = true }", "expected a table of integers"),
        ("profile = 1", "expected a string"),
        ('profile = "absent.txt"', "absent.txt: No such file"),
        ("strict = ", "pyproject.toml is not valid TOML"),
    ],
)
def test_bad_settings_say_what_is_wrong(settings, message):
    write("pyproject.toml", f"[tool.copyplan]\n{settings}")
    result = run("lint", write("g.json", CLEAN))
    assert result.exit_code == 2
    assert message in result.stderr


def test_json_has_exactly_the_promised_fields():
    (finding,) = json.loads(run("lint", write("g.json", BROKEN), "--format", "json").stdout)
    assert list(finding) == ["code", "severity", "message", "help", "file", "pointer", "line", "column"]
    assert (finding["severity"], finding["line"]) == ("error", 7)
    assert finding["pointer"].startswith("/body/0")


def test_github_annotation_escapes_its_file_and_message():
    result = run("lint", write("a,b:c.json", with_odd_names()), "--format", "github")
    (line,) = result.stdout.splitlines()
    assert line.startswith(
        "::error title=copyplan (in-kernel-cross-boundary),file=a%2Cb%3Ac.json,line=9,col=15::"
    )
    assert "%250A" in line
    assert "%0Ahelp: " in line


def test_sarif_log():
    log = json.loads(
        run("lint", write("a b.json", with_odd_names()), "absent.json", "--format", "sarif").stdout
    )
    assert log["version"] == "2.1.0"
    (sarif_run,) = log["runs"]
    (result,) = sarif_run["results"]
    rule = sarif_run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert rule["id"] == result["ruleId"] == "in-kernel-cross-boundary"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b.json"},
        "region": {"startLine": 9, "startColumn": 15},
    }
    assert "{{0}}" in result["message"]["text"]
    assert sarif_run["invocations"][0]["executionSuccessful"] is False


@pytest.mark.parametrize(
    "command", ["lint", "lint --format concise", "lint --format github", "plan --why", "draw"]
)
def test_names_stay_text(command):
    output = run(*command.split(), write("g\x1b[2J\n::x.json", with_odd_names())).output
    assert "[bold]x[/bold]" in output
    assert "\x1b" not in output
    assert not re.search(r"^\s*::(?!error title=)", output, re.MULTILINE)


@pytest.mark.parametrize("command", ["lint", "plan"])
def test_colour_follows_the_environment(command):
    path = write("g.json", REFUSED)
    plain, coloured = run(command, path).output, run(command, path, FORCE_COLOR="1").output
    assert coloured != plain
    assert re.sub(r"\x1b\[[0-9;]*m", "", coloured) == plain
    assert run(command, path, FORCE_COLOR="1", NO_COLOR="1").output == plain


def underlined(output):
    """The text above the carets."""
    source, carets = re.search(r"^(\d+ \| .*)\n( +\| +\^+)$", output, re.MULTILINE).groups()
    return source[carets.index("^") : len(carets)]


@pytest.mark.parametrize(
    "content",
    [
        BROKEN,
        BROKEN.replace("\n", "\r\n").encode("utf-16"),
        BROKEN.replace("  ", "\t").encode("utf-8-sig"),
        json.dumps(json.loads(BROKEN) | {"name": "n" * 200, "assume": ["N >= 0"] * 50}),
    ],
    ids=["plain", "utf-16", "tabs", "one long line"],
)
def test_the_carets_underline_the_node(content):
    output = run("lint", write("g.json", content)).stdout
    assert underlined(output) == '{"copy": "upload", "src": "h[2:N+2]", "dst": "d"}'
    assert max(len(line) for line in output.splitlines() if " | " in line) < 120


def test_wide_characters_move_the_carets():
    def indent(label):
        output = run(
            "lint", "-", input=CLEAN.replace("upload", label).replace('"dst": "d"', '"dst": "e"')
        ).stdout
        return re.search(r"\|( +)\^", output)[1]

    assert indent("数据") == indent("data") == indent("date\u0301") != indent("ab")


def test_select_does_not_hide_a_binding_that_stops_the_check():
    result = run("lint", "-", "-D", "n=4", "--select", "overlap", input=CLEAN)
    assert result.exit_code == 1
    assert "cannot bind `n`" in result.stdout
