"""Parsing expressions. Text is never evaluated as Python.

Both grammars have Python's precedence. In DaCe's, `/` is exact, so values are ratios until
`floor`, `ceiling` or cancellation makes them integers.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import lcm
from typing import Generic, NamedTuple, TypeVar

from copyplan.diagnostics import quoted
from copyplan.symbolic.expr import (
    MAX_DEGREE,
    ONE,
    Call,
    Expr,
    ExprError,
    Monomial,
    as_expr,
    bounded,
    ceil_div,
    maximum,
    minimum,
    symbol,
    truncated_mod,
)

MAX_LENGTH = 10_000
MAX_DEPTH = 32
MAX_TERMS = 1024
MAX_DIGITS = 100
_CACHE_SIZE = 1 << 16

# A word runs to the next space or ASCII operator, so that names in any script are one token.
_TOKEN = re.compile(r"\*\*|//|(?:[\w$.]|[^\x00-\x7f\s])+|\S")
_END = ""
_NATIVE_NUMBER = re.compile(r"[0-9]+(?:_[0-9]+)*")
_DACE_NUMBER = re.compile(r"([0-9]+)(?:\.([0-9]*))?(?:[iu](?:8|16|32|64))?")
_DACE_CAST = re.compile(r"(?:dace\.)?u?int(?:32|64)?")

Value = TypeVar("Value")


@lru_cache(maxsize=_CACHE_SIZE)
def parse_expr(text: str) -> Expr:
    """Parse an expression of a native graph. Raises `ExprError`."""
    return _NativeParser(text).parse()


def parse_dace_expr(text: str) -> Expr:
    """Parse an expression as DaCe 1.0 or 2.0 saves it. Raises `ExprError`, also if it is no integer."""
    return _parse_dace(text)[0]


def dace_nonnegative_symbols(text: str) -> frozenset[str]:
    """The symbols that a DaCe expression declares non-negative, positive or unsigned."""
    return _parse_dace(text)[1]


@lru_cache(maxsize=_CACHE_SIZE)
def _parse_dace(text: str) -> tuple[Expr, frozenset[str]]:
    parser = _DaceParser(text)
    return parser.parse().integer(), frozenset(parser.nonnegative)


@lru_cache(maxsize=_CACHE_SIZE)
def _depth(expr: Expr) -> int:
    return max((1 + _depth(arg) for call in expr.calls() for arg in call.args), default=0)


def _kept_sum(factor: str) -> Expr | None:
    return factor.args[0] if isinstance(factor, Call) and factor.op == "()" else None


@lru_cache(maxsize=_CACHE_SIZE)
def _degree(expr: Expr) -> int:
    """The degree with the sums that were kept as factors multiplied out."""
    degrees = (sum(_degree(kept) if (kept := _kept_sum(f)) else 1 for f in term) for term, _ in expr.terms)
    return max(degrees, default=0)


def _monomials(expr: Expr) -> set[Monomial]:
    """The monomials that arise in multiplying out. Raises `ExprError` as soon as they are too many."""
    total: set[Monomial] = set()
    for term, _ in expr.terms:
        partial: set[Monomial] = {()}
        for factor in term:
            earlier, partial = partial, set()
            for part in _monomials(kept) if (kept := _kept_sum(factor)) else [(factor,)]:
                partial.update(tuple(sorted(monomial + part)) for monomial in earlier)
                _limit_terms(len(partial))
        total |= partial
        _limit_terms(len(total))
    return total


def _limit_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise ExprError(f"the expression has more than {MAX_TERMS} terms")


def _raised(base: Expr, exponent: int) -> Expr:
    """A literal power. Unlike a product, it can stand for far more terms than its text has characters."""
    power = _shallow(base**exponent)
    if exponent > 1 and any(map(_kept_sum, power.calls())):
        _monomials(power)
    return power


def _too_deep() -> ExprError:
    return ExprError(f"the expression is nested more than {MAX_DEPTH} levels deep")


def _shallow(expr: Expr) -> Expr:
    """Limit the nesting and degree of the value: `a // b // c` nests without a parenthesis."""
    if expr.value is None and (depth := _depth(expr)):
        if depth > MAX_DEPTH:
            raise _too_deep()
        if _degree(expr) > MAX_DEGREE:
            raise ExprError(f"a product has a degree above {MAX_DEGREE}")
    return expr


def _sum(terms: Sequence[Expr]) -> Expr:
    total: dict[Monomial, int] = {}
    for term in terms:
        for monomial, coefficient in term.terms:
            total[monomial] = bounded(total.get(monomial, 0) + coefficient)
        _limit_terms(len(total))
    return Expr(total)


def _number(digits: str) -> Expr:
    if len(digits.replace("_", "")) > MAX_DIGITS:
        raise ExprError(f"a number has more than {MAX_DIGITS} digits")
    return as_expr(int(digits))


def _unexpected(token: str, wanted: str) -> ExprError:
    return ExprError(f"expected {wanted}, found {quoted(token[:40]) if token else 'the end'}")


class _Parser(ABC, Generic[Value]):
    """Recursive descent over the syntax that the grammars share."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ExprError(f"the expression is longer than {MAX_LENGTH} characters")
        self.tokens: list[str] = [_END, *reversed(_TOKEN.findall(text))]
        self.depth = 0

    @abstractmethod
    def word(self, token: str) -> Value:
        """A number or a symbol."""

    @abstractmethod
    def call(self, name: str) -> Value:
        """A function call, whose opening parenthesis has been taken."""

    @abstractmethod
    def add(self, terms: Sequence[Value]) -> Value:
        """The sum of two or more terms."""

    @abstractmethod
    def negate(self, value: Value) -> Value:
        """`-value`."""

    @abstractmethod
    def binary(self, operator: str, left: Value, right: Value) -> Value:
        """One of `* / // % **`."""

    def parse(self) -> Value:
        value = self.expression()
        self.expect(_END, "an operator")
        return value

    def accept(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def expect(self, token: str, wanted: str) -> None:
        if not self.accept(token):
            raise _unexpected(self.tokens[-1], wanted)

    def take(self, wanted: str) -> str:
        if self.tokens[-1] == _END:
            raise _unexpected(_END, wanted)
        return self.tokens.pop()

    def expression(self) -> Value:
        terms = [self.term()]
        while self.tokens[-1] in ("+", "-"):
            terms.append(self.term() if self.tokens.pop() == "+" else self.negate(self.term()))
        return terms[0] if len(terms) == 1 else self.add(terms)

    def term(self) -> Value:
        value = self.factor()
        while self.tokens[-1] in ("*", "/", "//", "%"):
            value = self.binary(self.tokens.pop(), value, self.factor())
        return value

    def factor(self) -> Value:
        if self.depth > MAX_DEPTH:
            raise _too_deep()
        self.depth += 1
        negative = False
        while self.tokens[-1] in ("+", "-"):
            negative ^= self.tokens.pop() == "-"
        token = self.take("a number or a name")
        if token == "(":
            value = self.expression()
            self.expect(")", "`)`")
        else:
            value = self.call(token) if self.accept("(") else self.word(token)
        if self.accept("**"):
            value = self.binary("**", value, self.factor())
        self.depth -= 1
        return self.negate(value) if negative else value

    def arguments(self) -> list[Value]:
        values = [self.expression()]
        while self.accept(","):
            values.append(self.expression())
        self.expect(")", "`,` or `)`")
        return values


class _NativeParser(_Parser[Expr]):
    def word(self, token: str) -> Expr:
        if token.isidentifier():
            return symbol(token)
        if not _NATIVE_NUMBER.fullmatch(token):
            raise _unexpected(token, "an integer or a name")
        return _number(token)

    def call(self, name: str) -> Expr:
        if name not in ("min", "max"):
            raise _unexpected(name, "`min`, `max` or an operator before `(`")
        return _shallow((minimum if name == "min" else maximum)(*self.arguments()))

    def add(self, terms: Sequence[Expr]) -> Expr:
        return _sum(terms)

    def negate(self, value: Expr) -> Expr:
        return -value

    def binary(self, operator: str, left: Expr, right: Expr) -> Expr:
        if operator == "*":
            return _shallow(left * right)
        if operator == "/":
            raise ExprError("`/` is not integer division; write `//`")
        if operator != "**":
            return _shallow(left // right if operator == "//" else left % right)
        if right.value is None:
            raise ExprError("the exponent of `**` must be a literal")
        return _raised(left, right.value)


class _Ratio(NamedTuple):
    """An exact quotient. `bottom` is 1 wherever it divides `top`."""

    top: Expr
    bottom: Expr = ONE

    @classmethod
    def of(cls, top: Expr, bottom: Expr) -> _Ratio:
        if bottom.value == 0:
            raise ExprError("division by zero")
        whole = top if bottom.value == 1 else top.exact_div(bottom)
        return cls(_shallow(top), _shallow(bottom)) if whole is None else cls(_shallow(whole))

    def integer(self) -> Expr:
        if self.bottom.value != 1:
            raise ExprError(f"{self.top.operand_text()}/{self.bottom.operand_text()} may not be an integer")
        return self.top

    def __truediv__(self, other: _Ratio) -> _Ratio:
        return _Ratio.of(self.top * other.bottom, self.bottom * other.top)

    def floor(self) -> Expr:
        return self.top // self.bottom

    def ceiling(self) -> Expr:
        return ceil_div(self.top, self.bottom)


def _common_bottom(values: Sequence[_Ratio]) -> tuple[list[Expr], Expr] | None:
    """The values over one positive denominator, if theirs are all numbers."""
    bottoms = [value.bottom.value for value in values if value.bottom.value is not None]
    if len(bottoms) < len(values):
        return None
    common = lcm(*bottoms)
    tops = [v.top if b == common else v.top * (common // b) for v, b in zip(values, bottoms, strict=True)]
    return tops, as_expr(common)


def _power(base: _Ratio, exponent: Expr) -> _Ratio:
    if exponent.value is None:
        return _Ratio(_shallow(base.integer() ** exponent))
    top, bottom = (_raised(part, abs(exponent.value)) for part in base)
    return _Ratio.of(top, bottom) if exponent.value >= 0 else _Ratio.of(bottom, top)


_DACE_UNARY: dict[str, Callable[[_Ratio], Expr]] = {
    "floor": _Ratio.floor,
    "ceiling": _Ratio.ceiling,
    "Abs": lambda value: maximum(value.integer(), -value.integer()),
}
_DACE_BINARY: dict[str, Callable[[_Ratio, _Ratio], Expr]] = {
    "int_floor": lambda a, b: (a / b).floor(),
    "int_ceil": lambda a, b: (a / b).ceiling(),
    "Mod": lambda a, b: a.integer() % b.integer(),
    "CMod": lambda a, b: truncated_mod(a.integer(), b.integer()),
    "ipow": lambda a, b: a.integer() ** b.integer(),
    "left_shift": lambda a, b: a.integer() * as_expr(2) ** b.integer(),
    "right_shift": lambda a, b: a.integer() // as_expr(2) ** b.integer(),
    "SymExpr": lambda exact, _estimate: exact.integer(),
}
_DACE_OPERATORS = {"//": "int_floor", "%": "Mod"}


class _DaceParser(_Parser[_Ratio]):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.nonnegative: set[str] = set()

    def word(self, token: str) -> _Ratio:
        name = token.removeprefix("$")
        if name.isidentifier() and token not in ("None", "True", "False", "oo", "zoo", "nan"):
            return _Ratio(symbol(name))
        number = _DACE_NUMBER.fullmatch(token)
        if number is None:
            raise _unexpected(token, "an integer or a symbol")
        decimals = number[2] or ""
        return _Ratio.of(_number(number[1] + decimals), as_expr(10 ** len(decimals)))

    def call(self, name: str) -> _Ratio:
        if name == "symbol":
            return self.typed_symbol()
        values = self.arguments()
        function = name.removeprefix("__")
        if function in ("Min", "Max", "min", "max") and (common := _common_bottom(values)):
            return _Ratio.of((minimum if function.lower() == "min" else maximum)(*common[0]), common[1])
        if len(values) == 1 and _DACE_CAST.fullmatch(function):
            return _Ratio(values[0].integer())
        if len(values) == 1 and function in _DACE_UNARY:
            return _Ratio(_shallow(_DACE_UNARY[function](*values)))
        if len(values) == 2 and function in _DACE_BINARY:
            return _Ratio(_shallow(_DACE_BINARY[function](*values)))
        raise ExprError(f"this call of {quoted(name[:40])} is not understood")

    def typed_symbol(self) -> _Ratio:
        """The rest of `symbol($L, dtype=dace.int64, positive=True)`."""
        value = self.word(self.take("a symbol"))
        while self.accept(","):
            keyword = self.take("a keyword")
            self.expect("=", "`=`")
            setting = self.take("a value")
            unsigned = keyword == "dtype" and setting.startswith("dace.uint")
            if unsigned or (keyword in ("nonnegative", "positive") and setting == "True"):
                self.nonnegative |= value.top.symbols
        self.expect(")", "`,` or `)`")
        return value

    def add(self, terms: Sequence[_Ratio]) -> _Ratio:
        if common := _common_bottom(terms):
            return _Ratio.of(_sum(common[0]), common[1])
        total = terms[0]
        for top, bottom in terms[1:]:
            if bottom == total.bottom:
                total = _Ratio.of(_sum([total.top, top]), bottom)
            else:
                total = _Ratio.of(_sum([total.top * bottom, top * total.bottom]), total.bottom * bottom)
        return total

    def negate(self, value: _Ratio) -> _Ratio:
        return _Ratio(-value.top, value.bottom)

    def binary(self, operator: str, left: _Ratio, right: _Ratio) -> _Ratio:
        if operator == "*":
            return _Ratio.of(left.top * right.top, left.bottom * right.bottom)
        if operator == "/":
            return left / right
        if operator == "**":
            return _power(left, right.integer())
        return _Ratio(_shallow(_DACE_BINARY[_DACE_OPERATORS[operator]](left, right)))
