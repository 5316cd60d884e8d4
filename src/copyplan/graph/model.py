"""The immutable values that a graph is made of. Readers produce them and passes consume them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from copyplan.diagnostics import Diagnostic
from copyplan.graph.dtypes import DType
from copyplan.symbolic import ONE, Expr, ExprLike, Range

if TYPE_CHECKING:
    import networkx

Order: TypeAlias = Literal["C", "F"]


class Storage(StrEnum):
    """Where an array lives."""

    Default = "Default"
    Register = "Register"
    CPU_Heap = "CPU_Heap"
    CPU_Pinned = "CPU_Pinned"
    CPU_ThreadLocal = "CPU_ThreadLocal"
    GPU_Global = "GPU_Global"
    GPU_Shared = "GPU_Shared"


class Schedule(StrEnum):
    """How a map's iterations run."""

    Sequential = "Sequential"
    CPU_Multicore = "CPU_Multicore"
    GPU_Device = "GPU_Device"
    GPU_ThreadBlock = "GPU_ThreadBlock"


class Side(StrEnum):
    """A side of the bus."""

    HOST = "host"
    DEVICE = "device"


class Origin(NamedTuple):
    """Where a node or array was written: a JSON pointer, and context for messages."""

    pointer: str = ""
    notes: tuple[str, ...] = ()


class Source(Protocol):
    """The file that a graph was read from."""

    @property
    def file(self) -> str:
        """The name shown in findings."""

    def locate(self, pointer: str) -> tuple[int, int] | None:
        """The line and column, from 1, of a JSON pointer's value. Called only for findings."""


def packed_strides(shape: Sequence[Expr], order: Order = "C") -> tuple[Expr, ...]:
    """The strides in elements of an array without padding."""
    strides, stride = [], ONE
    for extent in reversed(shape) if order == "C" else shape:
        strides.append(stride)
        stride = stride * extent
    return tuple(reversed(strides) if order == "C" else strides)


@dataclass(frozen=True)
class Array:
    """An array. The element at `index` is `sum(index*strides)` elements after the array's pointer.

    `view_of` names the array whose memory a DaCe View shares. `side` places a `Register` or
    `Default` array where a reader knows better than the uses in the body show.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    storage: Storage = Storage.Default
    transient: bool = False
    view_of: str | None = None
    side: Side | None = None
    origin: Origin = field(default=Origin(), compare=False)


class Access(NamedTuple):
    """A subset of an array: one range for each of its axes."""

    array: str
    ranges: tuple[Range, ...]

    @classmethod
    def whole(cls, array: Array) -> Access:
        """All of `array`."""
        return cls(array.name, tuple(Range.of(0, extent) for extent in array.shape))

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        return frozenset().union(*(axis.symbols for axis in self.ranges))

    def subs(self, values: Mapping[str, ExprLike]) -> Access:
        """Replace symbols."""
        return Access(self.array, tuple(axis.subs(values) for axis in self.ranges))

    def __str__(self) -> str:
        return f"{self.array}[{', '.join(map(str, self.ranges))}]" if self.ranges else self.array


@dataclass(frozen=True)
class Copy:
    """A copy node.

    `reshape` pairs elements by position in that order, whatever the ranks. With `left_alone` set
    to a reason the copy is not lowered, and is checked only for crossing inside a kernel.
    `hints` is what the reader knows beyond the copy's meaning, for warnings about its format.
    """

    name: str
    src: Access
    dst: Access
    reshape: Order | None = None
    implementation: str | None = None
    left_alone: str | None = None
    hints: frozenset[str] = frozenset()
    origin: Origin = field(default=Origin(), compare=False)


@dataclass(frozen=True)
class Tasklet:
    """C++ statements over connectors. `code` is None where only the accesses are known."""

    name: str
    inputs: Mapping[str, Access]
    outputs: Mapping[str, Access]
    code: str | None
    origin: Origin = field(default=Origin(), compare=False)


@dataclass(frozen=True)
class Map:
    """A loop nest, outermost parameter first. A range may use the parameters before it."""

    name: str
    schedule: Schedule
    ranges: Mapping[str, Range]
    body: tuple[Node, ...]
    origin: Origin = field(default=Origin(), compare=False)


@dataclass(frozen=True)
class Region:
    """Control flow that copyplan does not run: a DaCe state, loop, branch or nested SDFG.

    `variables` are the symbols that get their values in here. A `conditional` region may be
    skipped in some iterations of the maps around it.
    """

    name: str
    kind: str
    body: tuple[Node, ...]
    variables: frozenset[str] = frozenset()
    conditional: bool = False
    origin: Origin = field(default=Origin(), compare=False)


Node: TypeAlias = Copy | Tasklet | Map | Region


class Assumption(NamedTuple):
    """A fact about symbols: its text, and the expressions that it says are at least 0."""

    text: str
    nonnegative: tuple[Expr, ...]


@dataclass(frozen=True)
class Graph:
    """A program of copies, tasklets and maps over arrays.

    Attributes:
        name: Names the generated files and entry points.
        symbols: The integers bound at call time. Non-negative unless listed in `signed`.
        arrays: The arrays by name.
        body: The nodes in program order.
        assumptions: Facts to prove with; they are checked at call time.
        disjoint: Pairs of arguments that must share no memory; checked at call time.
        signed: Symbols that may be negative. Only DaCe graphs have any.
        separate_copies: Whether each copy is compiled by itself, as for DaCe graphs.
        findings: What the reader found wrong without having to give up.
        source: The file that the graph came from.
    """

    name: str
    symbols: tuple[str, ...]
    arrays: Mapping[str, Array]
    body: tuple[Node, ...]
    assumptions: tuple[Assumption, ...] = ()
    disjoint: tuple[tuple[str, str], ...] = ()
    signed: frozenset[str] = frozenset()
    separate_copies: bool = False
    findings: tuple[Diagnostic, ...] = field(default=(), compare=False)
    source: Source | None = field(default=None, compare=False, repr=False)

    @cached_property
    def dataflow(self) -> networkx.MultiDiGraph:
        """The SDFG-style networkx graph: access nodes, copies, tasklets and map scopes, joined by memlets."""
        from copyplan.graph.dataflow import build_dataflow

        return build_dataflow(self)

    def diagnostic(self, code: str, origin: Origin, message: str, help: str) -> Diagnostic:
        """A finding placed at `origin` in this graph's file."""
        if self.source is None:
            return Diagnostic(code, message, help, pointer=origin.pointer, notes=origin.notes)
        line, column = self.source.locate(origin.pointer) or (None, None)
        return Diagnostic(code, message, help, self.source.file, origin.pointer, line, column, origin.notes)


def require_graph(value: object) -> None:
    """Raise `TypeError` unless a caller's `value` is a graph."""
    if not isinstance(value, Graph):
        ways = "copyplan.load reads a file, GraphBuilder.build makes one, and a plan has its `graph`"
        raise TypeError(f"expected a Graph, not {type(value).__name__}: {ways}")
