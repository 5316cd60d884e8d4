"""The build cache.

An entry is one file: the product, then a seal that hashes its key and its bytes. It appears by a
rename and counts only if the seal fits, so a killed build, a truncated file and builds that race
need no repair; a lock only saves them the work. Loaders ignore bytes after the end of a library.
"""

from __future__ import annotations

import atexit
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from copyplan.files import write_atomic

_SEAL_BYTES = hashlib.sha256().digest_size
# An entry, or the lock or the temporary file of a build that was killed.
_OURS = re.compile(r"copyplan-[0-9a-f]{64}\.\w+|\.copyplan-[0-9a-f]{16}\.tmp")


class CachedFile(NamedTuple):
    """A whole product, and the file that holds it."""

    path: Path
    data: bytes


def directory() -> Path:
    """The cache's folder, which need not exist."""
    if chosen := os.environ.get("COPYPLAN_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "copyplan").absolute()


def cached(key: Sequence[str], suffix: str, build: Callable[[], bytes]) -> CachedFile:
    """The product for `key`, which holds everything that `build` depends on.

    Where the cache cannot be written, the product is kept until this process ends.
    """
    name = f"copyplan-{hashlib.sha256(json.dumps(list(key)).encode()).hexdigest()}{suffix}"
    path = directory() / name
    if hit := _read(path):
        return hit
    if _spare_directory.cache_info().currsize and (hit := _read(_spare_directory() / name)):
        return hit
    with _in_turn(path.with_suffix(".lock")):
        if hit := _read(path):
            return hit
        data = build()
        try:
            return _write(path, data)
        except OSError:
            return _write(_spare_directory() / name, data)


@contextmanager
def _in_turn(lock: Path) -> Iterator[None]:
    """Wait for any thread or process that is building the same. Where locks do not work, each builds it."""
    with ExitStack() as held:
        with suppress(OSError):
            lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = held.enter_context(lock.open("ab"))
            held.callback(_remove, lock)
            fcntl.flock(file, fcntl.LOCK_EX)
            # Closing would not do, if a child that was forked meanwhile has the file too.
            held.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def clear() -> tuple[int, int]:
    """Remove the entries, and nothing else in the folder. Returns their number and their bytes."""
    count = size = 0
    for path in directory().glob("*"):
        if _OURS.fullmatch(path.name) and path.is_file():
            try:
                freed = path.stat().st_size
                path.unlink()
            except FileNotFoundError:  # Another process was quicker.
                continue
            count, size = count + 1, size + freed
    return count, size


def _seal(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _read(path: Path) -> CachedFile | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[:-_SEAL_BYTES]
    return CachedFile(path, data) if stored[-_SEAL_BYTES:] == _seal(path, data) else None


def _write(path: Path, data: bytes) -> CachedFile:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomic(path, data + _seal(path, data))
    return CachedFile(path, data)


@cache
def _spare_directory() -> Path:
    path = Path(tempfile.mkdtemp(prefix="copyplan-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path
