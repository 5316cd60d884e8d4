"""The samples of the README and the manual run. `<!-- no-run -->` marks a block that cannot."""

import importlib.util
import re
import shlex
import shutil
import sys
import textwrap
import types

import pytest

import copyplan
from copyplan.codegen import abi
from tests.helpers.cli import run
from tests.helpers.paths import EXAMPLES, ROOT

BLOCK = re.compile(r"^( *<!-- no-run -->\s*\n)?( *)```(\w*)\n(.*?)^\2```", re.MULTILINE | re.DOTALL)
EXAMPLE_COMMAND = re.compile(r"^(?:\$ )?(?:\.venv/bin/)?copyplan (.*examples/[^|<>&;\n]*)$", re.MULTILINE)
OPTIONAL = ("cupy", "dace", "gt4py", "torch")


def samples(page):
    """Each Python block, and each `copyplan` command that reads an example, in order."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        skipped, _, language, source = block.groups()
        source = textwrap.dedent(source)
        if language == "python" and not skipped:
            yield compile("\n" * text.count("\n", 0, block.start(4)) + source, str(page), "exec")
        elif language in ("sh", "bash", "console") and not skipped:
            commands = EXAMPLE_COMMAND.findall(source.replace("\\\n", ""))
            yield from (shlex.split(command, comments=True) for command in commands)


PAGES = [page for page in (*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))) if any(samples(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_samples_run(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    for sample in samples(page):
        if isinstance(sample, list):
            result = run(*sample)
            skip_if_it_names_an_absent_extra(result.stderr if result.exit_code == 2 else "")
            may_find_errors = any("refused" in word or word == "examples/" for word in sample)
            assert result.exit_code in (0, may_find_errors), f"{sample}: {result.output}"
            continue
        try:
            exec(sample, vars(module))
        except (ImportError, copyplan.ToolchainError) as error:
            skip_if_it_names_an_absent_extra(str(error))
            raise


def skip_if_it_names_an_absent_extra(message):
    for package in OPTIONAL:
        if package in message.lower() and not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")


def test_the_reference_lists_every_public_name():
    documented = {
        path.rpartition(".")[2] for path in re.findall(r"::: (\S+)", (ROOT / "docs/api.md").read_text())
    }
    assert {*copyplan.__all__, *copyplan.passes.__all__} <= documented


def test_the_manual_lists_every_status_and_option():
    text = (ROOT / "docs/c-api.md").read_text()
    assert all(f"| {status.value} | `{status.constant}` |" in text for status in abi.STATUSES)
    assert all(option.constant in text for option in abi.OPTIONS)
