"""What all commands share: exit codes, `-D`, and behaving as a process."""

import io
import json
import os
import subprocess
import sys
import threading

import pytest

from copyplan.cli import common, main, progress
from copyplan.runtime.build.toolchain import ToolchainError
from tests.helpers.cli import BROKEN, CLEAN, run, with_odd_names


def process(*arguments, input="", stdout=subprocess.PIPE, **environment):
    return subprocess.run(
        [sys.executable, "-m", "copyplan", *arguments],
        input=input.encode(),
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
    )


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ToolchainError("no compiler\ninstall g++"), 2, "error: no compiler\ninstall g++\n"),
        (PermissionError(13, "Permission denied", "g.json"), 2, "error: g.json: Permission denied\n"),
        (MemoryError(), 2, "error: out of memory\n"),
        (KeyError("x"), 2, "error: internal fault at test_app.py"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_exceptions_become_a_message_and_a_status(error, status, message, monkeypatch, capsys):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(common, "load_graph", fail)
    monkeypatch.setattr(sys, "argv", ["copyplan", "plan", "g.json"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == status
    assert capsys.readouterr().err.startswith(message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan", "FILE"),
        ("lnit", "lint"),
        ("plan - --policy fast", "rules"),
        ("plan - -D N", "as in `-D N=256`"),
        ("plan - -D N=1.5", "as in `-D N=256`"),
        ("plan - -D N=1 -D N=2", "two values"),
        (f"plan - -D N={2**63}", "64 bits"),
        ("plan .", "Is a directory"),
        ("lint - --select slowcopy", "did you mean `slow-copy`?"),
    ],
)
def test_misuse_exits_2(arguments, message):
    result = run(*arguments.split(), input=CLEAN)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_file_that_is_no_profile_exits_2(tmp_path):
    (tmp_path / "p.json").write_text("{}")
    result = run("plan", "-", "--profile", tmp_path / "p.json", input=CLEAN)
    assert result.exit_code == 2
    assert "p.json" in result.stderr
    assert "internal fault" not in result.stderr


def test_version_and_schema():
    assert run("--version").stdout.startswith("copyplan ")
    assert {"copyplan", "arrays", "body"} <= json.loads(run("schema").stdout)["properties"].keys()


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = process("lint", "-", input=BROKEN, stdout=pipe)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_reported():
    with open("/dev/full", "wb") as full:
        done = process("--version", stdout=full)
    assert (done.returncode, done.stderr) == (2, b"error: No space left on device\n")


def test_lint_on_an_ascii_terminal_imports_nothing_heavy():
    done = process("lint", "-", input=with_odd_names(), PYTHONIOENCODING="ascii", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 1
    assert rb"\u6570\u636e" in done.stdout
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.decode().splitlines()}
    assert "typer" in imported
    assert not imported & {"cupy", "dace", "networkx", "numpy", "nvidia", "rich", "sympy"}


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.named_a_file = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "[red].json" in text:
            self.named_a_file.set()
        return super().write(text)


def test_a_long_run_shows_progress_on_a_terminal(monkeypatch):
    terminal = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    assert [terminal.named_a_file.wait(30) for _ in progress.tracked(["[red].json"], str)] == [True]


def test_a_short_run_shows_no_progress(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 600)
    assert list(progress.tracked([1, 2], str)) == [1, 2]
    assert terminal.getvalue() == ""
