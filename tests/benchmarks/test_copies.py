import json
import sys
from functools import partial

import numpy as np
import pytest

from tests.helpers.paths import ROOT

sys.path.insert(0, str(ROOT))

from benchmarks.copies import baseline, report
from benchmarks.copies.cases import Case, Cell, load_cases
from benchmarks.copies.memory import Buffers, Pools
from benchmarks.copies.random_cases import random_cases
from benchmarks.copies.timing import Contender, measure
from benchmarks.devices import Simulator
from benchmarks.timing import NotRun

CASES, ROUTES = load_cases(ROOT / "benchmarks" / "smoke_cases.json")


def test_a_run_in_the_simulator_checks_times_and_reports(tmp_path, capsys):
    from benchmarks.copies.__main__ import main

    output = tmp_path / "new" / "results.json"
    options = "--target sim --budget 0 --routes heap-gpu --contenders limit,symbolic,tuned,TiledTranspose"
    assert main([*options.split(), "-o", str(output)]) == 0
    cells = json.loads(output.read_text())["cells"]
    assert [cell["case"]["name"] for cell in cells] == ["box", "permute"]
    for cell in cells:
        results = cell["results"]
        assert {result["status"] for result in results.values()} == {"ok"}
        assert results["symbolic"]["runs"] == 3
        assert results["tuned"]["alternatives"][results["tuned"]["implementation"]] > 0
    assert "symbolic / literal, geometric mean of 2" in capsys.readouterr().out


def test_figures_of_copy_and_of_a_baseline():
    def cell(**times):
        results = {name: {"status": "ok", "us": us} for name, us in times.items()}
        return {"case": {"name": "c"}, "route": "r", "results": results}

    cells = [
        cell(tuned=10, copy=30, baseline=5, cupy=60),
        cell(tuned=500, copy=900, baseline=1000, torch=7200),
    ]
    figures = [(value, met) for _, value, _, met in report.figures(report.rows({"cells": cells}))]
    assert figures[1:5] == [
        ("4.000", True),
        ("1.000", True),
        ("2.000", False),
        ("median 20.0 us, most 20.0 us (c r)", False),
    ]


def test_figures_of_replays():
    def cell(name, dtype, ours, peer):
        times = {"limit": 12, "limit-graph": 10, "tuned-graph": ours, "inductor": peer}
        case = {"name": name, "dtype": dtype, "src": {"layout": [0, 1]}, "dst": {"layout": [1, 0]}}
        results = {key: {"status": "ok", "us": us} for key, us in times.items()}
        return {"case": case, "route": "gpu-gpu", "results": results}

    cells = [cell("near", "float32", 21.9, 20), cell("far", "int32", 23, 20), cell("bytes", "uint8", 15, 60)]
    figures = [(value, met) for _, value, _, met in report.figures(report.rows({"cells": cells}))]
    assert figures == [("1.470", True), ("1 of 3 (far 1.15)", False), ("bytes 1.50", False)]


def test_a_checkout_is_imported_beside_this_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    baseline.install(ROOT, tmp_path)
    (choice,) = baseline.BaselineVariant("sim", None, None).choices([Cell(CASES[0], ROUTES[0])]).values()
    assert type(choice).__module__.startswith("baseline_copyplan.")


class ByNumPy(Contender):
    name = "numpy"

    def __init__(self, afterwards):
        self.afterwards = afterwards

    def bind(self, cell, buffers):
        return partial(self.copy, cell.case, *buffers.arrays(cell.route))

    def copy(self, case, src, dst):
        case.dst.subset(dst)[...] = case.src.subset(src)
        self.afterwards(dst)


def throw(error):
    raise error


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_only_a_right_result_is_timed(route):
    case = CASES[1]
    buffers = Buffers(Pools(Simulator(), CASES), case)

    def status(contender):
        result = measure([contender], Cell(case, route), buffers, 0)[contender.name]
        assert ("us" in result) == (result["status"] == "ok")
        return result["status"]

    idle = ByNumPy(None)
    idle.copy = lambda *arguments: None
    assert status(ByNumPy(lambda dst: None)) == "ok"
    assert status(idle) == "wrong"
    assert status(ByNumPy(lambda dst: np.invert(dst[5:6, 0, 7], out=dst[5:6, 0, 7]))) == "wrong"
    assert status(ByNumPy(lambda dst: throw(RuntimeError()))) == "failed"
    assert status(ByNumPy(lambda dst: throw(NotRun("refused", "no")))) == "refused"


def test_random_cases_are_seeded_varied_and_can_be_replayed():
    cases = random_cases(100, seed=1)
    assert cases == random_cases(100, seed=1) != random_cases(100, seed=2)
    assert {len(case.src.shape) for case in cases} == {1, 2, 3, 4, 5}
    assert {np.dtype(case.dtype).itemsize for case in cases} == {1, 2, 4, 8, 16}
    assert all(4096 <= case.moved_bytes <= 64 << 20 for case in cases)
    assert [Case.from_json(case.to_json()) for case in cases] == cases


def test_figures_and_files(tmp_path):
    def cell(name, route, pick, **times):
        results = {
            key: {"status": "ok", "us": us} if us else {"status": "wrong"} for key, us in times.items()
        }
        results["tuned"]["implementation"] = pick
        return {"case": {"name": name}, "route": route, "results": results}

    forced = {"StagedMemcpy": 100, "MemcpyCUDA3D": 120}
    cells = [
        cell("interior", "gpu-heap", "MemcpyCUDA3D", limit=30, tuned=120, cupy=2160, rules=3000, **forced),
        cell("flat", "gpu-gpu", "MemcpyCUDA1D", limit=20, tuned=20, torch=10, dace=None, MemcpyCUDA1D=21),
    ]
    assert [(value, met) for _, value, _, met in report.figures(report.rows({"cells": cells}))] == [
        ("3.000", True),
        ("2.000", False),
        ("0.500", False),
        ("1 of 2 (flat gpu-gpu 2.00)", False),
        ("1 of 2", False),
        ("25.0", True),
    ]
    pytest.importorskip("matplotlib")
    results, table, chart = (tmp_path / name for name in ("results.json", "table.md", "chart.svg"))
    results.write_text(json.dumps({"cells": cells, "machine": {"gpu": "none"}}))
    report.main([str(results), "--markdown", str(table), "--chart", str(chart)])
    assert "| flat | gpu to gpu | MemcpyCUDA1D | 20.0 | 20.0 | - | wrong | - | 10.0 |" in table.read_text()
    assert ">PyTorch<" in chart.read_text()
