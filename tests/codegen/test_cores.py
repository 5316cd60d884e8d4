"""How many threads a handle uses, where they run, and what staging does with few of them."""

import os
import subprocess
from contextlib import contextmanager

import pytest

import copyplan
from copyplan.codegen.support_files import pasted
from copyplan.runtime.build.toolchain import find_compiler
from copyplan.runtime.sim import build, control
from tests.helpers.graph_kit import DEVICE, HEAP, array, assert_call_is_right, copy, graph
from tests.helpers.paths import DATA
from tests.helpers.runtime import tool

CORES = sorted(os.sched_getaffinity(0))


@contextmanager
def confined(count):
    if len(CORES) < count:
        pytest.skip(f"needs {count} cores")
    os.sched_setaffinity(0, CORES[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cores")
    (folder / "main.cpp").write_text(pasted(["handle/pool.h"]) + (DATA / "cores_probe.cpp").read_text())
    flags = ["-std=c++17", "-O1", "-pthread", f"-I{build.INCLUDE}"]
    tool(*find_compiler().command, *flags, "main.cpp", "-o", "main", "-ldl", cwd=folder)
    return folder / "main"


@pytest.mark.parametrize("given", [1, 2])
@pytest.mark.parametrize("setting", ["OMP_PROC_BIND=true", "OMP_PROC_BIND=spread", "OMP_PLACES=threads"])
def test_helpers_get_the_cores_that_the_process_had_before_openmp_bound_it(probe, setting, given):
    with confined(given):
        environment = dict([setting.split("=")], OMP_PLACES="threads")
        done = subprocess.run([probe, "load", "libgomp.so.1"], env=environment, capture_output=True)
    if done.returncode == 77:
        pytest.skip("needs libgomp")
    caller, helper, threads, quota = map(int, done.stdout.split())
    assert (caller, helper, threads) == (1, given, min(given, quota))


V2 = "0::/jobs/one\n", "/", "cgroup2 none rw"
V1 = "3:cpuset:/other\n2:cpu,cpuacct:/jobs/one\n", "/", "cgroup none rw,cpu,cpuacct"
CONTAINER = V1[0], "/jobs/one", V1[2]
NO_QUOTA = 1024


@pytest.mark.parametrize(
    ("layout", "files", "expected"),
    [
        (V2, {"jobs/one/cpu.max": "350000 100000"}, 3),
        (V2, {"jobs/one/cpu.max": "max 100000", "jobs/cpu.max": "200000 100000"}, 2),
        (V2, {"jobs/one/cpu.max": "400000 100000", "cpu.max": "5000 100000"}, 1),
        (V2, {"jobs/one/cpu.max": "max 100000", "jobs/two/cpu.max": "1 1", "../cpu.max": "1 1"}, NO_QUOTA),
        (V1, {"jobs/cpu.cfs_quota_us": "250000", "jobs/cpu.cfs_period_us": "50000"}, 5),
        (V1, {"jobs/one/cpu.cfs_quota_us": "-1", "jobs/one/cpu.cfs_period_us": "50000"}, NO_QUOTA),
        (CONTAINER, {"cpu.cfs_quota_us": "200000", "cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_the_quota_of_a_cgroup(probe, tmp_path, layout, files, expected):
    groups, root, kind = layout
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(f"36 27 0:32 {root} {tmp_path}/mount rw shared:4 - {kind}\n")
    for name, text in files.items():
        path = tmp_path / "mount" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert int(tool(probe, "quota", tmp_path)) == expected


@pytest.mark.parametrize(
    ("rows", "width", "threads", "stages"),
    [(1, 1 << 20, None, False), (300, 4000, None, False), (1, 1 << 20, 1, True), (100_000, 1, None, True)],
)
def test_on_one_core_staging_gives_way_unless_it_still_wins(rows, width, threads, stages):
    arrays = {"h": array(HEAP, "R", "W+1"), "d": array(DEVICE, "R", "W")}
    body = (copy(*ends, implementation="StagedMemcpy") for ends in [("h[:, 1:]", "d"), ("d", "h[:, :W]")])
    program = copyplan.compile(graph(arrays, *body, symbols="R W"), target="sim", threads=threads)
    with confined(1), control.counting() as counted:
        assert_call_is_right(program, {"R": rows, "W": width})
    assert (counted["call cudaHostAlloc"] > 0) == stages
    assert stages or counted["call cudaMemcpyAsync"] + counted["call cudaMemcpy2DAsync"] == 2
