"""NVRTC, and the kernel signatures that are read from its output."""

import ctypes
import dataclasses
import struct

import pytest

import copyplan
from copyplan.runtime.build import nvrtc
from copyplan.runtime.build.kernels import read_kernels
from tests.helpers.runtime import LEGAL_EXAMPLES, SMOOTH, array, graph, needs_cuda_packages

pytestmark = needs_cuda_packages


def mixed_graph(code="y = a + b + c + z.im;"):
    """A kernel that takes host elements of 1, 2, 8 and 16 bytes by value."""
    dtypes = {"a": "int8", "b": "int16", "c": "float64", "z": "complex128"}
    arrays = {name: array([1], dtype=dtype) for name, dtype in dtypes.items()}
    inputs = {name: f"{name}[0]" for name in dtypes}
    tasklet = {"tasklet": "sum", "inputs": inputs, "outputs": {"y": "out[i]"}, "code": code}
    body = [{"map": "each", "schedule": "GPU_Device", "range": {"i": "0:N"}, "body": [tasklet]}]
    return graph({**arrays, "out": array(["N"], "GPU_Global", "float64")}, body, ["N"])


def emitted(example):
    return copyplan.emit(copyplan.SelectCopies().apply(example))


def test_arguments_are_laid_out_as_in_a_c_struct():
    program = copyplan.compile(mixed_graph(), arch="sm_90")
    (kernel,), (passed,) = program.kernels.values(), program.code.kernels
    words = {
        1: ctypes.c_int8,
        2: ctypes.c_int16,
        4: ctypes.c_int32,
        8: ctypes.c_int64,
        16: ctypes.c_longdouble,
    }
    fields = [(name, words[align] * (size // align)) for name, size, align in passed.parameters]
    record = type("Arguments", (ctypes.Structure,), {"_fields_": fields})
    expected = [(getattr(record, name).offset, getattr(record, name).size) for name, _ in fields]
    assert kernel.arguments_info == expected
    assert kernel.num_arguments == len(fields)
    assert {argument.size for argument in kernel.arguments_info} >= {1, 2, 8, 16}


def test_a_kernel_that_differs_from_the_host_code_fails_the_build():
    code = emitted(mixed_graph())
    code = dataclasses.replace(code, device=f'extern "C" __global__ void {code.kernels[0].symbol}(char) {{}}')
    with pytest.raises(copyplan.ToolchainError, match="host code passes"):
        nvrtc.build_device(code)


def test_missing_information_is_an_error_and_not_zero_arguments():
    kernels = emitted(mixed_graph()).kernels
    with pytest.raises(copyplan.ToolchainError, match="no kernel"):
        read_kernels("", kernels)
    with pytest.raises(copyplan.ToolchainError, match="cannot read"):
        read_kernels(f".visible .entry {kernels[0].symbol}(.param .texref t)", kernels)


def test_a_compile_error_carries_the_log():
    with pytest.raises(copyplan.ToolchainError, match='identifier "misspelled" is undefined'):
        copyplan.compile(mixed_graph("y = misspelled;"))


@pytest.mark.parametrize(
    ("arch", "words"), [("90", "write sm_90"), ("sm_11", "choose from"), ("sm_90,", "''")]
)
def test_an_unknown_architecture(arch, words):
    with pytest.raises(copyplan.ToolchainError, match=words):
        copyplan.compile(copyplan.load(SMOOTH), arch=arch)


def test_the_cubin_has_its_last_byte():
    cubin = nvrtc.build_device(emitted(copyplan.load(SMOOTH)), "sm_90").cubin
    (table,), (size, count) = struct.unpack_from("<Q", cubin, 32), struct.unpack_from("<2H", cubin, 54)
    assert len(cubin) >= table + size * count


def test_several_architectures_give_one_image_with_ptx_for_the_oldest():
    code = emitted(copyplan.load(SMOOTH))
    build = nvrtc.build_device(code, ["sm_90", "sm_80"])
    assert build.cubin == nvrtc.build_device(code, "sm_90").image
    for part in (build.cubin, nvrtc.build_device(code, "sm_80").image, b".target sm_80"):
        assert part in build.image


def driver_arguments_info(image, symbol):
    driver = ctypes.CDLL("libcuda.so.1")
    library, kernel, found = ctypes.c_void_p(), ctypes.c_void_p(), []
    assert driver.cuLibraryLoadData(ctypes.byref(library), image, None, None, 0, None, None, 0) == 0
    assert driver.cuLibraryGetKernel(ctypes.byref(kernel), library, symbol.encode()) == 0
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    results = ctypes.byref(offset), ctypes.byref(size)
    while driver.cuKernelGetParamInfo(kernel, ctypes.c_size_t(len(found)), *results) == 0:
        found.append((offset.value, size.value))
    assert driver.cuLibraryUnload(library) == 0
    return found


@pytest.mark.gpu
@pytest.mark.parametrize("path", [*LEGAL_EXAMPLES, None], ids=lambda path: path.stem if path else "mixed")
def test_arguments_info_equals_the_drivers(path, policy):
    pytest.importorskip("cupy").cuda.runtime.free(0)  # Makes a context.
    program = copyplan.compile(copyplan.load(path) if path else mixed_graph(), policy)
    assert len(program.kernels) == program.code.device.count('extern "C" __global__')
    for kernel in program.kernels.values():
        assert kernel.arguments_info == driver_arguments_info(program.backend.build.image, kernel.symbol)
