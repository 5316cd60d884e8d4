"""What a call accepts and refuses. Nothing here is compiled."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import copyplan
from copyplan.runtime import dlpack
from copyplan.runtime.arguments import Signature
from copyplan.runtime.arrays import view_of
from copyplan.runtime.streams import stream_handle
from tests.helpers.runtime import OnlyDLPack, array, graph, refusal


def checker(arrays, body=(), symbols=(), bound=None):
    plan = copyplan.SelectCopies(symbols=bound or {}).apply(graph(arrays, body, symbols))
    (entry,) = plan.entries
    signature = Signature(plan, entry, host_stands_in=False)

    def check(**given):
        return dict(zip(entry.symbols, signature.check(given, None).symbols, strict=True))

    return check


def zeros(*shape):
    return np.zeros(shape, np.float32)


def device(shape, **fields):
    interface = {"shape": shape, "typestr": "<f4", "data": (1 << 20, False), "version": 3, **fields}
    return SimpleNamespace(__cuda_array_interface__=interface)


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.fixture(scope="module")
def download():
    arrays = {"d": array(["N", 4], "GPU_Global"), "host": array(["N", 4])}
    return checker(arrays, [{"copy": "c", "src": "d", "dst": "host"}], ["N"])


WRONG = {
    "dtype": ({"host": np.zeros((3, 4))}, "dtype-mismatch", "float64"),
    "dtype of one size": ({"host": np.zeros((3, 4), np.int32)}, "dtype-mismatch", "int32"),
    "byte order": ({"host": np.zeros((3, 4), ">f4")}, "dtype-mismatch", "byte-swapped"),
    "device byte order": ({"d": device((3, 4), typestr=">f4")}, "dtype-mismatch", "byte-swapped"),
    "rank": ({"host": zeros(12)}, "shape-mismatch", "[12]"),
    "literal extent": ({"host": zeros(3, 5)}, "shape-mismatch", "[3, 5]"),
    "extents that disagree": ({"host": zeros(2, 4)}, "shape-mismatch", "N=3"),
    "symbol against shape": ({"N": 2}, "shape-mismatch", "N=2"),
    "column-major": ({"host": zeros(4, 3).T}, "shape-mismatch", "strides [1, 3]"),
    "reversed": ({"host": zeros(3, 4)[::-1]}, "shape-mismatch", "strides [-4, 1]"),
    "device pitch": ({"d": device((3, 4), strides=(32, 4))}, "shape-mismatch", "strides [8, 1]"),
    "part of an element": ({"d": device((3, 4), strides=(18, 4))}, "shape-mismatch", "strides [4.5, 1]"),
    "host for device": ({"d": zeros(3, 4)}, "wrong-side-access", "is in host memory"),
    "host DLPack for device": ({"d": OnlyDLPack(zeros(3, 4))}, "wrong-side-access", "is in host memory"),
    "device for host": ({"host": device((3, 4))}, "wrong-side-access", "is in device memory"),
    "read-only": ({"host": read_only(zeros(3, 4))}, "invalid-argument", "read-only"),
    "list": ({"host": [[0.0] * 4] * 3}, "invalid-argument", "list"),
    "objects": ({"host": np.zeros((3, 4), object)}, "invalid-argument", "Python objects"),
    "mask": ({"d": device((3, 4), mask=device((3, 4)))}, "invalid-argument", "mask"),
    "device objects": ({"d": device((3, 4), typestr="|O")}, "invalid-argument", "Python objects"),
    "too few strides": ({"d": device((3, 4), strides=(16,))}, "invalid-argument", "no array can"),
    "negative extent": ({"d": device((-3, 4))}, "invalid-argument", "no array can"),
    "fractional extent": ({"d": device((3.0, 4))}, "invalid-argument", "its shape in 64-bit"),
    "huge stride": ({"d": device((3, 4), strides=(2**70, 4))}, "invalid-argument", "its strides in 64-bit"),
    "text for a pointer": ({"d": device((3, 4), data=("0x10", False))}, "invalid-argument", "data pointer"),
    "NumPy mask": ({"host": np.ma.masked_array(zeros(3, 4))}, "invalid-argument", "mask"),
    "unknown name": ({"hots": 1}, "invalid-argument", "did you mean `host`"),
    "fractional symbol": ({"N": 3.0}, "invalid-argument", "float"),
    "negative symbol": ({"N": -1}, "invalid-graph", "negative"),
    "symbol that would wrap": ({"N": 2**64 + 3}, "invalid-graph", "64 bits"),
}


@pytest.mark.parametrize(("change", "code", "words"), WRONG.values(), ids=WRONG)
def test_a_wrong_argument_is_refused(download, change, code, words):
    finding = refusal(download, **{"d": device((3, 4)), "host": zeros(3, 4), **change})
    assert finding.code == code
    assert words in finding.message + finding.help


def test_all_missing_arrays_are_reported_at_their_declarations(download):
    with pytest.raises(copyplan.CopyPlanError) as caught:
        download(N=1)
    assert [finding.pointer for finding in caught.value.diagnostics] == ["/arrays/d", "/arrays/host"]


def test_strides_that_are_never_walked_are_ignored(download):
    assert download(d=device((1, 4), strides=(0, 4)), host=zeros(9, 4)[::9]) == {"N": 1}
    assert download(d=device((0, 4), strides=(0, 0), data=(0, False)), host=zeros(4, 0).T) == {"N": 0}


def test_a_source_may_be_read_only_and_a_symbol_a_numpy_integer(download):
    source = device((3, 4), data=(1 << 20, True))
    assert download(d=source, host=zeros(3, 4), N=np.int16(3)) == {"N": 3}


@pytest.mark.parametrize(
    ("declared", "shape", "expected"),
    [
        (["N+2"], (7,), {"N": 5}),
        (["6*B"], (18,), {"B": 3}),
        (["11*K+1"], (45,), {"K": 4}),
        (["20-N"], (7,), {"N": 13}),
        (["(N+1)*N"], (42,), {"N": 6}),
        (["A*B*C", "A*B", "A"], (24, 6, 2), {"A": 2, "B": 3, "C": 4}),
        (["N+2*H", "N"], (9, 5), {"H": 2, "N": 5}),
        (["N+M", "N+2*M"], (5, 7), {"M": 2, "N": 3}),
        (["N//2", "N"], (3, 7), {"N": 7}),
    ],
)
def test_shapes_determine_symbols(declared, shape, expected):
    assert checker({"a": array(declared)}, symbols=list(expected))(a=zeros(*shape)) == expected


@pytest.mark.parametrize(("declared", "extent"), [("6*N", 20), ("N+2", 1), ("N*N", 8)])
def test_a_shape_that_no_value_gives_is_refused(declared, extent):
    assert refusal(checker({"a": array([declared])}, symbols=["N"]), a=zeros(extent)).code == "shape-mismatch"


@pytest.mark.parametrize(
    ("declared", "shape"), [(["N//2", "M"], (3, 1)), (["M*N", "M"], (0, 0)), (["N+M"], (4,))]
)
def test_a_symbol_with_several_values_is_never_guessed(declared, shape):
    finding = refusal(checker({"a": array(declared)}, symbols=["M", "N"]), a=zeros(*shape))
    assert "do not determine" in finding.message


def test_strides_determine_a_pitch():
    check = checker({"a": array(["H", "W"], strides=["P", 1])}, symbols=["H", "W", "P"])
    assert check(a=zeros(3, 10)[:, :4]) == {"H": 3, "P": 10, "W": 4}
    assert "`P`" in refusal(check, a=zeros(1, 10)[:, :4]).message


def test_a_zero_divisor_in_a_shape_is_a_finding():
    check = checker({"a": array(["N//M"])}, symbols=["M", "N"])
    assert refusal(check, a=zeros(2), N=4, M=0).code == "invalid-graph"


def test_a_symbol_bound_when_planning_may_be_repeated():
    check = checker({"a": array(["N"])}, symbols=["N"], bound={"N": 4})
    assert check(a=zeros(4), N=4) == check(a=zeros(4)) == {}
    assert "compiled for 4" in refusal(check, a=zeros(4), N=5).message


def test_bfloat16_comes_as_itself_or_as_words():
    check = checker({"a": array(["N"], dtype="bfloat16")}, symbols=["N"])
    for dtype in (pytest.importorskip("ml_dtypes").bfloat16, np.uint16, np.int16, "V2"):
        assert check(a=np.zeros(3, dtype)) == {"N": 3}
    assert refusal(check, a=np.zeros(3, np.float16)).code == "dtype-mismatch"


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "complex128"])
def test_dlpack_describes_what_numpy_does(dtype):
    base = np.zeros((4, 5, 6), dtype)
    for values in (base, base[1:, ::-2, 2].T, base[0, 0, 0, ...]):
        direct, exported = view_of(values), view_of(OnlyDLPack(values))
        versioned = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        assert exported._replace(owner=None, lease=None) == direct._replace(owner=None, writable=versioned)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
def test_dlpack_tells_what_is_read_only():
    assert not view_of(OnlyDLPack(read_only(zeros(3)))).writable


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
def test_a_source_that_dlpack_exports_as_a_copy_is_refused():
    copying = OnlyDLPack(zeros(3))
    copying.__dlpack__ = partial(copying.__dlpack__, copy=True)
    assert "exported a copy" in refusal(checker({"a": array([3])}), a=copying).message


def test_a_producer_from_before_versioned_dlpack():
    values = zeros(2, 3)
    old = SimpleNamespace(__dlpack__=lambda stream: values.__dlpack__(), __dlpack_device__=lambda: (1, 0))
    assert (view_of(old).address, view_of(old).strides) == (values.ctypes.data, (12, 4))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
def test_elements_of_less_than_a_byte_are_refused():
    def as_int4(values):
        capsule = values.__dlpack__(max_version=(1, 0))
        pointer = dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        dlpack._Versioned.from_address(pointer).tensor.bits = 4
        return SimpleNamespace(__dlpack__=lambda **options: capsule, __dlpack_device__=lambda: (1, 0))

    assert "4 bits" in refusal(copyplan.copy, *map(as_int4, np.eye(2, dtype="i1"))).message


def test_pytorch_host_tensors():
    torch = pytest.importorskip("torch")
    check = checker({"a": array(["N", 2], dtype="bfloat16", layout="F")}, symbols=["N"])
    tensor = torch.zeros(2, 3, dtype=torch.bfloat16).T
    assert check(a=tensor) == {"N": 3}
    assert view_of(tensor[1:]).address == tensor[1:].data_ptr()
    assert "detach" in refusal(check, a=tensor.clone().requires_grad_()).message
    lazy = torch.zeros(3, dtype=torch.complex64).conj()
    assert refusal(checker({"a": array([3], dtype="complex64")}), a=lazy).code == "invalid-argument"
    assert "resolve_neg" in refusal(checker({"a": array([3], strides=[2])}), a=lazy.imag).message


def test_streams_as_libraries_spell_them():
    spellings = [SimpleNamespace(ptr=64), SimpleNamespace(cuda_stream=64), np.uint64(64)]
    spellings.append(SimpleNamespace(__cuda_stream__=lambda: (0, 64)))
    assert [stream_handle(stream) for stream in spellings] == [64] * 4
    for wrong in ("default", True, -1, 2**64):
        with pytest.raises(TypeError):
            stream_handle(wrong)


def test_pytorchs_stream_for_any_accelerator(monkeypatch):
    class Stream:
        stream_id, device_index, device_type = 35, 0, 1

        def __init__(self, kind):
            self.device = SimpleNamespace(type=kind)

    cuda = SimpleNamespace(Stream=lambda stream_id, **_: SimpleNamespace(cuda_stream=2 * stream_id))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Stream=Stream, cuda=cuda))
    assert stream_handle(Stream("cuda")) == 70
    with pytest.raises(TypeError):
        stream_handle(Stream("cpu"))


def test_a_capsule_without_a_version_is_no_destination(download):
    values = zeros(3, 4)
    old = SimpleNamespace(__dlpack__=lambda stream: values.__dlpack__(), __dlpack_device__=lambda: (1, 0))
    finding = refusal(download, d=device((3, 4)), host=old)
    assert finding.code == "invalid-argument" and "version 1.0" in finding.help
    assert checker({"a": array([3, 4])})(a=old) == {}


def test_elements_at_a_null_pointer_are_refused(download):
    finding = refusal(download, d=device((3, 4), data=(0, False)), host=zeros(3, 4))
    assert (finding.code, finding.pointer) == ("invalid-argument", "/arrays/d")


@pytest.mark.parametrize(("start", "kept"), [(0, 0), (2000, 0), (0, 8), (2000, 8008)])
def test_a_tensor_whose_storage_was_freed_or_shrunk_is_refused(start, kept):
    whole = pytest.importorskip("torch").zeros(3000)
    part = whole[start : start + 3]
    whole.untyped_storage().resize_(kept)
    assert refusal(checker({"a": array([3])}), a=part).code == "invalid-argument"
