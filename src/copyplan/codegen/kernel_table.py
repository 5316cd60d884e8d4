"""The kernels of a program, as host and device code both know them."""

from __future__ import annotations

from typing import NamedTuple

from copyplan.analysis.site import End
from copyplan.codegen import cpp, names
from copyplan.ir.module import CopyFunction, MapKernel, Module
from copyplan.ir.steps import Launch, LaunchOwn, MoveKernel, flattened

BLOCK_THREADS = 256
"""`kBlockThreads` of support/common/walk.h."""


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


def move_name(kernel: MoveKernel) -> str:
    """The name of a copy kernel."""
    return f"{kernel.family}{kernel.word or ''}_rank{kernel.rank}"


def own_name(function: CopyFunction) -> str:
    """The name of the kernel made for one copy."""
    return f"reshape_{names.stem(function.label)}"


def map_name(kernel: MapKernel) -> str:
    """The name of a map's kernel."""
    return f"map_{names.stem(kernel.label)}"


def template_arguments(kernel: MoveKernel) -> str:
    """What instantiates a copy kernel's templates."""
    return f"<{kernel.word}, {kernel.rank}>" if kernel.word else f"<{kernel.rank}>"


def walk_type(kernel: MoveKernel) -> tuple[str, int]:
    """The argument of a copy kernel and its size, as support/common/walk.h declares it."""
    if kernel.family == "wide":
        return f"WideWalk<{kernel.rank}>", 32 + 40 * kernel.rank
    size = _padded(24 + 20 * kernel.rank)
    if kernel.family != "tiles":
        return f"Walk<{kernel.rank}>", size
    each_pass = 24 * kernel.rank + 12 * min(16, 64 // kernel.word)
    return f"Tiles{template_arguments(kernel)}", _padded(size + 2 * each_pass + 8 + 4 * kernel.rank)


def _padded(size: int) -> int:
    return -(-size // 8) * 8


def value_type(end: End) -> tuple[str, int, int]:
    """The type of a host element that is passed by value, its size and its alignment."""
    dtype = end.array.dtype
    return f"Bytes<{dtype.itemsize}, {dtype.alignment}>", dtype.itemsize, dtype.alignment


class KernelTable:
    """Every kernel that the host code launches, in the order of the context's table."""

    def __init__(self, program: Module, prefix: str) -> None:
        steps = [(function, step) for function in program.copies for step in flattened(function.steps)]
        self.moves = sorted({step.kernel for _, step in steps if isinstance(step, Launch)})
        self.own = [(function, step) for function, step in steps if isinstance(step, LaunchOwn)]
        self.maps = program.kernels

        def words(*variables: str) -> list[Parameter]:
            return [Parameter(name, 8, 8) for name in variables]

        parameters = {
            move_name(kernel): [Parameter("walk", walk_type(kernel)[1], 8)] for kernel in self.moves
        }
        for function, _ in self.own:
            parameters[own_name(function)] = words("src", "dst", *function.symbols)
        for kernel in self.maps:
            values = [Parameter(cpp.variable(name), *value_type(end)[1:]) for name, end in kernel.values]
            arrays = words(*(used.array.name for used in kernel.arrays))
            parameters[map_name(kernel)] = [*arrays, *values, *words(*kernel.symbols)]
        self.signatures = tuple(
            KernelSignature(name, f"{prefix}_kernel_{name}", tuple(found))
            for name, found in parameters.items()
        )
