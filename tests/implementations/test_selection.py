"""Each row of the `rules` table, for each storage that it names, in both directions."""

import itertools

import pytest

import copyplan
from copyplan.implementations.policies import NAMES
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    REGISTER,
    SHARED,
    array,
    copy,
    graph,
    kernel,
    loop,
    threads,
)

HOST = [HEAP, PINNED, "CPU_ThreadLocal", REGISTER, "Default"]
PAGEABLE = [storage for storage in HOST if storage != PINNED]
ONE, DENSE, PITCHED, BOX, EMPTY = "1, 1, 1", "1:3", ":, :, 1:3", "1:3, 1:3, 1:3", "2:2"


def both_ways(ones, others):
    pairs = list(itertools.product(ones, others))
    return list(dict.fromkeys(pairs + [pair[::-1] for pair in pairs]))


def plan_of(src, dst, subset, within=lambda node: node, *, local=(), policy="rules", **fields):
    """Plan one copy between two 4x4x4 arrays. Storages in `local` are transients."""
    arrays = {
        name: array(storage, 4, 4, 4, transient=storage == SHARED or storage in local)
        for name, storage in (("a", src), ("b", dst))
    }
    node = copy(f"a[{subset}]", f"b[{subset}]", **fields)
    return copyplan.SelectCopies(policy).analyze(graph(arrays, within(node)))


def verdict(*args, **kwargs):
    plan = plan_of(*args, **kwargs)
    errors = [finding.code for finding in plan.diagnostics if finding.severity == "error"]
    return errors[0] if errors else plan.copies[0].implementation


def in_kernel(node):
    return kernel(node, k="0:1")


def in_thread_block(node):
    return kernel(threads(node, t="0:1"), k="0:1")


def in_loops(node):
    return kernel(loop(loop(node, schedule="CPU_Multicore", m="0:2"), n="0:2"), k="0:1")


@pytest.mark.parametrize("within", [lambda node: node, in_kernel])
def test_no_elements_is_no_op_anywhere(within, policy):
    for src, dst in itertools.product([*HOST, DEVICE, SHARED], repeat=2):
        assert verdict(src, dst, EMPTY, within, policy=policy) == "NoOp"


@pytest.mark.parametrize(("src", "dst"), both_ways(HOST, [DEVICE]))
def test_crossing_is_always_a_memcpy(src, dst):
    expected = {
        ONE: ("MemcpyCUDA1D", 1),
        DENSE: ("MemcpyCUDA1D", 1),
        "::-1, ::-1, ::-1": ("MemcpyCUDA1D", 1),
        PITCHED: ("MemcpyCUDA2D", 1),
        ":, :, 1": ("MemcpyCUDA2D", 1),
        BOX: ("MemcpyCUDANDStrided", 4),
        "1:3, 0:3, 1": ("MemcpyCUDANDStrided", 2),
    }
    found = {subset: plan_of(src, dst, subset).copies[0] for subset in expected}
    assert {subset: (choice.implementation, choice.calls) for subset, choice in found.items()} == expected


def test_both_on_the_device():
    found = [verdict(DEVICE, DEVICE, subset) for subset in (ONE, DENSE, PITCHED, BOX)]
    assert found == ["MemcpyCUDA1D", "MemcpyCUDA1D", "MemcpyCUDA2D", "MappedTasklet"]


@pytest.mark.parametrize(("src", "dst"), both_ways(HOST, HOST))
def test_both_on_the_host(src, dst, policy):
    found = [verdict(src, dst, subset, policy=policy) for subset in (ONE, DENSE, PITCHED, BOX)]
    assert found == ["Tasklet", "MemcpyCPU", "MappedTasklet", "MappedTasklet"]


@pytest.mark.parametrize(("src", "dst"), both_ways([SHARED], [*HOST, DEVICE, SHARED]))
def test_shared_memory_outside_a_kernel_is_refused(src, dst, policy):
    assert verdict(src, dst, DENSE, policy=policy) == "shared-outside-kernel"


@pytest.mark.parametrize(
    ("src", "dst"), both_ways([DEVICE, SHARED, REGISTER, "Default"], [DEVICE, SHARED, REGISTER])
)
def test_device_ends_in_a_kernel(src, dst, policy):
    def found(within):
        return [verdict(src, dst, s, within, local=(REGISTER, "Default"), policy=policy) for s in (ONE, BOX)]

    by_thread, by_block = ["Tasklet", "MappedTasklet"], ["SharedMemoryCollective"] * 2
    if policy == "tuned":
        by_thread[1] = "VectorCopy" if {DEVICE, SHARED} & {src, dst} else "MappedTasklet"
        by_block[1] = "AsyncTileLoad" if src == DEVICE else "TileCopy"
    collective = SHARED in (src, dst) and not {REGISTER, "Default"} & {src, dst}
    assert found(in_kernel) == found(in_loops) == (by_block if collective else by_thread)
    assert found(in_thread_block) == by_thread


