"""Writing files so that a reader sees the old content or the new, never a part."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path


def write_atomic(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Replace the file at `path` with `data`; text is written as UTF-8.

    On failure an existing file is left whole. Its permissions are kept, and a symbolic link is
    followed. A device or pipe, which cannot be replaced, is written to.
    """
    write_together({Path(path): data})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """Like `write_atomic` for each file, and on failure all are left as they were."""
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
    targets = {p: Path(os.path.realpath(p)) for p in contents if p.is_file() or not p.exists()}
    with contextlib.ExitStack() as scratch, contextlib.ExitStack() as undo:
        staged, kept = {}, {}
        for path, target in targets.items():
            with _naming(path):
                staged[path] = scratch.enter_context(_scratch_beside(target))
                _write_new(staged[path], contents[path], like=target)
                if len(targets) > 1 and target.exists():
                    kept[path] = shutil.copy2(target, scratch.enter_context(_scratch_beside(target)))
        for path, content in contents.items():
            if path not in targets:
                with _naming(path):
                    path.write_bytes(content)
        for path, target in targets.items():
            with _naming(path):
                os.replace(staged[path], target)
            if path in kept:
                undo.callback(os.replace, kept[path], target)
            elif len(targets) > 1:
                undo.callback(target.unlink)
        undo.pop_all()


def _write_new(path: Path, content: bytes, like: Path) -> None:
    with path.open("xb") as stream:
        with contextlib.suppress(FileNotFoundError):
            path.chmod(stat.S_IMODE(like.stat().st_mode))
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


@contextlib.contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    path = target.with_name(f".copyplan-{os.urandom(8).hex()}.tmp")
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Make errors name the caller's file, not a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
