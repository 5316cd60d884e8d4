"""Packing cubins and PTX into one image, from which the driver picks."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

from copyplan.runtime.build.toolchain import ToolchainError, find_nvfatbin


def pack(cubins: Mapping[str, bytes], ptx: Mapping[str, bytes], cuda_major: int) -> bytes:
    """A fatbin of code by architecture, such as `sm_90` or `compute_80`."""
    library = ctypes.CDLL(str(find_nvfatbin(cuda_major)))
    library.nvFatbinGetErrorString.restype = ctypes.c_char_p

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, name)(*arguments):
            reason = library.nvFatbinGetErrorString(status) or b"unknown error"
            raise ToolchainError(f"{name} failed: {reason.decode()}")

    def member(architecture: str, code: bytes) -> tuple[object, ...]:
        return handle, code, ctypes.c_size_t(len(code)), architecture.partition("_")[2].encode(), b"copyplan"

    handle, size = ctypes.c_void_p(), ctypes.c_size_t()
    # An older driver cannot read a newer library's compression.
    options = (ctypes.c_char_p * 1)(b"-compress=false")
    call("nvFatbinCreate", ctypes.byref(handle), options, ctypes.c_size_t(len(options)))
    try:
        for architecture, code in cubins.items():
            call("nvFatbinAddCubin", *member(architecture, code))
        for architecture, code in ptx.items():
            call("nvFatbinAddPTX", *member(architecture, code + b"\0"), b"--fmad=false")
        call("nvFatbinSize", handle, ctypes.byref(size))
        image = ctypes.create_string_buffer(size.value)
        call("nvFatbinGet", handle, image)
        return image.raw
    finally:
        library.nvFatbinDestroy(ctypes.byref(handle))