@pytest.mark.parametrize("within", [in_kernel, in_loops, in_thread_block])
@pytest.mark.parametrize(("src", "dst"), both_ways(HOST, [DEVICE, SHARED, HEAP]))
def test_a_host_end_in_a_kernel_is_refused(src, dst, within, policy):
    (finding,) = plan_of(src, dst, DENSE, within, policy=policy).diagnostics
    assert finding.code == "in-kernel-cross-boundary"
    for named in ("`a[1:3] to b[1:3]`", f"`a` ({src})", f"`b` ({dst})", "kernel `over k`"):
        assert named in finding.message
    only_pinned = {src, dst} <= {PINNED, DEVICE, SHARED}
    assert ("would cross the bus" in finding.message) == only_pinned
    assert ("neither address host memory nor issue a memcpy" in finding.message) != only_pinned
    assert "outside the kernel" in finding.help
    assert "memcpy" not in finding.help.lower()


@pytest.mark.parametrize(("src", "dst"), both_ways([PINNED], [DEVICE, SHARED, PINNED]))
def test_one_pinned_element_in_a_kernel(src, dst):
    assert verdict(src, dst, "k, 0, 0", in_kernel) == "Tasklet"


@pytest.mark.parametrize(("host", "device"), list(itertools.product(PAGEABLE, [DEVICE, SHARED])))
def test_a_pageable_element_is_only_read_and_only_at_a_fixed_index(host, device):
    def in_host_loop(node):
        return loop(in_kernel(node), h="0:4")

    assert verdict(host, device, "h, 0, 0", in_host_loop) == "Tasklet"
    assert verdict(host, device, "k, 0, 0", in_kernel) == "in-kernel-cross-boundary"
    assert verdict(device, host, ONE, in_kernel) == "in-kernel-cross-boundary"


@pytest.mark.parametrize(
    ("strides", "expected"),
    [
        ([0, 1], "MemcpyCUDANDStrided"),
        ([3, 1], "MemcpyCUDANDStrided"),
        ([2**29, 1], "MemcpyCUDANDStrided"),
        ([2**29 - 1, 1], "MemcpyCUDA2D"),
        (["P", 1], "MemcpyCUDA2D"),
    ],
)
def test_a_pitch_must_be_one_that_cuda_takes(strides, expected):
    arrays = {"h": array(HEAP, 3, 4, strides=strides), "d": array(DEVICE, 3, 4)}
    plan = copyplan.SelectCopies().apply(graph(arrays, copy("h", "d"), symbols="P"))
    assert plan.copies[0].implementation == expected


def test_an_assumption_removes_the_fallback():
    arrays = {"h": array(HEAP, "R", "W", strides=["P", 1]), "d": array(DEVICE, "R", "W")}

    def calls(*assume):
        plan = copyplan.SelectCopies().apply(graph(arrays, copy("h", "d"), symbols="R W P", assume=assume))
        return (
            copyplan.emit(plan)
            .host.rpartition("// end copyplan support: handle/")[2]
            .count("CP_CUDA(cudaMemcpy")
        )

    assert (calls(), calls("P > W", "P < 1000")) == (3, 1)


def test_a_forced_implementation_that_cannot_lists_those_that_can():
    (finding,) = plan_of(HEAP, DEVICE, BOX, implementation="MemcpyCUDA1D").diagnostics
    assert finding.code == "forced-implementation"
    assert finding.help.endswith("MemcpyCUDANDStrided, MemcpyCUDA3D, StagedMemcpy, RuntimeDispatch")
    (finding,) = plan_of(HEAP, DEVICE, BOX, implementation="stagedmemcpy").diagnostics
    assert finding.help.startswith("did you mean `StagedMemcpy`?")


def test_what_is_listed_as_possible_can_be_forced():
    for src, dst in ((PINNED, DEVICE), (DEVICE, DEVICE), (HEAP, HEAP)):
        for subset in (ONE, DENSE, PITCHED, BOX):
            ways = plan_of(src, dst, subset).copies[0].alternatives
            assert [way.implementation for way in ways] == list(NAMES)
            assert sum(way.chosen for way in ways) == 1
            for way in ways:
                expected = way.implementation if way.possible else "forced-implementation"
                assert verdict(src, dst, subset, implementation=way.implementation) == expected


def test_apply_raises_with_every_finding_and_rejects_unknown_options():
    arrays = {"a": array(HEAP, 4), "b": array(DEVICE, 5), "c": array(DEVICE, 4, dtype="float32")}
    with pytest.raises(copyplan.CopyPlanError) as refusal:
        copyplan.SelectCopies().apply(graph(arrays, copy("a", "b"), copy("a", "c"), copy("a[0:5]", "b")))
    codes = [finding.code for finding in refusal.value.diagnostics]
    assert codes == ["shape-mismatch", "dtype-mismatch", "out-of-bounds"]
    with pytest.raises(ValueError, match="unknown policy"):
        copyplan.SelectCopies("fast")
