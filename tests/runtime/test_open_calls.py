"""Calls that take their arguments each time: unbound ones, and those bound in part."""

import numpy as np
import pytest

import copyplan
from copyplan.runtime import arguments, array_reader
from tests.helpers.runtime import OnlyDLPack, array, graph, new_stream, refusal


@pytest.fixture(scope="module")
def program():
    arrays = {"a": array(["N"]), "b": array(["N + M"]), "c": array(["M"])}
    body = [{"copy": "x", "src": "a[0:K]", "dst": "b[0:K]"}, {"copy": "y", "src": "c", "dst": "b[N:N+M]"}]
    return copyplan.compile(graph(arrays, body, ["N", "M", "K"]), target="sim")


def full(size, value):
    return np.full(size, value, np.float32)


@pytest.fixture
def viewed(monkeypatch):
    """The arrays that Python has checked."""
    seen, view_of = [], arguments.view_of
    monkeypatch.setattr(
        arguments, "view_of", lambda value, stream: seen.append(value) or view_of(value, stream)
    )
    return seen


def test_a_call_with_known_layouts_needs_only_the_addresses(program, viewed):
    for value, k in enumerate([2, 2, 1, 2, 1]):
        program(a=full(2, value), b=(b := full(3, -1)), c=full(1, 9), K=k)
        assert b.tolist() == [value, value if k == 2 else -1, 9]
    assert len(viewed) == 6


def test_a_known_layout_does_not_let_a_wrong_call_through(program):
    right = {"a": full(2, 1), "b": full(4, 0), "c": full(2, 1), "K": 1}
    program(right)
    frozen = full(4, 0)
    frozen.flags.writeable = False
    changes = [{"K": 1.0}, {"b": frozen}, {"a": np.ones(2, "i4")}, {"c": full(4, 1)[::2]}, {"L": 1}, {"K": 3}]
    changes += [{"a": np.ma.ones(2, "f4")}, {"a": right["b"][:2]}]
    for change in changes * 2:
        refusal(program, right | change)
    assert "`K` is missing" in refusal(program, {name: right[name] for name in "abc"}).message


def test_a_bound_call_takes_and_checks_only_what_was_left_out(program, viewed):
    b = full(5, 0)
    call = program.bind(b=b)
    del viewed[:]
    for n, value in [(2, 1), (4, 2), (2, 3), (4, 4)]:
        call(a=full(n, value), c=full(5 - n, -value), K=n)
        assert b.tolist() == [value] * n + [-value] * (5 - n)
    assert len(viewed) == 4 and not any(each is b for each in viewed)
    call({"a": OnlyDLPack(full(5, 7))}, c=full(0, 0), K=5)
    assert b.tolist() == [7] * 5
    assert refusal(call, a=full(2, 0), c=full(2, 0), K=1).code == "shape-mismatch"
    assert "`c` is missing" in refusal(call, a=full(2, 0), K=1).message
    assert "`b` is already bound" in refusal(call, a=full(2, 0), b=b, c=full(3, 0), K=1).message


def test_a_symbol_may_be_left_out(program):
    b = full(3, 0)
    call = program.bind(a=full(2, 1), b=b, c=full(1, 2))
    for k in (0, 1, 2):
        call(K=k, N=2)
        assert b.sum() == 2 + k
    assert "the bound arrays have it as 2" in refusal(call, K=1, N=3).message
    assert "`K` is missing" in refusal(call).message
    assert "already bound" in refusal(program.bind(a=full(2, 1), b=b, c=full(1, 2), K=1), K=2).message


def test_bind_refuses_what_is_already_wrong(program):
    assert refusal(program.bind, a=np.zeros(2)).code == "dtype-mismatch"
    assert refusal(program.bind, a=full(2, 0), N=3).code == "shape-mismatch"
    assert "no parameter `d`" in refusal(program.bind, d=1).message


def test_a_partly_bound_call_keeps_its_stream(program):
    with new_stream("sim") as stream:
        b = full(2, 0)
        program.bind(b=b, K=1, stream=stream)(a=full(1, 1), c=full(1, 2))
    assert b.tolist() == [1, 2]


@pytest.mark.parametrize("left_out", [{}, {"K": 2}])
@pytest.mark.parametrize("size", [0, 8, 4096])
@pytest.mark.parametrize("recognised", [True, False])
def test_a_bound_tensor_whose_storage_moves_is_refused(program, size, left_out, recognised, monkeypatch):
    if not recognised:
        monkeypatch.setattr(array_reader, "_STORAGE_WORDS", 0)
    b = pytest.importorskip("torch").zeros(3)
    call = program.bind(a=full(2, 1), b=b, c=full(1, 2), **({} if left_out else {"K": 2}))
    call(**left_out)
    assert b.tolist() == [1, 1, 2]
    b.untyped_storage().resize_(size)
    assert "freed, moved or shrunk" in refusal(call, **left_out).message
