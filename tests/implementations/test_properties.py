"""Random copies of every kind leave the same bytes as NumPy, padding and guards included."""

from functools import cache
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import copyplan
from copyplan.implementations.policies import NAMES
from copyplan.testing import assert_matches_reference
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    array,
    assert_call_is_right,
    copy,
    graph,
    only,
    switched,
)
from tests.helpers.random_copies import assert_copies_match, random_copies
from tests.helpers.random_programs import ARRAYS, random_kernel, random_program

CROSSING = ("upload", "download")
# Where each implementation has a fair chance of being possible.
ROUTES = {
    "Tasklet": ("host", "kernel"),
    "MemcpyCPU": ("host",),
    "MappedTasklet": ("device", "device", "host", "kernel"),
    "SharedMemoryCollective": ("kernel",),
    "VectorCopy": ("kernel",),
    "TileCopy": ("kernel",),
    "AsyncTileLoad": ("kernel",),
    "TiledTranspose": ("device",),
    "ZeroCopyKernel": CROSSING,
    "StagedMemcpy": CROSSING,
}
# test_kinds.py forces the ones that take no plain copy.
FORCIBLE = [name for name in NAMES if name not in ("NoOp", "MemsetCUDA", "ElementKernel", "HostThreads")]
seeds = st.integers(0, 2**32)


def graphs(count):
    """Each example is a compile, so `assert_copies_match` narrows a failure down in Hypothesis's place."""
    return settings(max_examples=count, phases=[Phase.generate])


def can_do(implementation, **selection):
    def keep(each):
        return each.choice(force=implementation, **selection).implementation == implementation

    return keep


@pytest.mark.parametrize("route", ["upload", "download", "device", "host", "kernel"])
@graphs(1)
@given(seed=seeds)
def test_policy_matches_numpy(route, policy, target, seed):
    copies = random_copies(Random(f"{seed} {route} {policy}"), 24, [route])
    assert_copies_match(copies, policy=policy, target=target, seed=seed)


@pytest.mark.parametrize("implementation", FORCIBLE)
@graphs(2)
@given(seed=seeds)
def test_forced_implementation_matches_numpy(implementation, target, seed):
    random = Random(f"{seed} {implementation}")
    copies = random_copies(
        random, 12, ROUTES.get(implementation, (*CROSSING, "device")), keep=can_do(implementation)
    )
    if seed:  # The first example has seed 0, so both ways to force are tried.
        assert_copies_match(copies, policy="tuned", force=implementation, target=target)
    else:
        for each in copies:
            each.force(implementation)
        assert_copies_match(copies, policy="rules", target=target)


@pytest.mark.parametrize(
    ("threads", "pinned_scratch", "device_scratch"),
    [(1, 4096, 4096), (2, 1000, 1 << 20), (3, 1 << 16, 2048), (5, 1 << 14, 1 << 14), (2, 0, 0), (2, 17, 17)],
)
def test_staging_matches_numpy_with_little_scratch(threads, pinned_scratch, device_scratch, target):
    """The copies are the same for every setting, so they share one compile."""
    copies = random_copies(Random("staging"), 20, CROSSING, elements=12_000)
    options = {"threads": threads, "pinned_scratch": pinned_scratch, "device_scratch": device_scratch}
    assert_copies_match(copies, policy="tuned", force="StagedMemcpy", target=target, **options)


@pytest.mark.parametrize("route", [*CROSSING, "device"])
def test_reshape_without_common_axes_matches_numpy(route, policy, target):
    def knotted(each):
        return each.shapes[0] is not each.shapes[1] and each.choice().site.layout.knot is not None

    copies = random_copies(Random(f"knots {route}"), 8, [route], elements=600, keep=knotted)
    assert_copies_match(copies, policy=policy, target=target, pinned_scratch=4096, device_scratch=4096)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("force", [None, "StagedMemcpy", "ZeroCopyKernel", "MemcpyCUDANDStrided"])
@graphs(1)
@given(seed=seeds)
def test_dependent_nodes_match_numpy(force, target, seed):
    random = Random(f"{seed} {force}")
    programs = {f"host{at}": random_program(random) for at in range(4)}
    programs |= {f"kernel{at}": [copy("d", "work"), random_kernel(random)] for at in range(3)}
    bindings = [only(programs, name) for name in programs]
    assert_matches_reference(switched(ARRAYS, programs), bindings, policy="tuned", force=force, target=target)


@cache
def general_program(policy):
    """A tour of every route, with nothing known about any size, stride or step."""
    arrays = {
        name: array(storage, "X", "Y", "Z", dtype="uint16", strides=[f"{name}{axis}" for axis in range(3)])
        for name, storage in zip("hdep", (HEAP, DEVICE, DEVICE, PINNED), strict=True)
    }
    part = "[:, 0:Y:K, L:Z]"
    body = [copy(src + part, dst + part) for src, dst in ("hd", "de", "ep", "pd", "eh")]
    strides = " ".join(f"{name}{axis}" for name in arrays for axis in range(3))
    return copyplan.compile(graph(arrays, *body, symbols=f"X Y Z K L {strides}"), policy, "sim")


layouts = st.tuples(st.permutations([2, 1, 0]), st.lists(st.integers(0, 2), min_size=3, max_size=3))


@settings(max_examples=100)
@given(
    shape=st.tuples(st.integers(0, 4), st.integers(1, 24), st.integers(1, 48)),
    step=st.integers(1, 2),
    start=st.integers(0, 3),
    ends=st.fixed_dictionaries(dict.fromkeys("hdep", layouts)),
    misaligned=st.booleans(),
)
def test_one_program_is_right_for_any_layout(policy, shape, step, start, ends, misaligned):
    values = dict(zip("XYZKL", (*shape, step, start), strict=True))
    for name, (order, gaps) in ends.items():
        stride = 1
        for axis, gap in zip(order, gaps, strict=True):
            values[f"{name}{axis}"] = stride
            stride = stride * shape[axis] + gap
    assert assert_call_is_right(general_program(policy), values, misaligned=misaligned) is None


PARTS = 28
FORCED_AT_SCALE = ("StagedMemcpy", "ZeroCopyKernel", "MemcpyCUDA3D", "TiledTranspose")


def one_part_of_many(part, target):
    """Its share of 5,000 random copies, which the parts take under each way to select in turn."""
    ways = [("rules", None), ("tuned", None), ("tuned", None), *(("tuned", name) for name in FORCED_AT_SCALE)]
    policy, force = ways[part % len(ways)]

    def affordable(each):
        return each.choice(policy=policy, force=force, symbols=each.bindings[0]).calls < 500

    elements = (3000, 40_000, 3000, 150_000)[part % 4]
    copies, total = [], 0
    for each in random_copies(Random(part), 120, elements=elements, bindings=8, keep=affordable):
        if total * PARTS < 5000:
            copies.append(each)
            total += each.instances
    assert total * PARTS >= 5000
    scratch = {"pinned_scratch": 1 << 18, "device_scratch": 1 << 17} if part % 3 == 0 else {}
    assert_copies_match(copies, policy=policy, force=force, target=target, threads=1 + part % 5, **scratch)


@pytest.mark.gpu
@pytest.mark.parametrize("part", range(PARTS))
def test_5000_random_copies_match_numpy(part):
    one_part_of_many(part, "cuda")
