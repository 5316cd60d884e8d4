"""Integer expressions as canonical polynomials.

An `Expr` is a sum of monomials with integer coefficients. A monomial's factors are symbols and
`Call`s, the operations that a polynomial cannot express. Two spellings of one polynomial are the
same value, so `==` does the work of a simplifier. Terms are ordered by their text alone, which
keeps printed output independent of hash seeds and of the order of construction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import gcd
from typing import TypeAlias

Monomial: TypeAlias = tuple[str, ...]
ExprLike: TypeAlias = "Expr | int"

MAX_EXPONENT = 64
MAX_BITS = 4096
MAX_DEGREE = 256
MAX_CALL_TEXT = 100_000
# A product with more terms than this stays factored: equality is then no longer canonical, but
# the volume of an array with many padded axes stays small.
MAX_EXPANDED_TERMS = 512
_CACHE_SIZE = 1 << 16


class ExprError(ValueError):
    """An expression is malformed, too large or undefined."""


class Call(str):
    """A factor that is no symbol: `//`, `%`, `cmod`, `min`, `max`, `**`, or `()` for a kept sum.

    It is its own canonical text, so monomials sort and hash at the speed of strings.
    """

    op: str
    args: tuple[Expr, ...]

    def __new__(cls, op: str, args: tuple[Expr, ...]) -> Call:
        if op in ("//", "%", "**"):
            text = "(" + f" {op} ".join(arg.operand_text() for arg in args) + ")"
        else:
            text = f"{'' if op == '()' else op}({', '.join(map(str, args))})"
        if len(text) > MAX_CALL_TEXT:
            raise ExprError(f"the expression is longer than {MAX_CALL_TEXT} characters")
        self = super().__new__(cls, text)
        self.op, self.args = op, args
        return self

    def __reduce__(self) -> tuple[type[Call], tuple[str, tuple[Expr, ...]]]:
        return Call, (self.op, self.args)


class Expr:
    """An immutable integer expression. `//` and `%` floor, as in Python."""

    __slots__ = ("_hash", "_symbols", "terms", "value")

    terms: tuple[tuple[Monomial, int], ...]
    value: int | None
    """The integer that this is, or None if it depends on a symbol."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = kept = tuple(sorted([term for term in terms.items() if term[1]]))
        self.value = 0 if not kept else kept[0][1] if len(kept) == 1 and not kept[0][0] else None
        self._hash = hash(kept if self.value is None else self.value)
        self._symbols: frozenset[str] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self._hash == other._hash and self.terms == other.terms
        return self.value == other if isinstance(other, int) else NotImplemented

    def __reduce__(self) -> tuple[type[Expr], tuple[dict[Monomial, int]]]:
        return Expr, (dict(self.terms),)

    def __add__(self, other: ExprLike) -> Expr:
        return _sum(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: ExprLike) -> Expr:
        return _sum(self, other, -1)

    def __rsub__(self, other: int) -> Expr:
        return _sum(as_expr(other), self, -1)

    def __neg__(self) -> Expr:
        return _multiply(self, -1)

    def __mul__(self, other: ExprLike) -> Expr:
        return self if other is ONE else _multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: ExprLike) -> Expr:
        return _floor_div(self, as_expr(other))

    def __mod__(self, other: ExprLike) -> Expr:
        return _mod(self, as_expr(other))

    def __pow__(self, exponent: ExprLike) -> Expr:
        power = as_expr(exponent)
        if power.value is None:
            return atom(Call("**", (self, power)))
        if not 0 <= power.value <= MAX_EXPONENT:
            raise ExprError(f"the exponent {power.value} is outside 0 to {MAX_EXPONENT}")
        return product([self] * power.value)

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        if self._symbols is None:
            names: set[str] = set()
            for monomial, _ in self.terms:
                for factor in monomial:
                    if isinstance(factor, Call):
                        names.update(*(arg.symbols for arg in factor.args))
                    else:
                        names.add(factor)
            self._symbols = frozenset(names)
        return self._symbols

    @property
    def constant(self) -> int:
        """The term without factors."""
        return self.terms[0][1] if self.terms and not self.terms[0][0] else 0

    @property
    def content(self) -> int:
        """The largest integer that divides this whatever the symbols are; 0 for zero."""
        return gcd(*(coefficient for _, coefficient in self.terms))

    def calls(self) -> list[Call]:
        """The outermost factors that are no symbols."""
        found = (factor for monomial, _ in self.terms for factor in monomial if isinstance(factor, Call))
        return list(dict.fromkeys(found))

    def linear_in(self, factor: str) -> tuple[Expr, Expr] | None:
        """Return `(a, b)` with `self == a*factor + b` and `factor` in neither, if there are such."""
        slope: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms:
            others = tuple(other for other in monomial if other != factor)
            if len(monomial) - len(others) > 1:
                return None
            (slope if len(others) < len(monomial) else rest)[others] = coefficient
        if not isinstance(factor, Call) and any(factor in atom(call).symbols for call in self.calls()):
            return None
        return Expr(slope), Expr(rest)

    def subs(self, values: Mapping[str, ExprLike]) -> Expr:
        """Replace symbols, all at once."""
        if self.symbols.isdisjoint(values):
            return self

        def replaced(factor: str) -> Expr:
            if isinstance(factor, Call):
                return apply_call(factor.op, [arg.subs(values) for arg in factor.args])
            return as_expr(values[factor]) if factor in values else atom(factor)

        return self.map_factors(replaced)

    def map_factors(self, replace: Callable[[str], Expr]) -> Expr:
        """Rebuild the polynomial with each outermost factor replaced."""
        total: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms:
            for term, scale in product(map(replace, monomial)).terms:
                total[term] = total.get(term, 0) + scale * coefficient
        return Expr(total)

    def evaluate(self, values: Mapping[str, int]) -> int:
        """The value at `values`. Raises `KeyError` for an unbound symbol, `ExprError` if undefined."""
        total = 0
        for monomial, term in self.terms:
            for factor in monomial:
                if isinstance(factor, Call):
                    term *= _evaluate_call(factor.op, [arg.evaluate(values) for arg in factor.args])
                else:
                    term *= values[factor]
            total += term
        return total

    def exact_div(self, divisor: Expr) -> Expr | None:
        """The polynomial `q` with `self == q*divisor`, if there is one."""
        if not divisor.terms:
            return None
        lead, lead_coefficient = max(divisor.terms, key=graded)
        quotient, rest = ZERO, self
        for _ in range(MAX_EXPANDED_TERMS):
            if not rest.terms:
                return quotient
            monomial, coefficient = max(rest.terms, key=graded)
            factors = monomial_quotient(monomial, lead)
            if factors is None or coefficient % lead_coefficient:
                return None
            step = Expr({factors: coefficient // lead_coefficient})
            quotient, rest = quotient + step, rest - step * divisor
        return None

    def format(self, factor_text: Callable[[str], str], number_text: Callable[[int], str] = str) -> str:
        """Print with the highest degree first, positive terms before negative ones."""
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda t: (t[1] < 0, -len(t[0]), t[0])):
            parts = [factor_text(factor) for factor in monomial]
            if abs(coefficient) != 1 or not parts:
                parts.insert(0, number_text(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join(parts)
        return text or number_text(0)

    def operand_text(self) -> str:
        """The text, in parentheses unless it is one factor or a natural number."""
        bare = len(self.terms) == 1 and len(self.terms[0][0]) == 1 and self.terms[0][1] == 1
        return str(self) if bare or (self.value is not None and self.value >= 0) else f"({self})"

    def __str__(self) -> str:
        return self.format(str) if self.value is None else str(self.value)

    def __repr__(self) -> str:
        return f"Expr({str(self)!r})"


def graded(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    """The sort key of terms in polynomial division: by degree first."""
    return len(term[0]), term[0][::-1]


def monomial_quotient(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    """The factors left once `divisor`'s are removed, or None if one is missing."""
    left = list(monomial)
    for factor in divisor:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def bounded(value: int) -> int:
    """`value`, unless it is too large to compute with."""
    if value.bit_length() > MAX_BITS:
        raise ExprError(f"a number has more than {MAX_BITS} bits")
    return value


@lru_cache(maxsize=_CACHE_SIZE)
def _integer(value: int) -> Expr:
    return Expr({(): bounded(value)})


def as_expr(value: ExprLike) -> Expr:
    """Wrap an integer; return an expression as it is."""
    return value if isinstance(value, Expr) else _integer(int(value))


@lru_cache(maxsize=_CACHE_SIZE, typed=True)
def atom(factor: str) -> Expr:
    """The expression that is one symbol or call."""
    return Expr({(factor,): 1})


def symbol(name: str) -> Expr:
    """The symbol called `name`, which holds no parenthesis."""
    if not name or "(" in name:
        raise ExprError(f"{name!r} is not a symbol name")
    return atom(name)


ZERO = as_expr(0)
ONE = as_expr(1)


def _sum(left: Expr, other: ExprLike, sign: int) -> Expr:
    """Pairs of numbers are too many to remember, and quicker to add than to look up."""
    number = other.value if isinstance(other, Expr) else int(other)
    if number == 0:
        return left
    if number is not None and left.value is not None:
        return _integer(left.value + sign * number)
    return _add(left, other, sign)


@lru_cache(maxsize=_CACHE_SIZE, typed=True)
def _add(left: Expr, other: ExprLike, sign: int) -> Expr:
    right = as_expr(other)
    total = dict(left.terms)
    for monomial, coefficient in right.terms:
        total[monomial] = total.get(monomial, 0) + sign * coefficient
    return Expr(total)


def _holds_sum(expr: Expr) -> bool:
    return len(expr.terms) == 1 and any(isinstance(f, Call) and f.op == "()" for f in expr.terms[0][0])


def _kept(expr: Expr, multiplier: Expr) -> Expr:
    """A sum as one factor, unless it is only being scaled."""
    return atom(Call("()", (expr,))) if len(expr.terms) > 1 and multiplier.value is None else expr


@lru_cache(maxsize=_CACHE_SIZE, typed=True)
def _multiply(left: Expr, other: ExprLike) -> Expr:
    right = as_expr(other)
    if left.value is not None:
        if right.value is not None:
            return _integer(left.value * right.value)
        left, right = right, left
    if right.value is not None and right.value.bit_length() <= 64 and left.value is None:
        return Expr({monomial: bounded(coefficient * right.value) for monomial, coefficient in left.terms})
    if len(left.terms) * len(right.terms) > MAX_EXPANDED_TERMS or _holds_sum(left) or _holds_sum(right):
        left, right = _kept(left, right), _kept(right, left)
    total: dict[Monomial, int] = {}
    for first, a in left.terms:
        for second, b in right.terms:
            monomial = tuple(sorted(first + second)) if first and second else first or second
            total[monomial] = coefficient = total.get(monomial, 0) + a * b
            if len(monomial) > MAX_DEGREE or coefficient.bit_length() > MAX_BITS:
                raise ExprError(f"a product has a degree above {MAX_DEGREE} or more than {MAX_BITS} bits")
    return Expr(total)


def product(factors: Iterable[ExprLike]) -> Expr:
    """Multiply out; 1 for no factors."""
    result = ONE
    for factor in factors:
        result = as_expr(factor) if result is ONE else _multiply(result, factor)
    return result


@lru_cache(maxsize=_CACHE_SIZE)
def _floor_div(left: Expr, right: Expr) -> Expr:
    divisor = right.value
    if divisor is None:
        exact = left.exact_div(right)
        return atom(Call("//", (left, right))) if exact is None else exact
    if divisor == 0:
        raise ExprError("division by zero")
    if divisor < 0:
        return _floor_div(-left, -right)
    whole = Expr({monomial: coefficient // divisor for monomial, coefficient in left.terms})
    rest = left - whole * divisor
    if rest.value is not None:
        return whole
    common = gcd(divisor, (rest - rest.constant).content)
    rest = Expr({monomial: coefficient // common for monomial, coefficient in rest.terms})
    divisor //= common
    for inner in rest.calls():
        shift = (rest - atom(inner)).value
        if inner.op == "//" and shift is not None and inner.args[1].value is not None:
            return whole + (inner.args[0] + inner.args[1] * shift) // (inner.args[1] * divisor)
    return whole + atom(Call("//", (rest, as_expr(divisor))))


@lru_cache(maxsize=_CACHE_SIZE)
def _mod(left: Expr, right: Expr) -> Expr:
    divisor = right.value
    if divisor is None:
        return atom(Call("%", (left, right))) if left.exact_div(right) is None else ZERO
    if divisor == 0:
        raise ExprError("division by zero")
    if divisor < 0:
        return -_mod(-left, -right)
    rest = Expr({monomial: coefficient % divisor for monomial, coefficient in left.terms})
    return rest if rest.value is not None else atom(Call("%", (rest, right)))


def ceil_div(left: ExprLike, right: ExprLike) -> Expr:
    """The quotient rounded up, for a divisor of either sign."""
    dividend, divisor = as_expr(left), as_expr(right)
    if divisor.value is None:
        return -(-dividend // divisor)
    return (dividend + divisor - (1 if divisor.value > 0 else -1)) // divisor


def truncated_mod(left: ExprLike, right: ExprLike) -> Expr:
    """C's remainder, which has the sign of `left`."""
    dividend, divisor = as_expr(left), as_expr(right)
    if divisor == 0:
        raise ExprError("division by zero")
    if dividend.value is not None and divisor.value is not None:
        return as_expr(_evaluate_call("cmod", [dividend.value, divisor.value]))
    return atom(Call("cmod", (dividend, divisor)))


def _extreme(op: str, operands: Sequence[ExprLike]) -> Expr:
    # Of operands that differ by a constant only one can win.
    best: dict[Expr, int] = {}
    for operand in map(as_expr, operands):
        nested = [operand]
        for call in operand.calls():
            shift = (operand - atom(call)).value
            if call.op == op and shift is not None:
                nested = [arg + shift for arg in call.args]
        for item in nested:
            varying = item - item.constant
            best[varying] = _evaluate_call(op, [item.constant, best.get(varying, item.constant)])
    if not best:
        raise ExprError(f"{op} needs an argument")
    args = sorted((varying + shift for varying, shift in best.items()), key=lambda arg: arg.terms)
    return args[0] if len(args) == 1 else atom(Call(op, tuple(args)))


def minimum(*operands: ExprLike) -> Expr:
    """The least of one or more operands."""
    return _extreme("min", operands)


def maximum(*operands: ExprLike) -> Expr:
    """The greatest of one or more operands."""
    return _extreme("max", operands)


def apply_call(op: str, args: Sequence[Expr]) -> Expr:
    """Build the operation `op` of a `Call` on new arguments, simplified."""
    match op:
        case "//":
            return args[0] // args[1]
        case "%":
            return args[0] % args[1]
        case "**":
            return args[0] ** args[1]
        case "cmod":
            return truncated_mod(args[0], args[1])
        case "()":
            return args[0]
    return _extreme(op, args)


def _evaluate_call(op: str, args: Sequence[int]) -> int:
    if op in ("min", "max", "()"):
        return max(args) if op == "max" else min(args)
    left, right = args
    if op == "**":
        if not 0 <= right <= MAX_EXPONENT or left.bit_length() * right > MAX_BITS:
            raise ExprError(f"the power {left}**{right} is out of range")
        return int(left**right)
    if right == 0:
        raise ExprError("division by zero")
    if op == "cmod":
        return abs(left) % abs(right) * (-1 if left < 0 else 1)
    return left // right if op == "//" else left % right
