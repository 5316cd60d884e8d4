"""Writing files so that a reader sees the old content or the new, never a part."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path


def write_atomic(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Replace the file at `path` with `data`; text is written as UTF-8.

    On failure an existing file is left whole. Its permissions are kept, and a symbolic link is
    followed. A device or pipe, which cannot be replaced, is written to.
    """
    content = data.encode() if isinstance(data, str) else data
    given = Path(path)
    if given.exists() and not given.is_file():
        given.write_bytes(content)
        return
    target = Path(os.path.realpath(given))
    scratch = target.with_name(f".copyplan-{os.urandom(8).hex()}.tmp")
    try:
        with scratch.open("xb") as stream:
            with contextlib.suppress(FileNotFoundError):
                scratch.chmod(stat.S_IMODE(target.stat().st_mode))
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(scratch, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()
