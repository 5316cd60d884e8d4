"""The reference agrees with NumPy written by hand, and its comparison misses nothing that is defined."""

import numpy as np
import pytest

from copyplan.verification.contents import GUARD_BYTES, Certainty
from copyplan.verification.legality import IllegalError, check_body
from copyplan.verification.reference import random_arguments, run_reference
from copyplan.verification.values import pick_values
from tests.helpers.graph_kit import (
    DEVICE,
    HEAP,
    REGISTER,
    array,
    compute,
    copy,
    graph,
    kernel,
    loop,
    threads,
    transient,
)


def outcome(subject, **values):
    """The arguments before, as arrays; after, as arrays; and after, as contents."""
    contents = random_arguments(subject, values, np.random.default_rng(1))
    before = {name: each.as_argument(each.data.copy()) for name, each in contents.items()}
    check_body(subject, values)
    run_reference(subject, values, contents)
    return before, {name: each.as_argument(each.data) for name, each in contents.items()}, contents


@pytest.mark.parametrize(
    ("node", "index", "value"),
    [
        (copy("a", "b"), np.s_[:], lambda a: a),
        (copy("a[::-1, 1:6:2]", "b[:, 3:6]"), np.s_[:, 3:6], lambda a: a[::-1, 1:6:2]),
        (copy("a[:, 2]", "b[1, 1:5]"), np.s_[1, 1:5], lambda a: a[:, 2]),
        (copy("a[0:2, 0:3]", "b[3, :]"), np.s_[3], lambda a: a[:2, :3].ravel()),
        (copy("a[0:2, 0:3]", "b[3, :]", reshape="F"), np.s_[3], lambda a: a[:2, :3].ravel("F")),
        (copy("a[0:2, :]", "b[:, 0:3]", reshape="F"), np.s_[:, :3], lambda a: a[:2].reshape(4, 3, order="F")),
        (loop(copy("a[i, j]", "b[j, i]"), i="0:4", j="0:4"), np.s_[:, :4], lambda a: a[:, :4].T),
        (kernel(compute("b[i, 0]", "x * i + N", x="a[i, (5*i) % 6]"), i="0:4"), np.s_[:, 0],
         lambda a: a[range(4), [0, 5, 4, 3]] * range(4) + 7),
    ],
)  # fmt: skip
def test_meaning(node, index, value):
    arrays = {"a": array(HEAP, 4, 6, strides=[-7, 1]), "b": array(DEVICE, 4, 6, layout="F")}
    before, after, _ = outcome(graph(arrays, node, symbols="N"), N=7)
    before["b"][index] = value(before["a"])
    np.testing.assert_array_equal(after["b"], before["b"])


def test_a_loop_carries_values():
    node = loop(compute("a[i]", "x + z", x="a[i-1]", z="a[i]"), i="1:9")
    before, after, _ = outcome(graph({"a": array(HEAP, 9)}, node))
    np.testing.assert_array_equal(after["a"], np.cumsum(before["a"]))


def test_float16_converts_as_numpy_does():
    arrays = {"a": array(HEAP, 5000, dtype="float16"), "b": array(HEAP, 5000, dtype="float16")}
    node = loop(compute("b[i]", "ldexpf(x * (i % 2 ? -1.1f : 1.1f), i % 50 - 30)", x="a[i]"), i="0:5000")
    before, after, _ = outcome(graph(arrays, node))
    at = np.arange(5000)
    exact = np.ldexp(
        before["a"].astype(np.float32) * np.where(at % 2, -1.1, 1.1).astype(np.float32), at % 50 - 30
    )
    with np.errstate(over="ignore"):
        assert after["b"].tobytes() == exact.astype(np.float16).tobytes()


@pytest.mark.parametrize(
    ("node", "code"),
    [
        (copy("a[0:2, 0:3]", "b[0:3, 0:2]"), "shape-mismatch"),
        (copy("a[0:N, 0:3]", "b[0:3, 0:N]"), "shape-mismatch"),
        (copy("a[0, 0:0]", "b[0, 0:2]"), "shape-mismatch"),
        (copy("a[0, 5:7]", "b[0, 0:2]"), "out-of-bounds"),
        (loop(compute("a[0, i-N]", "0"), i="0:3"), "out-of-bounds"),
        (copy("a[1, 0:4]", "a[:, 3]"), "overlap"),
        (copy("a[0:2, 0:3]", "folded"), "overlap"),
        (copy("a[0, 0:2:N-1]", "b[0, 0:2]"), "invalid-graph"),
    ],
)
def test_illegal(node, code):
    arrays = {"a": array(HEAP, 4, 6), "b": array(HEAP, 4, 6), "folded": array(HEAP, 2, 3, strides=[2, 1])}
    with pytest.raises(IllegalError) as error:
        check_body(graph(arrays, node, symbols="N"), {"N": 1})
    assert error.value.code == code


