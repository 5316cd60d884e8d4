"""The support code's handle for direct copies on one device."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_int32, c_void_p
from dataclasses import replace
from functools import partial

from copyplan.codegen import abi
from copyplan.codegen.support_units import INTERFACE
from copyplan.diagnostics import CopyPlanError
from copyplan.graph.graph import Graph
from copyplan.passes.select import SelectCopies
from copyplan.runtime import calls, streams
from copyplan.runtime.arrays import ArrayView
from copyplan.runtime.build.toolchain import import_cupy, require_gpu
from copyplan.runtime.direct import refusals
from copyplan.runtime.handle import Session, support_function
from copyplan.runtime.targets import support_backend

_HEAD = struct.Struct("2q")
# Where the advice for a program does not fit.
_HELP = {
    "wrong-side-access": "pass a stream of the GPU that holds the arrays",
    "not-capturable": "pin the host arrays, and copy between two host arrays outside the capture",
    "out-of-memory": "free some memory",
}


class Engine:
    """A handle with every copy kernel. It lasts as long as the process, as recorded graphs need."""

    def __init__(self, target: str, device: int | None) -> None:
        """With None, it is for the current device."""
        arch = None
        if target == "cuda":
            require_gpu()
            arch = f"sm_{import_cupy().cuda.Device(device).compute_capability}"
        plan = SelectCopies().apply(Graph(INTERFACE.name, (), {}, (), separate_copies=True))
        self._session = session = Session(plan, support_backend(target, arch, _show_progress), {})
        os.register_at_fork(after_in_child=session.close)
        self._copy = calls.caller(session, support_function("copy"))
        self._device_of = session.export(support_function("device_of")).call
        self.device = self.device_of(0) if device is None else device
        session.export(support_function("place")).call(c_void_p(session.open().address), self.device)

    def device_of(self, address: int, stream: int | None = None) -> int:
        """The device of an address, else of a stream, else the current one."""
        self._require_own()
        device = c_int32()
        if status := self._device_of(c_void_p(address), c_void_p(stream), byref(device)):
            raise self._session.error(status)
        return device.value

    def joined(self, producers: Iterable[streams.Producer | None]) -> streams.Producer:
        """What gives the stream for a call without one."""
        self._require_own()
        return calls.joined(producers, self._session)

    def run(
        self, addresses: bytes, layouts: bytes, convert: bool, chosen: int | None, current: streams.Producer
    ) -> int:
        """Do the copies, and return the status."""
        self._require_own()
        words = _HEAD.pack(len(addresses) // 16, convert) + addresses + layouts
        stream = (current() or streams.DEFAULT) if chosen is None else chosen
        return self._session.backend.prepare(partial(self._copy, words, stream, chosen is None), ())()

    def error(self, status: int, views: Callable[[], Sequence[ArrayView]], convert: bool) -> CopyPlanError:
        """The exception for a status that `run` has just returned."""
        (finding,) = self._session.error(status).diagnostics
        if abi.STATUSES[status].is_refusal:
            try:
                refusals.check(views(), convert)
            except CopyPlanError as explained:
                return explained
        return CopyPlanError([replace(finding, help=_HELP.get(finding.code, finding.help))])

    def _require_own(self) -> None:
        if self._session.handle is None:
            raise refusals.refusal(
                "invalid-argument",
                "this process was forked after a copy had used CUDA, which belongs to the parent process",
                "start processes with multiprocessing's `spawn`, or fork before anything uses CUDA",
            )


def _show_progress(done: int, parts: int) -> None:
    line = f"copyplan: building the support code, once for this machine: {done} of {parts} parts"
    print(line, end="\r" if done < parts and sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
