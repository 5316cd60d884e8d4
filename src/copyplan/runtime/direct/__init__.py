"""Copies between arrays in hand, with nothing compiled for their shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from copyplan.runtime.direct.copier import Copier

_COPIER = Copier("cuda")


def copy(dst: Any, src: Any, *, convert: bool = False, stream: Any = None) -> None:
    """Copy `src` into `dst` as `numpy.copyto` does, between any two of host and device.

    The first copy that needs a GPU builds the support code, unless the cache has it.

    Args:
        dst: An array that a `Program` takes, with any strides.
        src: Likewise, of the same dtype unless it converts. It is broadcast to the shape of `dst`.
        convert: Allow different dtypes, and convert as a graph's copy does.
        stream: A stream to queue the work on, as for a `Program`. Without one, the copy follows the
            arrays' pending work and returns when it is done.

    Raises:
        CopyPlanError: The copy was refused, and has changed nothing; or CUDA failed.
        ToolchainError: A package or the compiler is missing.
    """
    _COPIER.copy((dst, src), stream, convert)


def copy_many(pairs: Iterable[tuple[Any, Any]], *, convert: bool = False, stream: Any = None) -> None:
    """Do `copy(dst, src)` for each pair, with the result of list order. Independent pairs go together.

    Every pair is checked before any byte moves.
    """
    _COPIER.copy_many(pairs, stream, convert)
