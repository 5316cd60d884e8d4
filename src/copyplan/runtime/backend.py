"""What a `Program` needs from a target."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from copyplan.ir.signature import ArrayParameter
    from copyplan.runtime.arrays import ArrayView


class Argument(NamedTuple):
    """An array of one call, already checked against its parameter."""

    parameter: ArrayParameter
    view: ArrayView


@dataclass(frozen=True)
class Loaded:
    """Host code in this process, and the image that its `create` takes (None: linked kernels)."""

    library: ctypes.CDLL
    image: bytes | None


class Backend(Protocol):
    """A target's build of one program. Its constructor compiles, and loads nothing."""

    @property
    def host_stands_in(self) -> bool:
        """Whether host arrays are passed for device ones."""

    def load(self) -> Loaded:
        """Load the host code. Called once, before the program's first call."""

    def prepare(self, call: Callable[[], int], arguments: Iterable[Argument]) -> Callable[[], int]:
        """Return what runs in the place of `call`, once for each execution.

        `call` runs the entry point and returns its status. Unless the caller gave a stream, the
        library's `wait` follows. The result, and the arrays, live as long as the bound call.
        """
