"""Finding the C++ compiler, CuPy, CUDA's headers and library, and the GPU."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

OLDEST_CUDA = 12080
_C_DRIVER = re.compile(r"(?:\w[\w.-]*-)?(?:gcc|cc|clang)(?:-[\d.]+)?")
INSTALL_EXTRA = (
    "install copyplan with its `cuda13` extra, or `cuda12` for a CUDA 12 driver: "
    'in a checkout, pip install ".[cuda13]"'
)


class ToolchainError(Exception):
    """A package, the compiler or the GPU is missing, or a compiler failed.

    The message says what to install, or holds the compiler's log.
    """


class Compiler(NamedTuple):
    """A C++ compiler. `identity` changes when it is upgraded, and is found without running it."""

    command: tuple[str, ...]
    identity: str

    @property
    def libraries(self) -> tuple[str, ...]:
        """What a C++ driver links by itself, if this is a C driver such as `gcc`."""
        is_c = any(_C_DRIVER.fullmatch(os.path.basename(word)) for word in self.command)
        return ("-lstdc++", "-lm") if is_c else ()


class CudaRuntime(NamedTuple):
    """An installed CUDA runtime. `version` is `CUDART_VERSION`, such as 12080."""

    include: tuple[Path, ...]
    library: Path
    version: int

    @property
    def compile_flags(self) -> list[str]:
        """What a compiler needs to find the headers."""
        return [part for folder in self.include for part in ("-isystem", str(folder))]

    @property
    def link_flags(self) -> list[str]:
        """What a compiler needs to link the library so that it is found at run time."""
        return [str(self.library), "-Xlinker", "-rpath", "-Xlinker", str(self.library.parent)]


def find_compiler() -> Compiler:
    """The compiler that `CXX` names, else the first usual one on `PATH`."""
    chosen = os.environ.get("CXX", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [["c++"], ["g++"], ["clang++"]]
    except ValueError as error:
        raise ToolchainError(f"cannot read CXX={chosen}: {error}") from None
    for words in candidates:
        if program := shutil.which(words[0]):
            # A launcher such as ccache has the compiler among its arguments.
            programs = filter(None, map(shutil.which, words))
            return Compiler((os.path.abspath(program), *words[1:]), " ".join(map(file_identity, programs)))
    if chosen:
        raise ToolchainError(
            f"CXX is `{chosen}`, which is no program: set it to a C++17 compiler, or unset it"
        )
    raise ToolchainError("no C++ compiler found: install g++ or clang++ (`apt install g++`), or set CXX")


def file_identity(path: str | Path) -> str:
    """Text that changes when the file is replaced."""
    status = os.stat(path)
    return f"{os.path.realpath(path)}:{status.st_size}:{status.st_mtime_ns}"


def import_cupy() -> Any:
    """The `cupy` module."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "CUDA path could not be detected")
            import cupy
    except ImportError as error:
        reason = str(error).strip().partition("\n")[0]
        raise ToolchainError(f"compiling for CUDA needs CuPy ({reason}): {INSTALL_EXTRA}") from None
    return cupy


@cache
def find_cuda_runtime(major: int) -> CudaRuntime:
    """The runtime of CUDA `major`: from NVIDIA's Python packages, else from a toolkit."""
    too_old = ""
    for include in _installations(major):
        library = _library_in(include[0].parent, f"libcudart.so.{major}")
        version = _header_version(include[0] / "cuda_runtime_api.h")
        whole = any((folder / "crt" / "host_defines.h").is_file() for folder in include)
        if library and whole and version // 1000 == major:
            if version >= OLDEST_CUDA:
                return CudaRuntime(include, library, version)
            too_old = (
                f" ({include[0].parent} has {major}.{version % 1000 // 10}, and the oldest supported is 12.8)"
            )
    raise ToolchainError(
        f"CUDA {major}'s runtime headers and library were not found{too_old}: "
        f"{INSTALL_EXTRA}; or set CUDA_HOME to a toolkit"
    )


def find_nvfatbin(major: int) -> Path:
    """The library that packs several architectures into one image."""
    name = f"libnvfatbin.so.{major}"
    with contextlib.suppress(RuntimeError):
        found = _pathfinder().load_nvidia_dynamic_lib("nvfatbin").abs_path
        if found and Path(found).name.startswith(name):
            return Path(found)
    for include, *_ in _installations(major):
        if library := _library_in(include.parent, name):
            return library
    raise ToolchainError(f"several architectures, or PTX, need libnvfatbin: {INSTALL_EXTRA}")


def _pathfinder() -> Any:
    try:
        return importlib.import_module("cuda.pathfinder")
    except ImportError:
        raise ToolchainError(f"finding CUDA needs cuda-pathfinder: {INSTALL_EXTRA}") from None


def _library_in(root: Path, name: str) -> Path | None:
    return next((path for folder in ("lib", "lib64") if (path := root / folder / name).is_file()), None)


def _installations(major: int) -> Iterator[tuple[Path, ...]]:
    """The header folders of each place to look.

    cuda-pathfinder gives only its first find, which may be of another version, or partial as PyTorch's
    packages are. The usual toolkits follow it.
    """
    find = _pathfinder().find_nvidia_header_directory
    if runtime := find("cudart"):
        yield (Path(runtime),)
        if compiler := find("nvcc"):
            # CUDA 12's packages have a folder each, side by side.
            beside = Path(compiler).parent == Path(runtime).parent.with_name("cuda_nvcc")
            yield (Path(runtime), Path(compiler)) if beside else (Path(compiler),)
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    if nvcc := shutil.which("nvcc"):
        toolkits.append(str(Path(nvcc).resolve().parent.parent))
    toolkits += [f"{sys.prefix}/targets/{os.uname().machine}-linux", "/usr/local/cuda"]
    toolkits += sorted(map(str, Path("/usr/local").glob(f"cuda-{major}*")), reverse=True)
    for toolkit in filter(None, toolkits):
        yield (Path(toolkit, "include").absolute(),)


def _header_version(header: Path) -> int:
    try:
        found = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", header.read_text(errors="replace"))
    except OSError:
        return 0
    return int(found[1]) if found else 0


def require_gpu() -> None:
    """Raise `ToolchainError`, with the reason, unless CUDA can run here."""
    advice = 'use a machine with an NVIDIA GPU, or the simulator: target="sim", --target sim'
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise ToolchainError(f"no NVIDIA driver is installed: install one, {advice}") from None
    runtime = import_cupy().cuda.runtime
    try:
        runtime.getDeviceCount()
    except RuntimeError as error:
        raise ToolchainError(f"no GPU can be used ({error}): {advice}") from None


def gpu_available() -> bool:
    """Whether there are a driver, CuPy and a device."""
    try:
        require_gpu()
    except ToolchainError:
        return False
    return True


def device_architecture() -> str:
    """The current device's architecture, such as `sm_90`. Creates no context."""
    return f"sm_{import_cupy().cuda.Device().compute_capability}"
