"""The benchmark of copies in kernels runs, and checks its results."""

import json

from benchmarks.tiles.__main__ import main


def test_a_small_run_in_the_simulator(tmp_path, capsys):
    assert (
        main(["--target", "sim", "--only", "tiled_matmul", "--budget", "0", "-o", str(tmp_path / "t.json")])
        == 0
    )
    results = json.loads((tmp_path / "t.json").read_text())["programs"]["tiled_matmul"]
    assert {name: each["status"] for name, each in results.items()} == dict.fromkeys(
        ["limit", "rules", "tuned"], "ok"
    )
    assert "| tiled_matmul |" in capsys.readouterr().out
