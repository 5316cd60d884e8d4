"""The GPU architectures that code is planned for, and what they offer kernels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

STATIC_SHARED_BYTES = 48 * 1024
"""What a kernel may declare on every architecture. More has to be asked for at launch."""

_NAME = re.compile(r"(?:sm|compute)_([0-9]{2,3})[af]?")
_FIRST_WITH_ASYNCHRONOUS_LOADS = 80
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227}
_LEAST_SHARED_KIB_SINCE_80 = 99


class Target(NamedTuple):
    """Architectures such as `sm_90`. With none, the code is for any."""

    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, arch: str | Sequence[str] | None) -> Target:
        """The distinct names in `arch`, which may hold commas. Raises `ValueError` for a malformed one."""
        items = () if not arch else arch if isinstance(arch, list | tuple) else [arch]
        names = [name.strip() for item in items for name in str(item).split(",")]
        for name in names:
            if not _NAME.fullmatch(name):
                raise ValueError(f"{name!r} is no architecture: write sm_90, or compute_90 for PTX alone")
        return cls(tuple(dict.fromkeys(names)))

    @property
    def shared_bytes(self) -> int:
        """The shared memory that a block can have on all of them."""
        return min(map(_shared_bytes, self.names), default=STATIC_SHARED_BYTES)

    @property
    def shared_bytes_to_spend(self) -> int:
        """Up to how much padding and second buffers may grow it: PTX also runs on later architectures."""
        return min(self.shared_bytes, _LEAST_SHARED_KIB_SINCE_80 * 1024)

    @property
    def may_load_asynchronously(self) -> bool:
        """Whether one of them may have `cp.async`. On the others, the same code loads through registers."""
        return not self.names or max(map(capability, self.names)) >= _FIRST_WITH_ASYNCHRONOUS_LOADS


def capability(name: str) -> int:
    """The number in an architecture's name."""
    return int(name.partition("_")[2].rstrip("af"))


def _shared_bytes(name: str) -> int:
    number = capability(name)
    unlisted = _LEAST_SHARED_KIB_SINCE_80 if number >= 80 else STATIC_SHARED_BYTES // 1024
    return _SHARED_KIB.get(number, unlisted) * 1024
