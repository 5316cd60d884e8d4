"""Symbols, expressions and subsets. Nested SDFGs are flattened, so all names end up in one namespace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from copyplan.readers.dace.fields import whole
from copyplan.symbolic import Expr, ExprError, Facts, Range, as_expr, symbol
from copyplan.symbolic.parser import dace_nonnegative_symbols, parse_dace_expr


class Names:
    """Hands out distinct names, each as close to the wanted one as it can be."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        """`wanted`, numbered if it is taken."""
        name = wanted
        while name in self.taken:
            self._clashes[wanted] += 1
            name = f"{wanted}_{self._clashes[wanted] + 1}"
        self.taken.add(name)
        return name


class Namespace(Names):
    """The names of one graph's arrays, symbols and map parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.symbols: list[str] = []
        self.spellings: dict[str, str] = {}
        """What its own SDFG calls each symbol and map parameter."""
        self.assigned: set[str] = set()
        self.nonnegative: set[str] = set()
        self._parameters: dict[str, list[str]] = {}

    def new_symbol(self, spelling: str, assigned: bool = False) -> str:
        """Add a free symbol. An `assigned` one gets its values while the program runs."""
        name = self.fresh(_plain(spelling))
        self.symbols.append(name)
        self.spellings[name] = spelling
        if assigned:
            self.assigned.add(name)
        return name

    def parameter(self, spelling: str, enclosing: frozenset[str]) -> str:
        """A name for a map parameter. Maps share it unless one is inside the other."""
        known = self._parameters.setdefault(spelling, [])
        name = next((name for name in known if name not in enclosing), None)
        if name is None:
            name = self.fresh(_plain(spelling))
            known.append(name)
            self.spellings[name] = spelling
        return name

    def facts(self) -> Facts:
        """What is known of the symbols and map parameters so far."""
        return Facts(frozenset(self.spellings) - (self.nonnegative - self.assigned))

    def signed(self) -> frozenset[str]:
        """The symbols that may be negative."""
        return frozenset(self.symbols) - (self.nonnegative - self.assigned)


def _plain(spelling: str) -> str:
    return spelling if spelling.isidentifier() else "unnamed"


class Subset(NamedTuple):
    """A memlet's ranges, before the array's offset. `estimated` marks a partial tile."""

    ranges: tuple[Range, ...]
    estimated: bool = False


class Symbols:
    """What names mean at one place of an SDFG. A name that nothing defines becomes a free symbol."""

    def __init__(self, names: Namespace, values: Mapping[str, Expr], outer: Symbols | None = None) -> None:
        self.names = names
        self._values = dict(values)
        self._outer = outer
        self._parsed: dict[str, Expr] = {}

    def defining(self, values: Mapping[str, Expr]) -> Symbols:
        """The meanings inside a scope that adds `values`."""
        return Symbols(self.names, values, self)

    def lookup(self, name: str) -> Expr:
        """The value of a name."""
        scope = self
        while name not in scope._values:
            if scope._outer is None:
                scope._values[name] = symbol(self.names.new_symbol(name))
            else:
                scope = scope._outer
        return scope._values[name]

    def expr(self, value: object) -> Expr:
        """An expression in any of DaCe's spellings. Raises `ExprError`."""
        if isinstance(value, dict):
            value = value.get("main")
        if not isinstance(value, str):
            if (number := whole(value)) is None:
                raise ExprError("an expression is missing")
            return as_expr(number)
        parsed = self._parsed.get(value)
        if parsed is None:
            parsed = parse_dace_expr(value)
            meanings = {name: self.lookup(name) for name in sorted(parsed.symbols)}
            parsed = parsed.subs({name: to for name, to in meanings.items() if to != symbol(name)})
            self.note_nonnegative(self.lookup(name) for name in sorted(dace_nonnegative_symbols(value)))
            self._parsed[value] = parsed
        return parsed

    def note_nonnegative(self, values: Iterable[Expr]) -> None:
        """Record the values that are one bare symbol as never negative."""
        for value in values:
            self.names.nonnegative.update(name for name in value.symbols if value == symbol(name))

    def subset(self, value: object) -> Subset:
        """A `Range` or `Indices`. Raises `ExprError`."""
        fields = value if isinstance(value, dict) else {}
        if isinstance(indices := fields.get("indices"), list):
            return Subset(tuple(Range.at(self.expr(index)) for index in indices))
        axes = fields.get("ranges")
        if not isinstance(axes, list) or not all(isinstance(axis, dict) for axis in axes):
            raise ExprError("it is no list of ranges or indices")
        estimated = any(_is_estimate(axis.get("end")) for axis in axes)
        return Subset(tuple(self._range(axis) for axis in axes), estimated)

    def _range(self, axis: dict[str, object]) -> Range:
        start, end = self.expr(axis.get("start")), self.expr(axis.get("end"))
        step, tile = self.expr(axis.get("step", 1)), self.expr(axis.get("tile", 1))
        if tile.value is not None and tile.value < 1:
            raise ExprError(f"its tile size is {tile}")
        return Range(start, end - 1 if is_negative(step) else end + 1, step, tile)


def is_negative(step: Expr) -> bool:
    """Whether a step or stride leads downwards when its symbols are positive, as DaCe takes them to be."""
    return bool(step.terms) and all(coefficient < 0 for _, coefficient in step.terms)


def _is_estimate(bound: object) -> bool:
    return isinstance(bound, dict) or (isinstance(bound, str) and "SymExpr" in bound)
