"""`copy` and `copy_many`."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

import copyplan
from copyplan.analysis.placement import Memory
from copyplan.runtime import array_reader
from copyplan.runtime.arrays import view_of
from copyplan.runtime.direct import engine, refusals
from copyplan.runtime.sim import control
from tests.helpers import direct
from tests.helpers.captures import capturing
from tests.helpers.direct import arenas, copier
from tests.helpers.runtime import new_stream, output_of, refusal, start_python


def test_random_views_and_lists(target):
    assert 0 < direct.run_trials(target, range(240)) < 100


def test_from_several_threads(target):
    starts = range(1000, 1080, 20)
    with ThreadPoolExecutor(len(starts)) as pool:
        list(pool.map(lambda first: direct.run_trials(target, range(first, first + 20)), starts))


def test_random_views_of_host_arrays_need_no_simulator():
    with arenas("sim") as memory:
        host = memory["pageable"]
        for seed in range(300):
            pair = (_, dst), (_, src) = direct.random_pair(Random(seed), [host])
            if direct.overlaps(pair):
                assert refusal(copyplan.copy, host.real(dst), host.real(src)).code == "overlap"
            else:
                copyplan.copy(host.real(dst), host.real(src))
                np.copyto(dst.view(f"V{dst.itemsize}"), src.view(f"V{src.itemsize}"))
            assert host.is_right()


def test_host_arrays_need_no_compiler_and_no_cuda_package(monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    source = """
import sys, numpy, copyplan
a, b = numpy.zeros((2, 3)), numpy.zeros(3)
copyplan.copy_many([(b, numpy.float64(2)), (a.T, b[:, None])])
print(a.sum(), [name for name in ("cupy", "copyplan.codegen", "sympy") if name in sys.modules])
"""
    assert output_of(start_python(source)) == "12.0 []\n"


@pytest.fixture
def memory(target):
    with arenas(target) as made:
        yield made
        assert all(arena.is_right() for arena in made.values())


@pytest.fixture
def stream(target, memory):
    made = new_stream(target)
    yield made
    made.synchronize()


def read_only(array):
    array.flags.writeable = False
    return array


FIELDS = np.zeros(3, "f4,f4,f4")
WRONG = {
    "dtype": (np.zeros(3, "i4"), "dtype-mismatch", "int32, and the source float32"),
    "byte order": (np.zeros(3, ">f4"), "dtype-mismatch", "byte-swapped"),
    "shape": (np.zeros((3, 2), "f4"), "shape-mismatch", "[3] does not broadcast to the destination's [3, 2]"),
    "lower rank": (np.zeros((), "f4"), "shape-mismatch", "[]"),
    "empty": (np.zeros(0, "f4"), "shape-mismatch", "[0]"),
    "read-only": (read_only(np.zeros(3, "f4")), "invalid-argument", "read-only"),
    "broadcast": (np.ndarray(3, "f4", np.zeros(1), 0, 0), "overlap", "strides are [0]"),
    "list": ([0.0] * 3, "invalid-argument", "the destination is of type list"),
    "objects": (np.zeros(3, object), "invalid-argument", "Python objects"),
    "mask": (np.ma.zeros(3, "f4"), "invalid-argument", "mask"),
}


def test_a_wrong_pair_is_explained_and_nothing_moves(target, memory, stream):
    device, pinned = memory["device"], memory["pinned"]
    source, good = device.real(device.array(3)), pinned.real(pinned.array(3))
    copier(target).copy(good[:0], source_of_nothing := device.real(device.array(0)), stream=stream)
    for wrong, code, words in WRONG.values():
        finding = refusal(copier(target).copy_many, [(good, source), (wrong, source)], stream=stream)
        assert (finding.code, finding.message[:7]) == (code, "pair 1:") and words in finding.message
        assert refusal(copyplan.copy, wrong, good).message == finding.message.removeprefix("pair 1: ")
    assert "no CUDA stream" in refusal(copier(target).copy, good[:0], source_of_nothing, stream="s").message


@pytest.mark.parametrize(
    "pairs",
    [None, np.array(1.0), np.zeros((0, 2)), (np.zeros((2, 3)), np.ones((2, 3))), [(np.zeros(1),) * 3]],
)
def test_what_is_no_list_of_pairs_is_refused(pairs):
    assert "no list of pairs" in refusal(copyplan.copy_many, pairs).message


def test_a_number_at_either_end_is_told_what_to_be():
    values = np.zeros(3, "f4")
    assert "numpy.array(0, 'float32')" in refusal(copyplan.copy, values, 0).help
    assert "a[i, ...]" in refusal(copyplan.copy, values[0], np.float32(1)).help
    copyplan.copy(values[0, ...], np.array(1, "float32"))
    assert values.tolist() == [1, 0, 0]


def test_records_are_copied_only_whole():
    records = np.ones(3, FIELDS.dtype)
    copyplan.copy(FIELDS, records)
    assert (records == FIELDS).all()
    assert refusal(copyplan.copy, FIELDS, np.ones(3, "i4,i4,i4")).code == "dtype-mismatch"
    assert "between the fields" in refusal(copyplan.copy, FIELDS[["f0", "f2"]], records[["f0", "f2"]]).message


def given(pairs):
    """Do the pairs of (arena, view) to what is expected, and return the real ones."""
    for (_, dst), (_, src) in pairs:
        np.copyto(dst, src)
    return [[arena.real(view) for arena, view in pair] for pair in pairs]


def halo(device):
    field = device.array((10, 10, 10), "int32")
    parts = {-1: (slice(0, 1), slice(8, 9)), 0: (slice(1, 9),) * 2, 1: (slice(9, 10), slice(1, 2))}
    sides = [zip(*map(parts.get, side), strict=True) for side in product(parts, repeat=3) if any(side)]
    return [tuple((device, field[box]) for box in boxes) for boxes in sides]


def columns(device):
    matrix = device.array((3, 1200), "int32")
    order = Random(0).sample(range(1200), 1200)
    return [((device, matrix[:, order[at]]), (device, matrix[:, order[at + 600]])) for at in range(600)]


def work_done(call):
    with control.counting() as counts:
        call()
    return sum(
        total for name, total in counts.items() if name.startswith(("call cudaLaunch", "call cudaMemcpy"))
    )


@pytest.mark.parametrize("target", ["sim"])
@pytest.mark.parametrize("pairs_in", [halo, columns])
def test_views_that_interleave_go_together(target, memory, stream, pairs_in):
    pairs = given(pairs_in(memory["device"]))
    assert work_done(lambda: copier(target).copy_many(pairs, stream=stream)) <= 5


def test_too_many_conflicts_fall_back_to_list_order(target, memory, stream):
    device, row = memory["device"], memory["device"].array(4000, "int32")
    pairs = [((device, row[at : at + 9]), (device, row[2000 + 3 * at :][:9])) for at in [*range(9)] * 20]
    copier(target).copy_many(given(pairs), stream=stream)


@pytest.mark.parametrize("repeats", [1, 90], ids=["few conflicts", "too many to find"])
def test_a_list_keeps_its_order_in_memory_that_both_sides_address(repeats):
    """As managed memory is, with a CuPy and a NumPy view of it."""
    source, first, managed, result = host = np.outer([1, 0, 0, 0], np.arange(64))
    on_device = SimpleNamespace(__cuda_array_interface__=managed.__array_interface__)
    loans = [
        control.Buffer(array.ctypes.data, array.nbytes, memory, "array", array)
        for array, memory in ((host, Memory.PAGEABLE), (managed, Memory.GLOBAL))
    ]
    with control.lent(loans):
        copier("sim").copy_many([(first, source), (on_device, first), (result, managed)] * repeats)
    assert (host == np.arange(64)).all()


@pytest.mark.parametrize("target", ["sim"])
def test_the_same_list_follows_memory_that_is_pinned_later(target, memory, stream):
    host, device = memory["pageable"], memory["device"]
    pairs = given(
        [((device, device.array((9, 9), "u1", at)), (host, host.array((9, 9), "u1", at).T)) for at in (0, 99)]
    )
    with control.capture(stream):
        assert refusal(copier(target).copy_many, pairs, stream=stream).code == "not-capturable"
    with control.registered(host.raw, (0, 200)), control.capture(stream) as graph:
        copier(target).copy_many(pairs, stream=stream)
    graph.close()
    copier(target).copy_many(pairs, stream=stream)


@pytest.mark.parametrize("target", ["sim"])
def test_a_recorded_copy_moves_the_data_of_each_replay(target, memory, stream):
    pinned, device = memory["pinned"], memory["device"]
    there, back = device.array((20, 30), "int32"), pinned.array((30, 20), "int32", 8000)
    pairs = [
        ((device, there), (pinned, pinned.array((30, 20), "int32").T)),
        ((pinned, back), (device, there.T)),
    ]
    real = given(pairs)
    with control.capture(stream) as graph:
        copier(target).copy_many(real, stream=stream)
    for value in (1, 2):
        pinned.raw[:99] = pinned.expected[:99] = value
        given(pairs)
        graph.launch()
        stream.synchronize()
        assert pinned.is_right() and device.is_right()
    graph.close()


def turned(device, pinned, at):
    return [
        ((device, device.array((1000, 1000), "f4", at)), (pinned, pinned.array((1000, 1000), "f4", at).T))
    ]


def widened(device, pinned, at):
    return [((device, device.array(1 << 18, "i4", at)), (pinned, pinned.array(1 << 18, "u1", at)))]


def scattered(device, pinned, at):
    rows, spread = pinned.array((64, 60_000), "u1", at), device.array((64, 30_000, 3), "u1", at)
    return [((device, to[:, :2]), (pinned, row.reshape(-1, 2))) for to, row in zip(spread, rows, strict=True)]


@pytest.mark.parametrize("pairs_in", [turned, widened, scattered])
def test_a_replay_shares_no_scratch_with_other_copies(target, pairs_in):
    stream, other = new_stream(target), new_stream(target)
    with arenas(target, 12 << 20) as memory:
        device, pinned = memory["device"], memory["pinned"]
        first, second = (given(pairs_in(device, pinned, at)) for at in (0, 6 << 20))
        with capturing("sim" if target == "sim" else "cupy", stream, "global") as graph:
            copier(target).copy_many(first, stream=stream, convert=True)
        graph.launch()
        copier(target).copy_many(second, stream=other, convert=True)
        stream.synchronize(), other.synchronize()
        assert device.is_right()
        if target == "sim":
            graph.close()


@pytest.mark.parametrize("target", ["sim"])
@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("recording", [0, 1])
def test_a_copy_is_recorded_on_whichever_array_s_stream_captures(target, memory, stream, blocking, recording):
    device = memory["device"]
    pair = [(device, device.array(3, "u1", at)) for at in (0, 8)]
    ends = [device.real(view, "foreign") for _, view in pair]
    with control.Stream(blocking) as current:
        ends[recording].__cuda_array_interface__["stream"] = current.ptr
        with control.capture(current) as graph:
            copier(target).copy(*ends)
            ends[1 - recording].__cuda_array_interface__["stream"] = stream.ptr
            with control.capture(stream):
                assert "as `stream`" in refusal(copier(target).copy, *ends).help
        assert device.is_right()
        given([pair])
        graph.launch()
    graph.close()


@pytest.mark.parametrize("target", ["sim"])
def test_a_stream_cannot_serve_two_devices(target, memory, stream):
    ends = [memory[kind].real(memory[kind].array(3)) for kind in ("device", "other")]
    assert "on GPUs 0, 1" in refusal(copier(target).copy, *ends, stream=stream).message


@pytest.mark.parametrize("target", ["sim"])
def test_a_capture_survives_copies_on_a_machine_with_two_devices(target, memory, stream):
    device, pinned = memory["device"], memory["pinned"]
    (pair,) = given([((device, device.array(3, "u1")), (pinned, pinned.array(3, "u1")))])
    with control.capture(stream) as graph:
        copier(target).copy_many([], stream=stream)
        on_host = pinned.real(pinned.array(3, "u1", 8)), pair[1]
        assert refusal(copier(target).copy, *on_host, stream=stream).code == "not-capturable"
        with control.device(1):
            copier(target).copy(*pair, stream=stream)
    graph.launch()
    graph.close()


@pytest.mark.parametrize("target", ["sim"])
def test_a_download_runs_on_the_stream_of_its_device_array(target, memory, stream, monkeypatch):
    """The destination stands for a pinned tensor, whose library's current stream is on another GPU."""
    other, pinned = memory["other"], memory["pinned"]
    ((_, dst), (_, src)) = pair = (pinned, pinned.array(3, "u1")), (other, other.array(3, "u1"))
    given([pair])
    tensor = view_of(pinned.real(dst))._replace(producer=lambda: stream.ptr)
    views = [tensor, view_of(other.real(src, "foreign"))]
    monkeypatch.setattr(refusals, "views_of", lambda arrays, stream: views)
    copier(target).copy(None, None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("target", ["sim"])
def test_a_forked_child_is_refused(target, memory, stream):
    host, device = memory["pageable"], memory["device"]
    (pair,) = given([((device, device.array(3, "u1")), (host, host.array(3, "u1")))])
    copier(target).copy(*pair, stream=stream)
    if not (child := os.fork()):
        try:
            os._exit(7 * ("spawn" in refusal(copier(target).copy, *pair, stream=stream).help))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_progress_goes_to_standard_error(capsys):
    engine._show_progress(1, 6)
    assert capsys.readouterr() == (
        "",
        "copyplan: building the support code, once for this machine: 1 of 6 parts\n",
    )


def test_the_compiled_reader_agrees_with_the_python_one(memory):
    rng, compared = Random(0), 0
    for _ in range(300):
        arena, dtype = memory[rng.choice(["pageable", "device"])], rng.choice(direct.DTYPES)
        view = direct.random_view(rng, arena, direct.random_shape(rng, 50), dtype)
        array = arena.real(view, rng.choice(["numpy", "torch" if direct.installed("torch") else "numpy"]))
        if view.size and (reading := array_reader.reader().read((array,))):
            assert reading[:2] == array_reader.described([view_of(array)])
            compared += 1
    assert compared > 50


@pytest.mark.parametrize("fields", ["qiqqqq4xi", "xqiqqqqi", "99q"])
def test_a_numpy_with_other_fields_is_left_to_python(monkeypatch, fields):
    assert array_reader.reader.__wrapped__().read((np.zeros(3),))
    monkeypatch.setattr(array_reader, "_NUMPY_FIELDS", struct.Struct(fields))
    assert array_reader.reader.__wrapped__().read((np.zeros(3),)) is None


def test_the_compiled_reader_leaves_unusual_tensors_to_python():
    torch = pytest.importorskip("torch")
    freed, shrunk, lazy = torch.zeros(9), torch.zeros(9), torch.zeros(3, dtype=torch.complex64).conj()
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(35)
    others = torch.zeros(9, device="meta"), torch.zeros(9).to_sparse(), torch.zeros(9, requires_grad=True)
    for tensor in (freed, shrunk, lazy, lazy.imag, *others):
        assert array_reader.reader().read((tensor,)) is None
        assert (
            refusal(copyplan.copy, torch.zeros(tensor.shape, dtype=tensor.dtype), tensor).code
            == "invalid-argument"
        )


@pytest.mark.gpu
def test_a_copy_follows_the_pending_work_of_both_libraries():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    copyplan.copy(np.zeros(1), cupy.zeros(1))
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        dst, src = cupy.zeros((512, 512), "f4"), torch.zeros(512, 512, device="cuda")
        for value in (1, 2):
            torch.cuda._sleep(20_000_000)
            src.fill_(value)
            copyplan.copy(dst, src.T)
            assert (dst == value).all()


@pytest.mark.gpu
def test_pytorch_records_a_copy_from_cupy():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    dst, src, graph = torch.zeros(64, device="cuda"), cupy.zeros(64, "f4"), torch.cuda.CUDAGraph()
    copyplan.copy(dst, src)
    with torch.cuda.graph(graph):
        copyplan.copy(dst, src)
    src += 7
    graph.replay()
    assert (dst == 7).all()


@pytest.mark.gpu
def test_pytorch_records_a_copy_and_a_list():
    torch = pytest.importorskip("torch")
    host, back = torch.rand(300, 200).pin_memory(), torch.zeros(200, 300).pin_memory()
    device, graph = torch.zeros(200, 300, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copyplan.copy(device, host.T)
        assert refusal(copyplan.copy, torch.zeros(200, 300), device).code == "not-capturable"
        copyplan.copy_many([(back[:, at::50], device[:, at::50]) for at in range(50)])
    for _ in range(2):
        host += 1
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(back, host.T)
