"""The code of different versions of copyplan in one DaCe program."""

import re

import numpy as np
import pytest

from copyplan.runtime.sim.build import INCLUDE
from tests.helpers.paths import DATA

dace = pytest.importorskip("dace", "2.0.0b2")

from copyplan.codegen.support_files import device_files, host_files, pasted  # noqa: E402
from copyplan.dace import PlanCopies  # noqa: E402
from copyplan.dace.isolation import isolated, isolated_name  # noqa: E402
from tests.helpers.dace_sdfgs import add_copies, counting  # noqa: E402
from tests.helpers.dace_simulator import simulate  # noqa: E402


def test_an_sdfg_that_version_0_1_planned_takes_more_copies():
    sdfg = dace.SDFG.from_file(str(DATA / "dace" / "planned-by-0.1.sdfgz"))
    sdfg.add_array("back", [6, 6, 6], dace.int32)
    sdfg.add_array("again", [6], dace.int32)
    add_copies(sdfg.add_state_after(sdfg.start_state), "d -> back[2:6, 2:6, 2:6]", "r[5:-1:-1] -> again[0:6]")
    assert PlanCopies(replace_all=True, threads=2).apply_pass(sdfg, {}) == 2

    h, a = counting(6, 6, 6), counting(6)
    back, again, d, r = np.zeros_like(h), np.zeros_like(a), np.zeros((4, 4, 4), np.int32), np.zeros_like(a)
    assert simulate(sdfg, h=h, d=d, a=a, r=r, back=back, again=again) == 0
    assert (r.tolist(), again.tolist()) == ([5, 4, 3, 2, 1, 0], [0, 1, 2, 3, 4, 5])
    np.testing.assert_array_equal(back[2:, 2:, 2:], h[1:5, 1:5, 1:5])


def test_names_in_messages_stay_text():
    rest = """('"', "copy \\"CP_A\\" of cp", cp_);  // cp"""
    assert isolated(f"cp::fail{rest}") == f"{isolated_name('cp')}::fail{rest}"


def test_only_the_macros_of_the_simulator_keep_their_names():
    used = set(re.findall(r"\bCP_\w+", pasted([*host_files(), *device_files()])))
    hooks = {name for path in INCLUDE.iterdir() for name in re.findall(r"#define (CP_\w+)", path.read_text())}
    assert {name for name in used if isolated_name(name) == name} == used & hooks
