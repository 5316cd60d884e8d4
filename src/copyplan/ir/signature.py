"""What callers of generated code pass: the entry points and their parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import BoundGraph, CopySite
from copyplan.model.nodes import Array, Node
from copyplan.model.scopes import body_accesses


@dataclass(frozen=True)
class ArrayParameter:
    """An array that an entry point or a kernel takes, as the address of its element at index 0.

    Bound symbols are already replaced in `array`'s shape and strides.
    """

    array: Array
    memory: Memory
    written: bool


@dataclass(frozen=True)
class EntryPoint:
    """One callable function: a whole native graph (`run`), or one host-level copy of a DaCe graph.

    Callers pass `arrays`, then `symbols`, each sorted by name so that the order of keys in a file
    does not matter. `name` is unique in the plan, and is text, not yet an identifier.
    """

    name: str
    arrays: tuple[ArrayParameter, ...]
    symbols: tuple[str, ...]
    body: tuple[Node, ...]
    runs: Literal["graph", "copy", "one of several graphs"] = "graph"


@dataclass(frozen=True)
class Interface:
    """What one handle offers. `symbols` are those that are compiled in."""

    name: str
    symbols: Mapping[str, int]
    entries: tuple[EntryPoint, ...]


class Labels:
    """Hands out names, each repetition with a number that keeps it apart from all of `reserved`."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken, self._seen = set(reserved), Counter[str]()

    def fresh(self, name: str) -> str:
        """`name` the first time, and then a label that no other has."""
        self._seen[name] += 1
        label = name
        if self._seen[name] > 1:
            while (label := f"{name}_{self._seen[name]}") in self._taken:
                self._seen[name] += 1
            self._seen[label] = 1
        self._taken.add(label)
        return label


def unique_labels(names: Iterable[str]) -> list[str]:
    """The names in order, each repetition with a number that makes it unique."""
    listed = list(names)
    return list(map(Labels(listed).fresh, listed))


def entry_points(bound: BoundGraph, lowered: Sequence[CopySite]) -> tuple[EntryPoint, ...]:
    """The entry points of a graph whose lowered copies are `lowered`."""
    graph = bound.graph

    def parameters(names: Iterable[str], body: Sequence[Node]) -> tuple[ArrayParameter, ...]:
        written = {access.array for access, writes in body_accesses(body) if writes}
        return tuple(ArrayParameter(bound.array(n), bound.memory[n], n in written) for n in sorted(names))

    if not graph.separate_copies:
        arguments = (name for name, array in graph.arrays.items() if not array.transient)
        symbols = tuple(sorted(set(graph.symbols) - set(bound.symbols)))
        return (EntryPoint("run", parameters(arguments, graph.body), symbols, graph.body),)

    entries = []
    for label, site in zip(unique_labels(site.node.name for site in lowered), lowered, strict=True):
        if site.scope.kernel is None:
            body = (site.node,)
            arrays = parameters({end.array.name for end, _ in site.ends}, body)
            entries.append(EntryPoint(label, arrays, tuple(sorted(site.symbols)), body, "copy"))
    return tuple(entries)
