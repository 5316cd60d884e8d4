"""Cached builds with the system's C++ compiler."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from copyplan.runtime.build import cache
from copyplan.runtime.build.toolchain import ToolchainError, find_compiler

# Without contraction, a tasklet rounds alike on the host, on the device and in the simulator.
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=off", "-fPIC", "-shared", "-pthread")
# The read ends when this process says so, or dies. A compiler that is ending may still make a file.
_WATCHER = """trap '' TERM; read -r _; kill -TERM 0; PATH=$PATH:/usr/bin:/bin
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"""


def build_library(
    files: Mapping[str, str],
    flags: Sequence[str] = (),
    libraries: Sequence[str] = (),
    key: Sequence[str] = (),
    needs: Sequence[Path] = (),
) -> Path:
    """Build a shared library, or find it in the cache.

    Args:
        files: Text by file name. They share the folder that the compiler runs in, and the `.cpp`
            ones are compiled.
        flags: Options that follow, and so override, the usual ones.
        libraries: Options for the linker.
        key: Whatever else the result depends on, such as the version of installed headers.
        needs: Libraries from the cache to link against. Each has a soname, and must be loaded first.
    """
    compiler = find_compiler()
    units = [name for name in files if name.endswith(".cpp")]
    command = [
        *compiler.command,
        *_FLAGS,
        *flags,
        *units,
        "-o",
        "library.so",
        *(["-Wl,--no-as-needed", *(path.name for path in needs)] if needs else []),
        *libraries,
        *compiler.libraries,
    ]

    def build() -> bytes:
        with tempfile.TemporaryDirectory(prefix="copyplan-") as folder, _watched_group(folder) as group:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8", errors="replace")
            for path in needs:
                Path(folder, path.name).symlink_to(path)
            _run(command, folder, group)
            return Path(folder, "library.so").read_bytes()

    sources = [part for file in sorted(files.items()) for part in file]
    machine = [platform.machine(), *platform.libc_ver(), compiler.identity]
    return cache.cached([*machine, *key, *command, *sources], ".so", build).path


def load_library(path: Path, kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
    """Load what `build_library` made into this process."""
    try:
        return kind(str(path))
    except OSError as error:
        help = "set COPYPLAN_CACHE_DIR to a folder whose files may be executed"
        if "undefined symbol" in str(error):
            help = (
                f"{find_compiler().command[0]} linked no library that defines it; set CXX to a C++ driver "
                "such as g++ or clang++, and let tasklets call only the standard library"
            )
        elif "version `" in str(error):
            help = "the compiler's C++ library is newer than this process's; set CXX to an older compiler"
        raise ToolchainError(f"cannot load the compiled code ({error}): {help}") from None


@contextmanager
def _watched_group(folder: str) -> Iterator[int]:
    """A process group that is ended, and `folder` removed, after the block or when this process is killed.

    A library cannot take over its host's signals, so a process of its own watches.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHER, "copyplan-build", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as watcher:
        try:
            yield watcher.pid
        finally:
            watcher.communicate(b"\n")


def _run(command: Sequence[str], folder: str, group: int) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            process_group=group,
            env={**os.environ, "TMPDIR": folder, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise ToolchainError(f"cannot start the C++ compiler {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise ToolchainError(f"{command[0]} failed with status {done.returncode}:\n{done.stdout.rstrip()}")
