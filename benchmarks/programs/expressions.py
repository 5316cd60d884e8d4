"""The expressions and subsets of a graph file, read with Python's parser and not with copyplan's."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping
from functools import cache
from typing import Any

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


@cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def evaluate(expression: str | int, names: Mapping[str, Any]) -> Any:
    """The value of an expression. Raises `ValueError` for what a graph file cannot hold."""
    return _value(_parsed(str(expression)), names)


def subset(text: str, names: Mapping[str, Any]) -> tuple[str, tuple[Any, ...]]:
    """The name of the array and the NumPy index of a subset such as `a[i, 1:-1]`."""
    name, _, rest = text.partition("[")
    return name.strip(), index(rest.rstrip()[:-1], names) if rest else ()


def index(text: str, names: Mapping[str, Any]) -> tuple[Any, ...]:
    """The NumPy index that stands between the brackets of a subset."""
    node = _parsed(f"_[{text},]")
    if not isinstance(node, ast.Subscript):
        raise ValueError(f"cannot read {text!r}")
    return _value(node.slice, names)


def _value(node: ast.expr | None, names: Mapping[str, Any]) -> Any:
    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name(name):
            raise ValueError(f"{name} has no value; give it with -D {name}=VALUE")
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, names)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, names), _value(right, names))
        case ast.Call(ast.Name("min" | "max" as name), operands):
            return (min if name == "min" else max)(_value(each, names) for each in operands)
        case ast.Slice(start, stop, step):
            return slice(_value(start, names), _value(stop, names), _value(step, names))
        case ast.Tuple(items):
            return tuple(_value(each, names) for each in items)
        case ast.Subscript(array, part):
            return _value(array, names)[_value(part, names)]
    raise ValueError(f"cannot read {ast.unparse(node)!r}")
