"""Expressions keep their value in canonical form, and proofs never claim what is false."""

import itertools
import operator
import pickle
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from copyplan.symbolic import ExprError, Facts, Range, Truth, as_expr, maximum, minimum, symbol, truncated_mod
from copyplan.symbolic.parser import parse_expr

N, M, i = map(symbol, ("N", "M", "i"))
BINARY = [(op, op) for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
BINARY += [(minimum, min), (maximum, max), (truncated_mod, lambda a, b: a - b * int(a / b))]
trees = st.recursive(
    st.sampled_from(["N", "M", "i"]) | st.integers(-3, 6),
    lambda inner: st.tuples(st.sampled_from(BINARY), inner, inner),
    max_leaves=7,
)


def build(tree):
    if isinstance(tree, tuple):
        return tree[0][0](build(tree[1]), build(tree[2]))
    return symbol(tree) if isinstance(tree, str) else as_expr(tree)


def compute(tree, values):
    if isinstance(tree, tuple):
        return tree[0][1](compute(tree[1], values), compute(tree[2], values))
    return values.get(tree, tree)


def defined_values(tree, bindings):
    for values in bindings:
        try:
            yield values, compute(tree, values)
        except ZeroDivisionError:
            continue


@settings(max_examples=400)
@given(trees)
def test_canonical_form_has_the_value_of_the_spelling(tree):
    grid = [{"N": n, "M": m, "i": k} for n, m, k in itertools.product((-5, 0, 3), (-2, 1, 7), (-1, 4))]
    for values, expected in defined_values(tree, grid):
        assert build(tree).evaluate(values) == expected
        assert build(tree).subs(values) == expected


@settings(max_examples=600)
@given(
    trees,
    st.sampled_from(["0:N:1", "M:N:2", "N:-1:-1", "-3:N:M+1", "N//2:min(N,M):1"]),
    st.sampled_from(["0", "N-M", "N-2", "2*M-N-1", "N*M-4"]),
)
def test_a_proof_holds_at_every_value(tree, loop, assumed):
    values, fact = Range(*map(parse_expr, loop.split(":"))), parse_expr(assumed)
    facts = Facts().assuming([fact]).inside("i", values)
    grid = [{"N": n, "M": m} for n in range(7) for m in range(7) if fact.evaluate({"N": n, "M": m}) >= 0]
    points = [at | {"i": k} for at in grid for k in range(*(part.evaluate(at) for part in values[:3]))]
    found = [value for _, value in defined_values(tree, points)]
    if found:
        # The tightest claims that are false must not be proved.
        assert not facts.proves(build(tree) - min(found) - 1)
        assert not facts.proves(max(found) - 1 - build(tree))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("(N+2)*(M+2)", "4 + M*N + 2*(N+M)"),
        ("(2*N+2)//4", "(N+1)//2"),
        ("N//2//3", "N//6"),
        ("(N*M + M)//M", "N+1"),
        ("(N+8)%4", "N%4"),
        ("min(N, min(M, N+1))", "min(M, N)"),
    ],
)
def test_spellings_are_one_value(one, other):
    assert parse_expr(one) == parse_expr(other)
    assert str(parse_expr(one)) == str(parse_expr(other))


@pytest.mark.parametrize(
    ("facts", "claim", "truth"),
    [
        (Facts(), N * M + 1, Truth.YES),
        (Facts(), -1 - N, Truth.NO),
        (Facts(), N - M, Truth.DEPENDS),
        (Facts(frozenset({"N"})), N, Truth.DEPENDS),
        (Facts().assuming([N - M]), 8 * N * N - 8 * M * N, Truth.YES),
        (Facts().inside("i", Range.of(0, N, 2)), N - 1 - i, Truth.YES),
        (Facts().inside("i", Range.of(0, (N + 31) // 32)), minimum(32, N - 32 * i) - 1, Truth.YES),
        (Facts().assuming([M - 1]), M - 1 - N % M, Truth.YES),
    ],
)
def test_everyday_claims_are_decided(facts, claim, truth):
    assert facts.nonnegative(claim) is truth


def test_equality_is_three_valued():
    assert Facts().equal(N - N // 2, (N + 1) // 2) is Truth.YES
    assert Facts().equal(2 * N, 2 * M + 1) is Truth.NO
    assert Facts().equal(N, M) is Truth.DEPENDS


def test_a_product_of_many_sums_stays_small_and_right():
    volume = as_expr(1)
    for axis in range(32):
        volume *= symbol(f"s{axis}") + 2
    assert len(str(volume)) < 50_000
    assert volume.evaluate({f"s{axis}": 1 for axis in range(32)}) == 3**32


def test_undefined_and_huge_expressions_are_errors():
    for undefined in (lambda: N // 0, lambda: (N // M).subs({"M": 0}), lambda: N**65, lambda: (N**64) ** 64):
        with pytest.raises(ExprError):
            undefined()


def test_expressions_survive_pickling():
    expr = minimum(N // 2, M) % 3 + N
    assert pickle.loads(pickle.dumps(expr)).evaluate({"N": 9, "M": 7}) == 10


rows = st.tuples(st.integers(-4, 4), st.integers(-3, 3), st.integers(-3, 3), st.integers(-1, 1))


@settings(max_examples=200)
@given(st.lists(rows, min_size=1, max_size=4), trees, st.booleans())
def test_facts_that_conflict_have_no_solution(lines, tree, layered):
    try:
        known = [*(a + b * N + c * M + d * N * i for a, b, c, d in lines), build(tree)]
    except ExprError:
        return
    facts = Facts(frozenset("i"))
    for part in [[fact] for fact in known] if layered else [known]:
        facts = facts.assuming(part)
    for n, m, at in itertools.product(range(6), range(6), range(-4, 5)) if facts.conflict else ():
        with suppress(ExprError):
            assert min(fact.evaluate({"N": n, "M": m, "i": at}) for fact in known) < 0


def test_facts_of_a_deep_nest_are_all_kept():
    facts = Facts().assuming([N - M])
    for depth in range(1200):
        facts = facts.inside(f"i{depth}", Range.of(1, M))
    assert facts.proves(N - 1 - symbol("i0"))
    assert facts.proves(symbol("i1199") - 1)
    assert not facts.proves(symbol("i1199") - 2)
