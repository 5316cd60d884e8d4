"""What every call into host code has to do about streams."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from copyplan.runtime import streams
from copyplan.runtime.handle import Session, unless_recorded


def stream_address(session: Session, stream: Any) -> int:
    """The address of a caller's stream."""
    try:
        return streams.stream_handle(stream)
    except TypeError:
        raise session.refusal(*streams.no_stream(stream)) from None


def completed(run: Callable[[], int], finish: Callable[[], int]) -> int:
    """Queue work and wait for it, unless a capture has recorded it. Returns the status."""
    try:
        return run() or unless_recorded(finish())
    except KeyboardInterrupt:  # Unwinding may free arrays that the queued work still uses.
        finish()
        raise


def joined(producers: Iterable[streams.Producer | None], session: Session) -> streams.Producer:
    """What gives the stream to run on: the first array's, once the others' have finished."""
    distinct = [producer for producer in dict.fromkeys(producers) if producer]
    if len(distinct) <= 1:
        return distinct[0] if distinct else lambda: streams.DEFAULT
    address, wait = session.open().address, session.role("wait")

    def join() -> int | None:
        first = None
        for stream in dict.fromkeys([producer() for producer in distinct]):
            if first is None:
                first = stream
            elif stream is not None and (status := wait(address, stream)):
                raise session.error(status)
        return first

    return join
