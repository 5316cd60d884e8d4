"""Checking a call's arguments against an entry point, before anything runs."""

from __future__ import annotations

import keyword
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from copyplan.diagnostics import CopyPlanError, Diagnostic, quoted
from copyplan.model.dtypes import DTYPES, DType
from copyplan.model.nodes import Origin, Side
from copyplan.runtime.arrays import ArrayView, NotAnArrayError, view_of
from copyplan.runtime.backend import Argument
from copyplan.runtime.inference import infer_symbols
from copyplan.suggest import did_you_mean
from copyplan.symbolic import Expr, ExprError

if TYPE_CHECKING:
    from copyplan.ir.signature import ArrayParameter, EntryPoint
    from copyplan.plan import Plan

# NumPy has no bfloat16 of its own, so such data often travels as 16-bit words.
_BFLOAT16_CARRIERS = ("bfloat16", "uint16", "int16", "void16")
_REMEMBERED_SIZES = 256
_HOW_TO_PASS = {
    Side.HOST: "pass a NumPy array or a CPU tensor",
    Side.DEVICE: "pass a CuPy array, a CUDA tensor, or anything with __cuda_array_interface__ or DLPack",
}


class Checked(NamedTuple):
    """A call's arrays and symbol values, in the order of the entry point's parameters."""

    arrays: tuple[Argument, ...]
    symbols: tuple[int, ...]


class Known(NamedTuple):
    """Some of a call's arguments, checked as far as they can be without the others.

    `values` has the symbols that are given or determined. The layouts of the `unsettled` arrays use others.
    """

    given: frozenset[str]
    arrays: Mapping[str, Argument]
    values: Mapping[str, int]
    unsettled: tuple[str, ...] = ()


