"""The `sim` target."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from copyplan.analysis.placement import Memory
from copyplan.diagnostics import quoted
from copyplan.runtime.backend import Argument, Loaded
from copyplan.runtime.build.cxx import load_library
from copyplan.runtime.build.tasklet_errors import placed_at_tasklets
from copyplan.runtime.sim import control
from copyplan.runtime.sim.build import build_program

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code

_LAUNCH_BOUND = re.compile(r"__launch_bounds__\((\d+)\)\s+(\w+)")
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


class SimBackend:
    """The generated source, unchanged, built against the simulator.

    Attributes:
        unpinned: Names of `CPU_Pinned` arguments to take for pageable memory in later calls.
        devices: The device on which an argument lies in later calls, by name; 0 for the others.
    """

    host_stands_in = True

    def __init__(self, code: Code) -> None:
        self._device = code.device
        self._source = f'#line 1 "{code.name}.cu"\n{code.device}\n#line 1 "{code.name}.cpp"\n{code.host}'
        with placed_at_tasklets(code.tasklets):
            build_program(self._source)
        self.unpinned: set[str] = set()
        self.devices: dict[str, int] = {}

    def load(self) -> Loaded:
        """Load the code, built again if the cache has lost it. Its kernels come through an image."""
        control.library()
        library = load_library(build_program(self._source), _CheckedLibrary)
        table = _KERNEL_TABLE.search(self._device)
        if table is None:
            return Loaded(library, None)
        address = ctypes.cast(library[table[1]], ctypes.c_void_p).value
        bounds = "".join(f" {name}={threads}" for threads, name in _LAUNCH_BOUND.findall(self._device))
        return Loaded(library, struct.pack("16sP", b"copyplan-sim", address) + bounds.encode())

    def prepare(self, call: Callable[[], int], arguments: Sequence[Argument]) -> Callable[[], int]:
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
