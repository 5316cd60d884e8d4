"""Runs the small CUDA programs of tests/data that each do one thing right or wrong in the simulator."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from copyplan.analysis.placement import Memory
from copyplan.runtime.sim import SimBackend, control
from tests.helpers.paths import DATA

KINDS = (Memory.GLOBAL, Memory.PINNED, Memory.PAGEABLE)
RAMP = np.arange(256, dtype=np.uint8)


@contextmanager
def loaded_probes():
    source = "".join((DATA / name).read_text() for name in ("sim_probe.cpp", "sim_stream_probe.cpp"))
    loaded = SimBackend(
        SimpleNamespace(name="probe", device=source, host="", kernels=(), support=(), tasklets=())
    ).load()
    simulator, library = control.library(), ctypes.c_void_p()
    assert (
        simulator.cudaLibraryLoadData(ctypes.byref(library), loaded.image, None, None, 0, None, None, 0) == 0
    )
    yield loaded.library
    simulator.cudaLibraryUnload(library)


class Machine:
    """A device, a pinned and a pageable buffer, with gaps between them, that probes run on."""

    def __init__(self, probes):
        self.probes = probes
        self.arrays = self.device, self.pinned, self.pageable = list(np.zeros((3, 3, 256), np.uint8)[:, 1])
        self.pinned[:] = self.pageable[:] = RAMP

    def queue(self, name, *more):
        buffers = [
            control.Buffer(a.ctypes.data, 256, k, "buffer", a)
            for a, k in zip(self.arrays, KINDS, strict=True)
        ]
        with control.lent(buffers):
            return self.probes[name](*(ctypes.c_void_p(buffer.begin) for buffer in buffers), *more)

    def run(self, name, *more):
        status = self.queue(name, *more)
        control.library().cudaStreamSynchronize(None)
        control.check()
        return status
