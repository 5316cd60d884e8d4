"""The kernels of a program, as host and device code both know them."""

from __future__ import annotations

from typing import NamedTuple

from copyplan.analysis.site import End
from copyplan.codegen import cpp, names
from copyplan.codegen.index_arrays import alarm_parameters
from copyplan.ir.copy_kernels import TILED_FAMILIES, CopyKernel
from copyplan.ir.module import Module
from copyplan.ir.steps import Launch, RunCopy, RunTable

_OF_ANY_RANK = {
    "wide": ("WideWalk", 32 + 40 * 64),
    "elements": ("ElementBatch", 4096),
    "planes": ("Planes", 48 + 20 * 32),
    "batch": ("Batch", 72),
    "inline_batch": ("InlineBatch", 4096),
}


class Parameter(NamedTuple):
    """A kernel parameter, with its size and alignment in bytes."""

    name: str
    size: int
    alignment: int


class KernelSignature(NamedTuple):
    """What the host code passes to a kernel. `symbol` is its name in the compiled code."""

    name: str
    symbol: str
    parameters: tuple[Parameter, ...]


def copy_kernel_name(kernel: CopyKernel) -> str:
    """The name of a kernel of the support code."""
    return f"{kernel.family}{kernel.word or ''}" + (f"_rank{kernel.rank}" if kernel.rank else "")


def launch_name(launch: Launch) -> str:
    """The name of a kernel of the program's own."""
    return f"{launch.name.kind}_{names.stem(launch.name.label)}"


def walk_type(kernel: CopyKernel) -> tuple[str, int]:
    """The argument of a copy kernel and its size, as support/common/ declares it."""
    if kernel.family in _OF_ANY_RANK:
        return _OF_ANY_RANK[kernel.family]
    name, fixed, each = ("Tiles", 412, 72) if kernel.family in TILED_FAMILIES else ("Walk", 28, 20)
    return f"{name}<{kernel.rank}>", -(-(fixed + each * kernel.rank) // 8) * 8


def value_type(end: End) -> tuple[str, int, int]:
    """The type of a host element that is passed by value, its size and its alignment."""
    dtype = end.array.dtype
    return f"Bytes<{dtype.itemsize}, {dtype.alignment}>", dtype.itemsize, dtype.alignment


class KernelTable:
    """Every kernel that the host code may launch: the support code's, then its own."""

    def __init__(self, module: Module, prefix: str, more: frozenset[CopyKernel] = frozenset()) -> None:
        steps = list(module.steps())
        self.prefix = prefix
        self.copy_kernels = sorted(
            more | {k for step in steps if isinstance(step, RunCopy | RunTable) for k in step.kernels}
        )
        self.launches = list({step.name: step for step in steps if isinstance(step, Launch)}.values())
        parameters: dict[str, tuple[Parameter, ...]] = {
            copy_kernel_name(k): (Parameter("walk", walk_type(k)[1], 8),) for k in self.copy_kernels
        }
        parameters |= {launch_name(launch): _parameters(launch) for launch in self.launches}
        self.signatures = tuple(
            KernelSignature(name, self.symbol(name), own) for name, own in parameters.items()
        )

    def symbol(self, name: str) -> str:
        """A kernel's name in the compiled code."""
        return f"{self.prefix}_kernel_{name}"


def _parameters(launch: Launch) -> tuple[Parameter, ...]:
    return (
        *(Parameter(cpp.variable(array.pointer), 8, 8) for array in launch.arrays),
        *(Parameter(cpp.variable(value.pointer), *value_type(value.end)[1:]) for value in launch.values),
        *(Parameter(name, 8, 8) for name in (*launch.symbols, *alarm_parameters(launch))),
    )
