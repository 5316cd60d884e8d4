"""The form that every rule takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from copyplan.layout import View
from copyplan.symbolic import Expr, Facts
from copyplan.symbolic.conditions import Condition, nonzero

Message: TypeAlias = tuple[str | Expr, ...]
"""Text with expressions in it. At call time they print as their values."""

INT64_MAX = 2**63 - 1


@dataclass(frozen=True)
class Disjoint:
    """Two views, of the named arrays, share no byte.

    `hulls` hold the two views of every iteration: if those share no byte, no iteration needs a test.
    """

    first: tuple[str, View]
    second: tuple[str, View]
    hulls: Disjoint | None = None


@dataclass(frozen=True)
class Distinct:
    """No two elements of the view share an address."""

    view: View


@dataclass(frozen=True)
class Representable:
    """The expressions can be evaluated in 64 bits."""

    exprs: tuple[Expr, ...]


@dataclass(frozen=True)
class Mapped:
    """The named argument is pinned, so that kernels can address it."""

    array: str


@dataclass(frozen=True)
class Aligned:
    """The named argument's address is a multiple of `alignment`."""

    array: str
    alignment: int


Test: TypeAlias = Condition | Disjoint | Distinct | Representable | Mapped | Aligned


class Requirement(NamedTuple):
    """`test` must hold whenever `when` does. A test of `False` is a proven error."""

    code: str
    test: Test
    message: Message
    help: str
    when: Condition = True

    @property
    def broken(self) -> bool:
        """Whether this is a proven error."""
        return self.test is False and self.when is not False

    @property
    def text(self) -> str:
        """The message with its expressions spelled out."""
        return "".join(map(str, self.message))


def shape_text(extents: Sequence[Expr]) -> Message:
    """`(a, b)` as part of a message."""
    parts: list[str | Expr] = []
    for extent in extents:
        parts += [", ", extent]
    return ("(", *parts[1:], ")")


@lru_cache(maxsize=1 << 14)
def _hazards(expr: Expr) -> tuple[bool, tuple[Expr, ...]]:
    """Whether a literal in `expr` is beyond 64 bits, and its symbolic divisors."""
    beyond = any(abs(coefficient) > INT64_MAX for _, coefficient in expr.terms)
    divisors: list[Expr] = []
    for call in expr.calls():
        for large, inner in map(_hazards, call.args):
            beyond |= large
            divisors += inner
        if call.op in ("//", "%", "cmod") and call.args[1].value is None:
            divisors.append(call.args[1])
    return beyond, tuple(divisors)


def too_large(expr: Expr) -> bool:
    """Whether a literal in `expr` is beyond 64 bits."""
    return _hazards(expr)[0]


def overflow(subject: str, test: Test) -> Requirement:
    """The requirement that `subject`'s sizes fit 64 bits."""
    return Requirement(
        "invalid-graph",
        test,
        (f"{subject} needs a size or offset that overflows 64 bits",),
        "use smaller sizes: every extent, stride and offset, in bytes, must stay below 2**63",
    )


def defined(subject: str, exprs: Iterable[Expr], facts: Facts) -> Iterator[Requirement]:
    """No literal beyond 64 bits, and no zero divisor."""
    hazards = [found for found in map(_hazards, exprs) if found != (False, ())]
    if any(beyond for beyond, _ in hazards):
        yield overflow(subject, False)
    for divisor in dict.fromkeys(divisor for _, divisors in hazards for divisor in divisors):
        message = (f"{subject} divides by zero: {divisor} is 0",)
        yield Requirement("invalid-graph", nonzero(divisor, facts), message, "keep the divisor away from 0")
