"""Stream capture by the simulator, CuPy or PyTorch, behind one face."""

import gc
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from copyplan.runtime.sim import control

MODES = ["global", "thread_local", "relaxed"]


def follow(stream, other):
    """Order `stream` after `other`, which forks or joins a capture."""
    stream.follow(other) if isinstance(stream, control.Stream) else stream.wait_event(other.record())


@contextmanager
def capturing(library, stream, mode):
    """Yields an object whose `launch()` replays the block on `stream`."""
    if library == "sim":
        with control.capture(stream, mode) as recorded:
            yield recorded
        return
    gc.collect()  # An earlier test's PyTorch graph breaks a capture during which it is collected.
    recorded = SimpleNamespace()
    if library == "cupy":
        stream.begin_capture(MODES.index(mode))
        try:
            yield recorded
        finally:
            made = stream.end_capture()
        recorded.launch = lambda: made.launch(stream)
        return
    torch = pytest.importorskip("torch")
    made, same = torch.cuda.CUDAGraph(), torch.cuda.ExternalStream(stream.ptr)
    with torch.cuda.graph(made, stream=same, capture_error_mode=mode):
        yield recorded

    def launch():
        with torch.cuda.stream(same):
            made.replay()

    recorded.launch = launch
