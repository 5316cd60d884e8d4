"""Whole DaCe programs with the pass, built by DaCe with nvcc and run on a GPU."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers.paths import EXAMPLES

dace = pytest.importorskip("dace", "2.0.0b2")

from benchmarks.dace_programs import GPU, PROGRAMS  # noqa: E402
from benchmarks.halo_dace import build, check, placed  # noqa: E402
from copyplan.dace import PlanCopies  # noqa: E402
from copyplan.runtime.build.toolchain import device_architecture  # noqa: E402

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvcc"), reason="DaCe needs nvcc")]


@pytest.mark.parametrize(
    ("name", "policy"), [*((name, "tuned") for name in PROGRAMS), ("halo-thin", "rules")]
)
def test_programs_match_numpy(name, policy, tmp_path):
    folder = build(name, policy, device_architecture(), tmp_path)
    matches, _ = check(name, folder, {"N": 94, "T": 3})
    assert matches


def test_dace_alone_permutes_fortran_fields(tmp_path):
    matches, _ = check("fortran", build("fortran", None, device_architecture(), tmp_path), {"N": 94, "T": 1})
    assert not matches


def test_a_refusal_at_call_time_is_raised(tmp_path, capfd):
    sdfg = dace.SDFG("mismatch")
    sdfg.build_folder = str(tmp_path)
    sdfg.add_array("a", [dace.symbol("N")], dace.int32)
    sdfg.add_array("b", [dace.symbol("M")], dace.int32, GPU)
    state = sdfg.add_state()
    state.add_nedge(state.add_read("a"), state.add_write("b"), dace.Memlet("a[0:N] -> [0:M]"))
    PlanCopies().apply_pass(sdfg, {})
    with dace.config.temporary_config():
        dace.Config.set("compiler", "cuda", "backend", value="cuda")
        dace.Config.set("compiler", "cuda", "cuda_arch", value=device_architecture().removeprefix("sm_"))
        program = sdfg.compile()
    target = placed(np.zeros(4, np.int32), GPU)
    with pytest.raises(RuntimeError, match="An error was detected"):
        program(a=np.ones(8, np.int32), b=target, N=8, M=4)
    assert "reads shape (8) but writes shape (4)" in capfd.readouterr().err
    assert not target.get().any()


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setenv("DACE_default_build_folder", str(tmp_path))
    result = subprocess.run([sys.executable, EXAMPLES / "dace_halo.py"], capture_output=True, text=True)
    assert "The results are equal" in result.stdout, result.stderr
