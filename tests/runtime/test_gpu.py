"""Arrays and streams of real libraries, and images that a real driver loads."""

import numpy as np
import pytest

import copyplan
from copyplan.runtime.build import nvrtc, toolchain
from tests.helpers.runtime import (
    SMOOTH,
    OnlyCudaInterface,
    OnlyDLPack,
    array,
    check_smooth,
    graph,
    pinned,
    refusal,
    smooth_case,
)

pytestmark = pytest.mark.gpu

CYCLES = 200_000_000
STALL = f'extern "C" __global__ void stall() {{ for (auto t = clock64(); clock64() - t < {CYCLES};); }}'


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def download(dtype="float32"):
    """Both halves of a pinned array, each from a device array of its own."""
    arrays = {name: array(["N"], "GPU_Global", dtype) for name in "ab"}
    body = [{"copy": "a", "src": "a", "dst": "h[0, :]"}, {"copy": "b", "src": "b", "dst": "h[1, :]"}]
    return copyplan.compile(graph({**arrays, "h": array([2, "N"], "CPU_Pinned", dtype)}, body, ["N"]))


@pytest.mark.parametrize("wrap", [lambda values: values, OnlyDLPack, OnlyCudaInterface])
@pytest.mark.parametrize("bound", [False, True])
def test_a_call_follows_cupys_current_stream(cupy, wrap, bound):
    stall, d = cupy.RawKernel(STALL, "stall"), cupy.ones(64, np.float32)
    h, program = pinned("cuda", np.zeros((2, 64), np.float32)), download()
    arguments = {"a": wrap(d), "b": wrap(d), "h": h}
    call = program.bind(**arguments) if bound else lambda: program(**arguments)
    call()
    with cupy.cuda.Stream(non_blocking=True):
        for value in (2, 3):  # Loading a kernel may wait, so only the second turn races.
            stall((1,), (1,), ())
            d.fill(value)
            call()
            assert (h == value).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_call_follows_pytorchs_current_stream(dtype):
    torch = pytest.importorskip("torch")
    d = torch.ones(64, dtype=getattr(torch, dtype), device="cuda")
    h = torch.zeros(2, 64, dtype=d.dtype).pin_memory()
    again = download(dtype).bind(a=d, b=d, h=h)
    again()
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (2, 3):
            torch.cuda._sleep(CYCLES)
            d.fill_(value)
            again()
            assert (h == value).all()


def test_a_call_follows_two_libraries_at_once(cupy):
    torch = pytest.importorskip("torch")
    a, b = cupy.ones(64, np.float32), torch.ones(64, device="cuda")
    h = pinned("cuda", np.zeros((2, 64), np.float32))
    again = download().bind(a=a, b=b, h=h)
    again()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        for value in (2, 3):
            a.fill(value)
            torch.cuda._sleep(CYCLES)
            b.fill_(value)
            again()
            assert (h == value).all()


def test_a_pytorch_stream():
    torch = pytest.importorskip("torch")
    h, stream, program = torch.zeros(2, 64).pin_memory(), torch.cuda.Stream(), download()
    with torch.cuda.stream(stream):
        d = torch.arange(64.0, device="cuda")
    program(a=d, b=d, h=h, stream=stream)
    stream.synchronize()
    assert h.tolist() == [list(range(64))] * 2


def test_queued_work_outlives_its_program(cupy):
    arguments, expected = smooth_case("cuda", 3)
    stall, stream = cupy.RawKernel(STALL, "stall"), cupy.cuda.Stream(non_blocking=True)
    with copyplan.compile(copyplan.load(SMOOTH)) as program:
        check_smooth(program, "cuda")
        stall((1,), (1,), (), stream=stream)
        program(**arguments, stream=stream)
    stream.synchronize()
    np.testing.assert_array_equal(arguments["d"].get(), expected)


def test_arrays_on_the_wrong_side(cupy):
    program, host, device = download(), np.zeros(4, np.float32), cupy.zeros(4, np.float32)
    assert refusal(program, a=host, b=device, h=np.zeros((2, 4), np.float32)).code == "wrong-side-access"
    assert refusal(program, a=device, b=device, h=cupy.zeros((2, 4), np.float32)).code == "wrong-side-access"


def foreign_architecture():
    return "sm_90" if toolchain.device_architecture().startswith("sm_8") else "sm_80"


def test_the_wrong_architecture_is_named():
    program = copyplan.compile(copyplan.load(SMOOTH), arch=foreign_architecture())
    finding = refusal(program, **smooth_case("cuda", 3)[0])
    assert finding.code == "wrong-architecture"
    assert toolchain.device_architecture() in finding.help


@pytest.mark.parametrize("only_ptx_fits", [False, True])
def test_the_driver_picks_from_several_architectures(cupy, only_ptx_fits):
    major, minor = nvrtc.version()
    try:
        toolchain.find_nvfatbin(major)
    except copyplan.ToolchainError as error:
        pytest.skip(str(error))
    if only_ptx_fits and cupy.cuda.runtime.driverGetVersion() < 1000 * major + 10 * minor:
        pytest.skip("the driver is older than NVRTC")
    arch = [foreign_architecture(), "sm_75" if only_ptx_fits else toolchain.device_architecture()]
    check_smooth(copyplan.compile(copyplan.load(SMOOTH), arch=arch), "cuda")


def test_a_stream_of_pytorchs_accelerator_module():
    torch = pytest.importorskip("torch")
    h, program = torch.zeros(2, 64).pin_memory(), download()
    with torch.cuda.stream(torch.cuda.Stream()):
        d, stream = torch.arange(64.0, device="cuda"), torch.accelerator.current_stream()
    program(a=d, b=d, h=h, stream=stream)
    stream.synchronize()
    assert h.tolist() == [list(range(64))] * 2
