"""Streams as callers name them, and the streams that array libraries queue their work on."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

DEFAULT = 0
LEGACY = 1
"""The default stream, as the array protocols spell it."""

Producer: TypeAlias = Callable[[], int | None]
"""Returns the stream that holds an array's pending work at this moment, if any may."""


def stream_handle(stream: Any) -> int:
    """The `cudaStream_t` of an integer or of a library's stream. Raises `TypeError` for anything else."""
    if hasattr(stream, "ptr"):
        stream = stream.ptr
    elif hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif hasattr(stream, "stream_id") and "torch" in sys.modules and stream.device.type == "cuda":
        # That of `torch.accelerator`, which is for any kind of device.
        same = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        stream = sys.modules["torch"].cuda.Stream(**same).cuda_stream
    handle = operator.index(stream)
    if isinstance(stream, bool) or not 0 <= handle < 2**64:
        raise TypeError(f"{stream!r} is not an address")
    return handle


def no_stream(value: Any) -> tuple[str, str]:
    """The message and the help for a value that `stream_handle` refuses."""
    return (
        f"`stream` is of type {type(value).__name__}, and is no CUDA stream",
        "pass a CuPy or PyTorch stream, or a cudaStream_t as an integer",
    )


@cache
def cupy_producer(device: int) -> Producer:
    """CuPy's current stream on `device`; with -1, on the current one."""
    current = sys.modules["cupy"].cuda.get_current_stream
    return lambda: current(device).ptr


@cache
def torch_producer(device: int) -> Producer:
    """PyTorch's current stream on `device`."""
    torch = sys.modules["torch"]
    # The public call builds a Stream object, which takes as long as a small copy.
    if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return partial(raw, device)
    return lambda: torch.cuda.current_stream(device).cuda_stream
