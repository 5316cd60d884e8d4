"""Rules for the dtypes of a copy's ends, and for a fill's value."""

from __future__ import annotations

from collections.abc import Iterator

from copyplan.analysis.site import CopySite
from copyplan.checks.requirements import Requirement
from copyplan.diagnostics import quoted
from copyplan.model.data import GraphData
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Fill
from copyplan.model.values import value_text


def no_conversion(src: DType, dst: DType) -> str | None:
    """What to do instead, if `src` does not convert to `dst`, another dtype."""
    if odd := next((dtype for dtype in (src, dst) if not dtype.has_values), None):
        return f"{odd.name} is only moved as bytes: give both arrays one dtype, and convert in your own code"
    if src.is_complex and not (dst.is_complex or dst.name == "bool"):
        return "a conversion would drop the imaginary parts: take the part that you want in a tasklet"
    return None


def dtype_requirements(site: CopySite, graph: GraphData) -> Iterator[Requirement]:
    """The ends have one dtype or convert, and a fill's value fits."""
    node, src, dst = site.node, site.src.array, site.dst.array
    if isinstance(node, Fill):
        if site.fill is None:
            value = value_text(node.value)
            message = (
                f"{site.subject} writes {value} to {quoted(dst.name)}, but {dst.dtype.name} cannot hold it"
            )
            yield Requirement("dtype-mismatch", False, (message,), _values_of(dst.dtype))
    elif src.dtype != dst.dtype:
        help = no_conversion(src.dtype, dst.dtype)
        if help or not node.convert:
            message = (
                f"{site.subject} reads {src.dtype.name} from {quoted(src.name)} "
                f"but writes {dst.dtype.name} to {quoted(dst.name)}"
            )
            help = help or f"a copy moves bytes: give both arrays one dtype, or {_how_to_convert(graph)}"
            yield Requirement("dtype-mismatch", False, (message,), help)


def _how_to_convert(graph: GraphData) -> str:
    if graph.from_dace:
        return "convert in a tasklet"
    return "pass convert=True" if graph.separate_copies else 'set "convert": true (format version 2)'


def _values_of(dtype: DType) -> str:
    if "int" not in dtype.name:
        return f"fill with a real number that {dtype.name} has, or give the array a wider dtype"
    count = 1 << 8 * dtype.itemsize
    lowest = 0 if dtype.name.startswith("u") else -count // 2
    return f"fill with an integer from {lowest} to {lowest + count - 1}, or give the array another dtype"
