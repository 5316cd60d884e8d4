"""Cached builds with the system's C++ compiler."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from copyplan.runtime.build import cache
from copyplan.runtime.build.toolchain import ToolchainError, find_compiler

# Without contraction, a tasklet rounds alike on the host, on the device and in the simulator.
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=off", "-fPIC", "-shared", "-pthread")


def build_library(
    files: Mapping[str, str],
    flags: Sequence[str] = (),
    libraries: Sequence[str] = (),
    key: Sequence[str] = (),
) -> Path:
    """Build a shared library, or find it in the cache.

    Args:
        files: Text by file name. They share the folder that the compiler runs in, and the `.cpp`
            ones are compiled.
        flags: Options that follow, and so override, the usual ones.
        libraries: Options for the linker.
        key: Whatever else the result depends on, such as the version of installed headers.
    """
    compiler = find_compiler()
    units = [name for name in files if name.endswith(".cpp")]
    command = [*compiler.command, *_FLAGS, *flags, *units, "-o", "library.so", *libraries]

    def build() -> bytes:
        with tempfile.TemporaryDirectory(prefix="copyplan-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8", errors="replace")
            _run(command, folder)
            return Path(folder, "library.so").read_bytes()

    sources = [part for file in sorted(files.items()) for part in file]
    machine = [platform.machine(), *platform.libc_ver(), compiler.identity]
    return cache.cached([*machine, *key, *command, *sources], ".so", build).path


def load_library(path: Path, kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
    """Load what `build_library` made into this process."""
    try:
        return kind(str(path))
    except OSError as error:
        raise ToolchainError(
            f"cannot load the compiled code ({error}): "
            "set COPYPLAN_CACHE_DIR to a folder whose files may be executed"
        ) from None


def _run(command: Sequence[str], folder: str) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise ToolchainError(f"cannot start the C++ compiler {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise ToolchainError(f"{command[0]} failed with status {done.returncode}:\n{done.stdout.rstrip()}")
