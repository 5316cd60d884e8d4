"""Runs DaCe's code for an SDFG in the simulator, whose held-back streams show a missing wait."""

import ctypes
import re

import dace
import numpy as np

from copyplan.analysis.placement import Memory
from copyplan.runtime.sim import control
from copyplan.runtime.sim.build import build_program
from tests.helpers.paths import DATA

_RUNTIME = DATA / "dace" / "runtime.h"
_MEMORY = {dace.StorageType.GPU_Global: Memory.GLOBAL, dace.StorageType.CPU_Pinned: Memory.PINNED}


def _one_unit(sdfg):
    units = {code.language: code.clean_code for code in sdfg.generate_code() if code.linkable}
    frame = units["cpp"]
    if "cu" in units:
        frame = re.sub(rf"struct {sdfg.name}_state_t {{.*?}};", "", frame, count=1, flags=re.DOTALL)
    text = _RUNTIME.read_text() + units.get("cu", "") + frame
    text = re.sub(r'#include (<dace/dace.h>|<cuda_runtime.h>|".*")', "", text)
    return re.sub(r"cudaLaunchKernel\(\(void\*\)(\w+)", r"cudaLaunchKernel(CP_KERNEL_ADDRESS(\1)", text)


class Simulated:
    """An SDFG, built once. Its symbols are `int`, and its other arguments NumPy arrays."""

    def __init__(self, sdfg):
        control.library()
        self.sdfg, self.library = sdfg, ctypes.CDLL(str(build_program(_one_unit(sdfg))))

    def __call__(self, *, runs_init_code=True, **arguments):
        """Returns the CUDA error that DaCe recorded. Arrays that share memory are views of one."""
        sdfg, library = self.sdfg, self.library
        arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
        buffers = {}
        for name, array in arrays.items():
            shares = any(other is not array and np.shares_memory(array, other) for other in arrays.values())
            lent = array.base if shares and array.base is not None else array
            span = sum((extent - 1) * stride for extent, stride in zip(lent.shape, lent.strides, strict=True))
            memory = _MEMORY.get(sdfg.arrays[name].storage, Memory.PAGEABLE)
            buffers[id(lent)] = control.Buffer(lent.ctypes.data, span + lent.itemsize, memory, name, lent)
        values = arguments | {name: ctypes.c_void_p(array.ctypes.data) for name, array in arrays.items()}
        start = library[f"__dace_init_{sdfg.name}"]
        start.restype = ctypes.c_void_p
        with control.lent(list(buffers.values())):
            state = ctypes.create_string_buffer(1024)
            if runs_init_code:
                symbols = [values[name] for name in sdfg.arglist() if name not in sdfg.arrays]
                state = ctypes.c_void_p(start(*symbols))
            library[f"__program_{sdfg.name}"](state, *(values[name] for name in sdfg.arglist()))
            error = library[f"__dace_exit_{sdfg.name}"](state) if runs_init_code else 0
        control.check()
        return error


def simulate(sdfg, **arguments):
    """Build a program and call it once."""
    return Simulated(sdfg)(**arguments)
