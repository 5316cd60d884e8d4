"""Support code that many programs share, and several plans behind one handle."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import copyplan
from copyplan._version import VERSION
from copyplan.analysis.placement import Memory
from copyplan.codegen import support_files
from copyplan.codegen.declarations import declarations
from copyplan.cost.profile import DeviceProfile
from copyplan.runtime import cuda
from copyplan.runtime.build import nvrtc, toolchain
from copyplan.runtime.sim import SimBackend, control
from copyplan.runtime.sim import build as simulator
from copyplan.testing import code_extension
from tests.helpers.cli import run
from tests.helpers.paths import EXAMPLES
from tests.helpers.runtime import SMOOTH, array, graph, needs_cuda_packages, tool

FIELD = {"dtype": "float32", "shape": ["N", 4], "storage": "CPU_Heap"}
ON_DEVICE = FIELD | {"storage": "GPU_Global", "layout": "F"}


def plan_of(path, policy="tuned", **options):
    return copyplan.SelectCopies(policy, **options).apply(copyplan.load(path))


def write(folder, code):
    own = {f"{code.name}.cu": code.device, f"{code.name}.cpp": code.host, f"{code.name}.h": code.header}
    for name, text in (own | code.shared_files).items():
        (folder / name).write_text(text)


def compiler(*arguments):
    return [*toolchain.find_compiler().command, *simulator.compile_flags(), *arguments]


def test_programs_link_with_their_own_support_and_no_other(tmp_path):
    for path in SMOOTH, EXAMPLES / "pitched_tile.json":
        code = copyplan.emit(plan_of(path), shared_support=True)
        assert len(code.host + code.device) < 15_000
        write(tmp_path, code)
    units = ["copyplan-support.cpp", "smooth.cpp", "smooth.cu", "pitched_tile.cpp", "pitched_tile.cu"]
    for unit in *units, EXAMPLES / "c/main.c":
        output = f"{unit}.o" if unit in units else "main.o"
        tool(*compiler("-I.", "-x", "c++", "-c", unit, "-o", output), cwd=tmp_path)
    link = compiler("main.o", *(f"{unit}.o" for unit in units), *simulator.link_flags(tmp_path), "-o", "main")
    tool(*link, cwd=tmp_path)
    assert tool(tmp_path / "main") == "all 10000 elements are right\n"

    def upgraded(name):
        path = tmp_path / name
        path.write_text(path.read_text().replace(support_files.digest(), "0123456789abcdef"))

    def failure(command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    upgraded("smooth.cpp")
    assert "generate all programs again" in failure(compiler("-E", "smooth.cpp"))
    upgraded("copyplan-support.h")
    tool(*compiler("-c", "smooth.cpp", "-o", "smooth.cpp.o"), cwd=tmp_path)
    assert "cp::support_0123456789abcdef::create" in failure(link)


@needs_cuda_packages
def test_compile_writes_the_support_once(tmp_path):
    assert run("compile", SMOOTH, "-o", tmp_path, "--shared-support").exit_code == 0
    source = tmp_path / "copyplan-support.cpp"
    written = source.stat()
    result = run("compile", SMOOTH, "-o", tmp_path, "--shared-support")
    assert str(source) in result.stdout and "other support code" not in result.stderr
    assert (source.stat().st_ino, source.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)
    assert '#include "copyplan-support.h"' in (tmp_path / "smooth.cpp").read_text()
    source.write_text("old")
    assert "other support code" in run("compile", SMOOTH, "-o", tmp_path, "--shared-support").stderr
    assert source.stat().st_size == written.st_size


@needs_cuda_packages
def test_a_program_without_kernels_of_its_own_needs_no_nvrtc(monkeypatch):
    first, second = (copyplan.plan_copy(FIELD, ON_DEVICE, name=name, policy="tuned") for name in "ab")
    copyplan.compile(first.plan, arch="sm_90")
    monkeypatch.setattr(nvrtc, "compile_source", None)
    assert copyplan.compile(second.plan, arch="sm_90").code.kernels


@needs_cuda_packages
def test_a_program_without_any_kernel_builds_no_copy_kernels(monkeypatch):
    monkeypatch.setattr(cuda, "_build_support", None)
    upload = copyplan.plan_copy(FIELD, FIELD | {"storage": "GPU_Global"}, policy="rules").plan
    assert "cudaMemcpyAsync" in copyplan.compile(upload, arch="sm_90").code.host
    with pytest.raises(copyplan.ToolchainError, match="does not know sm_999"):
        copyplan.compile(upload, arch="sm_999")


def test_a_program_sees_prototypes_and_no_staging():
    text = declarations(["copy/dispatch.h", "handle/entry.h"])
    assert "CP_API int32_t run_fastest(Context& cx, Route route, const Copy& copy);" in text
    assert "CP_API void destroy(void* handle);" in text and "staging/" not in text


def test_snapshots_hold_no_version_and_no_coefficient():
    folded = code_extension("cpp")().serialize
    default = DeviceProfile.default()
    slower = {
        route: {method: {name: 2 * ns for name, ns in costs.items()} for method, costs in methods.items()}
        for route, methods in default.nanoseconds.items()
    }
    one, other = (
        copyplan.plan_copy(FIELD, ON_DEVICE, policy="tuned", profile=profile).code
        for profile in (default, replace(default, nanoseconds=slower))
    )
    assert one.host != other.host and folded(one.host) == folded(other.host)
    for text in one.host, one.device, one.header:
        for fact in VERSION, support_files.digest():
            assert fact in text and fact not in folded(text)


def scaling(name, factor):
    """Every such graph has the same labels, and keeps the last call's values in a transient."""
    tasklet = {
        "tasklet": "t",
        "inputs": {"x": "d[i]"},
        "outputs": {"y": "kept[i]"},
        "code": f"y = {factor} * x;",
    }
    body = [
        {"copy": "upload", "src": "kept", "dst": "h"},
        {"map": "m", "schedule": "GPU_Device", "range": {"i": "0:8"}, "body": [tasklet]},
    ]
    arrays = {
        "h": array([8]),
        "d": array([8], "GPU_Global"),
        "kept": array([8], "GPU_Global", transient=True),
    }
    return copyplan.SelectCopies().apply(graph(arrays, body, name=name))


