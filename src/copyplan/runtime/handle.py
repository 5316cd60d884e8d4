"""The loaded host code and its handle. Statuses become exceptions here."""

from __future__ import annotations

import ctypes
import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from copyplan.codegen import abi
from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.model.nodes import Origin
from copyplan.model.scopes import walk
from copyplan.runtime.backend import Backend
from copyplan.runtime.cuda import CudaBackend

if TYPE_CHECKING:
    from copyplan.plan import Plan


class Export:
    """A function of the host code, called with arguments that were converted beforehand."""

    def __init__(self, library: ctypes.CDLL, function: abi.Function) -> None:
        # Without `argtypes`, ctypes passes converted arguments on as they are.
        self.call: Any = library[function.name]
        self.call.restype = _ctype(function.returns)
        self._converters = [_ctype(parameter.type).from_param for parameter in function.parameters]

    def converted(self, *values: object) -> tuple[object, ...]:
        """The arguments for `call`."""
        return tuple(convert(value) for convert, value in zip(self._converters, values, strict=True))

    def __call__(self, *values: object) -> Any:
        return self.call(*self.converted(*values))


def support_function(name: str) -> abi.Function:
    """A function of support/direct/direct.h, which the library of every program reaches."""
    return abi.Function("entry", f"copyplan_direct_{name}", abi.INT32, (), ())


_RECORDS = support_function("records")


def _ctype(kind: abi.Type) -> Any:
    return getattr(ctypes, kind.ctypes) if kind.ctypes else None


class Handle:
    """A live handle, destroyed with its last reference.

    Each call holds a reference while it runs, so closing a program needs no lock in the calls. A CUDA graph
    holds none, so a handle that one has recorded is destroyed only if it was also `closed`. What is `kept`
    lasts until it is destroyed.
    """

    def __init__(self, address: int, destroy: Export, captured: Export, image: bytes | None) -> None:
        self.address, self.closed = address, threading.Event()
        self.kept: list[object] = [image]
        weakref.finalize(
            self, _destroy, destroy, captured, address, self.closed, self.kept, os.getpid()
        ).atexit = False


_kept_for_graphs: list[object] = []


