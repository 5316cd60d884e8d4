"""Random copies of every kind leave the same bytes as NumPy, padding and guards included."""

from random import Random

import pytest
from graph_kit import only, switched
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from random_copies import assert_copies_match, random_copies
from random_programs import ARRAYS, random_kernel, random_program

from copyplan.passes.implementations import NAMES
from copyplan.testing import assert_matches_reference

CROSSING = ("upload", "download")
# Where each implementation has a fair chance of being possible.
ROUTES = {
    "Tasklet": ("host", "kernel"),
    "MemcpyCPU": ("host",),
    "MappedTasklet": ("device", "device", "host", "kernel"),
    "SharedMemoryCollective": ("kernel",),
    "TiledTranspose": ("device",),
    "ZeroCopyKernel": CROSSING,
    "StagedMemcpy": CROSSING,
}
FORCIBLE = [name for name in NAMES if name != "NoOp"]
seeds = st.integers(0, 2**32)


def graphs(count):
    """Each example is a compile, so `assert_copies_match` narrows a failure down in Hypothesis's place."""
    return settings(max_examples=count, phases=[Phase.generate])


def can_do(implementation, **selection):
    def keep(copy):
        return copy.choice(force=implementation, **selection).implementation == implementation

    return keep


@pytest.mark.parametrize("route", ["upload", "download", "device", "host", "kernel"])
@graphs(2)
@given(seed=seeds)
def test_policy_matches_numpy(route, policy, target, seed):
    copies = random_copies(Random(f"{seed} {route} {policy}"), 16, [route])
    assert_copies_match(copies, policy=policy, target=target, seed=seed)


@pytest.mark.parametrize("implementation", FORCIBLE)
@graphs(2)
@given(seed=seeds)
def test_forced_implementation_matches_numpy(implementation, target, seed):
    random = Random(f"{seed} {implementation}")
    copies = random_copies(
        random, 12, ROUTES.get(implementation, (*CROSSING, "device")), keep=can_do(implementation)
    )
    if seed % 2:
        assert_copies_match(copies, policy="tuned", force=implementation, target=target)
    else:
        for copy in copies:
            copy.force(implementation)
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
    def knotted(copy):
        return copy.shapes[0] is not copy.shapes[1] and copy.choice().site.layout.knot is not None

    copies = random_copies(Random(f"knots {route}"), 8, [route], elements=600, keep=knotted)
    assert_copies_match(copies, policy=policy, target=target, pinned_scratch=4096, device_scratch=4096)


@pytest.mark.parametrize("force", [None, "StagedMemcpy", "ZeroCopyKernel", "MemcpyCUDANDStrided"])
@graphs(1)
@given(seed=seeds)
def test_dependent_nodes_match_numpy(force, target, seed):
    random = Random(f"{seed} {force}")
    programs = {f"host{at}": random_program(random) for at in range(4)}
    programs |= {f"kernel{at}": [random_kernel(random)] for at in range(3)}
    bindings = [only(programs, name) for name in programs]
    assert_matches_reference(switched(ARRAYS, programs), bindings, policy="tuned", force=force, target=target)


PARTS = 28
FORCED_AT_SCALE = ("StagedMemcpy", "ZeroCopyKernel", "MemcpyCUDA3D", "TiledTranspose")


def one_part_of_many(part, target):
    """Its share of 5,000 random copies, which the parts take under each way to select in turn."""
    ways = [("rules", None), ("tuned", None), ("tuned", None), *(("tuned", name) for name in FORCED_AT_SCALE)]
    policy, force = ways[part % len(ways)]

    def affordable(copy):
        return copy.choice(policy=policy, force=force, symbols=copy.bindings[0]).calls < 500

    elements = (3000, 40_000, 3000, 150_000)[part % 4]
    copies, total = [], 0
    for copy in random_copies(Random(part), 120, elements=elements, bindings=8, keep=affordable):
        if total * PARTS < 5000:
            copies.append(copy)
            total += copy.instances
    assert total * PARTS >= 5000
    scratch = {"pinned_scratch": 1 << 18, "device_scratch": 1 << 17} if part % 3 == 0 else {}
    assert_copies_match(copies, policy=policy, force=force, target=target, threads=1 + part % 5, **scratch)


@pytest.mark.gpu
@pytest.mark.parametrize("part", range(PARTS))
def test_5000_random_copies_match_numpy(part):
    one_part_of_many(part, "cuda")
