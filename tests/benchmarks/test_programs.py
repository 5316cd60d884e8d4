import ctypes
import json

import numpy as np
import pytest

import copyplan
from benchmarks.devices import Simulator
from benchmarks.programs import report
from benchmarks.programs.__main__ import main, measure
from benchmarks.programs.cuda_peers import BatchRuns
from benchmarks.programs.drafts import Case
from benchmarks.programs.memory import Image, Pools, Workspace
from benchmarks.programs.random_programs import random_programs
from benchmarks.programs.suites import suite
from tests.helpers.paths import EXAMPLES, SHARED

SMALL = {case.name: case for name in ("symbolic", "kinds") for case in suite(name, shrunk=True)}


def workspace(name):
    image = Image(SMALL[name])
    return Workspace(Pools(Simulator(), [image]), image)


@pytest.mark.skipif(not (SHARED / "bench").is_dir(), reason="needs the baseline's programs")
def test_the_suites_are_the_programs_of_the_baseline():
    cases = suite("many") + suite("kinds")
    assert len(cases) == 18
    for case in cases:
        assert case.graph == json.loads((SHARED / "bench" / "programs" / f"{case.name}.json").read_text())


def test_symbolic_programs_touch_the_same_elements():
    def touched(case):
        image = Image(case)
        return [(image.place(v), v.shape, v.strides) for s in image.steps for v in (s.dst.view, *s.reads)]

    for case in suite("symbolic", shrunk=True):
        assert case.symbolic.graph["symbols"] and "symbols" not in case.graph
        assert touched(case) == touched(case.symbolic)


@pytest.mark.parametrize(
    ("name", "steps", "traffic", "chains"),
    [
        ("halo_unpack_pinned", 26, {"up": 8 * (10**3 - 6**3)}, 26),
        ("through", 9, {"up": 1536, "down": 1536}, 3),
        ("kv_offload", 2, {"down": 2 * 2 * 3 * 8192}, 2),
        ("ghost_fill", 6, {"device": 8 * (10**3 - 6**3)}, 6),
        ("output_f32", 1, {"down": 4 * 6**3}, 1),
    ],
)
def test_steps_bytes_and_dependences(name, steps, traffic, chains):
    image = Image(SMALL[name])
    assert (len(image.steps), image.traffic, len(image.chains)) == (steps, traffic, chains)


def test_only_a_right_result_is_timed_and_each_call_has_new_indices():
    space, seen = workspace("kv_restore"), []
    arrays = space.arguments()

    def restore(gpu_ids=arrays["gpu_ids"]):
        for layer in "01":
            arrays[f"gpu{layer}"][:, gpu_ids] = arrays[f"cpu{layer}"][:, arrays["cpu_ids"]]

    def stale(space):
        early = arrays["gpu_ids"].copy()
        return lambda: restore(early)

    def spill():
        restore()
        space.pools.real["GPU_Global"][511] ^= 1

    binders = {
        "right": lambda space: lambda: (restore(), seen.append(tuple(arrays["gpu_ids"]))),
        "idle": lambda space: lambda: None,
        "stale": stale,
        "spill": lambda space: spill,
        "broken": lambda space: 1 / 0,
    }
    results = measure(binders, space, 0)
    assert [each["status"] for each in results.values()] == ["ok", "wrong", "wrong", "wrong", "failed"]
    assert len(set(seen)) == 1 + results["right"]["runs"]


@pytest.mark.parametrize("name", ["halo_pack_pinned", "planes_pinned", "kv_offload", "embedding_heap"])
def test_the_runs_of_a_batch_give_the_result(name):
    space = workspace(name)
    runs = BatchRuns(space)
    space.reset()
    runs.follow_indices()
    for dst, src, nbytes in runs.table.T.tolist():
        ctypes.memmove(dst, src, nbytes)
    assert space.is_right()


def test_random_programs_are_seeded_varied_and_legal():
    cases = random_programs(70, seed=1)
    assert cases == random_programs(70, seed=1) != random_programs(70, seed=2)
    arrays = [array for case in cases for array in case.graph["arrays"].values()]
    assert {len(array["shape"]) for array in arrays} == {1, 2, 3, 4, 5}
    assert len({array["dtype"] for array in arrays}) >= 10
    assert any(array.get("layout") == "F" for array in arrays)
    for case in random_programs(7, seed=1, shrunk=True):
        assert copyplan.loads(json.dumps(case.graph)).name == case.name
        assert np.all([step.dst.view.size for step in Image(case).steps])


def test_a_run_in_the_simulator_checks_times_and_reports(tmp_path, capsys):
    output = tmp_path / "new" / "results.json"
    options = "symbolic --target sim --budget 0 --only through --contenders limit symbolic"
    assert main([*options.split(), "-o", str(output)]) == 0
    (program,) = json.loads(output.read_text())["programs"]
    assert {name: each["status"] for name, each in program["results"].items()} == {
        "limit": "ok",
        "symbolic": "ok",
    }
    assert "over the limit" in capsys.readouterr().out


def test_a_graph_file_with_any_kernel_has_a_reference():
    image = Image(Case("smooth", "files", json.loads((EXAMPLES / "smooth.json").read_text()), {"N": 3}))
    space = Workspace(Pools(Simulator(), [image]), image)
    assert "'ends'" in image.inexpressible and image.traffic == {"up": 3 * 3 * 4 * 8}
    space.reset()
    h, d = space.arguments().values()
    d[...] = h[1:-1, 1:-1, 1:-1]
    assert not space.is_right()
    d[..., 0] += d[..., 3]
    assert space.is_right()


def test_figures_and_chart(tmp_path):
    def program(name, suite, **times):
        results = {
            key: {"status": "ok", "us": us} if us else {"status": "wrong"} for key, us in times.items()
        }
        return {"name": name, "suite": suite, "route": "", "steps": 1, "bytes": 8, "results": results}

    programs = [
        program("a", "many", limit=100, tuned=100, symbolic=116, torch=3200, graph=1600),
        program("b", "many", limit=50, tuned=200, symbolic=200, batch=100),
        program("kv_a", "kinds", limit=100, tuned=110, torch=550),
        program("c", "kinds", limit=100, tuned=None, torch=550),
    ]
    results = {"machine": {"gpu": "none"}, "programs": programs}
    found = {
        name: [(value, met) for _, value, _, met in report.figures(name, rows)]
        for name, rows in report.suites(results).items()
    }
    assert found == {
        "many": [("2.00", False), ("2.83", False), ("1 of 2 (b 2.00)", False), ("1 of 2 (a 1.16)", False)],
        "kinds": [("1.10", False), ("5.00", False), ("0 of 1", False), ("0 of 1", True)],
    }
    pytest.importorskip("matplotlib")
    stored, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    stored.write_text(json.dumps(results))
    assert main(["--load", str(stored), "--chart", str(chart)]) == 1
    assert ">cudaMemcpyBatchAsync<" in chart.read_text()
