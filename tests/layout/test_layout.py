"""The normal form pairs the same bytes as the two views, and the overlap tests are exact."""

import itertools
from math import prod

from hypothesis import given, settings
from hypothesis import strategies as st

from copyplan.layout import Dim, View, pair
from copyplan.layout.overlap import ranges_meet, repeats_address, views_overlap
from copyplan.symbolic import Facts, Range, Truth, as_expr, symbol

N, M = symbol("N"), symbol("M")


def view(offset, *dims, itemsize=1):
    return View(itemsize, as_expr(offset), tuple(Dim(*map(as_expr, dim)) for dim in dims))


def addresses(of, order="C"):
    dims = of.dims if order == "C" else of.dims[::-1]
    steps = [[n * dim.stride.value for n in range(dim.extent.value)] for dim in dims]
    return [of.offset.value + sum(index) for index in itertools.product(*steps)]


def byte_pairs(layout):
    if layout.knot:
        positions = range(layout.knot.positions.value)
        return sorted(p for at in positions for p in byte_pairs(layout.untied(as_expr(at))))
    ends = zip((layout.src_offset, layout.dst_offset), layout.ends(), strict=True)
    src, dst = (addresses(view(offset, *dims, (layout.run, 1))) for offset, dims in ends)
    return sorted(zip(src, dst, strict=True))


@st.composite
def strided(draw, extents):
    strides, stride = {}, 2
    for axis in draw(st.permutations(range(len(extents)))):
        strides[axis] = stride * draw(st.sampled_from([1, 1, 1, -1]))
        stride *= extents[axis] + draw(st.sampled_from([0, 0, 1]))
    return view(draw(st.integers(0, 9)), *((n, strides[axis]) for axis, n in enumerate(extents)), itemsize=2)


@st.composite
def copies(draw):
    factors = draw(st.lists(st.sampled_from([1, 2, 2, 3, 5]), max_size=5))

    def shape():
        order = draw(st.permutations(factors))
        cuts = sorted({0, len(order), *draw(st.lists(st.integers(0, len(order))))})
        return [prod(order[a:b]) for a, b in itertools.pairwise(cuts)]

    order, extents = draw(st.sampled_from([None, "C", "F"])), shape()
    return draw(strided(extents)), draw(strided(shape() if order else extents)), order


@settings(max_examples=400)
@given(copies())
def test_normal_form_moves_the_same_bytes(copy):
    src, dst, order = copy
    elements = zip(addresses(src, order or "C"), addresses(dst, order or "C"), strict=True)
    layout = pair(src, dst, order, Facts())
    assert byte_pairs(layout) == sorted((s + byte, d + byte) for s, d in elements for byte in (0, 1))
    assert layout.normalized(Facts()) == layout


def test_axes_reversed_on_both_ends_become_dense():
    backwards = view(N * M - 1, (N, -M), (M, -1))
    layout = pair(backwards, backwards, None, Facts())
    assert (layout.dense, layout.run, layout.src_offset, layout.dst_offset) == (True, N * M, 0, 0)


def test_extents_that_must_be_equal_are_one():
    p, q = symbol("P"), symbol("Q")
    assert pair(view(0, (N, M), (M, 1)), view(0, (p, q), (q, 1)), None, Facts()).dense


def test_a_flat_end_takes_on_the_other_ends_axes():
    layout = pair(view(0, (N, M + 2), (M, 1)), view(0, (symbol("L"), 1)), "C", Facts())
    assert (layout.knot, layout.run, layout.axes) == (None, M, ((N, M + 2, M),))


any_views = st.builds(
    lambda offset, dims: view(offset, *dims),
    st.integers(0, 20),
    st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 12)), max_size=3),
)


@settings(max_examples=400)
@given(any_views, any_views)
def test_overlap_is_exact(one, other):
    own = addresses(one)
    assert (views_overlap(one, other) is Truth.YES) == bool(set(own) & set(addresses(other)))
    assert (repeats_address(one, Facts()) is Truth.YES) == (len(set(own)) < len(own))


def test_symbolic_ranges_meet_or_not():
    facts = Facts().assuming([N - 3])
    assert ranges_meet(Range.of(0, N, 2), Range.of(1, N, 2), facts) is Truth.NO
    assert ranges_meet(Range.of(0, N), Range.of(N, 2 * N), facts) is Truth.NO
    assert ranges_meet(Range.of(0, N - 1), Range.of(1, N), facts) is Truth.YES
    assert ranges_meet(Range.of(0, N), Range.of(M, M + N), facts) is Truth.DEPENDS
