"""The transposing kernel, for tiles of every form."""

from math import prod
from random import Random

import pytest

import copyplan
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import DEVICE, array, assert_call_is_right, copy, graph

RANK = 6
SIDES = [1, 2, 3, 4, 5, 7, 8, 12, 17, 32, 33, 48, 49, 64, 65, 97, 129, 257, 700, 5000]


def named(kind):
    return [f"{kind}{axis}" for axis in range(RANK)]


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
            values = [*extents, *strides(random, extents), *strides(random, extents)]
            yield dict(zip([*named("N"), *named("S"), *named("D")], values, strict=True))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_any_permutation_matches_numpy(dtype, target):
    arrays = {
        name: array(DEVICE, *named("N"), dtype=dtype, strides=named(kind)) for name, kind in ("aS", "bD")
    }
    symbols = " ".join([*named("N"), *named("S"), *named("D")])
    node = copy("a[:, ::-1]", "b", implementation="TiledTranspose")
    program = copyplan.compile(graph(arrays, node, symbols=symbols), target=target)
    for values in permutations(Random(dtype), 25 if target == "sim" else 200):
        assert_call_is_right(program, values, target)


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
        ((2,) * 14, tuple(reversed(range(14)))),
    ],
)
def test_short_axes_still_fill_their_tiles(shape, order):
    plan = copyplan.SelectCopies("tuned", force="TiledTranspose").apply(permuted(shape, order, "float32"))
    with control.counting() as counted:
        assert_call_is_right(copyplan.compile(plan, target="sim"), {})
    assert any("tiles4" in name for name in counted)
    assert 0 < counted["blocks"] <= prod(shape) / 2048


@pytest.mark.parametrize(
    ("shape", "order", "dtype", "expected"),
    [
        ((3, 3, 10**6), (2, 1, 0), "float32", "MappedTasklet"),
        ((10**6, 4, 4), (0, 2, 1), "float32", "MappedTasklet"),
        ((3, 3000, 3000), (1, 2, 0), "uint8", "MappedTasklet"),
        ((10**6, 3, 3), (2, 1, 0), "float32", "TiledTranspose"),
        ((3000, 3000, 3), (1, 0, 2), "uint8", "TiledTranspose"),
        ((50, 80, 3000), (0, 2, 1), "float16", "TiledTranspose"),
        ((8,) * 8, tuple(reversed(range(8))), "float32", "TiledTranspose"),
    ],
)
def test_tiles_are_chosen_where_a_plain_kernel_fetches_twice(shape, order, dtype, expected):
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
        assert any("tiles" in name for name in counted) == tiled
