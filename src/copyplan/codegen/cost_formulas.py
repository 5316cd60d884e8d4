"""The cost model in C++: its formulas, which are the same for every program, and a profile's coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import cast

from copyplan.codegen import cpp, names
from copyplan.cost.estimate import femtoseconds
from copyplan.cost.model import Arithmetic, Method, Route, predict
from copyplan.cost.profile import DeviceProfile
from copyplan.cost.shape import Shape
from copyplan.ir.operands import local
from copyplan.symbolic import Expr, maximum, minimum


def _rows() -> Iterator[tuple[Route, Method, list[str]]]:
    """Each method of each route, with the names of its coefficients in the order of the table."""
    for route, methods in DeviceProfile.default().nanoseconds.items():
        for method, coefficients in methods.items():
            yield cast(Route, route), cast(Method, method), list(coefficients)


@cache
def formulas_text() -> str:
    """The support file that defines `predicted` and `time_per_byte`."""
    lines, first = cpp.Lines(), 0
    per_byte: dict[Route, Expr] = {}
    features = {name: local(f"shape.{name}") for name in Shape._fields}
    with lines.block(
        "inline double predicted(const double* c, Route route, Method method, const Shape& shape)"
    ):
        for route, method, coefficients in _rows():
            table = {name: local(f"c[{first + at}]") for at, name in enumerate(coefficients)}
            first += len(coefficients)
            if method == "memcpy":
                per_byte[route] = table["byte"]
            time = predict(method, route, table, features, Arithmetic(minimum, maximum))
            with lines.block(
                f"if (route == {names.enumerator(route)} && method == Method::{names.enumerator(method)})"
            ):
                lines.add(f"return {cpp.expr(time)};")
        lines.add("return INFINITY;")
    with lines.block("inline double time_per_byte(const double* c, Route route)"):
        for route, time in per_byte.items():
            lines.add(f"if (route == {names.enumerator(route)}) return {cpp.expr(time)};")
        lines.add("return INFINITY;")
    return (
        "// The formulas of cost/model.py, over the coefficients `c` of a profile.\n"
        "#ifndef COPYPLAN_FORMULAS_H\n#define COPYPLAN_FORMULAS_H\n"
        '#include "copy/routines.h"\n#include "copy/shape.h"\n\n'
        f"namespace cp {{\ninline namespace CP_SUPPORT {{\n\n"
        f"{lines.text()}\n}}  // namespace\n}}  // namespace cp\n#endif\n"
    )


def profile_table(profile: DeviceProfile) -> list[int]:
    """The coefficients that `predicted` takes: femtoseconds, as they count in a choice."""
    return [
        femtoseconds(profile, route, method, weighted=True)[name]
        for route, method, coefficients in _rows()
        for name in coefficients
    ]
