"""The parts of a lowered program. Labels are unique within their kind, and still text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from copyplan.analysis.placement import Memory
from copyplan.analysis.site import End
from copyplan.checks.requirements import Requirement
from copyplan.ir.signature import ArrayParameter, EntryPoint
from copyplan.ir.steps import Call, Steps
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Array, Map, Tasklet
from copyplan.plan import CopyChoice
from copyplan.symbolic import Expr, Range
from copyplan.symbolic.conditions import Condition


@dataclass(frozen=True, eq=False)
class CopyFunction:
    """One copy as a function of two pointers and `symbols`; a device function if it is in a kernel."""

    label: str
    choice: CopyChoice
    symbols: tuple[str, ...]
    steps: Steps


@dataclass(frozen=True, eq=False)
class TaskletFunction:
    """A tasklet's code as a function of its connectors and the symbols that it names."""

    label: str
    node: Tasklet
    on_device: bool
    inputs: tuple[tuple[str, DType], ...]
    outputs: tuple[tuple[str, DType], ...]
    symbols: tuple[tuple[str, Expr], ...]


class Address(NamedTuple):
    """`offset` bytes from an array's pointer."""

    pointer: str
    offset: Expr


@dataclass(frozen=True)
class CallCopy(Call):
    """Run a copy on two arrays."""

    function: CopyFunction
    src: str
    dst: str


@dataclass(frozen=True)
class RunTasklet(Call):
    """Read the inputs, run the code, write the outputs.

    Outputs marked in `once` are written by the block's first thread alone, after a barrier.
    """

    function: TaskletFunction
    inputs: tuple[Address, ...]
    outputs: tuple[Address, ...]
    once: tuple[bool, ...]


@dataclass(frozen=True)
class Once(Call):
    """Only the block's first thread runs `body`."""

    body: Steps


@dataclass(frozen=True)
class Local(Call):
    """Declare storage for an array that covers `low` up to `high` bytes from its pointer."""

    array: str
    low: int
    high: int
    shared: bool = False


@dataclass(frozen=True)
class Scoped(Call):
    """The steps of one map, under its name."""

    node: Map
    body: Steps


@dataclass(frozen=True)
class Parallel(Call):
    """A host loop whose iterations threads share. `items` estimates the work."""

    variable: str
    values: Range
    items: Expr
    body: Steps


@dataclass(frozen=True, eq=False)
class MapKernel(Call):
    """A `GPU_Device` map, and as a step its launch.

    `values` are host elements passed by value, each under the name of a pointer to it.
    """

    label: str
    node: Map
    arrays: tuple[ArrayParameter, ...]
    values: tuple[tuple[str, End], ...]
    symbols: tuple[str, ...]
    threads: int
    iterations: Expr
    iterations_per_block: int
    steps: Steps


class Visit(NamedTuple):
    """Which values of a map parameter a check must try; with `none`, only whether there are any."""

    variable: str
    values: Range
    which: Literal["none", "ends", "all"]


@dataclass(frozen=True)
class Check:
    """Requirements to test at call time, for the visited iterations in which `when` holds.

    With `if_sharing`, they can fail only if those two arrays' addresses interleave.
    """

    pointer: str
    visits: tuple[Visit, ...]
    when: Condition
    requirements: tuple[Requirement, ...]
    if_sharing: tuple[str, str] | None = None


@dataclass(frozen=True)
class EntryFunction:
    """An entry point: the checks run first, then the transients are allocated, then the steps run.

    `symbol_checks` must hold before the arrays' sizes mean anything.
    """

    signature: EntryPoint
    transients: tuple[tuple[Array, Memory], ...]
    symbol_checks: tuple[Check, ...]
    checks: tuple[Check, ...]
    steps: Steps


@dataclass(frozen=True)
class Module:
    """Everything that the emitters spell."""

    copies: tuple[CopyFunction, ...]
    tasklets: tuple[TaskletFunction, ...]
    kernels: tuple[MapKernel, ...]
    entries: tuple[EntryFunction, ...]
