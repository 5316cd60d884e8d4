"""What both targets need to build the support code once, and to give its kernels to a handle."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from copyplan.codegen.support_files import digest

if TYPE_CHECKING:
    from copyplan.codegen.emit import KernelSignature

Progress: TypeAlias = Callable[[int, int], None]
"""Told how many parts are done, and how many there are. A build that is over at once tells nothing."""

KERNELS_LINKED = "-DCP_KERNELS_LINKED"
"""What leaves the copy kernels out of a device unit."""
_QUIET_SECONDS = 0.5
_BUNDLE = b"copyplan-bundle\0"
_ALIGNMENT = 16


class KernelSource(NamedTuple):
    """The image that holds a kernel, and its name there."""

    image: bytes
    symbol: str


def library_flags(target: str) -> list[str]:
    """What builds the library that programs are linked against."""
    return ["-fno-semantic-interposition", f"-Wl,-Bsymbolic,-soname,libcopyplan_{target}_{digest()}.so"]


def build_together(parts: Sequence[Callable[[], object]], progress: Progress | None) -> None:
    """Run the builds side by side, and raise the failure of the first that has one."""
    with futures.ThreadPoolExecutor(len(parts)) as pool:
        try:
            running = [pool.submit(part) for part in parts]
        except RuntimeError:  # No pool takes work once the main thread has ended.
            for part in parts:
                part()
            return
        if progress and (slow := futures.wait(running, _QUIET_SECONDS).not_done):
            progress(done := len(parts) - len(slow), len(parts))
            for more, _ in enumerate(futures.as_completed(slow), 1):
                progress(done + more, len(parts))
    for build in running:
        build.result()


def sources(image: bytes, kernels: Iterable[KernelSignature]) -> dict[str, KernelSource]:
    """Where the kernels of one image are, by name."""
    return {kernel.name: KernelSource(image, kernel.symbol) for kernel in kernels}


def bundle(kernels: Sequence[KernelSignature], found: Mapping[str, KernelSource]) -> bytes:
    """Several images as one, which `create` takes: a `Bundle` of support/handle/kernels.h."""
    parts = [
        part for kernel in kernels for part in (found[kernel.name].image, found[kernel.name].symbol.encode())
    ]
    start = len(_BUNDLE) + 8 * len(parts)
    body, offsets = bytearray(), {}
    for part in dict.fromkeys(parts):
        offsets[part] = start + len(body)
        body += part + bytes(_ALIGNMENT - len(part) % _ALIGNMENT)
    return _BUNDLE + struct.pack(f"{len(parts)}q", *(offsets[part] for part in parts)) + body
