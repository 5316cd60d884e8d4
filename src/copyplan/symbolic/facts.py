"""Three-valued proofs about expressions.

Everything reduces to one question: is this expression never negative? The search is sound and
bounded, not complete, so `Truth.DEPENDS` also stands for "could not tell".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property, lru_cache

from copyplan.symbolic.expr import ONE, ZERO, Call, Expr, ExprError, atom, monomial_quotient
from copyplan.symbolic.ranges import Range

_TERMS_PER_PROOF = 1500
_DEEPEST_PROOF = 24
_LARGEST_SAMPLE = 1 << 64
_FACTS_PER_PROOF = 3
_SAMPLE_REPAIRS = 8


class Truth(Enum):
    """Whether a statement holds for all symbol values, for none, or neither is known."""

    YES = "yes"
    NO = "no"
    DEPENDS = "depends on symbols"

    def __bool__(self) -> bool:
        raise TypeError("compare a Truth with `is`")


class _Sample(dict[str, int]):
    """Symbol values in which every unlisted symbol has one default."""

    def __init__(self, default: int) -> None:
        super().__init__()
        self.default = default

    def __missing__(self, name: str) -> int:
        return self.default


@lru_cache(maxsize=1 << 14)
def typical_value(expr: Expr) -> int:
    """The value with every symbol large; orders strides where the order is only a preference."""
    try:
        return expr.evaluate(_Sample(61))
    except ExprError:
        return 1 << 62


class Facts:
    """What is known about symbols at one point of a graph. Immutable.

    A symbol is non-negative unless it is in `signed` or is a loop variable.
    """

    def __init__(
        self,
        signed: frozenset[str] = frozenset(),
        known: tuple[Expr, ...] = (),
        loops: tuple[tuple[str, Range], ...] = (),
    ) -> None:
        self.signed = signed
        self.known = known
        self.loops = loops
        self._proved: dict[Expr, bool] = {}

    def assuming(self, nonnegative: Iterable[Expr]) -> Facts:
        """Add that each expression is at least 0."""
        new = [expr for expr in dict.fromkeys(nonnegative) if expr.value is None and expr not in self.known]
        return Facts(self.signed, (*self.known, *new), self.loops) if new else self

    def inside(self, name: str, values: Range) -> Facts:
        """Add a loop variable. Inside the loop its range is not empty."""
        known = [values.extent - 1]
        if self.proves(values.step):
            known += [atom(name) - values.start, values.stop - 1 - atom(name)]
        elif self.proves(-values.step):
            known += [values.start - atom(name), atom(name) - values.stop - 1]
        return Facts(self.signed | {name}, self.known, (*self.loops, (name, values))).assuming(known)

    def proves(self, expr: Expr) -> bool:
        """Whether `expr >= 0` is certain."""
        if expr.value is not None:
            return expr.value >= 0
        proved = self._proved.get(expr)
        if proved is None:
            try:
                proved = _Search(self).prove(expr, _FACTS_PER_PROOF)
            except ExprError:
                proved = False
            self._proved[expr] = proved
        return proved

    def nonnegative(self, expr: Expr) -> Truth:
        """Decide `expr >= 0`."""
        return Truth.YES if self.proves(expr) else Truth.NO if self.proves(-1 - expr) else Truth.DEPENDS

    def equal(self, left: Expr, right: Expr) -> Truth:
        """Decide `left == right`."""
        gap = left - right
        if gap.value is not None:
            return Truth.NO if gap.value else Truth.YES
        if self.proves(gap) and self.proves(-gap):
            return Truth.YES
        if gap.constant % (gap - gap.constant).content or self.proves(gap - 1) or self.proves(-1 - gap):
            return Truth.NO
        return Truth.DEPENDS

    @cached_property
    def lower_bounds(self) -> dict[str, int]:
        """The least value of each factor that a fact bounds by a number."""
        bounds: dict[str, int] = {}
        for fact in self.known:
            monomial, coefficient = fact.terms[-1]
            if len(fact.terms) - bool(fact.constant) == 1 and len(monomial) == 1 and coefficient > 0:
                least = -(fact.constant // coefficient)
                if least > 0 or monomial[0] in self.signed or isinstance(monomial[0], Call):
                    bounds[monomial[0]] = max(least, bounds.get(monomial[0], least))
        return bounds

    @cached_property
    def sample(self) -> _Sample | None:
        """Symbol values that satisfy the facts. A claim that fails on them needs no search."""
        values = _Sample(61)
        try:
            for _ in range(_SAMPLE_REPAIRS):
                for name, span in self.loops:
                    values[name] = span.start.evaluate(values)
                broken = next((fact for fact in self.known if fact.evaluate(values) < 0), None)
                if broken is None:
                    return values
                shortfall = -broken.evaluate(values)
                if shortfall > _LARGEST_SAMPLE:
                    break
                for monomial, coefficient in broken.terms:
                    if monomial and coefficient > 0 and not isinstance(monomial[0], Call):
                        values[monomial[0]] += shortfall + 7
        except ExprError:
            pass
        return None


@lru_cache(maxsize=1 << 14)
def _shifted(expr: Expr, bounds: tuple[tuple[str, int], ...]) -> Expr:
    least = dict(bounds)
    return expr.map_factors(lambda factor: atom(factor) + least.get(factor, 0))


class _Search:
    """One attempt to prove an expression non-negative, by replacing it with lower bounds."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.terms_left = _TERMS_PER_PROOF
        self.depth = 0

    def prove(self, expr: Expr, facts_left: int) -> bool:
        if expr.value is not None:
            return expr.value >= 0
        self.terms_left -= len(expr.terms)
        if self.terms_left < 0 or self.depth >= _DEEPEST_PROOF or self._refuted(expr):
            return False
        self.depth += 1
        proved = self._derive(expr, facts_left)
        self.depth -= 1
        return proved

    def _derive(self, expr: Expr, facts_left: int) -> bool:
        if self._evident(expr):
            return True
        return any(
            all(self.prove(goal, facts_left) for goal in goals) for goals in self._reductions(expr)
        ) or (facts_left > 0 and any(self.prove(rest, facts_left - 1) for rest in self._less_a_fact(expr)))

    def _refuted(self, expr: Expr) -> bool:
        sample = self.facts.sample
        return sample is not None and expr.evaluate(sample) < 0

    def _holds(self, expr: Expr) -> bool:
        return self.prove(expr, 1)

    def _evident(self, expr: Expr) -> bool:
        """Whether no coefficient is negative once each factor is counted from its least value."""
        bounds = self.facts.lower_bounds
        factors = dict.fromkeys(factor for monomial, _ in expr.terms for factor in monomial)
        if not all(factor in bounds or self._natural(factor) for factor in factors):
            return False
        shifts = tuple((factor, bounds[factor]) for factor in factors if bounds.get(factor))
        if all(least > 0 for _, least in shifts) and all(coefficient > 0 for _, coefficient in expr.terms):
            return True
        self.terms_left -= len(expr.terms) * len(shifts)
        if self.terms_left < 0:
            return False
        shifted = _shifted(expr, shifts) if shifts else expr
        return all(coefficient > 0 for _, coefficient in shifted.terms) and set(shifted.calls()) <= set(
            factors
        )

    def _natural(self, factor: str) -> bool:
        if not isinstance(factor, Call):
            return factor not in self.facts.signed
        if factor.op == "max":
            return any(map(self._holds, factor.args))
        needed = {"%": factor.args[1:], "cmod": factor.args[:1], "**": factor.args[:1]}
        return all(map(self._holds, needed.get(factor.op, factor.args)))

    def _reductions(self, expr: Expr) -> Iterator[list[Expr]]:
        """Lists of simpler goals, any one of which proves `expr`."""
        for call in sorted(expr.calls(), key=len, reverse=True)[:2]:
            yield from self._without_call(expr, call)
        for name, values in reversed(self.facts.loops):
            if name in expr.symbols:
                if line := expr.linear_in(name):
                    yield [line[0] * end + line[1] for end in (values.start, values.last)]
                break

    def _without_call(self, expr: Expr, call: Call) -> Iterator[list[Expr]]:
        line = expr.linear_in(call)
        if line is None:
            return
        slope, rest = line
        rising = self._holds(slope)
        monotone = rising or self._holds(-slope)
        if call.op in ("min", "max", "()"):
            cases = [slope * arg + rest for arg in call.args]
            if monotone and rising == (call.op == "max"):
                yield from ([case] for case in cases)
            else:
                yield cases
            return
        left, right = call.args
        if not monotone:
            return
        if call.op == "**":
            if rising and self._holds(left - 1):
                yield [slope + rest]
        elif call.op == "//":
            yield from self._without_quotient(slope, rest, left, right, rising)
        elif self._holds(right) and (call.op == "%" or self._holds(left)):
            yield [slope * (ZERO if rising else right - 1) + rest]
            yield [slope * (left - right * (left // right)) + rest]

    def _without_quotient(
        self, slope: Expr, rest: Expr, left: Expr, right: Expr, rising: bool
    ) -> Iterator[list[Expr]]:
        # A zero divisor is refused before the expression is used, so `right >= 0` is enough.
        if not self._holds(right):
            return
        multiple = left - right + 1 if rising else left  # Bounds right*(left // right).
        whole = slope.exact_div(right)
        if whole is not None:
            yield [whole * multiple + rest]
        else:
            yield [slope * multiple + rest * right + right - ONE]

    def _less_a_fact(self, expr: Expr) -> Iterator[Expr]:
        """`expr` minus non-negative multiples of a fact, chosen to cancel a term."""
        for fact in self.facts.known:
            if fact.symbols.isdisjoint(expr.symbols):
                continue
            multiples: dict[tuple[tuple[str, ...], int, int], None] = {}
            for monomial, coefficient in expr.terms:
                for part, weight in fact.terms:
                    others = monomial_quotient(monomial, part) if part and coefficient * weight > 0 else None
                    if others is not None and all(map(self._natural, others)):
                        multiples[others, abs(coefficient), abs(weight)] = None
            for others, times, scale in multiples:
                yield expr * scale + (scale - 1) - fact * Expr({others: times})
