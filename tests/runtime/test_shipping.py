"""What `copyplan compile` writes, used without copyplan: from C, C++, Rust and plain ctypes."""

import contextlib
import ctypes
import itertools
import os
import runpy
import shutil

import numpy as np
import pytest

import copyplan
from copyplan.analysis.placement import Memory
from copyplan.codegen import abi, bindings
from copyplan.runtime.build import nvrtc, toolchain
from copyplan.runtime.sim import build as simulator
from copyplan.runtime.sim import control
from tests.helpers.cli import run
from tests.helpers.paths import EXAMPLES, SHARED, needs_shared
from tests.helpers.runtime import (
    SMOOTH,
    array,
    graph_text,
    needs_cuda_packages,
    on_device,
    on_host,
    smooth_case,
    tool,
)

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
C99 = ("-x", "c", "-std=c99", *STRICT)
RIGHT = "all 10000 elements are right\n"

needs_rustc = pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")


def cxx(*arguments, cwd):
    return tool(*toolchain.find_compiler().command, *arguments, cwd=cwd)


def simulated_objects(folder, example, policy):
    """Write a program's files and compile them, with the header, which must agree with the host code."""
    plan = copyplan.SelectCopies(policy).apply(copyplan.load(example))
    code = copyplan.emit(plan)
    texts = {
        ".cu": code.device,
        ".cpp": code.host,
        ".h": code.header,
        "_bindings.rs": bindings.rust_text(plan.interface),
    }
    for ending, text in texts.items():
        (folder / f"{code.name}{ending}").write_text(text)
    objects = [folder / f"{code.name}.{unit}.o" for unit in ("cu", "cpp")]
    for path in objects:
        flags = [*simulator.compile_flags(), "-include", f"{code.name}.h", "-fPIC", "-x", "c++"]
        cxx(*flags, "-c", path.stem, "-o", path, cwd=folder)
    return objects


@pytest.fixture(scope="module")
def smooth_objects(tmp_path_factory):
    return simulated_objects(tmp_path_factory.mktemp("smooth"), SMOOTH, "tuned")


@pytest.mark.parametrize("name", ["smooth", "ghost_cells", "halo"])
def test_the_host_code_compiles_without_warnings(name, tmp_path):
    plan = copyplan.SelectCopies("tuned").apply(copyplan.load(EXAMPLES / f"{name}.json"))
    (tmp_path / "host.cpp").write_text(copyplan.emit(plan).host)
    cxx("-std=c++17", *STRICT, "-I", simulator.INCLUDE, "-fsyntax-only", "host.cpp", cwd=tmp_path)


def test_the_c_caller_in_the_simulator(smooth_objects, tmp_path):
    includes = ["-I", simulator.INCLUDE, "-I", smooth_objects[0].parent]
    cxx(*C99, *includes, "-c", EXAMPLES / "c/main.c", cwd=tmp_path)
    cxx("main.o", *smooth_objects, *simulator.link_flags(tmp_path), "-o", "main", cwd=tmp_path)
    assert tool(tmp_path / "main") == RIGHT


@needs_rustc
def test_the_rust_caller_in_the_simulator(smooth_objects, tmp_path):
    parts = [*smooth_objects, *simulator.link_flags(tmp_path), "-Wl,--no-gc-sections"]
    link = [f"-Clink-arg={part}" for part in parts]
    linker = f"-Clinker={toolchain.find_compiler().command[0]}"
    command = ["rustc", "--edition=2021", "-Dwarnings", linker, "-Cdefault-linker-libraries", *link]
    environment = os.environ | {"SMOOTH_DIR": str(smooth_objects[0].parent)}
    tool(*command, EXAMPLES / "rust/main.rs", cwd=tmp_path, env=environment)
    assert tool(tmp_path / "main") == RIGHT


