"""The target that runs on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from copyplan.codegen.support_units import kernel_units, library_text, linked_host
from copyplan.runtime.backend import Argument, Loaded
from copyplan.runtime.build import nvrtc, support
from copyplan.runtime.build.cxx import build_library, load_library
from copyplan.runtime.build.tasklet_errors import placed_at_tasklets
from copyplan.runtime.build.toolchain import (
    device_architecture,
    file_identity,
    find_compiler,
    find_cuda_runtime,
    import_cupy,
    require_gpu,
)

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code

_LONG_BYTES = 16_000
_NAMESPACE = "on_cuda"


def _build(files: Mapping[str, str], flags: Sequence[str], needs: Sequence[Path] = ()) -> Path:
    """Build a shared library against the CUDA runtime that goes with NVRTC."""
    runtime = find_cuda_runtime(nvrtc.version()[0])
    key = [str(runtime.version), file_identity(runtime.library)]
    return build_library(files, [*runtime.compile_flags, *flags], runtime.link_flags, key, needs)


def support_library() -> Path:
    """The host support, which every program is linked against."""
    return _build({"support.cpp": library_text(_NAMESPACE)}, support.library_flags("cuda"))


def _optimization(code: Code, source: str) -> list[str]:
    """Optimising a list of calls can take seconds, and saves nanoseconds beside each call.

    That counts least under `rules`, where every copy waits microseconds for a CUDA call of its own.
    """
    if not code.only_calls:
        return []
    long = len(source.partition("\n#line ")[2]) > _LONG_BYTES
    if code.policy == "rules":
        return ["-O0" if long else "-Og"]
    return ["-Og"] if long else []


def build_host(code: Code) -> Path:
    """Build the host code as a shared library."""
    source, needs = linked_host(code, _NAMESPACE), [support_library()]
    with placed_at_tasklets(code.tasklets):
        return _build({f"{code.name}.cpp": source}, _optimization(code, source), needs)


def check_host(code: Code) -> None:
    """Raise `ToolchainError` unless the host code compiles. It needs no support library."""
    with placed_at_tasklets(code.tasklets):
        _build({f"{code.name}.cpp": linked_host(code, _NAMESPACE)}, ["-O0"])


_copy_kernels: dict[tuple[str, ...], dict[str, support.KernelSource]] = {}


def _build_support(
    architectures: tuple[str, ...], progress: support.Progress | None
) -> dict[str, support.KernelSource]:
    """The copy kernels by name. The library is built meanwhile."""
    if architectures not in _copy_kernels:
        # A missing tool is named before the build starts.
        find_cuda_runtime(nvrtc.version()[0])
        find_compiler()
        found: dict[str, support.KernelSource] = {}

        def build(unit: Code) -> None:
            found.update(support.sources(nvrtc.build_device(unit, architectures).image or b"", unit.kernels))

        support.build_together(
            [*(partial(build, unit) for unit in kernel_units()), support_library], progress
        )
        _copy_kernels[architectures] = found
    return _copy_kernels[architectures]


class CudaBackend:
    """A program built by NVRTC and the C++ compiler, without the support code that it is linked against."""

    host_stands_in = False

    def __init__(
        self, code: Code, arch: str | Sequence[str] | None, progress: support.Progress | None = None
    ) -> None:
        self._code, self._architectures = code, nvrtc.architectures(arch)
        for architecture in self._architectures:
            nvrtc.require_known(architecture)
        self._kernels = dict(_build_support(self._architectures, progress)) if code.kernels else {}
        if own := tuple(kernel for kernel in code.kernels if kernel.name not in self._kernels):
            build = nvrtc.build_device(
                replace(code, kernels=own), self._architectures, [support.KERNELS_LINKED]
            )
            self._kernels |= support.sources(build.image or b"", own)
        build_host(code)

    @cached_property
    def build(self) -> nvrtc.DeviceBuild:
        """The device code as it builds alone, with the copy kernels that it wants."""
        return nvrtc.build_device(self._code, self._architectures)

    def load(self) -> Loaded:
        """Load the library, which is built again if the cache has lost it meanwhile."""
        require_gpu()
        load_library(support_library())
        return Loaded(load_library(build_host(self._code)), support.bundle(self._code.kernels, self._kernels))

    def prepare(self, call: Callable[[], int], arguments: Iterable[Argument]) -> Callable[[], int]:
        """Add nothing to a call."""
        return call

    def architecture_help(self) -> str:
        """What to do when the device cannot run the image."""
        built, needed = ", ".join(self._architectures), device_architecture()
        help = f"the code is for {built}; compile with arch={needed!r} for this GPU"
        driver = import_cupy().cuda.runtime.driverGetVersion()
        has_ptx = len(self._architectures) > 1 or built.startswith("compute_")
        if has_ptx and (driver // 1000, driver % 1000 // 10) < nvrtc.version():
            help += f" (the driver is too old for the PTX of NVRTC {nvrtc.version_text()})"
        return help
