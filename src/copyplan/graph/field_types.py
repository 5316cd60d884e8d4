"""Holding graphs and nodes that were made in Python to the annotations of their fields.

Nothing is converted, as a validating library would: a plain tuple is no `Access`, and text no `Storage`.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from copyplan.diagnostics import Diagnostic
from copyplan.graph.problems import Place, Problem
from copyplan.model.data import GraphData
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Access
from copyplan.suggest import excerpt
from copyplan.symbolic import Expr, Range

_HELP = {
    Access: 'make one from text, as in `graph.access("a[i, 0:N]")`',
    Expr: 'make one from text, as in `copyplan.graph.parse_expr("N + 1")`',
    Range: "make one with `Range.of(start, stop)` or `Range.at(index)`",
    DType: 'look one up, as in `copyplan.graph.DTYPES["float32"]`',
    tuple: "graphs and nodes are immutable: pass `tuple(...)`",
}


def type_faults(
    value: object, expected: Any = GraphData, name: str = "graph", sound: dict[int, object] | None = None
) -> list[Diagnostic]:
    """A finding for each part of `value` that has the wrong type.

    `sound` holds, by `id`, the records whose fields need no second look, and gains those seen.
    """
    sound = {} if sound is None else sound
    faults = []
    waiting = [(value, expected, name)]
    while waiting:
        part, hint, path = waiting.pop()
        options = _options(hint)
        fitting = next((option for option in options if _fits(part, option)), None)
        if fitting is None:
            faults.append(_fault(part, options, path))
        elif get_origin(fitting):
            waiting += reversed(list(_items(part, fitting, path)))
        elif (fields := _fields(fitting)) and id(part) not in sound:
            sound[id(part)] = part
            waiting += [(getattr(part, key), inner, f"{path}.{key}") for key, inner in reversed(fields)]
    return faults


@cache
def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


@cache
def _fields(kind: Any) -> tuple[tuple[str, Any], ...]:
    """The annotated fields of a dataclass or named tuple. A graph's ties to its file are opaque."""
    hints = get_type_hints(kind) if is_dataclass(kind) or hasattr(kind, "_fields") else {}
    return tuple(
        (key, hint)
        for key, hint in hints.items()
        if kind is not GraphData or key not in ("source", "read_whole")
    )


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return any(isinstance(value, type(option)) and value == option for option in arguments)
    if origin is tuple:
        return type(value) is tuple and (arguments[-1] is ... or len(value) == len(arguments))
    return isinstance(value, origin or hint)


def _items(value: Any, hint: Any, path: str) -> Iterator[tuple[object, Any, str]]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Mapping:
        for key, item in value.items():
            yield key, arguments[0], f"{path}.keys()"
            yield item, arguments[1], f"{path}[{key!r}]"
    elif origin is not Literal:
        alike = origin is not tuple or arguments[-1] is ...
        for index, item in enumerate(value):
            yield item, arguments[0 if alike else index], f"{path}[{index}]"


def _fault(value: object, options: tuple[Any, ...], path: str) -> Diagnostic:
    kind = get_origin(options[0]) or options[0]
    expected = " or ".join(map(_spelling, options))
    if isinstance(kind, type) and issubclass(kind, Enum):
        help = f"use a member of `copyplan.graph.{kind.__name__}`"
    else:
        help = _HELP.get(kind, f"put {expected} there")
    found = "None" if value is None else f"the {type(value).__name__} {excerpt(reprlib.repr(value))}"
    return Problem(Place(), f"expected {expected} in {excerpt(path)}, found {found}", help).diagnostic()


def _spelling(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is tuple and arguments[-1] is not ...:
        return f"tuple of {len(arguments)}"
    return "None" if hint is NoneType else str((origin or hint).__name__)
