import numpy as np
import pytest
import sympy

import copyplan
from copyplan import CopyPlanError, plan_copy


def end(storage, *shape, **more):
    return {"dtype": "float32", "shape": shape, "storage": storage, **more}


@pytest.mark.parametrize(
    ("src", "dst", "scope", "implementation"),
    [
        (end("CPU_Heap", 8, 4), end("GPU_Global", 8, 4), "host", "MemcpyCUDA1D"),
        (end("Register", 8, 4, strides=[6, 1]), end("GPU_Global", 8, 4), "host", "MemcpyCUDA2D"),
        (end("GPU_Global", 8, 4, layout="F"), end("GPU_Global", 8, 4), "host", "MappedTasklet"),
        (end("CPU_Heap", 0), end("GPU_Global", 0), "host", "NoOp"),
        (end("GPU_Global", "N", 4, subset="i"), end("Register", 4), "kernel", "MappedTasklet"),
        (end("GPU_Global", 8, 4), end("GPU_Shared", 8, 4), "kernel", "SharedMemoryCollective"),
        (end("GPU_Global", 8, 4), end("GPU_Shared", 8, 4), "thread_block", "MappedTasklet"),
        (end("CPU_Pinned"), end("Register"), "kernel", "Tasklet"),
    ],
)
def test_the_choice_follows_the_ends_and_the_scope(src, dst, scope, implementation):
    result = plan_copy(src, dst, scope, name="fetch")
    assert result.implementation == implementation
    assert result.reason == result.plan.copies[0].reason != ""
    assert ("cp_fetch_copy_fetch(" in result.code.header) == (scope == "host")
    assert scope == "host" or "void copy_fetch(const char* src, char* dst" in result.code.device


def test_names_in_sizes_become_parameters_and_the_code_runs(target, policy):
    n = sympy.Symbol("N")
    src = end("CPU_Heap", n + 2, "max(M, 1)", subset="1:-1, first::2")
    dst = {**end("GPU_Global", "N", "K", layout="F"), "dtype": np.float32}
    result = plan_copy(src, dst, policy=policy)
    assert result.plan.entries[0].symbols == ("K", "M", "N", "first")
    xp = pytest.importorskip("cupy") if target == "cuda" else np
    data, out = np.arange(7 * 9, dtype=np.float32).reshape(7, 9), xp.zeros((5, 3), np.float32, order="F")
    copyplan.compile(result.plan, target=target).entries["copy"](src=data, dst=out, M=9, first=3)
    assert out.tolist() == data[1:-1, 3::2].tolist()


@pytest.mark.parametrize(
    ("subset", "text", "shape"),
    [
        (np.s_[1:-1, ::-2], "1:-1, ::-2", (2, 3)),
        (0, "0", (6,)),
        (np.s_[..., sympy.Symbol("j") : "j + 2"], ":, j:j+2", (4, 2)),
    ],
)
def test_a_subset_may_be_python_slices(subset, text, shape):
    dst = end("GPU_Global", *shape)
    sliced, written = (plan_copy(end("CPU_Heap", 4, 6, subset=each), dst) for each in (subset, text))
    assert sliced.code == written.code


def test_options_reach_the_selector():
    box = end("CPU_Pinned", 99, 99, 99, subset="1:-1, 1:-1, 1:-1"), end("GPU_Global", 97, 97, 97, layout="F")
    (warning,) = plan_copy(*box).plan.diagnostics
    assert (warning.code, "tuned" in warning.help, "dace" in warning.help) == ("slow-copy", True, False)
    assert plan_copy(*box, policy="tuned", zero_copy=False).implementation == "StagedMemcpy"
    assert plan_copy(*box, implementation="ZeroCopyKernel").implementation == "ZeroCopyKernel"
    assert (
        plan_copy(end("CPU_Heap", 2, 6), end("GPU_Global", 3, 4), reshape="C").implementation
        == "MemcpyCUDA1D"
    )
    assert plan_copy(end("CPU_Heap", "N"), end("GPU_Global", "N"), assume=["N <= 0"]).implementation == "NoOp"


@pytest.mark.parametrize(
    ("src", "dst", "scope", "code", "said"),
    [
        (end("CPU_Heap", 4), end("Register", 4), "kernel", "in-kernel-cross-boundary", "outside the kernel"),
        (end("GPU_Shared", 4), end("GPU_Global", 4), "host", "shared-outside-kernel", "outside any kernel"),
        (end("CPU_Heap", 4), end("GPU_Global", 5), "host", "shape-mismatch", "writes shape"),
        (end("CPU_Heap", 4, stride=[2]), end("GPU_Global", 4), "host", "invalid-graph", "mean `strides`"),
        ({"dtype": "int8", "shape": [4]}, end("GPU_Global", 4), "host", "invalid-graph", "no `storage`"),
        (end("CPU_Heap", 4, subset=[0, 1]), end("GPU_Global", 2), "host", "invalid-graph", "no integer"),
        (end("CPU_Heap", 2, 6), end("GPU_Global", 3, 4), "host", "shape-mismatch", 'pass reshape="C"$'),
        (end("GPU_Globl", 4), end("GPU_Global", 4), "host", "invalid-graph", "mean `GPU_Global`"),
    ],
)
def test_refusals(src, dst, scope, code, said):
    with pytest.raises(CopyPlanError, match=said) as refusal:
        plan_copy(src, dst, scope)
    assert [finding.code for finding in refusal.value.diagnostics] == [code]
    assert "copyplan fix" not in str(refusal.value)


def test_wrong_arguments():
    with pytest.raises(TypeError, match="src must be a mapping"):
        plan_copy(np.zeros(4), end("GPU_Global", 4))
    with pytest.raises(ValueError, match="unknown scope"):
        plan_copy(end("CPU_Heap", 4), end("GPU_Global", 4), "device")
