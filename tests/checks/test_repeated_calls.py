"""A handle remembers the arguments that passed, and nothing that can change behind them."""

import numpy as np
import pytest

import copyplan
from copyplan.runtime.sim import control
from tests.helpers.graph_kit import DEVICE, HEAP, PINNED, array, compute, copy, graph, kernel, loop
from tests.helpers.runtime import refusal


@pytest.fixture(scope="module")
def program():
    arrays = {"a": array(HEAP, 8), "b": array(HEAP, 8), "p": array(PINNED, 8), "d": array(DEVICE, 8)}
    body = copy("a[0:4]", "b[0:4]"), kernel(compute("d[i]", "x", x="p[i]"), i="0:N")
    with copyplan.compile(graph(arrays, *body, symbols="N"), target="sim") as made:
        yield made


@pytest.fixture
def arguments(program):
    return {name: np.zeros(8, program.plan.graph.arrays[name].dtype.name) for name in "abpd"}


def test_memory_that_is_unpinned_between_two_calls_is_refused(program, arguments, monkeypatch):
    call = program.bind(arguments, N=8)
    call()
    monkeypatch.setattr(program.backend, "unpinned", {"p"})
    assert refusal(call).code == "wrong-side-access"


def test_one_allocation_is_asked_about_once_in_each_call(program, arguments):
    with control.counting() as counted:
        for _ in range(3):
            program(arguments, N=8)
    assert counted["call cudaHostGetDevicePointer"] == 3


def test_a_call_that_differs_in_one_word_is_checked(program, arguments):
    for _ in range(2):
        for n in range(1, 9):
            program(arguments, N=n)
            assert refusal(program, arguments, N=9).code == "out-of-bounds"
            assert refusal(program, arguments | {"b": arguments["a"]}, N=n).code == "overlap"


def test_the_first_of_two_faults_is_reported(program, arguments):
    assert refusal(program, arguments | {"b": arguments["a"]}, N=9).code == "overlap"


@pytest.mark.parametrize("policy", ["rules", "tuned"])
@pytest.mark.parametrize("by_tasklet", [False, True])
def test_the_host_waits_for_a_device_argument_that_shares_its_memory(policy, by_tasklet):
    """As a CuPy and a NumPy view of managed memory do."""
    arrays = {name: array(HEAP, 8) for name in ("source", "first", "managed", "result")}
    read = (
        loop(compute("result[i]", "x", x="managed[i]"), i="0:8") if by_tasklet else copy("managed", "result")
    )
    body = copy("source", "first"), copy("first", "on_device"), read
    with copyplan.compile(graph(arrays | {"on_device": array(DEVICE, 8)}, *body), policy, "sim") as made:
        given = {name: np.zeros(8, made.plan.graph.arrays[name].dtype.name) for name in arrays}
        for value in (1, 2):
            given["source"][:] = value
            made(given, on_device=given["managed"])
            assert (given["result"] == value).all()