def _destroy(
    destroy: Export,
    captured: Export,
    address: int,
    closed: threading.Event,
    kept: list[object],
    process: int,
) -> None:
    if os.getpid() != process:  # A forked child has neither the context nor the worker threads.
        return
    if closed.is_set() or not captured(address):
        destroy(address)
    else:
        _kept_for_graphs.append(kept)


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in _sessions:
        session.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class Session:
    """A program's life in this process: not yet loaded, open, then closed."""

    def __init__(self, plan: Plan, backend: Backend, options: Mapping[abi.Option, int]) -> None:
        self.plan, self.backend, self._options = plan, backend, options
        self.functions = abi.functions(plan.interface)
        self._roles = {function.role: function for function in self.functions}
        self.handle: Handle | None = None
        self._library: ctypes.CDLL | None = None
        self._image: bytes | None = None
        self._exports: dict[str, Export] = {}
        self._closed = self._inherited = False
        self._lock = threading.Lock()
        _sessions.add(self)

    def open(self) -> Handle:
        """The handle, made on first use."""
        with self._lock:
            if self._closed:
                raise self.closed_error()
            if self.handle is None:
                self.handle = self._create()
            return self.handle

    def close(self) -> None:
        """Destroy the handle, once the calls that are running have returned."""
        with self._lock:
            if self.handle is not None:
                self.handle.closed.set()
            self._closed, self.handle = True, None

    def reserve(self, given: Mapping[str, int]) -> None:
        """Allocate the transients of a call with these symbols."""
        plan = self.plan
        if "reserve" not in self._roles:
            return
        values = {}
        for name, passed in given.items():
            if name not in plan.graph.symbols:
                listed = f"the symbols are: {', '.join(map(quoted, plan.graph.symbols)) or 'none'}"
                raise self.refusal(f"there is no symbol {quoted(str(name))}", listed)
            try:
                value = values[name] = operator.index(passed)
            except TypeError:
                message = f"the symbol {quoted(name)} is of type {type(passed).__name__}"
                raise self.refusal(message, "pass an integer") from None
            if not 0 <= value < 2**63 or plan.symbols.get(name, value) != value:
                wanted = plan.symbols.get(name, "a value from 0 to 2**63 - 1")
                raise self.refusal(f"the symbol {quoted(name)} is {value}", f"pass {wanted}")
        transients = (plan.bound.array(name) for name, array in plan.graph.arrays.items() if array.transient)
        needed = {
            name for array in transients for size in (*array.shape, *array.strides) for name in size.symbols
        }
        if missing := ", ".join(map(quoted, sorted(needed - values.keys()))):
            raise self.refusal(f"the transients' sizes depend on {missing}", "give each a value")
        words = [values.get(name, 0) for name in plan.entries[0].symbols]
        handle = self.open()
        status = self.role("reserve_packed")(handle.address, (ctypes.c_int64 * len(words))(*words))
        del handle
        if status:
            raise self.error(status)

    def records(self, stream: int | None) -> bool:
        """Whether `stream` is capturing. The library must be loaded."""
        return bool(stream and self.export(_RECORDS).call(ctypes.c_void_p(stream)))

    def keep_for_graphs(self, memory: object) -> None:
        """Hold memory that the caller cannot, if a CUDA graph has recorded any call."""
        if (handle := self.handle) and self.role("captured")(handle.address):
            handle.kept.append(memory)

    def after_fork(self) -> None:
        """In the child, which lacks the other threads. The host code sees to a handle that is open."""
        if self._lock.locked() and self.handle is None:
            self._closed = self._inherited = True
        self._lock = threading.Lock()

    def export(self, function: abi.Function) -> Export:
        """A function of the loaded library."""
        assert self._library is not None
        if function.name not in self._exports:
            self._exports[function.name] = Export(self._library, function)
        return self._exports[function.name]

    def role(self, role: abi.Role) -> Export:
        """One of the functions that every program has."""
        return self.export(self._roles[role])

    def closed_error(self) -> CopyPlanError:
        """The refusal of a call after `close` or a fork."""
        if self._inherited:
            return self.refusal(
                "this process was forked while another thread was loading the program",
                "start processes with multiprocessing's `spawn`, or fork before anything uses CUDA",
            )
        return self.refusal("the program is closed", "compile it again")

    def refusal(self, message: str, help: str, code: str = "invalid-argument") -> CopyPlanError:
        """The refusal of a call that is wrong whatever its arrays."""
        return CopyPlanError([self.plan.graph.diagnostic(code, Origin(), message, help)])

    def error(self, value: int) -> CopyPlanError:
        """The exception for a status that this thread has just been given."""
        status, graph = abi.STATUSES[value], self.plan.graph
        message = self._text("error_message") or status.meaning
        pointer = self._text("error_pointer")
        origins = (node.origin for node, _ in walk(graph.body) if node.origin.pointer == pointer)
        origin = next(origins, Origin(pointer)) if pointer else Origin()
        help = status.help
        if status.code == "wrong-architecture" and isinstance(self.backend, CudaBackend):
            help = self.backend.architecture_help()
        return CopyPlanError([graph.diagnostic(status.code, origin, message, help)])

    def _text(self, role: abi.Role) -> str:
        read: Callable[[], bytes | None] = self.role(role)
        return (read() or b"").decode(errors="replace")

    def _create(self) -> Handle:
        if self._library is None:
            loaded = self.backend.load()
            self._library, self._image = loaded.library, loaded.image
        address = ctypes.c_void_p()
        if status := self.role("create")(ctypes.byref(address), self._image):
            raise self.error(status)
        handle = Handle(address.value or 0, self.role("destroy"), self.role("captured"), self._image)
        for option, value in self._options.items():
            if status := self.role("configure")(handle.address, option.value, value):
                raise self.error(status)
        return handle
