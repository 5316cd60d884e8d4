"""The transposing kernels, for tiles of every form."""

from collections import Counter
from contextlib import nullcontext
from math import prod
from random import Random

import numpy as np
import pytest

import copyplan
from copyplan.implementations import mapped
from copyplan.ir.copy_kernels import TILED_FAMILIES, WIDE, CopyKernel
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import DEVICE, array, assert_call_is_right, copy, graph

RANK = 6
SIDES = [1, 2, 3, 4, 5, 7, 8, 12, 17, 32, 33, 48, 49, 64, 65, 97, 129, 257, 700, 5000]


def named(kind):
    return [f"{kind}{axis}" for axis in range(RANK)]


def families(counted):
    """Those of the kernels with tiles that ran."""
    return {family for family in TILED_FAMILIES if any(f"_kernel_{family}" in name for name in counted)}


def checked_call(program, values, target, **options):
    """The families that ran, where the simulator can tell."""
    with control.counting() if target == "sim" else nullcontext(()) as counted:
        assert_call_is_right(program, values, target, **options)
    return families(counted)


def strides(random, extents):
    """Those of an array whose axes are in any order, and sometimes padded."""
    found, stride = [0] * RANK, 1
    for axis in random.sample(range(RANK), RANK):
        found[axis] = stride
        stride *= extents[axis] + (extents[axis] > 3 and random.random() < 0.2)
    return found


def permutations(random, count):
    while count:
        extents = [random.choice(SIDES[: random.choice((1, 3, 8, 20, 20))]) for _ in range(RANK)]
        if 50 <= prod(extents) <= 30_000:
            count -= 1
            yield symbols_of(extents, strides(random, extents), strides(random, extents))


def symbols_of(extents, src, dst):
    return dict(zip([*named("N"), *named("S"), *named("D")], [*extents, *src, *dst], strict=True))


def in_order(random, extents, order, pads):
    """The strides of axes from fastest to slowest. Long rows may be padded."""
    found, stride = [0] * RANK, 1
    for axis in order:
        found[axis] = stride
        stride *= extents[axis]
        stride += random.choice(pads) * (stride > 30)
    return found


def in_packs(random):
    """Short axes among those that are multiples of 4 or 16. Axis 1 is walked backwards."""
    while True:
        unit = random.choice((4, 16, 16))
        long = [
            unit * random.choice((1, 2, 3, 5, 9, 17, 33, 130, 700)) for _ in range(random.choice((1, 2, 2)))
        ]
        short = random.choices((2, 3, 4, 5, 6, 9, 15, 17), k=random.randint(2 - len(long), 2))
        axes = random.sample((0, 2, 3, 4), len(long + short))
        extents = [dict(zip(axes, long + short, strict=True)).get(axis, 1) for axis in range(RANK)]
        extents[1] = random.choice((1, 1, 2))
        if prod(extents) <= 40_000:
            src, dst = (
                in_order(random, extents, [*random.sample(axes, len(axes)), 1], (0, 0, unit)) for _ in "sd"
            )
            src[1] = random.choice((src[1], src[1], 0, 16))
            return symbols_of(extents, src, dst)


def in_planes(random):
    """One or two matrices whose sides are short or near those of tiles, with any pitches."""
    rows, columns = (
        max(random.choice((0, 31, 49, 57, 62, 97, 124, 128, 248)) + random.randint(-2, 4), 2) for _ in "rc"
    )
    extents = [rows, random.choice((1, 2)), columns, 1, 1, 1]
    src, dst = (in_order(random, extents, order, range(9)) for order in ((2, 0, 1), (0, 2, 1)))
    return symbols_of(extents, src, dst)


def any_permutation(dtype, target):
    arrays = {
        name: array(DEVICE, *named("N"), dtype=dtype, strides=named(kind)) for name, kind in ("aS", "bD")
    }
    symbols = " ".join([*named("N"), *named("S"), *named("D")])
    node = copy("a[:, ::-1]", "b", implementation="TiledTranspose")
    return copyplan.compile(graph(arrays, node, symbols=symbols), target=target)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_any_permutation_matches_numpy(dtype, target):
    program = any_permutation(dtype, target)
    for values in permutations(Random(dtype), 25 if target == "sim" else 200):
        assert_call_is_right(program, values, target)
    size, random, ran = np.dtype(dtype).itemsize, Random(dtype), Counter()
    if size > 4:
        return
    for seed in range(30 if target == "sim" else 120):
        ran.update(checked_call(program, in_packs(random), target, seed=seed, misaligned=seed % 6 == 0))
    if target == "sim":
        assert ran["packs"] >= 4 and (ran["quads"] >= 2 or size == 4), ran


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_planes_of_any_pitch_and_base(dtype, target, monkeypatch):
    """With no other kernel at hand, theirs takes small ones too."""
    only = frozenset([CopyKernel("planes", np.dtype(dtype).itemsize, 0), WIDE])
    monkeypatch.setattr(mapped, "tile_kernels", lambda layout: only)
    program, random = any_permutation(dtype, target), Random(dtype)
    for seed in range(20 if target == "sim" else 100):
        ran = checked_call(program, in_planes(random), target, seed=seed, misaligned=bool(seed % 2))
        assert ran == {"planes"} or target != "sim" or seed % 2


