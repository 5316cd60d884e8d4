"""`copy` and `copy_many` with `convert=True`, and so every pair of dtypes through each path that converts."""

from random import Random

import numpy as np
import pytest

import copyplan
from copyplan.runtime.conversion import converted
from copyplan.verification.contents import numpy_dtype
from tests.helpers.direct import arenas, copier, overlaps, random_shape, random_view
from tests.helpers.hard_values import PAIRS, hard_values, same_numbers
from tests.helpers.runtime import new_stream, refusal

ROOM = 1 << 21


@pytest.fixture
def memory(target):
    with arenas(target, ROOM) as made:
        yield made


def typed(dtype):
    return pytest.importorskip("ml_dtypes").bfloat16 if dtype.name == "bfloat16" else numpy_dtype(dtype)


def real(arena, count, dtype, offset=0):
    array = arena.real(
        arena.array(count, numpy_dtype(dtype), offset), "foreign" if arena.kind == "device" else "numpy"
    )
    if arena.kind != "device":
        return array.view(typed(dtype))
    array.dtype = np.dtype(typed(dtype))
    return array


def write(arena, values):
    part = arena.raw[: values.nbytes]
    if isinstance(part, np.ndarray):
        np.copyto(part, values.view("u1"))
    else:
        part.set(values.view("u1"))
        part.device.synchronize()  # A small upload returns early, and the test's stream does not follow it.


@pytest.mark.parametrize(
    ("start", "to"),
    [("device", "device"), ("pageable", "device"), ("device", "pageable"), ("pinned", "pinned")],
)
def test_every_pair_of_dtypes(target, memory, start, to):
    """Across the bus, the pairs that narrow convert on one side, and the others on the other."""
    stream, few = new_stream(target), target == "sim" and "device" in (start, to)
    for src, dst in PAIRS:
        # The simulator's kernels are slow, and run the conversions that the host's path tries in full.
        values = np.ascontiguousarray(hard_values(src)[:: 1 + few * (len(hard_values(src)) // 700 * 2)])
        write(memory[start], values)
        ends = real(memory[to], len(values), dst, ROOM // 2), real(memory[start], len(values), src)
        copier(target).copy(*ends, convert=True, stream=stream)
        stream.synchronize()
        got = memory[to].raw[ROOM // 2 :][: len(values) * dst.itemsize]
        assert same_numbers(
            got if isinstance(got, np.ndarray) else got.get(), converted(values, src, dst), dst
        ), (src, dst)


def test_random_lists_convert_with_the_result_of_their_order(target):
    dtypes, stream, refused = ("uint8", "int16", "int32", "int64", "bool"), new_stream(target), 0
    with arenas(target) as memory:
        places = [memory[kind] for kind in ("pageable", "pinned", "partly pinned", "device", "device")]
        for rng in map(Random, range(60)):
            shapes = [random_shape(rng, 200) for _ in range(rng.randint(1, 5))]
            ends = (zip(rng.choices(places, k=2), rng.choices(dtypes, k=2), strict=True) for _ in shapes)
            pairs = [
                [(at, random_view(rng, at, shape, dtype)) for at, dtype in pair]
                for shape, pair in zip(shapes, ends, strict=True)
            ]
            given = [
                [arena.real(view, "foreign" if arena.kind == "device" else "numpy") for arena, view in pair]
                for pair in pairs
            ]
            if any(map(overlaps, pairs)):
                assert refusal(copier(target).copy_many, given, convert=True, stream=stream).code == "overlap"
                refused += 1
                continue
            copier(target).copy_many(given, convert=True, stream=stream)
            stream.synchronize()
            for (_, dst), (_, src) in pairs:
                as_bytes = src.dtype == dst.dtype == bool
                values = src.view("u1") != 0 if src.dtype == bool else src
                np.copyto(
                    *((dst.view("u1"), src.view("u1")) if as_bytes else (dst, values)), casting="unsafe"
                )
            assert all(arena.is_right() for arena in places)
    assert 0 < refused < 30


def test_two_host_arrays_convert_without_a_gpu():
    dst = np.zeros((2, 4), "int8", order="F")
    copyplan.copy(dst[:, ::-1], np.array([np.nan, 300, -1.9, -np.inf]), convert=True)
    assert dst.tolist() == [[-128, -1, 127, 0]] * 2
    copyplan.copy_many([(dst[0, 0, ...], np.array(2.5, "float16"))], convert=True)
    assert dst[0, 0] == 2


@pytest.mark.parametrize(
    ("dst", "src", "convert", "help"),
    [
        ("float16", "float32", False, "convert=True"),
        ("float32", "complex64", True, "src.real"),
        ("float32", ">f4", True, "only moved as bytes"),
        ("float32", "float8_e5m2", True, "only moved as bytes"),
    ],
)
def test_a_dtype_mismatch_says_what_to_do(target, dst, src, convert, help):
    pytest.importorskip("ml_dtypes")
    for stream in (None, new_stream(target)):
        finding = refusal(
            copier(target).copy, np.zeros(3, dst), np.zeros(3, src), convert=convert, stream=stream
        )
        assert finding.code == "dtype-mismatch" and help in finding.help


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("library", ["ml_dtypes", "torch"])
def test_float8_arrays_move_as_bytes(target, library, name):
    module, bits = pytest.importorskip(library), np.arange(256, dtype="u1")
    src, direct, through = (
        (module.from_numpy(x) if library == "torch" else x).view(getattr(module, name))
        for x in (bits, 0 * bits, 0 * bits)
    )
    builder = copyplan.GraphBuilder("float8")
    for array in ("src", "dst", "between"):
        own = array == "between"
        builder.array(array, name, [256], "GPU_Global" if own else "CPU_Heap", transient=own)
    builder.copy("up", "src", "between")
    builder.copy("down", "between", "dst")
    with copyplan.compile(builder.build(), target=target) as program:
        program(src=src, dst=through)
    copyplan.copy(direct, src)
    for result in (direct, through):
        assert np.array_equal(result.view(module.uint8 if library == "torch" else "u1"), bits)
