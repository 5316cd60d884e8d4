"""The optimised version of a program runs only while the arguments that it relies on are apart."""

from dataclasses import replace

import numpy as np
import pytest

import copyplan
from copyplan.analysis.dependences import assumed_apart
from copyplan.passes.optimize.versions import Replacement, with_graph
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import DEVICE, array, compute, copy, graph, kernel


@pytest.fixture(scope="module")
def plan():
    """`b` is overwritten, so its first copy is dead unless `c` shares memory with it."""
    arrays = {name: array(DEVICE, "N", dtype="int32") for name in "abc"}
    of = graph(
        arrays, copy("a[0:4]", "b[0:4]"), kernel(compute("b[i]", "x + 1", x="c[i]"), i="0:N"), symbols="N"
    )
    removed = {of.body[0]: Replacement(None, "overwritten")}
    written = copyplan.SelectCopies().apply(of)
    return with_graph(written, replace(of, body=of.body[1:]), [assumed_apart(of, of.body)], removed)


def test_a_removed_copy_shows_as_no_op(plan):
    assert [(c.implementation, c.calls, c.reason) for c in plan.copies] == [("NoOp", 0, "overwritten")]
    assert len(copyplan.emit(plan).kernels) == 1


@pytest.mark.parametrize(("shared", "memcpys", "expected"), [(False, 0, 11), (True, 1, 2)])
def test_arguments_that_share_memory_get_program_order(plan, shared, memcpys, expected):
    a, b, c = (np.full(4, value, np.int32) for value in (1, 5, 10))
    with copyplan.compile(plan, target="sim") as program, control.counting() as counts:
        program(a=a, b=b, c=b if shared else c)
    assert (counts["call cudaMemcpyAsync"], b.tolist()) == (memcpys, [expected] * 4)


def test_the_removed_copy_is_still_checked(plan):
    arrays = {name: np.zeros(3, np.int32) for name in "abc"}
    with pytest.raises(copyplan.CopyPlanError, match="out-of-bounds"):
        copyplan.compile(plan, target="sim")(**arrays)
    assert not arrays["b"].any()