def permuted(shape, order, dtype):
    """A copy from C order into an array whose axes, from slowest to fastest, are `order`."""
    steps = [prod(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
    arrays = {"a": array(DEVICE, *shape, dtype=dtype), "b": array(DEVICE, *shape, dtype=dtype, strides=steps)}
    return graph(arrays, copy("a", "b"))


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((8192, 3), (1, 0)),
        ((4096, 3, 3), (2, 1, 0)),
        ((4, 2048, 4), (2, 1, 0)),
        ((2048, 4, 4), (0, 2, 1)),
        ((128, 128, 3), (1, 0, 2)),
        ((8, 8, 8, 8, 8), (3, 1, 4, 0, 2)),
        ((12, 3, 2, 5, 16, 12), (5, 4, 3, 2, 1, 0)),
        ((4, 4, 2, 4, 4, 3, 4, 8), tuple(reversed(range(8)))),
        ((2,) * 14, tuple(reversed(range(14)))),
    ],
)
def test_short_axes_still_fill_their_tiles(shape, order):
    plan = copyplan.SelectCopies("tuned", force="TiledTranspose").apply(permuted(shape, order, "float32"))
    with control.counting() as counted:
        assert_call_is_right(copyplan.compile(plan, target="sim"), {})
    assert families(counted)
    assert 0 < counted["blocks"] <= prod(shape) / 2048


@pytest.mark.parametrize(
    ("shape", "order", "dtype", "expected"),
    [
        ((3, 3, 10**6 + 1), (2, 1, 0), "float32", "MappedTasklet"),
        ((10**6, 4, 4), (0, 2, 1), "float64", "MappedTasklet"),
        ((3, 3001, 3001), (1, 2, 0), "uint8", "MappedTasklet"),
        ((3, 3000, 3000), (1, 2, 0), "uint8", "TiledTranspose"),
        ((3000, 3000, 3), (2, 0, 1), "uint8", "TiledTranspose"),
        ((10**6, 3, 3), (2, 1, 0), "float32", "TiledTranspose"),
        ((3000, 3000, 3), (1, 0, 2), "uint8", "TiledTranspose"),
        ((50, 80, 3000), (0, 2, 1), "float16", "TiledTranspose"),
        ((8,) * 8, tuple(reversed(range(8))), "float32", "TiledTranspose"),
    ],
)
def test_tiles_are_chosen_where_a_plain_kernel_fetches_twice_or_packs_fit(shape, order, dtype, expected):
    plan = copyplan.SelectCopies("tuned").apply(permuted(shape, order, dtype))
    assert plan.copies[0].implementation == expected


def test_a_broadcast_transpose_is_tiled_with_literal_sizes_too():
    arrays = {"a": array(DEVICE, 1024, 1024, 2, strides=[1, 1024, 0]), "b": array(DEVICE, 1024, 1024, 2)}
    plan = copyplan.SelectCopies("tuned").apply(graph(arrays, copy("a", "b")))
    assert plan.copies[0].implementation == "TiledTranspose"


def test_dispatch_never_tiles_long_runs():
    """Not even with a profile in which tiles cost nothing."""
    default = copyplan.DeviceProfile.default().nanoseconds
    free = default["device"] | {"tiles": dict.fromkeys(default["device"]["tiles"], 0)}
    profile = copyplan.DeviceProfile("free tiles", default | {"device": free})
    arrays = {
        "a": array(DEVICE, "A", "B", "C", dtype="uint8"),
        "b": array(DEVICE, "A", "B", "C", dtype="uint8", strides=["C", "A*C", 1]),
    }
    plan = copyplan.SelectCopies("tuned", profile=profile).apply(
        graph(arrays, copy("a", "b"), symbols="A B C")
    )
    program = copyplan.compile(plan, target="sim")
    for sizes, tiled in [({"A": 1100, "B": 20, "C": 3}, True), ({"A": 30, "B": 20, "C": 80}, False)]:
        with control.counting() as counted:
            assert_call_is_right(program, sizes)
        assert bool(families(counted)) == tiled
