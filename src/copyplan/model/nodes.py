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
from copyplan.model.values import FillValue, value_text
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


class Indices(NamedTuple):
    """An index array on one `axis` of an access. At most one range of `entries` is not a single index."""

    axis: int
    entries: Access


class Access(NamedTuple):
    """A subset of an array: one range for each of its axes.

    With `indices`, that axis takes the indices that another array holds. Its range is then the whole axis,
    which is all that they may reach.
    """

    array: str
    ranges: tuple[Range, ...]
    indices: Indices | None = None

    @classmethod
    def whole(cls, array: Array) -> Access:
        """All of `array`."""
        return cls(array.name, tuple(Range.of(0, extent) for extent in array.shape))

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the free symbols."""
        own = frozenset().union(*(axis.symbols for axis in self.ranges))
        return own | self.indices.entries.symbols if self.indices else own

    def subs(self, values: Mapping[str, ExprLike]) -> Access:
        """Replace symbols."""
        indices = self.indices and Indices(self.indices.axis, self.indices.entries.subs(values))
        return Access(self.array, tuple(axis.subs(values) for axis in self.ranges), indices)

    def __str__(self) -> str:
        axes = list(map(str, self.ranges))
        if self.indices:
            axes[self.indices.axis : self.indices.axis + 1] = [str(self.indices.entries)]
        return f"{self.array}[{', '.join(axes)}]" if axes else self.array


@dataclass(frozen=True)
class Copy:
    """A copy node.

    `reshape` pairs elements by position in that order, whatever the ranks. With `left_alone` set
    to a reason the copy is not lowered, and is checked only for crossing inside a kernel.
    `hints` is what the reader knows beyond the copy's meaning, for warnings about its format.
    `axes` permutes the source's ranges, single indices included, before the ends are paired.
    `convert` allows the ends different dtypes.
    """

    name: str
    src: Access
    dst: Access
    reshape: Order | None = None
    implementation: str | None = None
    left_alone: str | None = None
    hints: frozenset[str] = frozenset()
    origin: Origin = field(default=Origin(), compare=False)
    axes: tuple[int, ...] | None = field(default=None, kw_only=True)
    convert: bool = field(default=False, kw_only=True)

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Fill:
    """Sets every element of `dst` to `value`. `left_alone` and `hints` are as for a `Copy`."""

    name: str
    dst: Access
    value: FillValue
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
    skipped in some iterations of the maps around it. Only one of the kind `loop` may repeat its body;
    `trips` are then its variable and that one's values, if they are known.
    """

    name: str
    kind: str
    body: tuple[Node, ...]
    variables: frozenset[str] = frozenset()
    conditional: bool = False
    origin: Origin = field(default=Origin(), compare=False)
    trips: tuple[str, Range] | None = field(default=None, kw_only=True)

    __hash__ = object.__hash__


Transfer: TypeAlias = Copy | Fill
"""The nodes for which selection chooses an implementation."""
Leaf: TypeAlias = Copy | Fill | Tasklet
Node: TypeAlias = Copy | Fill | Tasklet | Map | Region


def source_text(node: Transfer) -> str:
    """What a copy reads, or the value of a fill."""
    return value_text(node.value) if isinstance(node, Fill) else str(node.src)
