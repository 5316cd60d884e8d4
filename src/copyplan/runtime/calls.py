"""What every call into host code needs: its stream, and the function that makes it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from ctypes import c_void_p, cast
from typing import Any, TypeAlias

from copyplan.codegen import abi
from copyplan.runtime import native, streams
from copyplan.runtime.handle import Session

Caller: TypeAlias = Callable[[bytes, int, bool], int]
"""Takes the words, the stream and whether to wait, which a recorded call never does. Returns the status."""

_NOT_CAPTURABLE = next(status.value for status in abi.STATUSES if status.code == "not-capturable")


def stream_address(session: Session, stream: Any) -> int:
    """The address of a caller's stream."""
    try:
        return streams.stream_handle(stream)
    except TypeError:
        raise session.refusal(*streams.no_stream(stream)) from None


def caller(session: Session, function: abi.Function) -> Caller:
    """What calls a function that takes its arguments as words. The session must stay open meanwhile."""
    handle = session.open().address
    entry, wait = (
        cast(each.call, c_void_p).value for each in (session.export(function), session.role("wait"))
    )
    return native.function("call", struct.pack("3Pq", entry, wait, handle, _NOT_CAPTURABLE))


def joined(producers: Iterable[streams.Producer | None], session: Session) -> streams.Producer:
    """What gives the stream to run on: a capturing one, else the first once the others have finished."""
    distinct = [producer for producer in dict.fromkeys(producers) if producer]
    if len(distinct) <= 1:
        return distinct[0] if distinct else lambda: streams.DEFAULT
    address, wait = session.open().address, session.role("wait")

    def join() -> int | None:
        found = dict.fromkeys([producer() for producer in distinct])
        found.pop(None, None)
        if len(found) < 2:
            return next(iter(found), None)
        # Nothing of a recorded call runs now, so it has nothing to wait for.
        first, *others = [*filter(session.records, found)] or found
        for stream in others:
            if (status := wait(address, stream)) == _NOT_CAPTURABLE:
                message = "the arrays' libraries have different current streams, and both are capturing"
                raise session.refusal(message, "pass the one to record on as `stream`", "not-capturable")
            if status:
                raise session.error(status)
        return first

    return join