def test_two_programs_in_one_executable(smooth_objects, tmp_path):
    """The second is the first with another name and another sum, so each must get its own kernels."""
    (tmp_path / "other.json").write_text(
        SMOOTH.read_text().replace('"smooth"', '"other"').replace("a + b", "a - b")
    )
    other_objects = simulated_objects(tmp_path, tmp_path / "other.json", "tuned")
    (tmp_path / "both.c").write_text("""
        #include <cuda_runtime_api.h>
        #include <stdio.h>
        #include "smooth.h"
        #include "other.h"
        int main(void) {
            cp_smooth_handle* smooth;
            cp_other_handle* other;
            void *h, *d, *e;
            double sum, difference;
            if (cudaMallocHost(&h, 54 * 8) || cudaMalloc(&d, 32) || cudaMalloc(&e, 32)) return 1;
            for (int i = 0; i < 54; ++i) ((double*)h)[i] = i;
            if (cp_smooth_create(&smooth, NULL) || cp_other_create(&other, NULL)) return 2;
            if (cp_smooth_run(smooth, d, h, 1, NULL) || cp_other_run(other, e, h, 1, NULL)) return 3;
            cudaMemcpy(&sum, d, 8, cudaMemcpyDeviceToHost);
            cudaMemcpy(&difference, e, 8, cudaMemcpyDeviceToHost);
            printf("%g %g", sum, difference);
            cp_smooth_destroy(smooth);
            cp_other_destroy(other);
            return 0;
        }
    """)
    cxx(*C99, "-I", simulator.INCLUDE, "-I", smooth_objects[0].parent, "-c", "both.c", cwd=tmp_path)
    cxx(
        "both.o", *smooth_objects, *other_objects, *simulator.link_flags(tmp_path), "-o", "both", cwd=tmp_path
    )
    assert tool(tmp_path / "both") == "53 -3"


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["cubin", "nvcc"])
def test_the_c_caller_on_a_gpu(way, policy, tmp_path):
    assert run("compile", SMOOTH, "--policy", policy, "-o", tmp_path).exit_code == 0
    if way == "nvcc":
        if not shutil.which("nvcc"):
            pytest.skip("needs nvcc")
        flags = ["-std=c++17", "--fmad=false", f"-arch={toolchain.device_architecture()}", "-I."]
        tool("nvcc", *flags, EXAMPLES / "c/main.c", "smooth.cpp", "smooth.cu", "-o", "main", cwd=tmp_path)
        assert tool(tmp_path / "main") == RIGHT
    else:
        cuda = toolchain.find_cuda_runtime(nvrtc.version()[0])
        cxx(*C99, *cuda.compile_flags, "-I.", "-c", EXAMPLES / "c/main.c", cwd=tmp_path)
        flags = ["-std=c++17", "-pthread", *cuda.compile_flags]
        cxx(*flags, "main.o", "smooth.cpp", *cuda.link_flags, "-o", "main", cwd=tmp_path)
        assert tool(tmp_path / "main", tmp_path / "smooth.cubin") == RIGHT


def test_the_stand_alone_ctypes_module(target, tmp_path):
    program = copyplan.compile(copyplan.load(SMOOTH), target=target)
    (tmp_path / "bindings.py").write_text(bindings.python_text(program.plan.interface))
    module, loaded = runpy.run_path(tmp_path / "bindings.py"), program.backend.load()
    library, handle = module["load"](loaded.library._name), ctypes.c_void_p()
    arguments, expected = smooth_case(target, 3)
    h, d = arguments["h"], arguments["d"]
    if target == "sim":
        ends = {Memory.PINNED: h, Memory.GLOBAL: d}
        known = control.lent(
            control.Buffer(end.ctypes.data, end.nbytes, kind, "", end) for kind, end in ends.items()
        )
    else:
        known = contextlib.nullcontext()
    addresses = d.ctypes.data if target == "sim" else d.data.ptr, h.ctypes.data
    with known:
        library.cp_smooth_create(ctypes.byref(handle), loaded.image)
        with pytest.raises(module["Error"], match="invalid-graph") as caught:
            library.cp_smooth_run(handle, *addresses, -(2**40), None)
        library.cp_smooth_run(handle, *addresses, 3, None)
        library.cp_smooth_wait(handle, None)
        library.cp_smooth_destroy(handle)
    assert caught.value.status == module["COPYPLAN_INVALID_GRAPH"]
    np.testing.assert_array_equal(on_host(d), expected)


def test_the_header_describes_each_array():
    header = copyplan.emit(copyplan.SelectCopies(symbols={"N": 2}).apply(copyplan.load(SMOOTH))).header
    assert "h_: `h`, float64[4, 4, 6], strides [24, 6, 1], pinned host memory, not written" in header
    assert (
        "int32_t cp_smooth_run(cp_smooth_handle* handle, void* d_, const void* h_, void* stream);" in header
    )


@needs_cuda_packages
def test_compile_writes_every_file(tmp_path):
    result = run(
        "compile", SMOOTH, "-o", tmp_path / "a/b", "--arch", "sm_90,sm_80", "--bindings", "python,rust"
    )
    endings = [".cu", ".cpp", ".h", ".cubin", ".fatbin", "_bindings.py", "_bindings.rs"]
    assert result.stdout.split() == [str(tmp_path / f"a/b/smooth{ending}") for ending in endings]
    assert len(os.listdir(tmp_path / "a/b")) == len(endings)
    warnings = run("compile", SMOOTH, "-o", tmp_path / "a/b").stderr
    assert all(f"smooth{ending} is from an earlier run" in warnings for ending in endings[4:])


