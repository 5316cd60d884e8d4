"""The targets by name."""

from __future__ import annotations

from collections.abc import Sequence

from copyplan.codegen.emit import Code
from copyplan.codegen.support_units import bare_program
from copyplan.runtime.backend import Backend
from copyplan.runtime.build.support import Progress
from copyplan.runtime.cuda import CudaBackend


def backend_for(
    code: Code, target: str, arch: str | Sequence[str] | None = None, progress: Progress | None = None
) -> Backend:
    """Build `code`, after the support code unless the cache has that."""
    if target == "cuda":
        return CudaBackend(code, arch, progress)
    if target == "sim":
        from copyplan.runtime.sim import SimBackend

        return SimBackend(code, progress)
    raise ValueError(f"the target is {target!r}, and must be 'cuda' or 'sim'")


def support_backend(target: str, arch: str | None = None, progress: Progress | None = None) -> Backend:
    """The support code by itself, as `bare_program`. Its library also has the support's C functions."""
    return backend_for(bare_program(), target, arch, progress)
