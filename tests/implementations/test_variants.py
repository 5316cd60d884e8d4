"""How fills, conversions and index arrays are chosen, batched, collapsed and recorded."""

import runpy

import numpy as np
import pytest

import copyplan
from copyplan.passes import SelectCopies
from copyplan.runtime.sim import control
from copyplan.totals import plan_total
from tests.helpers.captures import capturing
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, assert_call_is_right, copy, fill, graph, loop
from tests.helpers.paths import EXAMPLES
from tests.helpers.runtime import new_stream, on_device, on_host, pinned, refusal

KV_CACHE = runpy.run_path(str(EXAMPLES / "kv_cache.py"))
ARRAYS = {
    f"{side}_{dtype}": array(storage, 4096, 256, dtype=dtype)
    for side, storage in {"heap": HEAP, "pinned": PINNED, "gpu": DEVICE}.items()
    for dtype in ("float16", "float32")
} | {"ids": array(HEAP, 512), "gpu_ids": array(DEVICE, 512)}


def planned(policy, *body, **options):
    return SelectCopies(policy, **options).analyze(graph(ARRAYS, *body))


@pytest.mark.parametrize(
    ("node", "rules", "tuned"),
    [
        (copy("pinned_float16[ids]", "gpu_float16[:512]"), "MemcpyCUDANDStrided", "ZeroCopyKernel"),
        (copy("gpu_float16[gpu_ids]", "heap_float16[:512]"), "MemcpyCUDANDStrided", "StagedMemcpy"),
        (copy("pinned_float32", "gpu_float16", convert=True), "StagedMemcpy", "StagedMemcpy"),
        (copy("pinned_float32[0]", "gpu_float16[0]", convert=True), "StagedMemcpy", "ZeroCopyKernel"),
        (copy("gpu_float32", "gpu_float16", convert=True), "MappedTasklet", "ElementKernel"),
        (fill("gpu_float32", 0), "MappedTasklet", "MemsetCUDA"),
        (fill("gpu_float32", 1), "MappedTasklet", "ElementKernel"),
        (fill("gpu_float32[ids]", 0), "ElementKernel", "ElementKernel"),
        (fill("heap_float32", 1), "MappedTasklet", "HostThreads"),
        (fill("heap_float32[0, :4]", 1), "MappedTasklet", "MappedTasklet"),
        (fill("heap_float32[gpu_ids]", 1), "HostThreads", "HostThreads"),
    ],
)
def test_what_each_policy_takes(node, rules, tuned):
    for policy, expected in (("rules", rules), ("tuned", tuned)):
        (choice,) = planned(policy, node).copies
        assert choice.implementation == expected
        assert (choice.predicted_us is None) == ("heap" in node["dst"] and "fill" in node)
        assert [way.implementation for way in choice.alternatives if way.chosen] == [expected]


@pytest.mark.parametrize(
    ("src", "dst", "side"),
    [("heap_float32", "gpu_float16", "host"), ("gpu_float32", "heap_float16", "device")],
)
def test_the_narrower_dtype_crosses_the_bus(src, dst, side):
    for there_and_back, converts in (((src, dst), side), ((dst, src), side)):
        plan = planned("tuned", copy(*there_and_back, convert=True))
        assert plan.copies[0].reason == f"float16 crosses the bus in flat pieces, and the {converts} converts"
        assert plan_total(plan).bus_bytes == 4096 * 256 * 2


def test_a_call_for_each_index_is_a_slow_copy():
    (warning,) = planned("rules", copy("pinned_float16[ids]", "gpu_float16[:512]")).diagnostics
    assert warning.code == "slow-copy" and "512 calls" in warning.message


def test_a_loop_over_entries_is_one_gather_but_no_scatter():
    gather = planned("tuned", loop(copy("pinned_float16[ids[i]]", "gpu_float16[i]"), i="0:512"))
    scatter = planned("tuned", loop(copy("pinned_float16[i]", "gpu_float16[ids[i]]"), i="0:512"))
    assert (plan_total(gather).calls, len(gather.running.collapsed)) == (1, 1)
    assert plan_total(scatter).calls == 512, "an index may repeat, and the last trip must win"


def test_a_dead_fill_goes():
    plan = planned(
        "tuned", fill("gpu_float16", 0), copy("heap_float16", "gpu_float16"), fill("gpu_float16[0]", 1)
    )
    assert [choice.implementation == "NoOp" for choice in plan.copies] == [True, False, False]


@pytest.mark.parametrize(
    ("node", "zero_copy"),
    [
        (copy("pinned_float16[gpu_ids]", "gpu_float16[:512]"), False),
        (copy("pinned_float16[ids]", "gpu_float16[:512]"), True),
        (copy("pinned_float16[gpu_ids]", "gpu_float16[:512]", implementation="MemcpyCUDANDStrided"), True),
        (fill("pinned_float16[gpu_ids]", 0), True),
    ],
)
def test_what_needs_the_host_is_not_capturable(policy, node, zero_copy):
    (finding,) = planned(policy, node, capturable=True, zero_copy=zero_copy).diagnostics
    assert finding.code == "not-capturable"


