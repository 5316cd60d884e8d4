"""Compiling device code with NVRTC, which needs no GPU."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

from copyplan.model.targets import Target, capability
from copyplan.runtime.build import fatbin
from copyplan.runtime.build.cache import cached
from copyplan.runtime.build.kernels import Kernel, read_kernels
from copyplan.runtime.build.tasklet_errors import placed_at_tasklets
from copyplan.runtime.build.toolchain import (
    INSTALL_EXTRA,
    ToolchainError,
    device_architecture,
    gpu_available,
    import_cupy,
)

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code

DEFAULT_ARCHITECTURE = "sm_90"
_OPTIONS = ("--std=c++17", "--fmad=false")


class Compiled(NamedTuple):
    """NVRTC's output for one architecture. `cubin` is empty for a virtual one."""

    ptx: bytes
    cubin: bytes


@dataclass(frozen=True)
class DeviceBuild:
    """Compiled device code.

    `cubin` is for the first real architecture. `fatbin` holds every cubin and the PTX, and is None
    where one cubin is all that was asked for.
    """

    architectures: tuple[str, ...]
    cubin: bytes | None
    fatbin: bytes | None
    kernels: dict[str, Kernel]

    @property
    def image(self) -> bytes | None:
        """What to load."""
        return self.fatbin or self.cubin


def architectures(arch: str | Sequence[str] | None) -> tuple[str, ...]:
    """The distinct names in `arch`, which may hold commas; for None, the present device's or the default."""
    if not arch:
        return (device_architecture() if gpu_available() else DEFAULT_ARCHITECTURE,)
    try:
        return Target.of(arch).names
    except ValueError as error:
        raise ToolchainError(str(error)) from None


def planned_for(target: str, arch: str | Sequence[str] | None) -> tuple[str, ...]:
    """The architectures of a program for `cuda` or `sim`. The simulator is the default one by default."""
    return architectures(arch or (DEFAULT_ARCHITECTURE if target == "sim" else None))


def build_device(
    code: Code, arch: str | Sequence[str] | None = None, flags: Sequence[str] = ()
) -> DeviceBuild:
    """Compile `code.device`, and check its kernels against what the host code passes."""
    compiled = partial(compile_source, code.device, f"{code.name}.cu", flags=flags)
    with placed_at_tasklets(code.tasklets):
        builds = {name: compiled(name) for name in architectures(arch)}
    kernels = [read_kernels(build.ptx.decode(errors="replace"), code.kernels) for build in builds.values()]
    cubins = {name: build.cubin for name, build in builds.items() if build.cubin}
    ptx = {name: build.ptx for name, build in builds.items() if not build.cubin}
    if not ptx and len(cubins) > 1:
        # PTX runs on its own architecture and every later one, unless it has a suffix such as `a`.
        oldest = min(map(capability, cubins))
        ptx = {f"compute_{oldest}": compiled(f"sm_{oldest}").ptx}
    image = fatbin.pack(cubins, ptx, version()[0]) if ptx else None
    return DeviceBuild(tuple(builds), next(iter(cubins.values()), None), image, kernels[0])


def compile_source(source: str, file_name: str, architecture: str, flags: Sequence[str] = ()) -> Compiled:
    """Compile for one architecture, or find the result in the cache."""
    options = [*_OPTIONS, *flags, f"--gpu-architecture={architecture}"]

    def build() -> bytes:
        nvrtc = _nvrtc()
        require_known(architecture)
        program = nvrtc.createProgram(source.encode(errors="replace").decode(), file_name, [], [])
        try:
            nvrtc.compileProgram(program, options)
            cubin = _whole(nvrtc.getCUBIN(program)) if architecture.startswith("sm_") else b""
            return bytes(nvrtc.getPTX(program).rstrip(b"\0") + b"\0" + cubin)
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program).rstrip("\0\n")
            raise ToolchainError(f"NVRTC failed on {file_name} ({error}):\n{log}") from None
        finally:
            nvrtc.destroyProgram(program)

    ptx, _, cubin = cached([_identity(), *options, file_name, source], ".nvrtc", build).data.partition(b"\0")
    return Compiled(ptx, cubin)


def require_known(architecture: str) -> None:
    """Raise `ToolchainError` unless NVRTC compiles for it."""
    release, known = version_text(), _nvrtc().getSupportedArchs()
    if capability(architecture) not in known:
        choices = ", ".join(f"sm_{number}" for number in known)
        raise ToolchainError(f"NVRTC {release} does not know {architecture}: choose from {choices}")


def _whole(cubin: bytes) -> bytes:
    """Restore the last byte, a zero, which CuPy takes for a string's terminator. ELF's tables tell."""
    segments, sections, *sizes = struct.unpack_from("<32xQQ6x4H", cubin)
    return cubin.ljust(max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]), b"\0")


@cache
def version() -> tuple[int, int]:
    """NVRTC's major and minor version."""
    nvrtc = _nvrtc()
    try:
        major, minor = nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ToolchainError(f"CuPy cannot load NVRTC ({reason}): {INSTALL_EXTRA}") from None
    return major, minor


def version_text() -> str:
    """NVRTC's version, such as `13.0`."""
    return ".".join(map(str, version()))


def _nvrtc() -> Any:
    return import_cupy().cuda.nvrtc


@cache
def _identity() -> str:
    """NVRTC does not tell its patch level; its package does."""
    package = "nvidia-cuda-nvrtc-cu12" if version()[0] == 12 else "nvidia-cuda-nvrtc"
    return " ".join([version_text(), *(found.version for found in metadata.distributions(name=package))])
