"""Pairing the elements of two views."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from typing import Literal

from copyplan.layout.copy_layout import Axis, CopyLayout, Knot
from copyplan.layout.view import Dim, View, merged
from copyplan.symbolic import Call, Expr, Facts, as_expr


def pair(
    src: View, dst: View, order: Literal["C", "F"] | None, facts: Facts, *, elementwise: bool = False
) -> CopyLayout:
    """The normal form of a non-empty copy whose shapes have been, or will be, checked.

    Elements pair by logical index if `order` is None, else by position in that order. With `elementwise`
    they are not moved as bytes, and may differ in size: a run is then one element of the destination.
    """
    claims = zip(src.extents, dst.extents, strict=True) if order is None else ()
    values = _solve(claims)
    solved = src.subs(values), dst.subs(values)
    # Extents may agree only where the copy is empty, and an empty layout has no meaning.
    if not any(extent.value is not None and extent.value < 1 for view in solved for extent in view.extents):
        src, dst = solved
    knot = None
    if order is None:
        axes = [
            Axis(s.extent if d.extent.value is None else d.extent, s.stride, d.stride)
            for s, d in zip(reversed(src.dims), reversed(dst.dims), strict=True)
        ]
    else:
        inner_first = slice(None, None, -1 if order == "C" else 1)
        axes, knot = _common_axes(merged(src.dims[inner_first]), merged(dst.dims[inner_first]))
    layout = CopyLayout(
        dst.itemsize, src.offset, dst.offset, as_expr(dst.itemsize), tuple(axes), knot, elementwise
    )
    return layout.normalized(facts)


def _solve(claims: Iterable[tuple[Expr, Expr]]) -> dict[str, Expr]:
    """Substitutions that follow from equal extents, so that `[R, C]` into `[P, Q]` is seen to be dense."""
    values: dict[str, Expr] = {}
    for left, right in claims:
        gap = (right - left).subs(values)
        for monomial, coefficient in sorted(gap.terms, key=lambda term: term[1] < 0):
            if len(monomial) != 1 or abs(coefficient) != 1 or isinstance(monomial[0], Call):
                continue
            name = monomial[0]
            line = gap.linear_in(name)
            if line is not None and line[0] == coefficient and not _divides_by(name, left, right):
                solved = {name: line[1] * -coefficient}
                values = {other: value.subs(solved) for other, value in values.items()} | solved
                break
    return values


def _divides_by(name: str, *exprs: Expr) -> bool:
    return any(name in call.args[-1].symbols for expr in exprs for call in expr.calls())


def _common_factor(left: Expr, right: Expr) -> Expr | None:
    if left.value is not None and right.value is not None:
        factor = as_expr(gcd(left.value, right.value))
    elif left.exact_div(right) is not None:
        factor = right
    elif right.exact_div(left) is not None:
        factor = left
    else:
        factor = as_expr(gcd(left.content, right.content))
    return None if factor == 1 else factor


def _common_axes(src: list[Dim], dst: list[Dim]) -> tuple[list[Axis], Knot | None]:
    """Split two walks of equal length, innermost axis first, into shared axes and a knot."""
    axes = []
    for innermost in (True, False):
        at = 0 if innermost else -1
        while len(src) > 1 and len(dst) > 1 and (factor := _common_factor(src[at].extent, dst[at].extent)):
            axes.append(Axis(factor, _peel(src, factor, innermost), _peel(dst, factor, innermost)))
    if len(src) > 1 and len(dst) > 1:
        return axes, Knot(tuple(src), tuple(dst))
    # An end with one axis left takes on the other's axes, as the counts are equal.
    if src and dst:
        flat_is_dst = len(dst) == 1 and (len(src) > 1 or dst[0].extent.value is None)
        flat_stride = (dst if flat_is_dst else src)[0].stride
        for extent, stride in src if flat_is_dst else dst:
            axes.append(Axis(extent, *((stride, flat_stride) if flat_is_dst else (flat_stride, stride))))
            flat_stride *= extent
    return axes, None


def _peel(dims: list[Dim], factor: Expr, innermost: bool) -> Expr:
    """Take `factor` steps off the innermost or the outermost axis, and return their stride."""
    at = 0 if innermost else -1
    extent, stride = dims[at]
    rest = extent // factor
    if rest == 1:
        del dims[at]
    else:
        dims[at] = Dim(rest, stride * factor if innermost else stride)
    return stride if innermost else stride * rest
