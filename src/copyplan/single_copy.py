"""Planning one copy from two plain descriptions, for compilers that have a graph of their own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from copyplan.diagnostics import CopyPlanError, Diagnostic, has_error, quoted
from copyplan.graph.builder import ArrayHandle, GraphBuilder
from copyplan.graph.graph import Graph
from copyplan.model.nodes import Map, Order, Schedule, Side, Storage
from copyplan.passes.select import SelectCopies
from copyplan.plan import Plan
from copyplan.suggest import did_you_mean

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code
    from copyplan.cost.profile import DeviceProfile

_KEYS = ("dtype", "shape", "storage", "strides", "layout", "subset")
_REQUIRED = _KEYS[:3]
_SCHEDULES = {
    "host": (),
    "kernel": (Schedule.GPU_Device,),
    "thread_block": (Schedule.GPU_Device, Schedule.GPU_ThreadBlock),
}
_NAME = re.compile(r"\b[^\W\d]\w*\b(?!\s*\()")


@dataclass(frozen=True)
class SingleCopy:
    """What `plan_copy` decided.

    Attributes:
        implementation: The chosen implementation.
        reason: Why it was chosen.
        plan: The plan of a graph with this one copy, from the array `src` to the array `dst`.
            `plan.copies[0]` has the calls, the predicted time and the alternatives.
    """

    implementation: str
    reason: str
    plan: Plan = field(repr=False)

    @cached_property
    def code(self) -> Code:
        """The generated source: an entry point at host level, a device function in a kernel."""
        from copyplan.codegen.emit import emit

        return emit(self.plan)


def plan_copy(
    src: Mapping[str, Any] | None,
    dst: Mapping[str, Any],
    scope: Literal["host", "kernel", "thread_block"] = "host",
    *,
    name: str = "copy",
    policy: str = "rules",
    reshape: Order | None = None,
    implementation: str | None = None,
    assume: Iterable[str] = (),
    profile: DeviceProfile | None = None,
    zero_copy: bool = True,
    axes: Sequence[int] | None = None,
    convert: bool = False,
    value: complex | str | Sequence[float | str] | None = None,
    arrays: Mapping[str, Mapping[str, Any]] | None = None,
    arch: str | Sequence[str] | None = None,
) -> SingleCopy:
    """Check one copy or fill, choose its implementation and generate its code. Needs no GPU.

    Args:
        src: The source's `dtype`, `shape` and `storage`, as in a native file. It may also have `strides`
            (in elements) or a `layout`, and a `subset` such as `"1:-1, ::2"` or `numpy.s_[1:-1, ::2]`.
            Any name in a size or the subset is a symbol, and becomes a parameter of the code.
            None for a fill.
        dst: The destination, likewise.
        scope: Where the copy stands: at `host` level, in a `kernel`, or in a kernel's `thread_block` map.
        name: Names the generated files and functions.
        policy: `rules` or `tuned`.
        reshape: `C` or `F`, to pair elements by position in that order.
        implementation: An implementation to force.
        assume: Comparisons that hold between symbols, such as `"P >= W"`.
        profile: The device that `tuned` plans for.
        zero_copy: Whether `tuned` may use kernels that address pinned memory.
        axes: Permutes the source's subset as `numpy.transpose` does.
        convert: Allows the ends different dtypes.
        value: What a fill writes.
        arrays: The index arrays that the subsets name, each described like an end without a subset.
        arch: The architectures that the code is for, such as `sm_90`; by default any.

    Raises:
        CopyPlanError: A description is malformed, or the copy is refused.
    """
    if scope not in _SCHEDULES:
        raise ValueError(f"unknown scope {scope!r}: use one of {', '.join(map(repr, _SCHEDULES))}")
    select = SelectCopies(policy, profile=profile, zero_copy=zero_copy, arch=arch)
    facts = [assume] if isinstance(assume, str) else list(assume)
    if value is not None and (src is not None or reshape or axes is not None or convert):
        raise ValueError("a fill has only a destination: with `value`, pass None as src, and no way to pair")
    ends = {"src": src, "dst": dst} if value is None else {"dst": dst}
    described = [(array, _checked(array, end)) for array, end in (*ends.items(), *(arrays or {}).items())]
    for array in (array for array, end in described[len(ends) :] if end.get("subset") is not None):
        help = f'slice it where it is used, as in "subset": "{array}[0:K]" of an end'
        raise CopyPlanError(
            [Diagnostic("invalid-graph", f"the index array {quoted(array)} has a subset", help)]
        )
    sizes = [end.get(key) for _, end in described for key in ("shape", "strides", "subset")]
    builder = GraphBuilder(name, sorted(_names_in([*sizes, *facts]).difference(arrays or ())), facts)
    for array, end in described:
        builder.array(array, **{key: given for key, given in end.items() if key != "subset"})
    subsets = [_access(ArrayHandle(array), end.get("subset")) for array, end in described[: len(ends)]]
    if value is None:
        builder.copy(
            name, *subsets, reshape=reshape, implementation=implementation, axes=axes, convert=convert
        )
    else:
        builder.fill(name, subsets[0], value, implementation=implementation)
    plan = select.analyze(_in_scope(builder.build(), _SCHEDULES[scope]))
    findings = tuple(_reworded(finding) for finding in plan.diagnostics)
    if has_error(findings):
        raise CopyPlanError(findings)
    (choice,) = plan.copies
    assert choice.implementation is not None
    return SingleCopy(choice.implementation, choice.reason, replace(plan, diagnostics=findings))


def _checked(array: str, end: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Check what the builder cannot: the keys of a description."""
    if not isinstance(end, Mapping):
        raise TypeError(f"{array} must be a mapping with {', '.join(_REQUIRED)}, not {type(end).__name__}")
    faults = [
        (f"has the unknown key {quoted(str(key))}", f"{did_you_mean(str(key), _KEYS)}use {', '.join(_KEYS)}")
        for key in end
        if key not in _KEYS
    ]
    faults += [(f"has no `{key}`", f"give {', '.join(_REQUIRED)}") for key in _REQUIRED if key not in end]
    if faults:
        raise CopyPlanError(Diagnostic("invalid-graph", f"`{array}` {fault}", help) for fault, help in faults)
    return end


def _access(array: ArrayHandle, subset: object) -> str:
    return array.name if subset is None else array[subset]


def _reworded(finding: Diagnostic) -> Diagnostic:
    """The advice of `slow-copy` names a flag of the command line."""
    if finding.code == "slow-copy":
        return replace(finding, help='pass policy="tuned", and force no implementation')
    return finding


def _names_in(value: object) -> set[str]:
    """The names, other than those of functions, in texts and sympy expressions."""
    if isinstance(value, str) or hasattr(value, "free_symbols"):
        return set(_NAME.findall(str(value)))
    if isinstance(value, slice):
        return _names_in([value.start, value.stop, value.step])
    return set().union(*map(_names_in, value)) if isinstance(value, list | tuple) else set()


def _in_scope(graph: Graph, schedules: Iterable[Schedule]) -> Graph:
    """The graph of one copy, inside maps that stand for the caller's own."""
    body, arrays = graph.body, dict(graph.arrays)
    for schedule in reversed(tuple(schedules)):
        body = (Map(graph.name, schedule, {}, body),)
        for name, array in arrays.items():
            if array.storage in (Storage.Register, Storage.Default):
                arrays[name] = replace(array, side=Side.DEVICE)
    return replace(graph, arrays=arrays, body=body, separate_copies=True)
