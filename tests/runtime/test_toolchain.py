"""Finding the tools, and saying what to install."""

import sys

import pytest

from copyplan import ToolchainError
from copyplan.runtime.build import nvrtc, toolchain
from copyplan.runtime.build.cxx import build_library
from tests.helpers.cli import run
from tests.helpers.runtime import SMOOTH, output_of, start_python

find_cuda_runtime = toolchain.find_cuda_runtime.__wrapped__


def install(root, version=None, crt=False, library=None):
    files = {"include/cuda_runtime_api.h": version, "include/crt/host_defines.h": crt, library: library}
    for name in (name for name, wanted in files.items() if wanted):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"#define CUDART_VERSION  {version}\n")


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """An empty site-packages, and an empty toolkit in CUDA_HOME."""
    pathfinder = pytest.importorskip("cuda.pathfinder")
    folders = {"cudart": ("cu13", "cuda_runtime"), "nvcc": ("cuda_nvcc",)}

    def find(name):
        places = (tmp_path / "nvidia" / folder / "include" for folder in folders[name])
        return next((str(place) for place in places if place.exists()), None)

    def load(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "find_nvidia_header_directory", find)
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    return tmp_path / "nvidia"


def test_packages_come_before_a_toolkit_once_they_are_complete(packages, tmp_path):
    install(tmp_path / "toolkit", 13000, crt=True, library="lib64/libcudart.so.13")
    install(packages / "cu13", 13010, library="lib/libcudart.so.13")
    assert find_cuda_runtime(13).version == 13000
    install(packages / "cu13", crt=True)
    assert find_cuda_runtime(13).version == 13010


def test_packages_of_another_version_give_way_to_a_toolkit(packages, tmp_path):
    install(packages / "cu13", 13010, crt=True, library="lib/libcudart.so.13")
    install(tmp_path / "toolkit", 12090, crt=True, library="lib64/libcudart.so.12")
    install(tmp_path / "toolkit", library="lib64/libnvfatbin.so.12")
    assert find_cuda_runtime(12).version == 12090
    assert toolchain.find_nvfatbin(12) == tmp_path / "toolkit/lib64/libnvfatbin.so.12"


def test_cuda_12_is_two_packages(packages):
    install(packages / "cuda_runtime", 12080, library="lib/libcudart.so.12")
    install(packages / "cuda_nvcc", crt=True)
    assert find_cuda_runtime(12).include == (
        packages / "cuda_runtime/include",
        packages / "cuda_nvcc/include",
    )


def test_a_runtime_that_is_too_old(tmp_path, monkeypatch):
    install(tmp_path, 12060, crt=True, library="lib64/libcudart.so.12")
    monkeypatch.setattr(toolchain, "_installations", lambda *_: [(tmp_path / "include",)])
    with pytest.raises(ToolchainError, match=r"has 12\.6.*12\.8.*cuda13"):
        find_cuda_runtime(12)


def test_a_missing_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler -m64")
    with pytest.raises(ToolchainError, match="CXX is `no-such-compiler -m64`"):
        toolchain.find_compiler()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match=r"install g\+\+"):
        toolchain.find_compiler()


def test_cxx_is_used_and_an_upgrade_builds_again(tmp_path, monkeypatch):
    compiler = tmp_path / "my compiler"
    monkeypatch.setenv("CXX", f"'{compiler}' --first")
    for version in ("1", "1.1"):
        compiler.write_text(f'#!/bin/sh\necho {version} "$@" > library.so\n')
        compiler.chmod(0o755)
        built = build_library({"a.cpp": ""}).read_bytes()
        assert built.startswith(f"{version} --first -std=c++17 -O2 -ffp-contract=off".encode())


def test_a_host_compile_error_carries_the_log():
    with pytest.raises(ToolchainError, match=r"a\.cpp:1.*misspelled"):
        build_library({"a.cpp": "int a = misspelled;"})


def test_a_missing_extra_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    nvrtc.version.cache_clear()
    nvrtc._identity.cache_clear()
    result = run("compile", SMOOTH, "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert "cuda13" in result.stderr
    assert not (tmp_path / "out").exists()


def test_planning_linting_and_emitting_import_no_cuda_package():
    source = """
import sys, copyplan
from tests.helpers import cli
for command in ("plan", "lint"):
    assert cli.run(command, sys.argv[1], "--policy", "tuned").exit_code == 0
assert copyplan.emit(copyplan.SelectCopies("tuned").apply(copyplan.load(sys.argv[1]))).device
print(*{name.partition(".")[0] for name in sys.modules if not name.startswith("_")} - set(sys.argv[2:]))
"""
    # Some packages put their namespace in place when any interpreter starts.
    at_start = output_of(start_python("import sys; print(*sys.modules)")).split()
    imported = set(output_of(start_python(source, SMOOTH, *at_start)).split())
    assert "copyplan" in imported
    assert not imported & {"cupy", "cupy_backends", "cuda", "nvidia", "torch", "dace"}
