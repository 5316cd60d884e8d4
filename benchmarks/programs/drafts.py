"""A program to time, and a way to write one with literal or symbolic sizes from the same code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.programs.expressions import evaluate

HEAP, PINNED, DEVICE = "CPU_Heap", "CPU_Pinned", "GPU_Global"
Size = int | str


@dataclass(frozen=True)
class Case:
    """A graph in the file's form, and the values of its symbols.

    Attributes:
        symbolic: The same program with symbolic sizes, if that is to be timed beside it.
    """

    name: str
    suite: str
    graph: Mapping[str, Any]
    symbols: Mapping[str, int] = field(default_factory=dict)
    symbolic: Case | None = None


class Draft:
    """A graph being written. Sizes are expressions over `sizes`, which stay symbols if `symbolic`."""

    def __init__(self, name: str, symbolic: bool = False, version: int = 1, **sizes: int) -> None:
        self._name, self._symbolic, self._version, self._sizes = name, symbolic, version, sizes
        self._arrays: dict[str, Any] = {}
        self.body: list[dict[str, Any]] = []

    def size(self, expression: Size) -> Size:
        """An expression as the graph spells it."""
        return expression if self._symbolic else evaluate(expression, self._sizes)

    def array(self, name: str, dtype: str, shape: Sequence[Size], storage: str, **keys: Any) -> None:
        """Declare an array."""
        self._arrays[name] = {"dtype": dtype, "shape": [*map(self.size, shape)], "storage": storage, **keys}

    def copy(self, name: str, src: str, dst: str, **keys: Any) -> None:
        """Append a copy."""
        self.body.append(copy(name, src, dst, **keys))

    def loop(self, name: str, parameter: str, trips: Size, *body: dict[str, Any]) -> None:
        """Append a sequential map."""
        self.body.append({"map": name, "range": {parameter: f"0:{self.size(trips)}"}, "body": [*body]})

    def case(self, suite: str) -> Case:
        """The finished program."""
        symbols = self._sizes if self._symbolic else {}
        declared = {"symbols": [*symbols]} if symbols else {}
        head = {"copyplan": self._version, "name": self._name, **declared}
        return Case(self._name, suite, {**head, "arrays": self._arrays, "body": self.body}, symbols)


def copy(name: str, src: str, dst: str, **keys: Any) -> dict[str, Any]:
    """A copy node."""
    return {"copy": name, "src": src, "dst": dst, **keys}


def kernel(count: Size, src: str, dst: str, code: str) -> dict[str, Any]:
    """A kernel over `i` whose tasklet computes `b` from `a`."""
    tasklet = {"tasklet": "t", "inputs": {"a": src}, "outputs": {"b": dst}, "code": code}
    return {"map": "step", "schedule": "GPU_Device", "range": {"i": f"0:{count}"}, "body": [tasklet]}