class Signature:
    """What one entry point accepts."""

    def __init__(self, plan: Plan, entry: EntryPoint, host_stands_in: bool) -> None:
        self._plan, self._entry, self._host_stands_in = plan, entry, host_stands_in
        self.arrays = {parameter.array.name: parameter for parameter in entry.arrays}
        self.nothing = Known(frozenset(), {}, plan.symbols)
        self._symbols = {*plan.graph.symbols, *entry.symbols}
        sizes = (size for parameter in entry.arrays for size in parameter.array.shape)
        self._needed = set(entry.symbols).union(*(size.symbols for size in sizes))
        self._accepted: dict[tuple[object, ...], tuple[dict[str, int], tuple[str, ...]]] = {}

    def takes(self, name: str) -> bool:
        """Whether an array or a symbol has this name."""
        return name in self.arrays or name in self._symbols

    def check(self, given: Mapping[str, Any], stream: int | None, known: Known | None = None) -> Checked:
        """Return the arguments, or raise `CopyPlanError` with all that is wrong at the first stage."""
        known = known or self.nothing
        missing = [
            self._about(parameter, "invalid-argument", "is missing", _how_to_name(name))
            for name, parameter in self.arrays.items()
            if name not in given and name not in known.arrays
        ]
        return self.ordered(self._extended(known, given, stream, missing))

    def check_some(self, given: Mapping[str, Any], stream: int | None) -> Known:
        """As `check`, for arguments that others may follow."""
        return self._extended(self.nothing, given, stream, [])

    def is_whole(self, known: Known) -> bool:
        """Whether a call needs nothing more."""
        return len(known.arrays) == len(self.arrays) and self._needed <= known.values.keys()

    def ordered(self, known: Known) -> Checked:
        """The arguments of a call that has all its arrays."""
        _raise_any([self._undetermined(name) for name in sorted(self._needed - known.values.keys())])
        arrays = tuple(known.arrays[name] for name in self.arrays)
        return Checked(arrays, tuple(known.values[name] for name in self._entry.symbols))

    def _extended(
        self, known: Known, given: Mapping[str, Any], stream: int | None, findings: list[Diagnostic]
    ) -> Known:
        findings.extend(self._name_findings(given, known))
        values = dict(known.values)
        for name, value in given.items():
            if name in self._symbols and name not in self.arrays:
                if finding := self._symbol_finding(name, value, known):
                    findings.append(finding)
                else:
                    values[name] = operator.index(value)
        arrays = {name: known.arrays[name] for name in known.unsettled}
        for name, parameter in self.arrays.items():
            if name in given:
                try:
                    arrays[name] = Argument(parameter, view_of(given[name], stream))
                except NotAnArrayError as error:
                    help = _HOW_TO_PASS[self._side(parameter)]
                    findings.append(self._about(parameter, "invalid-argument", str(error), help))
                else:
                    findings.extend(self._type_findings(*arrays[name]))
        _raise_any(findings)
        sizes = (*values.items(), *((name, view.shape, view.strides) for name, (_, view) in arrays.items()))
        if (settled := self._accepted.get(sizes)) is None:
            if len(self._accepted) >= _REMEMBERED_SIZES:
                self._accepted.clear()
            settled = self._accepted[sizes] = self._settled(list(arrays.values()), values)
        return Known(known.given.union(given), {**known.arrays, **arrays}, *settled)

    def _settled(
        self, arguments: list[Argument], values: dict[str, int]
    ) -> tuple[dict[str, int], tuple[str, ...]]:
        """The symbols that the arrays determine, and the arrays whose layouts use others too."""
        try:
            values = infer_symbols(_observed(arguments), values, self._plan.graph.signed)
            _raise_any(
                [finding for argument in arguments if (finding := self._layout_finding(argument, values))]
            )
        except ExprError as error:
            message = f"an array's shape or strides are undefined for these symbols: {error}"
            raise CopyPlanError([self._finding("invalid-graph", message, "pass other values")]) from None
        arrays = (parameter.array for parameter, _ in arguments)
        return values, tuple(
            array.name
            for array in arrays
            if not all(size.symbols <= values.keys() for size in (*array.shape, *array.strides))
        )

    def _side(self, parameter: ArrayParameter) -> Side:
        return Side.HOST if self._host_stands_in else parameter.memory.side

    def _finding(self, code: str, message: str, help: str) -> Diagnostic:
        return self._plan.graph.diagnostic(code, Origin(), message, help)

    def _about(self, parameter: ArrayParameter, code: str, message: str, help: str) -> Diagnostic:
        array = parameter.array
        return self._plan.graph.diagnostic(
            code, array.origin, f"the argument {quoted(array.name)} {message}", help
        )

    def _undetermined(self, name: str) -> Diagnostic:
        message = (
            f"the symbol {quoted(name)} is missing, and the arrays' shapes and strides do not determine it"
        )
        return self._finding("invalid-argument", message, _how_to_name(name))

    def _name_findings(self, given: Mapping[str, Any], known: Known) -> Iterator[Diagnostic]:
        for name in given:
            if name in known.given:
                message = f"the argument {quoted(name)} is already bound"
                yield self._finding("invalid-argument", message, "leave it out of `bind`, to vary it by call")
            if not self.takes(name):
                names = [*self.arrays, *self._entry.symbols]
                listed = f"the parameters are: {', '.join(map(quoted, names)) or 'none'}"
                help = did_you_mean(str(name), names) + listed
                yield self._finding("invalid-argument", f"there is no parameter {quoted(str(name))}", help)

    def _symbol_finding(self, name: str, given: Any, known: Known) -> Diagnostic | None:
        subject = f"the symbol {quoted(name)}"
        try:
            value = operator.index(given)
        except TypeError:
            message = f"{subject} is of type {type(given).__name__}"
            return self._finding("invalid-argument", message, "pass an integer")
        lowest = -(2**63) if name in self._plan.graph.signed else 0
        if not lowest <= value < 2**63:
            message = f"{subject} {'is negative' if value < 0 == lowest else 'does not fit 64 bits'}"
            return self._finding("invalid-graph", message, f"pass a value from {lowest} to 2**63 - 1")
        if (planned := self._plan.symbols.get(name, value)) != value:
            message = f"{subject} is {value}, but the program was compiled for {planned}"
            return self._finding(
                "invalid-argument", message, "compile without binding it, to vary it by call"
            )
        if (inferred := known.values.get(name, value)) != value:
            message = f"{subject} is {value}, but the bound arrays have it as {inferred}"
            return self._finding("shape-mismatch", message, "leave those arrays out of `bind` too")
        return None

    def _type_findings(self, parameter: ArrayParameter, view: ArrayView) -> Iterator[Diagnostic]:
        array, side = parameter.array, self._side(parameter)
        if view.side is not side:
            needs = "the simulator takes" if self._host_stands_in else f"its storage {array.storage} needs"
            message = f"is in {view.side} memory, but {needs} {side} memory"
            yield self._about(parameter, "wrong-side-access", message, _HOW_TO_PASS[side])
        if not _holds(view, array.dtype):
            message = f"has dtype {view.dtype}, but the graph declares {array.dtype.name}"
            yield self._about(
                parameter, "dtype-mismatch", message, "convert the array: copies only move bytes"
            )
        if len(view.shape) != len(array.shape):
            message = f"has shape {_listed(view.shape)}, but the graph declares {_listed(array.shape)}"
            yield self._about(
                parameter, "shape-mismatch", message, f"pass an array of rank {len(array.shape)}"
            )
        if view.address == 0 and 0 not in view.shape:
            message = "has elements, but no memory that holds them"
            yield self._about(
                parameter, "invalid-argument", message, "pass an array whose storage is allocated"
            )
        if parameter.written and not view.writable:
            message, help = "is read-only, but the program writes it", "pass a writable array"
            if view.lease is not None:
                help += "; DLPack can say that an array is writable only from version 1.0 on"
            yield self._about(parameter, "invalid-argument", message, help)

    def _layout_finding(self, argument: Argument, values: Mapping[str, int]) -> Diagnostic | None:
        parameter, view = argument
        shape, strides = parameter.array.shape, parameter.array.strides
        if any(_differs(size, extent, values) for size, extent in zip(shape, view.shape, strict=True)):
            message = f"has shape {_listed(view.shape)}, but the graph declares {_declared(shape, values)}"
            help = "pass arrays and symbols that agree with the declared shapes"
        elif any(
            _differs(strides[axis], view.strides[axis], values, view.itemsize) for axis in _walked(view)
        ):
            actual = [
                step / view.itemsize if step % view.itemsize else step // view.itemsize
                for step in view.strides
            ]
            message = f"has strides {_listed(actual)}, but the graph declares {_declared(strides, values)}"
            help = "pass an array in the declared layout, or declare this one's `strides`, in elements"
        else:
            return None
        return self._about(parameter, "shape-mismatch", message, help)


