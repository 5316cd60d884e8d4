"""Kernel signatures, read from compiled code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from copyplan.runtime.build.toolchain import ToolchainError

if TYPE_CHECKING:
    from copyplan.codegen.emit import KernelSignature

_ENTRY = re.compile(r"^\s*(?:\.\w+\s+)*\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?", re.MULTILINE)
# An `.align` after `.ptr` is that of the memory pointed to, and has no bearing on the layout.
_PARAMETER = re.compile(
    r"\.param\s+(?:\.align\s+(?P<align>\d+)\s+)?\.[bsuf](?P<bits>8|16|32|64|128)\s+"
    r"(?:\.ptr\s*(?:\.(?:global|const|shared|local)\s*)?(?:\.align\s+\d+\s+)?)?[\w$]+(?:\[(?P<count>\d+)\])?"
)


class ArgumentInfo(NamedTuple):
    """Where a kernel's argument lies in its parameter buffer, in bytes."""

    offset: int
    size: int


@dataclass(frozen=True)
class Kernel:
    """A compiled kernel.

    Attributes:
        symbol: Its name in the cubin.
        arguments_info: The `(offset, size)` of each argument, as `cuKernelGetParamInfo` gives them.
    """

    symbol: str
    arguments_info: list[ArgumentInfo]

    @property
    def num_arguments(self) -> int:
        """The number of arguments."""
        return len(self.arguments_info)


def read_kernels(ptx: str, expected: Sequence[KernelSignature]) -> dict[str, Kernel]:
    """The kernels of `ptx`. Raises `ToolchainError` unless each takes what the host code passes."""
    declared = dict(_ENTRY.findall(ptx))
    kernels = {}
    for signature in expected:
        if signature.symbol not in declared:
            raise ToolchainError(f"the compiled code has no kernel {signature.symbol}")
        parameters = filter(None, map(str.strip, declared[signature.symbol].split(",")))
        compiled = _laid_out(map(_size_and_alignment, parameters))
        passed = _laid_out((size, alignment) for _, size, alignment in signature.parameters)
        if compiled != passed:
            raise ToolchainError(
                f"the kernel {signature.symbol} takes (offset, size) {list(map(tuple, compiled))}, "
                f"but the host code passes {list(map(tuple, passed))}; this is a fault in copyplan"
            )
        kernels[signature.name] = Kernel(signature.symbol, compiled)
    return kernels


def _size_and_alignment(declaration: str) -> tuple[int, int]:
    parts = _PARAMETER.fullmatch(declaration)
    if parts is None:
        raise ToolchainError(f"cannot read the PTX parameter `{declaration}`")
    size = int(parts["bits"]) // 8
    return size * int(parts["count"] or 1), int(parts["align"] or size)


def _laid_out(parameters: Iterable[tuple[int, int]]) -> list[ArgumentInfo]:
    layout, end = [], 0
    for size, alignment in parameters:
        offset = end + -end % alignment
        layout.append(ArgumentInfo(offset, size))
        end = offset + size
    return layout
