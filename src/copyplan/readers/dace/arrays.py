"""Data descriptors, turned into the arrays that they really are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from copyplan.diagnostics import quoted
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Access, Array, Origin, Side, Storage, packed_strides
from copyplan.readers.dace.dtypes import read_dtype
from copyplan.readers.dace.fields import Json, Malformed
from copyplan.readers.dace.symbols import Namespace, Symbols
from copyplan.symbolic import ONE, ZERO, Expr, ExprError, Range

MAX_RANK = 32


class Home(NamedTuple):
    """Where data lives. `foreign` names a storage of another target."""

    storage: Storage
    side: Side
    transient: bool
    foreign: str | None = None


@dataclass(frozen=True)
class Data:
    """An array, with what DaCe knows about it beyond the graph model.

    Attributes:
        kind: The descriptor's class, such as `Scalar` or `ArrayView`.
        offset: Added to every index.
        obstacle: Why copies of this data are left alone.
        window: The access to other data that a View or a nested SDFG's argument is bound to.
        false_strides: Whether the file's strides had to be corrected.
    """

    array: Array
    kind: str
    offset: tuple[Expr, ...]
    home: Home
    obstacle: str | None = None
    window: tuple[Data, Access] | None = None
    false_strides: bool = False

    @property
    def owner(self) -> str:
        """The name of the array that owns the memory."""
        return self.array.view_of or self.array.name

    def access(self, ranges: tuple[Range, ...]) -> Access:
        """The elements at a memlet's indices. Raises `ExprError` if the ranks differ."""
        if len(ranges) != len(self.offset):
            raise ExprError(f"it has {len(ranges)} axes, and the array has {len(self.offset)}")
        if any(shift.terms for shift in self.offset):
            pairs = zip(ranges, self.offset, strict=True)
            ranges = tuple(axis._replace(start=axis.start + by, stop=axis.stop + by) for axis, by in pairs)
        return Access(self.array.name, ranges)


def describe(name: str, descriptor: Json, symbols: Symbols, home: Home) -> Data:
    """A descriptor as it is stated. The array's name is not yet unique."""
    attributes = descriptor.attributes
    dtype = read_dtype(attributes.fields.get("dtype"))
    obstacle = None
    if descriptor.kind == "Stream":
        obstacle = f"{quoted(name)} is a stream"
    elif "members" in attributes.fields:
        obstacle = f"{quoted(name)} is a structure of pointers"
    elif home.foreign:
        obstacle = (
            f"{quoted(name)} has the storage {quoted(home.foreign)}, which is neither host nor CUDA memory"
        )
    elif dtype is None:
        obstacle = f"the file does not give the size of the elements of {quoted(name)}"
    stated = [attributes.get(key, list) for key in ("shape", "strides", "offset")]
    rank = len(stated[0]) or 1
    if rank > MAX_RANK:
        message = f"{quoted(name)} has {rank} axes, and the limit is {MAX_RANK}"
        raise Malformed(descriptor.pointer, message, "merge axes of the array")
    if any(part and len(part) != rank for part in stated):
        raise Malformed(
            descriptor.pointer, f"the shape, strides and offset of {quoted(name)} differ in length"
        )
    try:
        shape, strides, offset = (tuple(map(symbols.expr, part)) for part in stated)
        shape = shape or (ONE,)
        strides = strides or packed_strides(shape)
    except ExprError as error:
        obstacle = obstacle or f"the layout of {quoted(name)} is not understood: {error}"
        shape = strides = (symbols.lookup("unknown"),) * rank
        offset = ()
    symbols.note_nonnegative(shape)
    array = Array(
        name,
        dtype or DTYPES["uint8"],
        shape,
        strides,
        home.storage,
        home.transient,
        side=home.side if home.storage is Storage.Register else None,
        origin=Origin(descriptor.pointer),
    )
    return Data(array, descriptor.kind, offset or (ZERO,) * rank, home, obstacle)


def with_window_strides(view: Data, viewed: Data, window: Access) -> Data:
    """Give a View the strides of the subset that it is bound to."""
    strides = [axis.step * stride for axis, stride in zip(window.ranges, viewed.array.strides, strict=True)]
    shape = view.array.shape
    if len(strides) != len(shape):
        wide = [stride for axis, stride in zip(window.ranges, strides, strict=True) if axis.extent != 1]
        if len(wide) != sum(extent != 1 for extent in shape):
            return replace(view, obstacle=f"{quoted(view.array.name)} reshapes a subset that has a step")
        strides = [ONE if extent == 1 else wide.pop(0) for extent in shape]
    differences = zip(shape, strides, view.array.strides, strict=True)
    if all(extent == 1 or true == stated for extent, true, stated in differences):
        return view
    return replace(view, array=replace(view.array, strides=tuple(strides)), false_strides=True)


class Arrays:
    """The arrays of one graph. A descriptor gives several if it is bound in several ways.

    With `whole`, the first of those owns the memory of the others.
    """

    def __init__(self, names: Namespace, whole: bool) -> None:
        self.whole = whole
        self._owners: dict[str, str] = {}
        self.by_name: dict[str, Array] = {}
        self._names = names
        self._known: dict[tuple[str, Array], Array] = {}
        self._reserved: set[str] = set()

    def reserve(self, name: str) -> None:
        """Keep a name for the outermost SDFG's array."""
        self._names.taken.add(name)
        self._reserved.add(name)

    def add(self, data: Data, sdfg: str | None) -> Data:
        """Name `data` uniquely. `sdfg` names the nested SDFG that it belongs to."""
        key = (data.array.origin.pointer, data.array)
        if key not in self._known:
            name = data.array.name
            if sdfg is None and name in self._reserved:
                self._reserved.remove(name)
            else:
                name = self._names.fresh(f"{sdfg}.{name}" if sdfg and name in self._names.taken else name)
            array = replace(data.array, name=name)
            if self.whole and not array.view_of and (owner := self._owners.setdefault(key[0], name)) != name:
                array = replace(array, view_of=owner)
            self._known[key] = self.by_name[name] = array
        return replace(data, array=self._known[key])
