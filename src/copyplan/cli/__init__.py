"""The `copyplan` command."""

import atexit
import gc
import io
import os
import sys

from copyplan.cli.exit_codes import INTERRUPTED

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    """Run the command line and exit with its status."""
    # Graphs are millions of small, long-lived objects, which the collector would scan again and again.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Spares the full collection at exit, a tenth of the time of `lint`.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from copyplan.cli.app import app

        app(prog_name="copyplan")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Keep Python from complaining at exit about output whose write has already failed."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