def _raise_any(findings: list[Diagnostic]) -> None:
    if findings:
        raise CopyPlanError(findings)


def _how_to_name(name: str) -> str:
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return f"pass {name}=..."
    return f"pass it in a mapping, as the one positional argument: {{{name!r}: ...}}"


def _holds(view: ArrayView, dtype: DType) -> bool:
    if dtype.name == "bfloat16":
        return view.dtype in _BFLOAT16_CARRIERS
    if dtype.name.startswith("float8"):
        return view.dtype in (dtype.name, "uint8", "int8", "void8")
    return view.dtype == dtype.name if dtype.name in DTYPES else view.itemsize == dtype.itemsize


def _walked(view: ArrayView) -> list[int]:
    """The axes whose strides matter. Libraries put anything in the others."""
    return [] if 0 in view.shape else [axis for axis, extent in enumerate(view.shape) if extent > 1]


def _observed(arguments: list[Argument]) -> Iterator[tuple[Expr, int]]:
    for parameter, view in arguments:
        yield from zip(parameter.array.shape, view.shape, strict=True)
    for parameter, view in arguments:
        for axis in _walked(view):
            yield parameter.array.strides[axis], view.strides[axis] // view.itemsize


def _differs(declared: Expr, actual: int, values: Mapping[str, int], unit: int = 1) -> bool:
    return declared.symbols <= values.keys() and declared.evaluate(values) * unit != actual


def _listed(items: Any) -> str:
    return f"[{', '.join(map(str, items))}]"


def _declared(sizes: tuple[Expr, ...], values: Mapping[str, int]) -> str:
    used = sorted({name for size in sizes for name in size.symbols if name in values})
    if not used:
        return _listed(sizes)
    bindings = ", ".join(f"{name}={values[name]}" for name in used)
    return f"{_listed(sizes)}, which is {_listed(size.subs(values) for size in sizes)} for {bindings}"