@pytest.mark.parametrize(("policy", "zero_copy"), [("rules", True), ("tuned", False)])
def test_a_replay_reads_the_indices_anew(target, policy, zero_copy):
    arrays = {"h": array(PINNED, 8, 6, dtype="int64"), "d": array(DEVICE, 8, 6), "back": array(PINNED, 4, 6)}
    body = [copy("h[:4]", "d[ids]", convert=True), *[copy("d[ids[::-1]]", "back")] * zero_copy]
    made = graph(arrays | {"ids": array(PINNED, 4)}, *body)
    given = {"h": np.arange(48).reshape(8, 6), "ids": np.zeros(4, "int32"), "back": np.zeros((4, 6), "int32")}
    given = {name: pinned(target, values) for name, values in given.items()}
    given["d"], stream = on_device(target, np.zeros((8, 6), "int32")), new_stream(target)
    with copyplan.compile(
        made, policy=policy, target=target, capturable=True, zero_copy=zero_copy
    ) as program:
        with capturing("sim" if target == "sim" else "cupy", stream, "global") as recorded:
            program(**given, stream=stream)
        for ids in ([7, 0, 3, 1], [2, 5, 6, 4]):
            given["ids"][:] = ids
            recorded.launch()
            program.wait(stream)
            assert np.array_equal(on_host(given["d"])[ids], given["h"][:4])
            assert not zero_copy or np.array_equal(given["back"], given["h"][3::-1])
        given["ids"][0] = 8
        recorded.launch()
        assert refusal(program.wait, stream).code == "out-of-bounds"


@pytest.mark.parametrize("zero_copy", [True, False])
def test_the_layers_of_the_kv_cache_go_together(target, zero_copy):
    """60 layers and 300 pages exceed what one launch can describe and carry."""
    plan = SelectCopies("tuned", zero_copy=zero_copy).apply(
        KV_CACHE["swap"](60 if zero_copy else 3, 4, to_gpu=False)
    )
    assert len(plan.running.batches) == 1
    sized = SelectCopies("tuned", {"K": 3, "GPU_PAGES": 6, "CPU_PAGES": 6}).apply(plan.graph)
    assert plan_total(sized).calls == 1 + zero_copy
    with copyplan.compile(plan, target=target) as program:
        for pages in (3, 3, 300 if not zero_copy else 5):
            assert_call_is_right(
                program, {"K": pages, "GPU_PAGES": 2 * pages, "CPU_PAGES": 2 * pages}, target
            )


def test_long_streams_are_shared_by_threads_and_cut_into_boxes(target):
    arrays = {"ids": array(HEAP, 700), "table": array(HEAP, 900, 600, dtype="float32")}
    arrays |= {
        "rows": array(DEVICE, 700, 600, dtype="bfloat16"),
        "wide": array(HEAP, 900, 600, dtype="float32"),
    }
    arrays |= {
        "nhwc": array(HEAP, 9, 64, 64, 3, dtype="uint8"),
        "nchw": array(DEVICE, 9, 3, 64, 64, dtype="float16"),
    }
    body = [copy("table[ids]", "rows", convert=True), copy("nhwc", "nchw", axes=[0, 3, 1, 2], convert=True)]
    arrays |= {
        "block": array(DEVICE, 3, 64, 2, 20, dtype="int32"),
        "turned": array(DEVICE, 20, 3, 2, 64, dtype="float32"),
    }
    body += [copy("block", "turned", axes=[3, 0, 2, 1], convert=True)]
    body += [fill("wide", 1.5), copy("rows[:, ::-1]", "wide[ids]", convert=True)]
    with copyplan.compile(
        graph(arrays, *body), "tuned", target=target, threads=3, device_scratch=50000
    ) as program:
        assert_call_is_right(program, {}, target)


def test_consecutive_indices_share_a_call():
    arrays = {"h": array(PINNED, 16, 8), "d": array(DEVICE, 7, 8), "ids": array(HEAP, 7)}
    h, d, ids = (
        np.arange(128, dtype="int32").reshape(16, 8),
        np.zeros((7, 8), "int32"),
        np.int32([4, 5, 6, 9, 0, 1, 1]),
    )
    with copyplan.compile(graph(arrays, copy("h[ids]", "d")), target="sim") as program:
        with control.counting() as counts:
            program(h=h, d=d, ids=ids)
        assert counts["call cudaMemcpyAsync"] == 4
    assert np.array_equal(d, h[ids])


@pytest.mark.gpu
def test_the_kv_cache_example():
    pytest.importorskip("torch")
    KV_CACHE["main"]()
