"""Arrays and nodes: the immutable values that a graph is made of.

Nodes compare by value, but hash by identity. Two that are written alike are still two steps of a program,
and so are two keys of a dict, a set or a networkx graph.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from copyplan.model.dtypes import DType
from copyplan.symbolic import ONE, Expr, ExprLike, Range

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

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Tasklet:
    """C++ statements over connectors. `code` is None where only the accesses are known."""

    name: str
    inputs: Mapping[str, Access]
    outputs: Mapping[str, Access]
    code: str | None
    origin: Origin = field(default=Origin(), compare=False)

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Map:
    """A loop nest, outermost parameter first. A range may use the parameters before it."""

    name: str
    schedule: Schedule
    ranges: Mapping[str, Range]
    body: tuple[Node, ...]
    origin: Origin = field(default=Origin(), compare=False)

    __hash__ = object.__hash__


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

    __hash__ = object.__hash__


Node: TypeAlias = Copy | Tasklet | Map | Region
