"""Running the command line in this process, and small graphs to give it."""

import json
from pathlib import Path

from typer.testing import CliRunner

from copyplan.cli.app import app
from copyplan.reports.rules import rules

CLEAN = rules()["out-of-bounds"].good
BROKEN = rules()["out-of-bounds"].bad
SLOW = rules()["slow-copy"].bad
REFUSED = rules()["in-kernel-cross-boundary"].bad

ODD_NAME = '[bold]x[/bold] \x1b[31m\n::error::%0A {0} "<b>&amp;\\N 数据'


def run(*arguments, input=None, **environment):
    environment = {"COLUMNS": "80", "NO_COLOR": None, "FORCE_COLOR": None} | environment
    return CliRunner().invoke(app, [str(a) for a in arguments], input=input, env=environment)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def findings(*arguments, **options):
    """The exit status of `lint`, and the file and code of each finding."""
    result = run("lint", "--format", "json", *arguments, **options)
    return result.exit_code, [(finding["file"], finding["code"]) for finding in json.loads(result.stdout)]


def with_odd_names():
    """The refused graph, with labels that mean something to terminals, markup and CI logs."""
    label = json.dumps(ODD_NAME, ensure_ascii=False)
    return REFUSED.replace('"fetch"', label).replace('"each_row"', label).replace('"rows"', label)
