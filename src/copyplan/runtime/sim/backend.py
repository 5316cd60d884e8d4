"""The `sim` target."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from copyplan.analysis.placement import Memory
from copyplan.codegen.support_units import kernel_units
from copyplan.diagnostics import quoted
from copyplan.runtime.backend import Argument, Loaded
from copyplan.runtime.build import support
from copyplan.runtime.build.cxx import load_library
from copyplan.runtime.build.tasklet_errors import placed_at_tasklets
from copyplan.runtime.sim import control
from copyplan.runtime.sim.build import build_linked, build_program, simulator_library, support_library

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code

_LAUNCH_BOUND = re.compile(r"__launch_bounds__\((\d+)(?:, \d+)?\)\s+(\w+)")
_KERNEL_TABLE = re.compile(r'extern "C" const void\* (\w+_linked_kernel)\(')


class _CheckedLibrary(ctypes.CDLL):
    """Host code whose functions raise `SimulatorError` in place of returning a status after a violation."""

    def __getitem__(self, name: str) -> Any:
        function: Any = super().__getitem__(name)
        function.errcheck = _checked
        return function


def _checked(result: Any, function: Any, arguments: Any) -> Any:
    if isinstance(result, int):
        control.check()
    return result


def _image(library: ctypes.CDLL, device_code: str) -> bytes | None:
    """What stands for a cubin of the library's kernels."""
    table = _KERNEL_TABLE.search(device_code)
    if table is None:
        return None
    address = ctypes.cast(library[table[1]], ctypes.c_void_p).value
    bounds = "".join(f" {name}={threads}" for threads, name in _LAUNCH_BOUND.findall(device_code))
    return struct.pack("16sP", b"copyplan-sim", address) + bounds.encode()


@cache
def _copy_kernels() -> dict[str, support.KernelSource]:
    found: dict[str, support.KernelSource] = {}
    for unit in kernel_units():
        image = _image(load_library(build_program(unit.device)), unit.device)
        found |= support.sources(image or b"", unit.kernels)
    return found


class SimBackend:
    """The generated source, unchanged, built against the simulator.

    Attributes:
        unpinned: Names of `CPU_Pinned` arguments to take for pageable memory in later calls.
        devices: The device on which an argument lies in later calls, by name; 0 for the others.
    """

    host_stands_in = True

    def __init__(self, code: Code, progress: support.Progress | None = None) -> None:
        self._code = code
        if not _copy_kernels.cache_info().currsize:
            support.build_together([simulator_library], progress)
            kernels = (partial(build_program, unit.device) for unit in kernel_units())
            support.build_together([support_library, *kernels], progress)
        with placed_at_tasklets(code.tasklets):
            build_linked(self._code)
        self.unpinned: set[str] = set()
        self.devices: dict[str, int] = {}

    def load(self) -> Loaded:
        """Load the code, built again if the cache has lost it. Its kernels come through an image."""
        control.library()
        load_library(support_library())
        library, kernels = load_library(build_linked(self._code), _CheckedLibrary), self._code.kernels
        image = _image(library, self._code.device)
        if not kernels:
            return Loaded(library, image)
        return Loaded(
            library, support.bundle(kernels, support.sources(image or b"", kernels) | _copy_kernels())
        )

    def prepare(self, call: Callable[[], int], arguments: Iterable[Argument]) -> Callable[[], int]:
        """Tell the simulator each argument's side and bounds around the call, and require its joins."""

        def run() -> int:
            with control.lent(map(self._buffer, arguments)), control.joined():
                return call()

        return run

    def _buffer(self, argument: Argument) -> control.Buffer:
        name = argument.parameter.array.name
        memory = Memory.PAGEABLE if name in self.unpinned else argument.parameter.memory
        return control.Buffer(
            *argument.view.span, memory, f"argument {quoted(name)}", argument.view, self.devices.get(name, 0)
        )
