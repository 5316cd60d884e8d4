"""Builds that fail, are killed, or use another driver."""

import errno
import os
import pickle
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import copyplan
from copyplan import files
from copyplan.model.cpp_words import KEYWORD
from copyplan.runtime import cuda
from copyplan.runtime.build import nvrtc
from copyplan.runtime.build.cxx import build_library, load_library
from copyplan.runtime.sim import build as sim_build
from copyplan.testing import assert_matches_reference
from copyplan.verification.tasklets import Tasklets
from tests.helpers.cli import run
from tests.helpers.runtime import (
    SMOOTH,
    array,
    graph,
    graph_text,
    needs_cuda_packages,
    output_of,
    refusal,
    start_python,
    tool,
)


def tasklets(code, on_device=False, name="x", symbols=()):
    """The parts of a graph with `code` between two tasklets that are sound."""
    nodes = [
        {"tasklet": label, "inputs": {name: "a[i]"}, "outputs": {"y": "b[i]"}, "code": text}
        for label, text in (("first", "y = 1;"), ("mine", code), ("last", "y += 0;"))
    ]
    storage, schedule = ("GPU_Global", "GPU_Device") if on_device else ("CPU_Heap", "Sequential")
    body = [{"map": "m", "schedule": schedule, "range": {"i": "0:4"}, "body": nodes}]
    return {"a": array([4], storage), "b": array([4], storage)}, body, symbols


BUILDERS = [
    pytest.param(copyplan.compile, True, id="nvrtc", marks=needs_cuda_packages),
    pytest.param(copyplan.compile, False, id="host", marks=needs_cuda_packages),
    pytest.param(lambda made: copyplan.compile(made, target="sim"), True, id="sim"),
    pytest.param(Tasklets, False, id="reference"),
]


@pytest.mark.parametrize(("build", "on_device"), BUILDERS)
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("y = x;\ny += misspelled;\ny += i;", ("misspelled", "in line 2 of its code")),
        ("y = x;\ny += 1", (";", "in line 2 of its code")),
        ("if (x > 0) { y = x;", ("pair the code's braces",)),
    ],
    ids=["name", "semicolon", "brace"],
)
def test_a_compile_error_is_placed_at_its_tasklet(build, on_device, code, words):
    with pytest.raises(copyplan.ToolchainError) as caught:
        build(graph(*tasklets(code, on_device)))
    (finding,) = caught.value.diagnostics
    assert (finding.pointer, finding.line) == ("/body/0/body/1", 1)
    assert all(word in f"{finding.message} {finding.help}" for word in ("`mine`", *words))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_verify_shows_a_compile_error_as_a_finding(tmp_path):
    (tmp_path / "g.json").write_text(graph_text(*tasklets("y = misspelled;")))
    result = run("verify", tmp_path / "g.json", "--target", "sim")
    assert (
        result.exit_code == 1
        and "g.json:1:" in result.output
        and "line 1 is `y = misspelled;`" in result.output
    )


@pytest.mark.parametrize(
    "name", ["__global__", "__shared__", "__restrict__", "__LINE__", "_Pragma", "CP_DEVICE", "new"]
)
def test_reserved_names_are_refused(name):
    assert "reserved word" in refusal(graph, *tasklets(f"y = +{name} + 1;", name=name)).message
    assert "reserved word" in refusal(graph, *tasklets(f"y = +{name} + 1;", symbols=[name])).message
    assert graph(*tasklets("y = x;", symbols=[name])).symbols == (name,)


