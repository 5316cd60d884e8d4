"""The simulator of this process as Python sees it: lending it arrays, watching it, and failing its calls."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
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
_CAPTURE_MODES = {"global": 0, "thread_local": 1, "relaxed": 2}
_CAPTURE_STATUSES = ("none", "active", "invalidated")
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
    "cp_sim_seed_order": (None, ctypes.c_uint64),
    "cp_sim_items_queued": (ctypes.c_uint64,),
    "cp_sim_check_joined": (None, ctypes.c_uint64),
    "cp_sim_callers_stream": (None, _POINTER),
    "cudaStreamBeginCapture": (_INT, _POINTER, _INT),
    "cudaStreamEndCapture": (_INT, _POINTER, _POINTER),
    "cudaStreamIsCapturing": (_INT, _POINTER, _POINTER),
    "cudaGraphInstantiate": (_INT, _POINTER, _POINTER, ctypes.c_ulonglong),
    "cudaGraphLaunch": (_INT, _POINTER, _POINTER),
    "cudaGraphExecDestroy": (_INT, _POINTER),
    "cudaGraphDestroy": (_INT, _POINTER),
    "cudaStreamCreateWithFlags": (_INT, _POINTER, _INT),
    "cudaEventCreateWithFlags": (_INT, _POINTER, _INT),
    "cudaEventRecord": (_INT, _POINTER, _POINTER),
    "cudaStreamWaitEvent": (_INT, _POINTER, _POINTER, _INT),
    "cudaEventDestroy": (_INT, _POINTER),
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


class _Loan(NamedTuple):
    declarations: list[int]
    buffers: list[Buffer]
    graphs: weakref.WeakSet[Graph]
    """Those that were being captured during the loan."""


# Loans whose calls have returned, while queued work or a graph may still use their buffers.
_outstanding: list[_Loan] = []
_capturing: list[Graph] = []
_outstanding_lock = threading.RLock()  # A program may be collected, and so checked, while it is held.
_loading_lock = threading.Lock()
os.register_at_fork(
    before=_outstanding_lock.acquire,
    after_in_parent=_outstanding_lock.release,
    after_in_child=_outstanding_lock.release,
)


def library() -> ctypes.CDLL:
    """The simulator, loaded once. Programs share it, as they would a device."""
    if _load.cache_info().currsize:  # A forked child may have inherited the lock as held.
        return _load()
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
    """Make buffers known to the simulator, until the work that the body queues or captures is done with."""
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
            _outstanding.append(_Loan(declarations, kept, weakref.WeakSet(_capturing.copy())))
        _end_loans()


def _end_loans() -> None:
    simulator = library()
    with _outstanding_lock:
        if simulator.cp_sim_queued_work():
            return
        ended: list[_Loan] = []
        held: list[_Loan] = []
        while _outstanding:
            loan = _outstanding.pop()
            (ended if all(graph.closed for graph in loan.graphs) else held).append(loan)
        _outstanding.extend(held)
    for loan in ended:
        for declaration in loan.declarations:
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

    `live allocations`, `live events`, `live libraries` and `live streams` count what exists now.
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


@contextmanager
def joined() -> Iterator[None]:
    """Require that a default stream or a `Stream` follows all the work that the body leaves queued."""
    since = library().cp_sim_items_queued()
    yield
    library().cp_sim_check_joined(since)
    check()


@contextmanager
def stream_order(seed: int) -> Iterator[None]:
    """Run unordered work in an order drawn from `seed`. With 0, as by default, the latest is first."""
    library().cp_sim_seed_order(seed)
    try:
        yield
    finally:
        library().cp_sim_seed_order(0)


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
    """A simulated stream, to pass as `stream=`. Leaving its `with` block waits, and destroys it.

    It belongs to the current device. A `blocking` one takes turns with the legacy stream.
    """

    def __init__(self, blocking: bool = False) -> None:
        handle = ctypes.c_void_p()
        _require(library().cudaStreamCreateWithFlags(ctypes.byref(handle), not blocking))
        library().cp_sim_callers_stream(handle)
        self.ptr = handle.value

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        library().cudaStreamSynchronize(self.ptr)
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

    def follow(self, other: Stream) -> None:
        """Order later work after that of `other`. If that is capturing, this joins the capture."""
        simulator, event = library(), ctypes.c_void_p()
        _require(simulator.cudaEventCreateWithFlags(ctypes.byref(event), 0))
        _require(simulator.cudaEventRecord(event, other.ptr))
        _require(simulator.cudaStreamWaitEvent(self.ptr, event, 0))
        _require(simulator.cudaEventDestroy(event))

    def synchronize(self) -> None:
        """Run the queued work."""
        library().cudaStreamSynchronize(self.ptr)
        check()

    def capture_status(self) -> str:
        """`none`, `active` or `invalidated`."""
        status = ctypes.c_int()
        _require(library().cudaStreamIsCapturing(self.ptr, ctypes.byref(status)))
        return _CAPTURE_STATUSES[status.value]


class Graph:
    """What `capture` recorded. The captured calls' arrays stay known until it is closed or collected."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._executable = ctypes.c_void_p()
        self._destroy = weakref.finalize(self, _destroy_executable, self._executable)

    @property
    def closed(self) -> bool:
        """Whether it was closed, or its capture failed."""
        return not self._destroy.alive

    def launch(self, stream: Stream | None = None) -> None:
        """Queue a replay, by default on the stream that was captured."""
        _require(library().cudaGraphLaunch(self._executable, (stream or self._stream).ptr))

    def close(self) -> None:
        """Destroy the graph. Replays that are queued still run."""
        self._destroy()
        _end_loans()


def _destroy_executable(executable: ctypes.c_void_p) -> None:
    if executable:
        library().cudaGraphExecDestroy(executable)


@contextmanager
def capture(stream: Stream, mode: str = "global") -> Iterator[Graph]:
    """Record what the block queues on `stream`, in the mode `global`, `thread_local` or `relaxed`.

    The graph can be launched after the block. A capture that was invalidated raises `SimulatorError`.
    """
    simulator, graph, recorded = library(), Graph(stream), ctypes.c_void_p()
    _require(simulator.cudaStreamBeginCapture(stream.ptr, _CAPTURE_MODES[mode]))
    _capturing.append(graph)
    try:
        try:
            yield graph
        finally:
            _capturing.remove(graph)
            error = simulator.cudaStreamEndCapture(stream.ptr, ctypes.byref(recorded))
            if error:
                simulator.cudaGetLastError()
        _require(error)
        _require(simulator.cudaGraphInstantiate(ctypes.byref(graph._executable), recorded, 0))
    finally:
        if recorded:
            simulator.cudaGraphDestroy(recorded)
        if not graph._executable:
            graph.close()
        check()
