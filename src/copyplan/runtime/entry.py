"""Calling one entry point."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

from copyplan.codegen import abi
from copyplan.diagnostics import quoted
from copyplan.runtime import streams
from copyplan.runtime.arguments import Checked, Signature
from copyplan.runtime.handle import Session, unless_recorded

_REMEMBERED_STREAMS = 8


class BoundCall(Protocol):
    """A call whose arguments are already checked. It keeps its arrays, stream and program alive."""

    def __call__(self, *, stream: Any = None) -> None:
        """Run it. A `stream` given here takes the place of the one given to `bind`."""


class Entry:
    """An entry point: a whole native graph, or one host-level copy of a DaCe graph."""

    def __init__(self, session: Session, function: abi.Function) -> None:
        assert function.packs is not None
        self._session, self._function = session, function
        self._signature = Signature(session.plan, function.packs, session.backend.host_stands_in)

    def __call__(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> None:
        """Check the arguments and run, as `Program.__call__` does."""
        self._bind(arguments, stream, named)()

    def bind(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> BoundCall:
        """Check the arguments once, as `Program.bind` does."""
        return self._bind(arguments, stream, named)

    def _bind(self, arguments: Mapping[str, Any] | None, stream: Any, named: dict[str, Any]) -> BoundCall:
        session = self._session
        if arguments is not None:
            if not isinstance(arguments, Mapping):
                raise session.refusal("arguments go by name", "write program(a=array, N=8)")
            if twice := named.keys() & arguments.keys():
                raise session.refusal(f"the argument {quoted(min(twice))} is given twice", "give it once")
            named = {**arguments, **named}
        if stream is not None and "stream" not in named and self._signature.takes("stream"):
            named, stream = {**named, "stream": stream}, None
        checked = self._signature.check(named, None if stream is None else stream_address(session, stream))
        return _bound_call(session, self._function, checked, stream)


def stream_address(session: Session, stream: Any) -> int:
    """The address of a caller's stream."""
    try:
        return streams.stream_handle(stream)
    except TypeError:
        raise session.refusal(
            f"`stream` is of type {type(stream).__name__}, and is no CUDA stream",
            "pass a CuPy or PyTorch stream, or a cudaStream_t as an integer",
        ) from None


def _bound_call(session: Session, function: abi.Function, checked: Checked, bound_stream: Any) -> BoundCall:
    """Convert everything now, so that a call is little more than its one or two C functions."""
    address = session.open().address
    entry, wait = session.export(function), session.role("wait")
    values = (*(view.address for _, view in checked.arrays), *checked.symbols)
    words = (ctypes.c_int64 * len(values))(*values)

    @lru_cache(_REMEMBERED_STREAMS)
    def calls_on(stream: int) -> tuple[Callable[[], int], Callable[[], int]]:
        run = partial(entry.call, *entry.converted(address, words, stream))
        return session.backend.prepare(run, checked.arrays), partial(
            wait.call, *wait.converted(address, stream)
        )

    producers = list(dict.fromkeys(view.producer for _, view in checked.arrays if view.producer))
    current_stream = _joined(producers, session, address)
    queue, _ = calls_on(streams.DEFAULT if bound_stream is None else stream_address(session, bound_stream))

    def call(*, stream: Any = None) -> None:
        handle = session.handle  # Until it is let go, `close` on another thread destroys nothing.
        if handle is None:
            raise session.closed_error()
        if stream is not None:
            status = calls_on(stream_address(session, stream))[0]()
        elif bound_stream is not None:
            status = queue()
        else:
            run, finish = calls_on(current_stream())
            try:
                status = run() or unless_recorded(finish())
            except KeyboardInterrupt:  # Unwinding may free arrays that the queued work still uses.
                finish()
                raise
        del handle  # A traceback would keep it.
        if status:
            raise session.error(status)

    return call


def _joined(producers: Sequence[streams.Producer], session: Session, address: int) -> streams.Producer:
    """A producer of the stream to run on: the first array's, once the others' have finished."""
    if len(producers) <= 1:
        return producers[0] if producers else lambda: streams.DEFAULT
    wait = session.role("wait")

    def join() -> int:
        first, *others = dict.fromkeys(producer() for producer in producers)
        for other in others:
            if status := wait(address, other):
                raise session.error(status)
        return first

    return join
