"""The steps that programs are lowered to. Emitters spell them and decide nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from copyplan.analysis.dependences import ArgumentsApart
from copyplan.analysis.placement import LOCAL_ALIGNMENT
from copyplan.analysis.site import CopySite, End
from copyplan.analysis.tasks import Load, Touch
from copyplan.cost.model import Method, Route
from copyplan.ir.cells import Aligned, Cell, CellAxis, Team
from copyplan.ir.copy_kernels import BATCH_KERNELS, CopyKernel
from copyplan.ir.effects import Effect
from copyplan.ir.operands import Address, Operand
from copyplan.layout import Axis, CopyLayout, View
from copyplan.model.data import GraphData
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Tasklet
from copyplan.symbolic import ZERO, Expr, Range
from copyplan.symbolic.conditions import Compare, Condition, Junction

Direction: TypeAlias = Literal["HostToDevice", "DeviceToHost", "DeviceToDevice", "HostToHost"]
Way: TypeAlias = Method | Literal["fastest", "fastest_without_zero_copy"]
TableOrder: TypeAlias = Literal["calls", "in_turn", "batch", "tested"]


# Steps of both sides.


@dataclass(frozen=True)
class Loop:
    """`body` for each value in turn."""

    variable: str
    values: Range
    body: Steps


@dataclass(frozen=True)
class Branch:
    """`then` if the test holds, else `otherwise`."""

    test: Compare | Junction | Aligned | Literal["arguments_apart"]
    then: Steps
    otherwise: Steps = ()


@dataclass(frozen=True)
class Scoped:
    """The steps of one map. `title` is text."""

    title: str
    body: Steps


@dataclass(frozen=True)
class Local:
    """Declare storage for an array that covers `low` up to `high` bytes from its pointer.

    Attributes:
        offset: Where it lies in the launch's dynamic shared memory, if there.
        swapped: Whether a `Swap` names it.
    """

    array: str
    low: int
    high: int
    shared: bool = False
    offset: int | None = None
    swapped: bool = False

    @property
    def size(self) -> int:
        """The bytes that it takes, up to where the next array may start."""
        return -(-(self.high - self.low) // LOCAL_ALIGNMENT) * LOCAL_ALIGNMENT


class IndexedNode(NamedTuple):
    """A node with an index array, as errors name it: by its JSON pointer, and in words."""

    pointer: str
    subject: str

    @classmethod
    def of(cls, site: CopySite) -> IndexedNode:
        """That of a site."""
        return cls(site.node.origin.pointer, site.subject)


class Alarm(NamedTuple):
    """Where the function with `label` notes a bad index, for the handle to report."""

    label: str
    node: IndexedNode


@dataclass(frozen=True)
class CallCopy:
    """Call the function of a copy, which has `effect` on its two ends and its index arrays.

    A fill's `src` is its `dst`. A symbol among `values` gets that expression in the place of its variable.
    """

    label: str
    src: Operand
    dst: Operand
    symbols: tuple[str, ...]
    effect: Effect
    indices: tuple[Operand, ...] = ()
    alarm: Alarm | None = None
    values: tuple[tuple[str, Expr], ...] = ()


@dataclass(frozen=True)
class Lookup:
    """Read an index into `variable`, and run `body` if it is inside `extent`. Else note it in the alarm."""

    variable: str
    entry: Address
    dtype: DType
    extent: Expr
    on_host: bool
    body: Steps


@dataclass(frozen=True)
class ConvertElement:
    """An assignment between two dtypes."""

    src: Address
    dst: Address
    src_dtype: DType
    dst_dtype: DType
    on_host: bool


@dataclass(frozen=True)
class FillElement:
    """An assignment of constant bytes."""

    dst: Address
    value: bytes
    alignment: int
    on_host: bool


@dataclass(frozen=True)
class TaskletFunction:
    """A tasklet's code as a function of its connectors and the symbols that it names."""

    label: str
    graph: GraphData = field(repr=False, compare=False)
    node: Tasklet
    on_device: bool
    inputs: tuple[tuple[str, DType], ...]
    outputs: tuple[tuple[str, DType], ...]
    symbols: tuple[tuple[str, Expr], ...]


@dataclass(frozen=True)
class RunTasklet:
    """Read the inputs, run the code, write the outputs.

    Outputs marked in `once` are written by the block's first thread alone, after a barrier.
    """

    function: TaskletFunction
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    once: tuple[bool, ...]


@dataclass(frozen=True)
class Statement:
    """C++ of an implementation's own, over the copy's two pointers and the constants `values`."""

    code: str
    values: tuple[tuple[str, Expr], ...]
    definitions: str = ""