def test_every_byte_is_compared():
    _, _, contents = outcome(graph({"a": array(HEAP, 2, 3, strides=[4, 1])}))
    expected = contents["a"]
    assert expected.difference(expected.data.copy()) is None
    messages = []
    for at in range(expected.data.size):
        actual = expected.data.copy()
        actual[at] ^= 1
        messages.append(expected.difference(actual))
    assert all(messages)
    assert "before the array" in messages[0] and "after the array" in messages[-1]
    assert "in the padding" in messages[GUARD_BYTES + 12] and "first at [1, 2]" in messages[GUARD_BYTES + 24]


def test_what_derives_from_unwritten_memory_is_undefined():
    arrays = {"a": array(DEVICE, 8), "t": transient(DEVICE, 2), "own": transient(REGISTER, 2)}
    body = [
        copy("a[7]", "t[0]"),
        copy("t", "a[0:2]"),
        kernel(compute("a[2+i]", "100 / x", x="t[i]"), i="0:2"),
        # The second iteration must not see what the first left in `own[0]`.
        kernel(copy("a[7]", "own[i]"), copy("own[0]", "a[4+i]"), i="0:2"),
    ]
    _, _, contents = outcome(graph(arrays, *body))
    assert np.flatnonzero(contents["a"].certainty == Certainty.UNDEFINED).tolist() == [1, 3, 5]


def test_each_thread_of_a_block_keeps_its_own_registers():
    arrays = {"a": array(DEVICE, 2, 4), "sums": array(DEVICE, 2, 6), "rest": array(DEVICE, 2, 3)}
    body = [
        copy("a[b, 0]", "sum"),
        loop(threads(compute("sum", "s + x", s="sum", x="a[b, t]"), t="0:4"), twice="0:2"),
        threads(copy("sum", "sums[b, 3*y + x]"), y="0:2", x="0:3"),
        copy("sum", "rest[b, 0]"),
        copy("a[b, 1]", "sum"),
        threads(copy("sum", "rest[b, 1 + t]"), t="0:2"),
    ]
    before, after, contents = outcome(graph(arrays | {"sum": transient(REGISTER)}, kernel(*body, b="0:2")))
    a = before["a"]
    assert (after["sums"] == a[:, :1] + 2 * np.pad(a, ((0, 0), (0, 2)))).all()
    assert (after["rest"][:, 1:] == a[:, 1:2]).all() and not contents["sums"].uncompared
    assert np.flatnonzero(contents["rest"].certainty == Certainty.UNDEFINED).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("code", "change", "noticed"),
    [
        ("x / 3", lambda y: np.nextafter(y, 9), True),
        ("x * 0", lambda y: -y, True),
        ("sqrt(-x)", lambda y: -y, False),
        ("exp(x)", lambda y: np.nextafter(y, 0), False),
        ("exp(x)", lambda y: y * 1.00001, True),
    ],
)
def test_only_nans_and_inexact_functions_have_slack(code, change, noticed):
    arrays = {"a": array(HEAP, 1, dtype="float64")}
    _, _, contents = outcome(graph(arrays, compute("a[0]", code, x="a[0]")))
    actual = contents["a"].data.copy()
    result = contents["a"].as_argument(actual)
    result[:] = change(result)
    assert (contents["a"].difference(actual) is not None) == noticed


def test_picked_sizes_differ_where_they_can():
    subject = graph({name: array(HEAP, "L", "M", "N") for name in "ab"}, copy("a", "b"), symbols="L M N")
    assert len(set(pick_values(subject, {}).values())) == 3


def test_picked_values_are_legal_and_move_something():
    arrays = {"a": array(HEAP, "N", "P"), "b": array(DEVICE, "M", "W")}
    subject = graph(arrays, copy("a[20:, K:K+W]", "b"), symbols="K M N P W", assume=["P >= 2*W"])
    values = pick_values(subject, {"W": 3})
    assert values["W"] == 3 and values["N"] - 20 == values["M"] > 0
    assert values["P"] >= max(6, values["K"] + 3)
    assert pick_values(subject, {"W": 3, "P": 2}) is None


def test_picked_values_keep_deep_loop_nests_short():
    body = compute("a[0]", "1")
    for name, stop in {"t": "4096", "k": "4*K", "n": "2*N", "m": "2*M"}.items():
        body = loop(body, **{name: f"0:{stop}"})
    values = pick_values(graph({"a": array(HEAP, "M + N + K")}, body, symbols="M N K"), {})
    assert 1 <= values["M"] * values["N"] * values["K"] <= 4
