"""Every copy kernel runs and is right, also at sizes where the code takes other paths."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from itertools import pairwise, product
from random import Random
from typing import get_args

import numpy as np
import pytest

import copyplan
from copyplan.ir.copy_kernels import Family
from copyplan.runtime.sim import control
from copyplan.testing import assert_matches_reference
from tests.helpers.every_kernel import WORDS, every_kernel, run_batch_kernels
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    PINNED,
    array,
    assert_call_is_right,
    compute,
    copy,
    graph,
    kernel,
    loop,
    sparse,
)
from tests.helpers.paths import ROOT


def test_the_sample_runs_every_kernel():
    with control.counting() as counted:
        assert_matches_reference(every_kernel())
        run_batch_kernels("sim")
    ran = {
        re.sub(r"^kernel .*?_kernel_|(?<!inline)_.*", "", name)
        for name in counted
        if name.startswith("kernel ")
    }
    assert {name.rstrip("0123456789") for name in ran} >= {*get_args(Family), "map", "reshape"}
    assert ran >= {f"{family}{size}" for family in ("words", "tiles") for size in WORDS.values()}
    assert ran >= {"gather1", "gather2", "quads1", "quads2"}
    assert ran >= {f"{family}{size}" for family in ("packs", "planes") for size in (1, 2, 4)}


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_small_gaps_are_read_with_their_runs(dtype, target):
    """The source starts and ends with a run, so the simulator stops a read of a gap outside it."""
    arrays = {
        "a": array(DEVICE, "H", "W", "C", dtype=dtype, strides=["S", "P", 1]),
        "b": array(DEVICE, "H", "W", "C", dtype=dtype, strides=["D", "C", 1]),
    }
    node = copy("a[::-1]", "b", implementation="MappedTasklet")
    program = copyplan.compile(graph(arrays, node, symbols="H W C S P D"), target=target)
    random, size = Random(dtype), np.dtype(dtype).itemsize
    for seed, (run, gap) in enumerate(product((1, 2, 3, 4, 5, 7, 16, 33), range(1, 6))):
        width = random.choice((1536, 2048, 2500)) // (run * size) + random.randint(1, 4)
        values = {"H": random.randint(1, 4), "W": width, "C": run, "P": run + gap}
        values |= {"S": width * (run + gap) + random.randrange(4), "D": width * run + random.randrange(4)}
        with control.counting() if target == "sim" else nullcontext() as counted:
            assert_call_is_right(program, values, target, seed=seed, misaligned=bool(seed % 2))
        if target == "sim" and run % 2:
            fits = gap * size <= {1: 1, 2: 2}.get(run * size, 4)
            assert any("_kernel_compact" in name for name in counted) == fits, values


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean(tool):
    folders = os.pathsep.join([os.environ["PATH"], os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=folders) or pytest.skip("needs compute-sanitizer")
    options = ["--tool", tool, "--error-exitcode", "3", "--report-api-errors", "no"]
    done = subprocess.run(
        [sanitizer, *options, sys.executable, "-m", "tests.helpers.every_kernel"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0 and "1 run passed" in done.stdout, done.stdout[-3000:]
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout), done.stdout[-3000:]


def test_large_host_map_runs_on_threads(target):
    arrays = {"a": array(HEAP, 300, "N"), "b": array(HEAP, 300, "N", layout="F")}
    node = loop(compute("b[i, j]", "x + i", x="a[i, j]"), i="0:300", j="0:N", schedule="CPU_Multicore")
    assert_matches_reference(graph(arrays, node, symbols="N"), [{"N": 200}], target=target, threads=3)


@pytest.mark.parametrize("force", [None, "TiledTranspose", "ZeroCopyKernel", "StagedMemcpy", "MemcpyCUDA3D"])
def test_offsets_past_32_bits(force):
    """Every way to copy, from and to ends of over 4 GiB. The simulator stops any access outside them."""
    arrays = {
        name: array(where, 33, "P", dtype="uint8")
        for name, where in [("h", HEAP), ("p", PINNED), ("d", DEVICE)]
    }
    arrays["small"] = array(DEVICE, 33, 70, dtype="uint8", layout="F")
    route = ["h[:, 0:70]", "p[:, 1:71]", "d[:, 0:140:2]", "small", "d[::-1, P-70:P]", "d[::-1, 200:270]"]
    body = [copy(src, dst) for src, dst in pairwise(route)]
    body.append(kernel(copy("d[i, 200:270]", "d[i, 300:370]"), i="0:33"))
    body.append(copy("d[::-1, 300:370]", "h[:, P-70:P]"))
    plan = copyplan.SelectCopies("tuned" if force else "rules", force=force).apply(
        graph(arrays, *body, symbols="P")
    )
    with copyplan.compile(plan, target="sim") as program:
        for pitch in (1 << 26) + 1, (1 << 27) + 16:
            h, p, d = (sparse(33, pitch) for _ in range(3))
            h[:, :70] = np.random.default_rng(0).integers(1, 256, (33, 70))
            program(h=h, p=p, d=d, small=np.zeros((33, 70), np.uint8, "F"))
            np.testing.assert_array_equal(h[:, -70:], h[:, :70])


@pytest.mark.parametrize("width", [192, 194, 196, 207, 333])
def test_long_rows_of_every_alignment(width, target):
    """Their ends move in words of 1, 2 or 4 bytes, and their middles in 16."""
    arrays = {"a": array(DEVICE, 5, "P", dtype="uint8"), "b": array(DEVICE, 5, "Q", dtype="uint8")}
    node = copy("a[:, S:S+W]", "b[:, D:D+W]", implementation="MappedTasklet")
    program = copyplan.compile(graph(arrays, node, symbols="P Q S D W"), target=target)
    for src, dst in product((0, 1, 2, 4, 7), (0, 2, 3, 12)):
        values = {"P": 340 + src, "Q": 348 + dst, "S": src, "D": dst, "W": width}
        assert_call_is_right(program, values, target)
