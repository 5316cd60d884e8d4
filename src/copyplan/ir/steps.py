"""The steps that one copy is lowered to. Emitters spell them and decide nothing.

Steps run inside a function of the two arrays' pointers, `src` and `dst`, and the symbols.
Offsets and sizes count bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from copyplan.layout import Axis, CopyLayout, View
from copyplan.symbolic import Expr, Range, symbol
from copyplan.symbolic.conditions import Compare, Condition, Junction

Direction: TypeAlias = Literal["HostToDevice", "DeviceToHost", "DeviceToDevice", "HostToHost"]
Family: TypeAlias = Literal["words", "rows", "gather", "tiles", "wide"]

LOCAL_MARK = "\ud800"
"""A lone surrogate: no valid text holds it, so no user's name starts with it."""
SRC, DST = LOCAL_MARK + "src", LOCAL_MARK + "dst"


def local(name: str) -> Expr:
    """A variable of the generated code. Its mark keeps it apart from every user's symbol."""
    return symbol(LOCAL_MARK + name)


class MoveKernel(NamedTuple):
    """One of the copy kernels of support/device/move_kernels.cuh, for one word size and rank."""

    family: Family
    word: int
    rank: int


@dataclass(frozen=True)
class Memcpy:
    """One flat `cudaMemcpyAsync`."""

    direction: Direction
    src: Expr
    dst: Expr
    size: Expr


@dataclass(frozen=True)
class Memcpy2D:
    """One `cudaMemcpy2DAsync`."""

    direction: Direction
    src: Expr
    dst: Expr
    width: Expr
    rows: Axis


@dataclass(frozen=True)
class MoveBytes:
    """A `memcpy` on the host."""

    src: Expr
    dst: Expr
    size: Expr


@dataclass(frozen=True)
class MoveElement:
    """An assignment in device code. Without a known `alignment`, the addresses are tested."""

    src: Expr
    dst: Expr
    size: int
    alignment: int | None


@dataclass(frozen=True)
class Loop:
    """`body` for each value in turn."""

    variable: str
    values: Range
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Segments:
    """`body` for consecutive pieces of 0 to `count`. The piece at `position` is `size` long."""

    position: str
    count: Expr
    length: str
    size: Expr
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Spread:
    """A loop nest, outermost first, whose iterations are dealt out in device code."""

    over: Literal["grid_threads", "grid_blocks", "block_threads"]
    loops: tuple[tuple[str, Range], ...]
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Fits:
    """The described copy suits a kernel: its alignment, its size and its shape.

    With `if_worthwhile`, a kernel without tiles must also read much of the source more than once.
    """

    kernel: MoveKernel
    if_worthwhile: bool = False


Probe: TypeAlias = Literal["src_mapped", "dst_mapped", "scratch", "packs"]
"""What only the running program knows.

`src_mapped`, `dst_mapped`: that end is pinned; the described copy then uses its device address.
`scratch`: the stage has the memory that it needs. `packs`: host threads will touch the host end.
"""


@dataclass(frozen=True)
class Branch:
    """`then` if the test holds, else `otherwise`. Fallbacks and run-time dispatch are both this."""

    test: Compare | Junction | Fits | Probe
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Wait:
    """Wait for the stream if queued work conflicts with the host's touching this memory.

    The caller's own work on the stream may use any argument.
    """

    pointer: str
    view: View
    write: bool
    argument: bool


@dataclass(frozen=True)
class Queued:
    """Note that queued work uses this host memory, for later `Wait`s."""

    pointer: str
    view: View
    write: bool


@dataclass(frozen=True)
class Describe:
    """Describe the copy at run time, where it is normalised again with the symbols' values."""

    layout: CopyLayout


@dataclass(frozen=True)
class Estimate:
    """Measure the described copy, and name the predicted time of each way to do it."""

    costs: tuple[tuple[str, Expr], ...]


@dataclass(frozen=True)
class Transfer:
    """Do the described copy in the fewest flat, 2-D and 3-D memcpy calls."""

    direction: Direction


@dataclass(frozen=True)
class Launch:
    """Do the described copy with a kernel."""

    kernel: MoveKernel


@dataclass(frozen=True)
class LaunchOwn:
    """Launch a kernel made for this copy alone, with a thread for each of `count` items."""

    count: Expr
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Stage:
    """Prepare to stage the described copy, or `knotted`, whose ends share no description."""

    direction: Direction
    pinned: bool
    knotted: CopyLayout | None = None


@dataclass(frozen=True)
class RunStage:
    """Run the stage. `reorder` copies between the device end and scratch, one described box at a time."""

    reorder: tuple[Step, ...]


@dataclass(frozen=True)
class Barrier:
    """Wait for every thread of the block."""


class Call:
    """Base of the steps of whole programs, which ir/module.py defines."""


Step: TypeAlias = (
    Memcpy
    | Memcpy2D
    | MoveBytes
    | MoveElement
    | Loop
    | Segments
    | Spread
    | Branch
    | Wait
    | Queued
    | Describe
    | Estimate
    | Transfer
    | Launch
    | LaunchOwn
    | Stage
    | RunStage
    | Barrier
    | Call
)
Steps: TypeAlias = tuple[Step, ...]


def branch(condition: Condition, then: Steps, otherwise: Steps = ()) -> Steps:
    """A `Branch`, or one of its arms where the condition is already decided."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    return (Branch(condition, then, otherwise),) if then or otherwise else ()


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step at any depth."""
    for step in steps:
        yield step
        for part in ("body", "then", "otherwise", "reorder"):
            yield from flattened(getattr(step, part, ()))
