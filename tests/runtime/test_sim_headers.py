"""Everything that the simulator's header declares equals CUDA's own declaration."""

import ctypes
import re

import pytest

from copyplan.runtime.build.cxx import build_library
from copyplan.runtime.build.toolchain import ToolchainError, find_cuda_runtime
from copyplan.runtime.sim.build import INCLUDE

HEADER = (INCLUDE / "cuda_runtime_api.h").read_text()
CONSTANTS = re.findall(r"\b(cuda\w+)(?: = \d| 0x)", HEADER)
FUNCTIONS = re.findall(r"^[\w *]+ (cuda\w+)\(", HEADER, re.MULTILINE)
HANDLES = re.findall(r"\* (cuda\w+_t);", HEADER)
FIELDS = {
    name: re.findall(r"(\w+)[,;]", body.partition("#")[0])
    for name, body in re.findall(r"struct (\w+) \{(.*?)\n\}", HEADER, re.DOTALL)
}


def declarations(flags, key):
    """Each constant's value, each type's mangled name, and each struct's layout, as a compiler sees them."""
    numbers = [*CONSTANTS, *(f"{measure}({name})" for name in FIELDS for measure in ("sizeof", "alignof"))]
    numbers.remove("sizeof(cudaPointerAttributes)")  # It differs between CUDA 12 and 13.
    types = [*HANDLES, *(f"decltype(&{name})" for name in FUNCTIONS)]
    types.remove("decltype(&cudaStreamGetCaptureInfo)")  # So do its last parameters.
    for name, fields in FIELDS.items():
        numbers += [f"offsetof({name}, {field})" for field in fields]
        types += [f"decltype({name}::{field})" for field in fields]
    source = f"""
        #include <cuda_runtime_api.h>
        #include <typeinfo>
        extern "C" {{
        long numbers[] = {{{", ".join(numbers)}}};
        const char* types[] = {{{", ".join(f"typeid({each}).name()" for each in types)}}};
        }}
    """
    library = ctypes.CDLL(str(build_library({"declarations.cpp": source}, ["-O0", *flags], key=[key])))
    values = [*(ctypes.c_long * len(numbers)).in_dll(library, "numbers")]
    values += (ctypes.c_char_p * len(types)).in_dll(library, "types")
    return dict(zip(numbers + types, values, strict=True))


def test_the_whole_header_is_covered():
    found = {*CONSTANTS, *FUNCTIONS, *HANDLES, *FIELDS}
    enums = {"cudaError_t", *re.findall(r"enum (cuda\w+) \{", HEADER)}
    assert set(re.findall(r"\bcuda[A-Z]\w+", HEADER)) - found == enums | {"cudaArray"}
    assert FIELDS["dim3"] == ["x", "y", "z"]


@pytest.mark.parametrize("major", [12, 13])
def test_declarations_equal_the_real_ones(major):
    try:
        real = find_cuda_runtime(major)
    except ToolchainError:
        pytest.skip(f"the headers of CUDA {major} are not installed")
    assert declarations(["-I", str(INCLUDE)], HEADER) == declarations(real.compile_flags, str(real.version))
