"""Three-valued proofs about expressions.

Everything reduces to one question: is this expression never negative? The search is sound and
bounded, not complete, so `Truth.DEPENDS` also stands for "could not tell".
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from functools import cached_property, lru_cache

from copyplan.symbolic.elimination import conflict
from copyplan.symbolic.expr import ONE, ZERO, Call, Expr, ExprError, atom, monomial_quotient
from copyplan.symbolic.ranges import Range

_TERMS_PER_PROOF = 1500
_DEEPEST_PROOF = 24
_LARGEST_SAMPLE = 1 << 64
_FACTS_PER_PROOF = 3
_SAMPLE_REPAIRS = 8
_NEIGHBOURS = 32
_MOST_LAYERS = 8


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
        outer: Facts | None = None,
    ) -> None:
        self.signed = signed
        self.loops = loops
        # Facts are layered, so that adding a few costs nothing for those that were there.
        self._added, self._outer = known, outer
        self._layers: int = outer._layers + 1 if outer else 1
        self._proved: dict[Expr, bool] = {}

    @property
    def known(self) -> tuple[Expr, ...]:
        """The expressions that are given to be at least 0."""
        return (*self._outer.known, *self._added) if self._outer else self._added

    def about(self, names: Collection[str]) -> list[Expr]:
        """The known expressions that hold one of the symbols, in their order."""
        found = self._outer.about(names) if self._outer else []
        positions = self._positions
        return found + [self._added[at] for at in sorted({at for n in names for at in positions.get(n, ())})]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, fact in enumerate(self._added):
            for name in fact.symbols:
                positions.setdefault(name, []).append(at)
        return positions

    @cached_property
    def _members(self) -> frozenset[Expr]:
        return frozenset(self._added)

    def _knows(self, expr: Expr) -> bool:
        return expr in self._members or (self._outer is not None and self._outer._knows(expr))

    def _unknown(self, nonnegative: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple([e for e in dict.fromkeys(nonnegative) if e.value is None and not self._knows(e)])

    def assuming(self, nonnegative: Iterable[Expr]) -> Facts:
        """Add that each expression is at least 0. Numbers are ignored, negative ones too."""
        new = self._unknown(nonnegative)
        return Facts(self.signed, new, self.loops, self._as_outer) if new else self

    @property
    def _as_outer(self) -> Facts | None:
        outer = self._outer
        if outer and self._layers >= _MOST_LAYERS:
            return Facts(self.signed, (*outer._added, *self._added), self.loops, outer._outer)
        return self if self._added else outer

    def inside(self, name: str, values: Range) -> Facts:
        """Add a loop variable. Inside the loop its range is not empty."""
        known = [values.extent - 1]
        if self.proves(values.step):
            known += [atom(name) - values.start, values.stop - 1 - atom(name)]
        elif self.proves(-values.step):
            known += [values.start - atom(name), atom(name) - values.stop - 1]
        return Facts(
            self.signed | {name}, self._unknown(known), (*self.loops, (name, values)), self._as_outer
        )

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
    def conflict(self) -> tuple[Expr, ...]:
        """Known expressions that cannot all be at least 0; none if no contradiction was found.

        Facts that conflict prove anything: the point that they describe is never reached.
        Of the facts that were there before the last were added, only the nearest are looked at.
        """
        if not self._added or self.sample is not None:
            return ()
        near = self._neighbourhood()
        monomials = dict.fromkeys(monomial for fact in near for monomial, _ in fact.terms if monomial)
        plain = Facts(self.signed)
        natural = filter(plain.proves, (Expr({monomial: 1}) for monomial in monomials))
        if positions := conflict([*near, *natural]):
            return tuple(near[at] for at in positions if at < len(near))
        for fact in near:
            linear = not fact.calls() and all(len(monomial) < 2 for monomial, _ in fact.terms)
            if not linear and self.proves(-1 - fact):
                return tuple(self.about(fact.symbols))
        return ()

    def _neighbourhood(self) -> list[Expr]:
        """The facts added last, and earlier ones that share symbols with them, directly or not."""
        near, seen, most = list(self._added), set(self._added), len(self._added) + _NEIGHBOURS
        for fact in near:
            if self._outer is None or len(near) >= most:
                break
            new = [other for other in self._outer.about(fact.symbols) if other not in seen]
            near += new[: most - len(near)]
            seen.update(new)
        return near

    def lower_bound(self, factor: str) -> int | None:
        """The least value of a factor, if a fact bounds it by a number."""
        own = self._lower_bounds.get(factor)
        earlier = self._outer.lower_bound(factor) if self._outer else None
        return own if earlier is None else earlier if own is None else max(own, earlier)

    @cached_property
    def _lower_bounds(self) -> dict[str, int]:
        bounds: dict[str, int] = {}
        for fact in self._added:
            monomial, coefficient = fact.terms[-1]
            if len(fact.terms) - bool(fact.constant) == 1 and len(monomial) == 1 and coefficient > 0:
                least = -(fact.constant // coefficient)
                if least > 0 or monomial[0] in self.signed or isinstance(monomial[0], Call):
                    bounds[monomial[0]] = max(least, bounds.get(monomial[0], least))
        return bounds

    @cached_property
    def sample(self) -> _Sample | None:
        """Symbol values that satisfy the facts. A claim that fails on them needs no search."""
        earlier = self._outer.sample if self._outer else _Sample(61)
        if earlier is None:
            return None
        values = _Sample(61)
        values.update(earlier)
        try:
            for _ in range(_SAMPLE_REPAIRS):
                for name, span in self.loops:
                    values[name] = span.start.evaluate(values)
                moved = [name for name, value in values.items() if value != earlier[name]]
                doubtful = (*self._outer.about(moved), *self._added) if self._outer else self._added
                broken = next((fact for fact in doubtful if fact.evaluate(values) < 0), None)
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
        factors = dict.fromkeys(factor for monomial, _ in expr.terms for factor in monomial)
        bounds = {factor: self.facts.lower_bound(factor) for factor in factors}
        if not all(least is not None or self._natural(factor) for factor, least in bounds.items()):
            return False
        shifts = tuple((factor, least) for factor, least in bounds.items() if least)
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
        for fact in self.facts.about(expr.symbols):
            if self.terms_left < 0:
                return
            multiples: dict[tuple[tuple[str, ...], int, int], None] = {}
            for monomial, coefficient in expr.terms:
                for part, weight in fact.terms:
                    others = monomial_quotient(monomial, part) if part and coefficient * weight > 0 else None
                    if others is not None and all(map(self._natural, others)):
                        multiples[others, abs(coefficient), abs(weight)] = None
            for others, times, scale in multiples:
                yield expr * scale + (scale - 1) - fact * Expr({others: times})