def test_a_variable_may_have_the_name_of_any_other_macro(tmp_path):
    code = copyplan.emit(copyplan.SelectCopies("tuned").apply(copyplan.load(SMOOTH)))
    (tmp_path / "all.cpp").write_text(code.device + code.host)
    listing = tool("c++", *sim_build.compile_flags(), "-dM", "-E", tmp_path / "all.cpp")
    macros = {line.split()[1] for line in listing.splitlines()} - {"NULL"}
    awkward = [
        name
        for name in macros
        if name.isidentifier() and (name.islower() or name.startswith(("CP_", "cuda")))
    ]
    names = sorted({*awkward, "__in", "_Step", "EOF", "M_PI"})
    names = [name for name in names if not KEYWORD.fullmatch(name)]
    assert "__linux__" in names
    code = "y = 0;" + "".join(f"y += +{name} + 1;" for name in names)
    node = {"tasklet": "t", "inputs": dict.fromkeys(names, "a[0]"), "outputs": {"y": "b[0]"}, "code": code}
    made = graph({name: array([1], dtype="int64") for name in "ab"}, [node])
    b = np.zeros(1, "int64")
    copyplan.compile(made, target="sim")(a=np.array([6]), b=b)
    assert b[0] == 7 * len(names)
    assert_matches_reference(made, {})


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_c_driver_links_the_cpp_library(monkeypatch):
    monkeypatch.setenv("CXX", "gcc")
    library = build_library({"a.cpp": 'extern "C" int f() { try { throw 7; } catch (int n) { return n; } }'})
    assert (
        output_of(start_python("import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).f())", library)) == "7\n"
    )


@needs_cuda_packages
def test_a_missing_compiler_is_named_before_the_kernels_are_built(monkeypatch):
    built = []
    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setattr(cuda, "_copy_kernels", {})
    monkeypatch.setattr(nvrtc, "build_device", lambda *arguments: built.append(arguments))
    with pytest.raises(copyplan.ToolchainError, match="CXX is `absent`"):
        copyplan.compile(copyplan.load(SMOOTH), arch="sm_90")
    assert not built


def test_a_missing_symbol_is_not_blamed_on_the_cache():
    with pytest.raises(copyplan.ToolchainError, match="linked no library that defines it; set CXX"):
        load_library(build_library({"a.cpp": "extern int absent; int f() { return absent; }"}))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_build_leaves_nothing(number, tmp_path, monkeypatch):
    compiler, child, temporary = tmp_path / "slow++", tmp_path / "child", tmp_path / "tmp"
    compiler.write_text(f"#!/bin/sh\nsleep 100 &\necho $! > '{child}'\nwait\n")
    compiler.chmod(0o755)
    temporary.mkdir()
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("TMPDIR", str(temporary))
    with start_python(
        "from copyplan.runtime.build.cxx import build_library as b; b({'a.cpp': ''})"
    ) as process:
        eventually(lambda: child.exists() and child.read_text())
        assert list(temporary.iterdir())
        process.send_signal(number)
    eventually(lambda: not running(int(child.read_text())) and not list(temporary.iterdir()))


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@needs_cuda_packages
def test_a_folder_in_the_way_leaves_the_old_output_whole(tmp_path):
    (tmp_path / "smooth.cpp").write_text("old")
    (tmp_path / "smooth.h").mkdir()
    result = run("compile", SMOOTH, "-o", tmp_path)
    assert result.exit_code == 2 and "smooth.h: Is a directory" in result.stderr
    assert contents(tmp_path) == {"smooth.cpp": b"old", "smooth.h": False}


def test_files_are_put_back_when_a_later_one_cannot_be_replaced(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).name == "stuck":
            raise OSError(errno.EPERM, "Operation not permitted")
        real(source, target)

    (tmp_path / "old").write_text("old")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(OSError, match="stuck"):
        files.write_together({tmp_path / name: "new" for name in ("old", "fresh", "stuck")})
    assert contents(tmp_path) == {"old": b"old"}


@needs_cuda_packages
def test_a_signal_waits_until_every_output_is_written(tmp_path):
    source = """
import os, copyplan.cli
def replace(source, target, real=os.replace):
    real(source, target)
    if target.name == "smooth.cu":
        os.kill(os.getpid(), 15)
os.replace = replace
copyplan.cli.main()
"""
    process = start_python(source, "compile", SMOOTH, "-o", tmp_path)
    process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert sorted(contents(tmp_path)) == ["smooth.cpp", "smooth.cu", "smooth.cubin", "smooth.h"]
