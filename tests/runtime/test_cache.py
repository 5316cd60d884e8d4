"""Whatever state the build cache is in, the program that comes out is right."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import copyplan
from copyplan.codegen.support_units import kernel_units
from copyplan.runtime import cuda, native
from copyplan.runtime.build import cache, nvrtc
from copyplan.runtime.build.cxx import load_library
from copyplan.runtime.sim import build as sim
from tests.helpers.cli import run
from tests.helpers.runtime import (
    SMOOTH,
    build_and_check_smooth,
    check_smooth,
    needs_cuda_packages,
    output_of,
    start_python,
)

BUILD = "import sys; from tests.helpers import runtime; runtime.build_and_check_smooth(sys.argv[1])"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path / "cache"
    path.mkdir()
    monkeypatch.setenv("COPYPLAN_CACHE_DIR", str(path))
    return path


@pytest.fixture
def cold(target, request):
    """A cache that holds no program. What all programs share, which is slow to build, is carried over."""
    if target == "sim":
        kept = [
            sim.simulator_library(),
            sim.support_library(),
            *(sim.build_program(u.device) for u in kernel_units()),
        ]
    else:
        request.getfixturevalue("monkeypatch").setenv(
            "COPYPLAN_CACHE_DIR", str(cache.directory() / "support")
        )
        cuda.support_library()
        for unit in kernel_units():
            nvrtc.build_device(unit)
        kept = list(cache.directory().iterdir())
    runtime_functions = native.build()
    folder = request.getfixturevalue("folder")
    for path in (*kept, runtime_functions):
        shutil.copy(path, folder)
    before = set(folder.iterdir())
    return lambda: sorted(set(folder.iterdir()) - before)


def truncate(path):
    """As a new file: shortening a library that is loaded would kill this process."""
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(data[: len(data) // 2])


def test_truncated_entries_are_built_again(target, cold):
    copyplan.compile(copyplan.load(SMOOTH), target=target)
    assert cold()
    for path in cold():
        truncate(path)
    build_and_check_smooth(target)


def test_entries_removed_between_the_build_and_the_first_call(target, cold):
    program = copyplan.compile(copyplan.load(SMOOTH), target=target)
    assert cold()
    for path in cold():
        path.unlink()
    check_smooth(program, target)


def test_a_library_that_cannot_be_loaded_is_a_toolchain_error(tmp_path):
    with pytest.raises(copyplan.ToolchainError, match="set COPYPLAN_CACHE_DIR"):
        load_library(tmp_path / "absent.so")


def test_a_build_killed_as_it_writes(target, cold):
    die = "import os, signal; os.fsync = lambda file: (os.ftruncate(file, 99), signal.raise_signal(9)); "
    process = start_python(die + BUILD, target)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    build_and_check_smooth(target)


def test_eight_builds_at_once(target, cold):
    for process in [start_python(BUILD, target) for _ in range(8)]:
        output_of(process)
    assert sorted(path.suffix for path in cold()) == {"sim": [".so"], "cuda": [".nvrtc", ".so"]}[target]


def test_a_read_only_cache(target, cold, monkeypatch):
    folder, write = cache.directory(), cache.write_atomic

    def refusing(path, data):  # Permissions do not stop root.
        if path.parent == folder:
            raise PermissionError(13, "Permission denied")
        write(path, data)

    monkeypatch.setattr(cache, "write_atomic", refusing)
    build_and_check_smooth(target)
    assert not cold()


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: b"X" + data[1:]])
def test_only_a_whole_file_is_a_hit(folder, damage):
    path = cache.cached(["key"], ".bin", lambda: b"first").path
    assert cache.cached(["key"], ".bin", lambda: b"second").data == b"first"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached(["key"], ".bin", lambda: b"third").data == b"third"


def test_racing_builds_wait_for_the_first(folder):
    built = []

    def build():
        built.append(time.sleep(0.1))
        return b"product"

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: cache.cached(["key"], ".bin", build), range(4)))
    assert len(built) == 1 and {each.path for each in found} == set(folder.iterdir())


def test_keys_do_not_run_together_and_files_do_not_swap(folder):
    first = cache.cached(["ab", "c"], ".bin", lambda: b"first")
    second = cache.cached(["a", "bc"], ".bin", lambda: b"second")
    assert second.data == b"second"
    shutil.copy(first.path, second.path)
    assert cache.cached(["a", "bc"], ".bin", lambda: b"again").data == b"again"


def test_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("COPYPLAN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cache.cached([str(tmp_path)], ".bin", lambda: b"first").path.is_file()
    assert cache.cached([str(tmp_path)], ".bin", lambda: b"second").data == b"first"
    assert run("cache", "clear").exit_code == 0


@needs_cuda_packages
def test_a_truncated_cubin_never_reaches_the_output(folder):
    code = copyplan.emit(copyplan.SelectCopies().apply(copyplan.load(SMOOTH)))
    whole = nvrtc.build_device(code).cubin
    (entry,) = folder.iterdir()
    truncate(entry)
    assert nvrtc.build_device(code).cubin == whole


@needs_cuda_packages
def test_a_warm_compile_starts_no_compiler(tmp_path, monkeypatch):
    assert run("compile", SMOOTH, "-o", tmp_path / "cold").exit_code == 0
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr("cupy.cuda.nvrtc.createProgram", None)
    assert run("compile", SMOOTH, "-o", tmp_path / "warm").exit_code == 0
    assert (tmp_path / "warm/smooth.cubin").read_bytes() == (tmp_path / "cold/smooth.cubin").read_bytes()


def test_clear_removes_only_entries(folder):
    cache.cached(["key"], ".bin", lambda: b"product")
    for name in ("notes.txt", "copyplan-notes.txt", ".copyplan-0123456789abcdef.tmp"):
        (folder / name).touch()
    assert run("cache", "dir").stdout == f"{folder}\n"
    assert "removed 2 files" in run("cache", "clear").stdout
    assert sorted(os.listdir(folder)) == ["copyplan-notes.txt", "notes.txt"]


def test_the_default_folder_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("COPYPLAN_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for base, expected in (("", ".cache"), ("relative", ".cache"), (str(tmp_path / "x"), "x")):
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert cache.directory() == tmp_path / expected / "copyplan"