# Steps of host code.


@dataclass(frozen=True)
class Memcpy:
    """One flat `cudaMemcpyAsync`."""

    direction: Direction
    src: Address
    dst: Address
    size: Expr


@dataclass(frozen=True)
class Memcpy2D:
    """One `cudaMemcpy2DAsync`."""

    direction: Direction
    src: Address
    dst: Address
    width: Expr
    rows: Axis


@dataclass(frozen=True)
class MoveBytes:
    """A `memcpy` on the host."""

    src: Address
    dst: Address
    size: Expr


@dataclass(frozen=True)
class RunCopy:
    """Give the runtime a descriptor of a copy, which it normalises again with the symbols' values.

    Attributes:
        method: How to do it, or that the cost model decides at call time.
        route: None within host memory.
        kernels: Those that the runtime may want for it. Code that builds alone holds no others.
    """

    method: Way
    route: Route | None
    src: str
    dst: str
    layout: CopyLayout
    kernels: frozenset[CopyKernel] = frozenset()


class IndexArray(NamedTuple):
    """The index array of `end`, at `pointer`. `entry` is the symbol that stands for it in the layout."""

    pointer: str
    entry: str
    end: End


class Variant(NamedTuple):
    """What a row does beside moving bytes.

    Attributes:
        fill: The element that it writes, if it reads no source.
        node: What its bad indices are reported for. In a copy's function they go to that function's alarm.
    """

    src_dtype: DType
    dst_dtype: DType
    fill: bytes | None
    indices: tuple[IndexArray, ...]
    node: IndexedNode | None = None


class TableRow(NamedTuple):
    """A copy between two arrays, as `RunCopy` has it, for each trip of `loops` in which `when` holds."""

    name: str
    route: Route | None
    way: Way
    src: str
    dst: str
    layout: CopyLayout
    when: Condition
    loops: tuple[tuple[str, Range], ...]
    kernels: frozenset[CopyKernel]
    variant: Variant | None = None


