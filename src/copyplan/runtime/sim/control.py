"""The simulator of this process as Python sees it: lending it arrays, watching it, and failing its calls."""

from __future__ import annotations

import ctypes
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

from copyplan.analysis.placement import Memory
from copyplan.runtime.build.cxx import load_library
from copyplan.runtime.sim.build import simulator_library

_KINDS = {Memory.PAGEABLE: 0, Memory.PINNED: 1, Memory.GLOBAL: 2}
_MEMCPY_DEFAULT = 4
_POINTER, _SIZE, _TEXT, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_int
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cp_sim_declare": (_POINTER, _POINTER, _SIZE, _INT, _TEXT, _INT),
    "cp_sim_forget": (None, _POINTER),
    "cp_sim_queued_work": (_SIZE,),
    "cp_sim_counts": (_TEXT,),
    "cp_sim_take_violations": (_TEXT,),
    "cp_sim_inject": (None, _TEXT, ctypes.c_int64, ctypes.c_int64, _INT),
    "cudaHostRegister": (_INT, _POINTER, _SIZE, _INT),
    "cudaHostUnregister": (_INT, _POINTER),
    "cudaMemcpyAsync": (_INT, _POINTER, _POINTER, _SIZE, _INT, _POINTER),
    "cudaGetErrorName": (_TEXT, _INT),
    "cudaStreamCreate": (_INT, _POINTER),
    "cudaStreamSynchronize": (_INT, _POINTER),
    "cudaStreamDestroy": (_INT, _POINTER),
}


class SimulatorError(Exception):
    """Code did what CUDA forbids or leaves undefined. The message has a line for each violation."""


class Buffer(NamedTuple):
    """Bytes that stand for one kind of memory. They live as long as `owner`."""

    begin: int
    size: int
    memory: Memory
    name: str
    owner: object
    device: int = 0


# Loans whose calls have returned, while queued work may still use their buffers.
_outstanding: list[tuple[list[int], list[Buffer]]] = []
_outstanding_lock = threading.Lock()
_loading_lock = threading.Lock()


def library() -> ctypes.CDLL:
    """The simulator, loaded once. Programs share it, as they would a device."""
    with _loading_lock:
        return _load()


@cache
def _load() -> ctypes.CDLL:
    loaded = load_library(simulator_library())
    for name, (returns, *parameters) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = returns, parameters
    loaded.cp_sim_take_violations()
    return loaded


@contextmanager
def lent(buffers: Iterable[Buffer]) -> Iterator[None]:
    """Make buffers known to the simulator, until the work that the body queues is done."""
    kept = list(buffers)
    declare = library().cp_sim_declare
    declarations = [
        declare(each.begin, each.size, _KINDS[each.memory], each.name.encode(errors="replace"), each.device)
        for each in kept
    ]
    try:
        yield
    finally:
        with _outstanding_lock:
            _outstanding.append((declarations, kept))
        _end_loans()


def _end_loans() -> None:
    simulator = library()
    with _outstanding_lock:
        if simulator.cp_sim_queued_work():
            return
        ended = _outstanding.copy()
        _outstanding.clear()
    for declarations, _ in ended:
        for declaration in declarations:
            simulator.cp_sim_forget(declaration)


def check() -> None:
    """Raise `SimulatorError` for the violations since the last check, leaving no work queued."""
    simulator = library()
    violations = simulator.cp_sim_take_violations()
    if violations:
        simulator.cp_sim_finish()
        simulator.cp_sim_take_violations()
        simulator.cudaGetLastError()
    _end_loans()
    if violations:
        raise SimulatorError(violations.decode(errors="replace").rstrip())


def counts() -> Counter[str]:
    """Totals named `call FUNCTION`, `failed FUNCTION`, `kernel NAME` and `blocks`, which those ran.

    `live allocations`, `live events` and `live libraries` count what exists now.
    """
    lines = (line.split(" ", 1) for line in library().cp_sim_counts().decode().splitlines())
    return Counter({name: int(total) for total, name in lines})


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """Yield a counter that holds, after the block, by how much the block changed `counts`."""
    before = counts()
    change: Counter[str] = Counter()
    yield change
    change.update({name: total - before[name] for name, total in counts().items() if total != before[name]})


@contextmanager
def failing(function: str = "", skip: int = 0, times: int = 1, error: int = 0) -> Iterator[None]:
    """Let `skip` calls pass, then fail `times` of them.

    `function` is a CUDA function, `malloc` or `pthread_create`; by default all of them count. A
    wait or a release that is made to fail still takes effect. `error` is the code that CUDA's
    functions then return, in place of their usual one.
    """
    library().cp_sim_inject(function.encode(), skip, times, error)
    try:
        yield
    finally:
        library().cp_sim_inject(b"", 0, 0, 0)


def current_device() -> int:
    """This thread's current device, 0 or 1."""
    return int(library().cp_sim_current_device())


@contextmanager
def device(number: int) -> Iterator[None]:
    """Make device 0 or 1 this thread's current one."""
    if number not in (0, 1):
        raise ValueError(f"the simulator has devices 0 and 1, not {number}")
    before = current_device()
    library().cp_sim_set_device(number)
    try:
        yield
    finally:
        library().cp_sim_set_device(before)


@contextmanager
def registered(array: Any, *pieces: tuple[int, int]) -> Iterator[None]:
    """Register each `(start, stop)`, in bytes from a NumPy array's first element.

    Only those bytes of the array are then pinned, whatever storage its parameter has.
    """
    with ExitStack() as stack:
        for start, stop in pieces:
            address = array.ctypes.data + start
            _require(library().cudaHostRegister(address, stop - start, 0))
            stack.callback(library().cudaHostUnregister, address)
        yield


@contextmanager
def pending_error(error: int) -> Iterator[None]:
    """Leave `error` for this thread's `cudaGetLastError`, as a failed call of the application does."""
    library().cp_sim_set_last_error(error)
    try:
        yield
    finally:
        library().cudaGetLastError()


def last_error() -> int:
    """What `cudaGetLastError` would return in this thread."""
    return int(library().cudaPeekAtLastError())


def _require(error: int) -> None:
    """Raise `SimulatorError` unless a call of the controls' own succeeded."""
    if error:
        library().cudaGetLastError()
        check()
        raise SimulatorError(library().cudaGetErrorName(error).decode())


class Stream:
    """A simulated stream, to pass as `stream=`. Leaving its `with` block waits, and destroys it."""

    def __init__(self) -> None:
        handle = ctypes.c_void_p()
        library().cudaStreamCreate(ctypes.byref(handle))
        self.ptr = handle.value

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        library().cudaStreamDestroy(self.ptr)
        check()

    def copy(self, dst: Any, src: Any) -> None:
        """Queue a copy between dense NumPy arrays, as work of the caller's."""
        ends = [
            Buffer(end.ctypes.data, end.nbytes, Memory.PAGEABLE, "array of the caller", end)
            for end in (dst, src)
        ]
        with lent(ends):
            library().cudaMemcpyAsync(ends[0].begin, ends[1].begin, dst.nbytes, _MEMCPY_DEFAULT, self.ptr)
        check()

    def synchronize(self) -> None:
        """Run the queued work."""
        library().cudaStreamSynchronize(self.ptr)
        check()
