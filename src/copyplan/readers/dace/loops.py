"""Counted loops: their headers as text, and the ranges that those stand for."""

from __future__ import annotations

import re
from typing import NamedTuple

from copyplan.readers.dace.symbols import Symbols
from copyplan.symbolic import ExprError, Range

_COMPARISON = re.compile(r"(\w+)\s*(<=|>=|<|>)([^<>=!]+)")
_ASSIGNMENT = re.compile(r"\s*(\w+)\s*=(?!=)([^;\n]+)")
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Test(NamedTuple):
    """`variable`, an operator, and a limit."""

    variable: str
    operator: str
    limit: str

    @property
    def opposite(self) -> Test:
        """The test that holds when this one does not."""
        return self._replace(operator=_OPPOSITE[self.operator])


class Header(NamedTuple):
    """A loop whose variable begins as `start`, and becomes `update` after each trip while `test` holds."""

    start: str
    test: Test
    update: str

    def values(self, symbols: Symbols) -> Range | None:
        """Those of the variable; None unless it takes literal steps towards a limit."""
        try:
            variable = symbols.lookup(self.test.variable)
            start, limit, update = map(symbols.expr, (self.start, self.test.limit, self.update))
            step, direction = update - variable, 1 if self.test.operator.startswith("<") else -1
            if (step.value or 0) * direction < 1 or variable.symbols & (start.symbols | limit.symbols):
                return None
            return Range(start, limit + direction * self.test.operator.endswith("="), step)
        except ExprError:
            return None


def bare(text: str) -> str:
    """`text` without the parentheses around all of it."""
    text = text.strip()
    while text.startswith("(") and text.endswith(")") and _is_balanced(text[1:-1]):
        text = text[1:-1].strip()
    return text


def _is_balanced(text: str) -> bool:
    depth = 0
    for mark in re.findall("[()]", text):
        if (depth := depth + (1 if mark == "(" else -1)) < 0:
            return False
    return depth == 0


def read_test(condition: str) -> Test | None:
    """A condition that compares one variable, perhaps under a `not`."""
    text = bare(condition)
    negated = re.match(r"not\b", text)
    found = _COMPARISON.fullmatch(bare(text[3:]) if negated else text)
    test = found and Test(found[1], found[2], bare(found[3]))
    return test.opposite if test and negated else test


def read_header(init: str, condition: str, update: str) -> Header | None:
    """The header of a loop region, if its three parts concern one variable."""
    test, first, then = read_test(condition), _ASSIGNMENT.fullmatch(init), _ASSIGNMENT.fullmatch(update)
    if test and first and then and first[1] == then[1] == test.variable:
        return Header(first[2], test, then[2])
    return None
