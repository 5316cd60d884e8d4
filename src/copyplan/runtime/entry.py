"""Calling one entry point."""

from __future__ import annotations

import operator
import weakref
from array import array
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache, partial
from itertools import filterfalse
from typing import Any, NamedTuple, Protocol

import numpy as np

from copyplan.codegen import abi
from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.runtime import array_reader, streams
from copyplan.runtime.arguments import Checked, Known, Signature
from copyplan.runtime.arrays import ArrayView, producers, view_of
from copyplan.runtime.backend import Argument
from copyplan.runtime.calls import Caller, caller, joined, stream_address
from copyplan.runtime.handle import Session

_REMEMBERED_STREAMS = 8
_REMEMBERED_LAYOUTS = 256


class BoundCall(Protocol):
    """A call whose arguments are already checked. It keeps its arrays, stream and program alive."""

    def __call__(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> None:
        """Run it, with the arguments that `bind` was not given, if any.

        A `stream` given here takes the place of the one given to `bind`.
        """


class Entry:
    """An entry point: a whole native graph, or one host-level copy of a DaCe graph."""

    def __init__(self, session: Session, function: abi.Function) -> None:
        assert function.packs is not None
        self._session, self._function = session, function
        self._signature = Signature(session.plan, function.packs, session.backend.host_stands_in)
        self._unbound = _OpenCall(session, function, self._signature, self._signature.nothing, None)
        self.call = self._unbound.call

    def __call__(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> None:
        """Check the arguments and run, as `Program.__call__` does."""
        self.call(arguments, stream, named)

    def bind(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> BoundCall:
        """Check the arguments once, as `Program.bind` does."""
        session, signature = self._session, self._signature
        named, stream = self._unbound.by_name(arguments, stream, named)
        known = signature.check_some(named, None if stream is None else stream_address(session, stream))
        session.open()
        make = _bound_call if signature.is_whole(known) else _OpenCall
        call: BoundCall = make(session, self._function, signature, known, stream)
        if scalars := _scalars(named, known.arrays.values()):
            weakref.finalize(call, session.keep_for_graphs, scalars).atexit = False
        return call


def _scalars(named: Mapping[str, Any], arguments: Iterable[Argument]) -> list[ArrayView]:
    """The views of NumPy scalars. They are of copies, which the caller cannot keep alive for a replay."""
    return [view for each, view in arguments if isinstance(named.get(each.array.name), np.generic)]


def _moved_error(session: Session) -> CopyPlanError:
    message = "the storage of a bound tensor was freed, moved or shrunk after `bind`"
    return session.refusal(message, "bind again, or leave the tensor out of `bind` and pass it in each call")


def _bound_call(
    session: Session, function: abi.Function, signature: Signature, known: Known, bound_stream: Any
) -> BoundCall:
    """Convert everything now, so that a call is little more than its C function."""
    checked = signature.ordered(known)
    call_entry, words = caller(session, function), _words(checked)

    def prepared(stream: int | None, waits: bool) -> Callable[[], int]:
        run = partial(call_entry, words, stream or streams.DEFAULT, waits)
        return session.backend.prepare(run, checked.arrays)

    queue_on, run_on = (
        lru_cache(_REMEMBERED_STREAMS)(partial(prepared, waits=each)) for each in (False, True)
    )
    current_stream = joined(producers(view for _, view in checked.arrays), session)
    queue = queue_on(None if bound_stream is None else stream_address(session, bound_stream))
    any_moved = array_reader.watcher(view for _, view in checked.arrays)

    def call(arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any) -> None:
        if arguments is not None or named:  # A symbol may be repeated. Anything else is refused.
            return _OpenCall(session, function, signature, known, bound_stream).call(arguments, stream, named)
        handle = session.handle  # Until it is let go, `close` on another thread destroys nothing.
        if handle is None:
            raise session.closed_error()
        if any_moved and any_moved():
            del handle
            raise _moved_error(session)
        if stream is not None:
            status = queue_on(stream_address(session, stream))()
        elif bound_stream is not None:
            status = queue()
        else:
            status = run_on(current_stream())()
        del handle  # A traceback would keep it.
        if status:
            raise session.error(status)

    return call


def _words(checked: Checked) -> bytes:
    return array_reader.packed([*(view.address for _, view in checked.arrays), *checked.symbols])


class _Accepted(NamedTuple):
    """What a call's layouts and symbols decide. `words` are those of the call that was checked."""

    words: bytes
    current_stream: streams.Producer


class _OpenCall:
    """A call that takes some or all of its arguments each time.

    Arrays that differ from those of an earlier call only in their addresses are not checked again.
    """

    def __init__(
        self, session: Session, function: abi.Function, signature: Signature, known: Known, stream: Any
    ) -> None:
        self._session, self._function, self._signature = session, function, signature
        self._known, self._stream = known, stream
        self._slots = {name: slot for slot, name in enumerate(signature.arrays) if name not in known.arrays}
        self._takes_stream = signature.takes("stream") and "stream" not in known.given
        self._any_moved = array_reader.watcher(view for _, view in known.arrays.values())
        self._accepted: dict[tuple[object, ...], _Accepted] = {}
        self._last: tuple[object, _Accepted | None] = None, None

    def __call__(
        self, arguments: Mapping[str, Any] | None = None, /, *, stream: Any = None, **named: Any
    ) -> None:
        self.call(arguments, stream, named)

    def by_name(
        self, arguments: Mapping[str, Any] | None, stream: Any, named: dict[str, Any]
    ) -> tuple[dict[str, Any], Any]:
        """All the arguments of a call, and its stream."""
        if type(arguments) is dict and not named:
            named = arguments
        elif arguments is not None:
            if not isinstance(arguments, Mapping):
                raise self._session.refusal("arguments go by name", "write program(a=array, N=8)")
            if twice := named.keys() & arguments.keys():
                message = f"the argument {quoted(min(twice))} is given twice"
                raise self._session.refusal(message, "give it once")
            named = {**arguments, **named}
        if stream is not None and self._takes_stream and "stream" not in named:
            return {**named, "stream": stream}, None
        return named, stream

    def call(self, arguments: Mapping[str, Any] | None, stream: Any, named: dict[str, Any]) -> None:
        """Check the arguments and run."""
        session, reader = self._session, array_reader.reader()
        named, stream = self.by_name(arguments, stream, named)
        stream = self._stream if stream is None else stream
        chosen = None if stream is None else stream_address(session, stream)
        if self._any_moved and self._any_moved():
            raise _moved_error(session)
        try:
            arrays, symbols = tuple(map(named.__getitem__, self._slots)), self._symbols(named)
        except (KeyError, TypeError):
            reading = None
        else:
            reading = reader.read(arrays)
        if reading is not None:
            addresses, layouts, homes = reading
            key = layouts, homes, symbols
            last_key, accepted = self._last  # Comparing is much faster than hashing.
            if key != last_key:
                self._last = _, accepted = key, self._accepted.get(key)
            if accepted is not None:
                words = self._with_addresses(accepted.words, addresses)
                self._run(words, self._arguments(named), chosen, accepted.current_stream)
                return
        checked = self._signature.check(named, chosen, self._known)
        words = _words(checked)
        if reading is not None:
            self._remember(key, words, homes)
        current_stream = joined(producers(view for _, view in checked.arrays), session)
        used = self._run(words, checked.arrays, chosen, current_stream)
        if (scalars := _scalars(named, checked.arrays)) and session.records(used):
            session.keep_for_graphs(scalars)

    def _symbols(self, named: dict[str, Any]) -> tuple[object, ...]:
        if len(named) == len(self._slots):
            return ()
        names = tuple(filterfalse(self._slots.__contains__, named))
        return names, tuple(map(operator.index, map(named.__getitem__, names)))

    def _with_addresses(self, words: bytes, addresses: bytes) -> bytes:
        if not self._known.arrays:
            return addresses + words[len(addresses) :]
        changed = array("q", words)
        for slot, address in zip(self._slots.values(), array("q", addresses), strict=True):
            changed[slot] = address
        return changed.tobytes()

    def _arguments(self, named: dict[str, Any]) -> Iterable[Argument]:
        """Only the simulator looks at them."""
        for name, parameter in self._signature.arrays.items():
            yield self._known.arrays.get(name) or Argument(parameter, view_of(named[name]))

    def _remember(self, key: tuple[object, ...], words: bytes, homes: int) -> None:
        found = producers(view for _, view in self._known.arrays.values())
        if not self._session.backend.host_stands_in:
            given = array_reader.producers_of(homes)
            found = [*given, *found] if array_reader.devices_of(homes) else [*found, *given]
        if len(self._accepted) >= _REMEMBERED_LAYOUTS:
            self._accepted.clear()
        self._accepted[key] = accepted = _Accepted(words, joined(found, self._session))
        self._last = key, accepted

    def _run(
        self,
        words: bytes,
        arguments: Iterable[Argument],
        chosen: int | None,
        current_stream: streams.Producer,
    ) -> int:
        """Returns the stream that it used."""
        session = self._session
        handle = session.open()  # Until it is let go, `close` on another thread destroys nothing.
        stream = (current_stream() or streams.DEFAULT) if chosen is None else chosen
        status = session.backend.prepare(
            partial(self._call_entry, words, stream, chosen is None), arguments
        )()
        del handle  # A traceback would keep it.
        if status:
            raise session.error(status)
        return stream

    @cached_property
    def _call_entry(self) -> Caller:
        return caller(self._session, self._function)