@needs_cuda_packages
@needs_shared
def test_a_dace_file_compiles_without_a_gpu(policy, tmp_path):
    result = run("compile", SHARED / "dace/programs/halo_exchange3d.sdfg", "--policy", policy, "-o", tmp_path)
    assert result.exit_code == 0, result.output
    (cubin,), (header,) = tmp_path.glob("*.cubin"), tmp_path.glob("*.h")
    assert cubin.read_bytes().startswith(b"\x7fELF")
    assert header.read_text().count("Queues the copy") == 7


@needs_cuda_packages
def test_a_failed_compile_leaves_the_earlier_output(tmp_path):
    out, broken = tmp_path / "out", tmp_path / "broken.json"
    broken.write_text(SMOOTH.read_text().replace("a + b", "misspelled"))
    assert run("compile", SMOOTH, "-o", out).exit_code == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    for arguments, status, words in [
        ((broken, "-o", out), 2, "misspelled"),
        ((EXAMPLES / "refused_in_kernel.json", "-o", out), 1, "in-kernel-cross-boundary"),
        ((SMOOTH, "-o", out, "--arch", "hopper"), 2, "sm_90"),
        ((SMOOTH, "-o", out, "--bindings", "pyton"), 2, "did you mean `python`"),
        ((SMOOTH, "-o", out / "smooth.h"), 2, "is a file"),
    ]:
        result = run("compile", *arguments)
        assert (result.exit_code, words in result.stderr) == (status, True), result.stderr
    assert {path: path.read_bytes() for path in out.iterdir()} == before


ODD_TEXT = "../../ coding: rot13 */ /* \"'\n#error\r\\ ??/ {0} %n %s \u202e 数据 \\"
ODD_ARRAYS = [
    "a b",
    "a-b",
    "a.b",
    "a_b",
    "a__b",
    "class",
    "fn",
    "self",
    "stream",
    "handle",
    "数据",
    "9",
    ODD_TEXT,
]
ODD_SYMBOLS = ["int", "threadIdx", "é"]


def odd_graph_text():
    """A chain of copies across the bus through every odd name, then a kernel."""
    arrays = {
        name: array(["int + threadIdx"], "GPU_Global" if index % 2 == 0 else "CPU_Heap")
        for index, name in enumerate(ODD_ARRAYS)
    }
    pairs = itertools.pairwise(ODD_ARRAYS)
    body = [
        {"copy": ODD_TEXT + "." * index, "src": src, "dst": dst} for index, (src, dst) in enumerate(pairs)
    ]
    tasklet = {
        "tasklet": ODD_TEXT + "t",
        "inputs": {"x": "a b[for]"},
        "outputs": {"y": "a b[for]"},
        "code": "y = -x;",
    }
    body.append({"map": ODD_TEXT + "m", "schedule": "GPU_Device", "range": {"for": "0:é"}, "body": [tasklet]})
    return graph_text(arrays, body, ODD_SYMBOLS, ODD_TEXT)


def test_odd_names_can_be_called(target):
    program = copyplan.compile(copyplan.loads(odd_graph_text()), target=target)
    values = np.arange(1, 5, dtype=np.float32)
    arrays = {name: np.zeros_like(values) if index else values for index, name in enumerate(ODD_ARRAYS)}
    arrays |= {name: on_device(target, arrays[name]) for name in ODD_ARRAYS[::2]}
    program(**arrays, **{"int": 3, "é": 2})
    assert on_host(arrays[ODD_TEXT]).tolist() == [1, 2, 3, 4]
    assert on_host(arrays["a b"]).tolist() == [-1, -2, 3, 4]
    program(arrays, threadIdx=1, é=0, stream=0)
    program.wait(0)
    assert on_host(arrays[ODD_TEXT]).tolist() == [-1, -2, 3, 4]
    with pytest.raises(copyplan.CopyPlanError, match="%n %s"):
        program(arrays, threadIdx=1, é=5)


@needs_cuda_packages
def test_odd_names_stay_text_in_every_file(tmp_path):
    out, file = tmp_path / "a/b/out", tmp_path / "odd.json"
    file.write_text(odd_graph_text())
    result = run("compile", file, "-o", out, "--bindings", "python,rust")
    assert result.exit_code == 0, result.output
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path, out}
    (header,), (python,), (rust,) = (out.glob(pattern) for pattern in ("*.h", "*.py", "*.rs"))
    cxx(*C99, "-fsyntax-only", header, cwd=out)
    cxx("-x", "c++", "-std=c++11", *STRICT, "-fsyntax-only", header, cwd=out)
    functions = abi.functions(copyplan.SelectCopies().apply(copyplan.load(file)).interface)
    assert list(runpy.run_path(python)["FUNCTIONS"]) == [function.name for function in functions]
    if shutil.which("rustc"):
        tool("rustc", "-Dwarnings", "--crate-type=lib", "--emit=metadata", rust, cwd=out)
