"""More arguments than ctypes can pass to a function."""

import ctypes

import numpy as np
import pytest

import copyplan
from copyplan.codegen.bindings import python_text
from copyplan.runtime.sim import control
from tests.helpers.runtime import array, graph

NAMES = [f"a{number:04}" for number in range(1030)]


@pytest.fixture(scope="module")
def program():
    body = [{"copy": "c", "src": f"{NAMES[0]}[0:N]", "dst": f"{NAMES[-1]}[0:N]"}]
    return copyplan.compile(graph({name: array([3]) for name in NAMES}, body, ["N"]), target="sim")


@pytest.fixture
def arrays():
    return {name: np.full(3, number + 1, np.float32) for number, name in enumerate(NAMES)}


def test_a_call(program, arrays):
    program(arrays, N=2)
    assert arrays[NAMES[-1]].tolist() == [1, 1, 1030]


def test_the_stand_alone_bindings(program, arrays):
    bindings, handle = {}, ctypes.c_void_p()
    exec(python_text(program.plan.interface), bindings)
    library = bindings["load"](program.backend.load().library._name)
    first, *others = (values.ctypes.data for values in arrays.values())
    library.cp_g_create(ctypes.byref(handle), None)
    library.cp_g_run(handle, ctypes.c_void_p(first), *others, ctypes.c_int64(2), None)
    library.cp_g_wait(handle, None)
    assert arrays[NAMES[-1]].tolist() == [1, 1, 1030]
    with pytest.raises(bindings["Error"], match="negative: -1"):
        library.cp_g_run(handle, first, *others, -1, None)
    with pytest.raises(bindings["Error"], match="`a0000` is null"):
        library.cp_g_run(handle, None, *others, 2, None)
    with pytest.raises(TypeError, match="1033 arguments"):
        library.cp_g_run(handle, *others, 2, None)
    library.cp_g_destroy(handle)
    control.check()
