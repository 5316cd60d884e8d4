"""The target that runs on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from copyplan.runtime.backend import Argument, Loaded
from copyplan.runtime.build import nvrtc
from copyplan.runtime.build.cxx import build_library, load_library
from copyplan.runtime.build.tasklet_errors import placed_at_tasklets
from copyplan.runtime.build.toolchain import (
    device_architecture,
    file_identity,
    find_cuda_runtime,
    import_cupy,
    require_gpu,
)

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code


def build_host(code: Code) -> Path:
    """Build the host code as a shared library, against the CUDA runtime that goes with NVRTC."""
    runtime = find_cuda_runtime(nvrtc.version()[0])
    key = [str(runtime.version), file_identity(runtime.library)]
    with placed_at_tasklets(code.tasklets):
        return build_library({f"{code.name}.cpp": code.host}, runtime.compile_flags, runtime.link_flags, key)


class CudaBackend:
    """A program built by NVRTC and the C++ compiler."""

    host_stands_in = False

    def __init__(self, code: Code, arch: str | Sequence[str] | None) -> None:
        self._code = code
        self.build = nvrtc.build_device(code, arch)
        build_host(code)

    def load(self) -> Loaded:
        """Load the library, which is built again if the cache has lost it meanwhile."""
        require_gpu()
        return Loaded(load_library(build_host(self._code)), self.build.image)

    def prepare(self, call: Callable[[], int], arguments: Sequence[Argument]) -> Callable[[], int]:
        """Add nothing to a call."""
        return call

    def architecture_help(self) -> str:
        """What to do when the device cannot run the image."""
        built, needed = ", ".join(self.build.architectures), device_architecture()
        help = f"the code is for {built}; compile with arch={needed!r} for this GPU"
        driver = import_cupy().cuda.runtime.driverGetVersion()
        if self.build.fatbin and (driver // 1000, driver % 1000 // 10) < nvrtc.version():
            help += f" (the driver is too old for the PTX of NVRTC {nvrtc.version_text()})"
        return help
