"""Runs DaCe's code for an SDFG in the simulator, whose held-back streams show a missing wait."""

import ctypes
import re

import dace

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


def simulate(sdfg, *, runs_init_code=True, **arguments):
    """Call the program once on NumPy arrays. Returns the CUDA error that DaCe recorded."""
    control.library()
    library = ctypes.CDLL(str(build_program(_one_unit(sdfg))))
    arrays = {name: value for name, value in arguments.items() if not isinstance(value, int)}
    buffers = []
    for name, array in arrays.items():
        span = sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True))
        memory = _MEMORY.get(sdfg.arrays[name].storage, Memory.PAGEABLE)
        buffers.append(control.Buffer(array.ctypes.data, span + array.itemsize, memory, name, array))
    values = arguments | {name: ctypes.c_void_p(array.ctypes.data) for name, array in arrays.items()}
    start = library[f"__dace_init_{sdfg.name}"]
    start.restype = ctypes.c_void_p
    with control.lent(buffers):
        state = ctypes.create_string_buffer(1024)
        if runs_init_code:
            state = ctypes.c_void_p(start(*(values[name] for name in sdfg.arglist() if name not in arrays)))
        library[f"__program_{sdfg.name}"](state, *(values[name] for name in sdfg.arglist()))
        error = library[f"__dace_exit_{sdfg.name}"](state) if runs_init_code else 0
    control.check()
    return error