@dataclass(frozen=True)
class RunTable:
    """Many copies as data. Either all are variants, or none is.

    Attributes:
        order: `calls` is one loop around the flat or pitched call that all rows share. `in_turn` gives the
            runtime the rows in order. In a `batch` they are independent and share a route. If `tested`,
            the runtime finds out which are independent.
        touched: The ends of each row, over all trips of its loops. In a copy's function there are none.
        site: The number of a batch, under which the handle keeps what it has prepared.
    """

    order: TableOrder
    rows: tuple[TableRow, ...]
    touched: tuple[Operand, ...]
    site: int = 0
    zero_copy: bool = True

    @property
    def route(self) -> Route | None:
        """That of all rows, or None if they differ."""
        return self.rows[0].route if len({row.route for row in self.rows}) == 1 else None

    @property
    def bytes(self) -> Expr:
        """About how many it moves: a loop counts as its middle trip, repeated."""
        total = ZERO
        for row in self.rows:
            size = row.layout.run * row.layout.runs
            for name, values in reversed(row.loops):
                size = size.subs({name: values.start + values.extent // 2 * values.step}) * values.extent
            total += size
        return total

    @property
    def kernels(self) -> frozenset[CopyKernel]:
        """Those that the runtime may want."""
        batched = self.order not in ("calls", "in_turn") and not self.rows[0].variant
        together = BATCH_KERNELS if batched else frozenset()
        return together.union(*(row.kernels for row in self.rows))


@dataclass(frozen=True)
class CheckIndices:
    """Fail unless an end's indices, in host memory, fit their axis, and differ if it is `written`."""

    node: IndexedNode
    end: End
    written: bool


@dataclass(frozen=True)
class CheckSlabsApart:
    """Fail if, with the indices that passed `CheckIndices`, a copy reads an element that it writes."""

    node: IndexedNode
    src: End
    dst: End


@dataclass(frozen=True)
class Segments:
    """`body` for consecutive pieces of 0 to `count`. The piece at `position` is `size` long."""

    position: str
    count: Expr
    length: str
    size: Expr
    body: Steps


@dataclass(frozen=True)
class Parallel:
    """A loop whose iterations host threads share. `items` estimates the work."""

    variable: str
    values: Range
    items: Expr
    body: Steps


class KernelName(NamedTuple):
    """What a kernel was made for, and a label that is unique among such. The label is still text."""

    kind: Literal["map", "pipelined", "reshape", "copy"]
    label: str


@dataclass(frozen=True)
class Launch:
    """Launch a kernel whose code is `body`, with enough blocks of `threads` for `items`.

    Attributes:
        arrays: What it takes by address.
        values: The host elements that it takes by value.
        per_block: Whether an item is a block's, not a thread's.
        dynamic_shared: The bytes of shared memory that the launch asks for.
        resident: For how many blocks on a multiprocessor the compiler must leave registers, if it must.
        apart: What its code relies on, which a `Branch` around it has tested.
        tuned: Whether passes may drop its barriers and spend its shared memory.
    """

    name: KernelName
    arrays: tuple[Operand, ...]
    values: tuple[Operand, ...]
    symbols: tuple[str, ...]
    items: Expr
    threads: int
    per_block: bool
    body: Steps
    dynamic_shared: int = 0
    resident: int | None = None
    apart: ArgumentsApart | None = None
    tuned: bool = False


@dataclass(frozen=True)
class Wait:
    """Wait for the stream if queued work conflicts with the host's touching this memory."""

    pointer: str
    view: View
    write: bool


@dataclass(frozen=True)
class HostWork:
    """Note host work that touches no memory. Like a `Wait`, it keeps a call from being captured."""


@dataclass(frozen=True)
class Queued:
    """Note that queued work uses this host memory, for later `Wait`s."""

    pointer: str
    view: View
    write: bool


@dataclass(frozen=True)
class Fork:
    """Open side streams that follow the caller's, which is lane 0. Without it, tasks run there in order.

    With a `load`, it happens only if the cost model predicts a gain.
    """

    lanes: int
    load: Load | None = None


@dataclass(frozen=True)
class StartTask:
    """Queue what follows on a lane, behind an event of each other lane's last task that it conflicts with."""

    lane: int
    touches: tuple[Touch, ...]


@dataclass(frozen=True)
class Join:
    """Make the caller's stream follow every lane, and go on there."""


@dataclass(frozen=True)
class Rotate:
    """`body` with the next of a few buffers in the place of a transient. `number` is unique in an entry."""

    array: str
    view: View
    number: int
    body: Steps


# Steps of device code.


@dataclass(frozen=True)
class MoveElement:
    """An assignment. Without a known `alignment`, the addresses are tested."""

    src: Address
    dst: Address
    size: int
    alignment: int | None


@dataclass(frozen=True)
class MoveCells:
    """Move a cell at every index of `axes`, of which the first runs fastest.

    With `lanes`, only that many cells of the first axis come before the second. With `rows`, the second axis
    repeats until it is that long, and no address changes its alignment from one repetition to the next.
    """

    src: Address
    dst: Address
    cell: Cell
    axes: tuple[CellAxis, ...]
    team: Team
    lanes: int = 0
    rows: Expr | None = None


@dataclass(frozen=True)
class Spread:
    """A loop nest, outermost first, whose iterations are dealt out.

    Attributes:
        workers: The number of threads or blocks, if the code relies on it. A block then has one iteration.
        bounds: With `workers`, a number that each loop's extent does not exceed. Iterations are dealt out as
            if the loops were that long.
    """

    over: Literal["grid_threads", "grid_blocks", "block_threads"]
    loops: tuple[tuple[str, Range], ...]
    body: Steps
    workers: int | None = None
    bounds: tuple[int, ...] = ()


@dataclass(frozen=True)
class Once:
    """Only the block's first thread runs `body`."""

    body: Steps


@dataclass(frozen=True)
class Barrier:
    """Wait for every thread of the block."""


@dataclass(frozen=True)
class AwaitLoads:
    """Wait for the deferred loads that this thread has started. Other threads see them after a barrier."""


@dataclass(frozen=True)
class Swap:
    """Exchange the storage of two shared arrays."""

    one: str
    other: str


ElementStep: TypeAlias = Lookup | ConvertElement | FillElement
CommonStep: TypeAlias = Loop | Branch | Scoped | Local | CallCopy | RunTasklet | Statement | ElementStep
IndexCheck: TypeAlias = CheckIndices | CheckSlabsApart
LaneStep: TypeAlias = Fork | StartTask | Join | Rotate
HostStep: TypeAlias = (
    LaneStep
    | IndexCheck
    | Memcpy
    | Memcpy2D
    | MoveBytes
    | RunCopy
    | RunTable
    | Segments
    | Parallel
    | Launch
    | Wait
    | HostWork
    | Queued
)
DeviceStep: TypeAlias = MoveElement | MoveCells | Spread | Once | Barrier | AwaitLoads | Swap
Step: TypeAlias = CommonStep | HostStep | DeviceStep
Steps: TypeAlias = tuple[Step, ...]


def branch(condition: Condition, then: Steps, otherwise: Steps = ()) -> Steps:
    """A `Branch`, or one of its arms where the condition is already decided."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    return (Branch(condition, then, otherwise),) if then or otherwise else ()