def test_several_plans_are_entries_of_one_handle():
    upload = copyplan.plan_copy(FIELD, ON_DEVICE, name="upload", policy="tuned").plan
    loaded = SimBackend(copyplan.emit([scaling("twice", 2), upload, scaling("thrice", 3)], name="all")).load()
    library, handle = loaded.library, ctypes.c_void_p()
    src, device, host = np.arange(8, dtype="float32"), np.zeros(8, "float32"), np.zeros(8, "float32")
    sides = (src, Memory.PAGEABLE), (device, Memory.GLOBAL), (host, Memory.PAGEABLE)

    def call(name, *arguments):
        words = (ctypes.c_int64(each if isinstance(each, int) else each.ctypes.data) for each in arguments)
        assert library[f"cp_all_{name}"](handle, *words, None) == library.cp_all_wait(handle, None) == 0

    with control.lent(control.Buffer(each.ctypes.data, 32, side, "", each) for each, side in sides):
        assert library.cp_all_create(ctypes.byref(handle), loaded.image) == 0
        call("copy_upload", device, src, 2)
        for _ in range(2):
            results = []
            for name in "run_twice", "run_thrice":
                call(name, device, host)
                results.append(host.copy())
        library.cp_all_destroy(handle)
    np.testing.assert_array_equal(results, np.outer([2, 3], src.reshape(2, 4).T))


@pytest.mark.parametrize(
    ("names", "options", "error", "words"),
    [
        (["a", "a"], {"name": "g"}, ValueError, "named `a`"),
        (["a", "packed_a"], {"name": "g"}, ValueError, "cp_g_run_packed_a"),
        ([], {"name": "g"}, ValueError, "no plan"),
        (["a"], {}, TypeError, "needs a `name`"),
    ],
)
def test_plans_that_cannot_share_a_handle(names, options, error, words):
    with pytest.raises(error, match=words):
        copyplan.emit([scaling(name, 1) for name in names], **options)
