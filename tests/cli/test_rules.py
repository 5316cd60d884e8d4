"""The rule texts: their examples do what they claim, and the manual's pages are current."""

import re

import pytest

from copyplan.cli.common import CODES
from copyplan.reports.rules import pages, rules
from tests.helpers.cli import findings, run, write
from tests.helpers.paths import EXAMPLES, ROOT


def save_example(rule, text):
    if rule.language == "json":
        return write("example.json", text)
    pytest.importorskip("dace")
    exec(compile(text, "example.py", "exec"), {})
    return "upload.sdfg"


def wording(text):
    """`text` without what DaCe's file layout and the device profile decide."""
    text = re.sub(r"(?<=\.sdfg):\d+:\d+", ":LINE:COLUMN", text)
    text = re.sub(r"where \w+ takes", "where FASTEST takes", text)
    return re.sub(r"about [\d.]+ [um]?s", "about TIME", text)


def test_every_code_has_a_rule():
    assert list(rules()) == list(CODES)


@pytest.mark.parametrize("rule", rules().values(), ids=rules())
def test_bad_example_gives_the_code_and_good_one_is_clean(rule, tmp_path, monkeypatch, snapshot):
    monkeypatch.chdir(tmp_path)
    bad = save_example(rule, rule.bad)
    asked = ["--advice"] if rule.kind == "advice" else ["--capturable"] * (rule.code == "not-capturable")
    if asked:
        assert findings(bad, "--strict") == (0, [])
    assert findings(bad, "--strict", *asked) == (1, [(str(bad), rule.code)])
    assert wording(run("lint", bad, *asked).stdout) == snapshot
    assert findings(save_example(rule, rule.good), "--strict", *asked) == (0, [])


def test_text_of_the_refused_example(monkeypatch, snapshot):
    monkeypatch.chdir(EXAMPLES)
    assert run("lint", "refused_in_kernel.json").stdout == snapshot


def test_pages_are_current(request):
    folder = ROOT / "docs" / "rules"
    if request.config.getoption("--snapshot-update"):
        for name, text in pages().items():
            write(folder / name, text)
    assert {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()} == pages()


@pytest.mark.parametrize("rule", rules().values(), ids=rules())
def test_explain_prints_the_page(rule):
    output = run("explain", rule.code).stdout
    for part in (rule.summary, rule.what, rule.why, rule.fix, rule.bad, rule.good):
        assert " ".join(part.split()) in " ".join(output.split())


def test_explain_lists_the_codes_and_suggests_one():
    listing = run("explain").stdout
    assert all(code in listing for code in CODES)
    result = run("explain", "overlaps")
    assert result.exit_code == 2
    assert result.stderr == "error: there is no code `overlaps`; did you mean `overlap`?\n"
