"""From the JSON document of a native graph to a `Graph`. Files and the builder both come this way."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from copyplan.graph import notation
from copyplan.graph.problems import NotationError, Place, Problem
from copyplan.graph.schema import (
    FORMAT_VERSION,
    ArrayEntry,
    CopyEntry,
    FillEntry,
    GraphEntry,
    MapEntry,
    TaskletEntry,
    describe,
    read_entry,
)
from copyplan.graph.validate import Rules, fits_int64
from copyplan.graph.versions import array_feature, node_feature
from copyplan.model.cpp_words import words
from copyplan.model.data import Assumption, GraphData
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import (
    Access,
    Array,
    Copy,
    Fill,
    Map,
    Node,
    Order,
    Origin,
    Schedule,
    Storage,
    Tasklet,
    packed_strides,
)
from copyplan.suggest import did_you_mean
from copyplan.symbolic import ZERO, Expr, ExprError, Facts, Range

Value = TypeVar("Value")
AnyGraph = TypeVar("AnyGraph", bound=GraphData)
_KINDS = ("copy", "fill", "tasklet", "map")
_ROOT = Place()


def assemble(document: Mapping[str, Any], kind: type[AnyGraph]) -> tuple[AnyGraph, list[Problem]]:
    """The graph of the document's valid parts, and what is wrong with the others.

    Neither depends on the order of keys, except that a map's parameters nest as written.
    """
    version, problems = _version(document.get("copyplan", FORMAT_VERSION))
    if problems:
        return kind("graph", (), {}, ()), problems
    entry, faulty = read_entry(GraphEntry, document, _ROOT, problems)
    if faulty & {"symbols", "arrays"}:
        # Every use of a name would be reported as well.
        return kind(entry.name, (), {}, ()), problems
    return _Assembler(entry, version, problems).graph(kind), problems


def _version(version: object) -> tuple[int, list[Problem]]:
    try:
        number = float(version) if isinstance(version, int | float | str) and version is not True else 0
    except (ValueError, OverflowError):
        number = 0
    if number in range(1, FORMAT_VERSION + 1):
        return int(number), []
    if number > FORMAT_VERSION and math.isfinite(number):
        message = f"format version {number:g} is newer than this copyplan, which reads up to {FORMAT_VERSION}"
        return 0, [Problem(_ROOT / "copyplan", message, "upgrade copyplan")]
    help = f'write "copyplan": {FORMAT_VERSION}'
    return 0, [Problem(_ROOT / "copyplan", f"{describe(version)} is no format version", help)]


class _Context(NamedTuple):
    """What surrounds a body: the maps' parameters, and what is known there."""

    parameters: tuple[str, ...]
    facts: Facts


class _Assembler:
    def __init__(self, entry: GraphEntry, version: int, problems: list[Problem]) -> None:
        self.entry = entry
        self.version = version
        self.problems = problems
        self.rules = Rules(entry.symbols, entry.arrays, problems)
        self.arrays: dict[str, Array] = {}

    def graph(self, kind: type[AnyGraph]) -> AnyGraph:
        assumptions = self.assumptions()
        for name in sorted(self.entry.arrays):
            if array := self.array(name, self.entry.arrays[name], (_ROOT / "arrays").child(name)):
                self.arrays[name] = array
        disjoint = tuple(
            (pair[0], pair[1])
            for index, pair in enumerate(self.entry.disjoint)
            if self.rules.disjoint(pair, self.arrays, _ROOT / "disjoint" / index)
        )
        facts = Facts().assuming(fact for assumption in assumptions for fact in assumption.nonnegative)
        body = self.body(self.entry.body, _Context((), facts), _ROOT / "body")
        symbols = tuple(name for name in dict.fromkeys(self.entry.symbols) if name.isidentifier())
        return kind(self.entry.name, symbols, self.arrays, body, assumptions, disjoint=disjoint)

    def read(self, place: Place, parse: Callable[..., Value], *arguments: object) -> Value | None:
        """The result of a function of `notation`, or None once its fault is reported."""
        try:
            return parse(*arguments)
        except NotationError as error:
            self.rules.report(place, error.message, error.help)
            return None

    def needs_version_2(self, feature: str | None, place: Place) -> None:
        """Report what a version 1 file cannot have."""
        if feature and self.version < 2:
            message = f"{feature} needs format version 2, but the file has version 1"
            self.rules.report(place, message, 'raise the version: write "copyplan": 2')

    def assumptions(self) -> tuple[Assumption, ...]:
        valid = []
        for index, text in enumerate(self.entry.assume):
            place, before = _ROOT / "assume" / index, len(self.problems)
            if assumption := self.read(place, notation.read_assumption, text):
                self.rules.expressions(assumption.nonnegative, (), place)
                if len(self.problems) == before:
                    valid.append(assumption)
        return tuple(valid)

    def expressions(self, texts: Sequence[str], place: Place) -> tuple[Expr, ...]:
        """One value for each text; 0 stands in for a faulty one."""
        values = (self.read(place / axis, notation.read_expression, text) for axis, text in enumerate(texts))
        return tuple(value or ZERO for value in values)

    def array(self, name: str, raw: object, place: Place) -> Array | None:
        if not isinstance(raw, dict):
            help = 'write it as {"dtype": "float64", "shape": ["N"], "storage": "GPU_Global"}'
            self.rules.report(place, f"expected an array's description, found {describe(raw)}", help)
            return None
        before = len(self.problems)
        entry, faulty = read_entry(ArrayEntry, raw, place, self.problems)
        if not name:
            self.rules.report(place, "the array's name is empty", "give it a name")
        if "shape" in faulty or not self.rules.rank(name, len(entry.shape), place):
            return None
        shape = self.expressions(entry.shape, place / "shape")
        self.rules.shape(shape, place)
        strides = self.strides(entry, shape, place)
        if len(self.problems) > before:
            return None
        dtype, storage = DTYPES[entry.dtype], Storage(entry.storage)
        array = Array(name, dtype, shape, strides, storage, entry.transient, origin=Origin(place.pointer))
        self.needs_version_2(array_feature(array), place / "dtype")
        return array

    def strides(self, entry: ArrayEntry, shape: tuple[Expr, ...], place: Place) -> tuple[Expr, ...]:
        if entry.strides is not None:
            if entry.layout is not None:
                self.rules.report(
                    place / "layout", "the array has both a layout and strides", "keep one of them"
                )
            strides = self.expressions(entry.strides, place / "strides")
            self.rules.strides(strides, len(shape), place)
            return strides
        try:
            strides = packed_strides(shape, cast(Order, entry.layout or "C"))
        except ExprError as error:
            self.rules.report(place / "shape", f"cannot work out the strides: {error}", "simplify the shape")
            return ()
        if all(map(fits_int64, shape)) and not all(map(fits_int64, strides)):
            self.rules.report(place / "shape", "the array is too large for 64-bit offsets", "check its shape")
        return strides

    def body(self, nodes: Sequence[object], context: _Context, at: Place) -> tuple[Node, ...]:
        read = [self.node(raw, context, at.child(index)) for index, raw in enumerate(nodes)]
        return tuple(node for node in read if node is not None)

    def node(self, raw: object, context: _Context, place: Place) -> Node | None:
        help = 'start it with one of the keys "copy", "fill", "tasklet" and "map", whose value is its name'
        if not isinstance(raw, dict):
            self.rules.report(
                place, f"expected a node, found {describe(raw)}", f"write an object, and {help}"
            )
            return None
        match [kind for kind in _KINDS if kind in raw]:
            case ["copy"]:
                return self.copy(raw, context, place)
            case ["fill"]:
                return self.fill(raw, context, place)
            case ["tasklet"]:
                return self.tasklet(raw, context, place)
            case ["map"]:
                return self.map(raw, context, place)
            case [first, second, *_]:
                self.rules.report(place, f"the node is both a {first} and a {second}", "make it two nodes")
            case _:
                hint = max((did_you_mean(key, _KINDS) for key in raw), default="")
                self.rules.report(place, "the node is no copy, fill, tasklet or map", hint + help)
        return None

    def access(self, text: str, context: _Context, place: Place) -> Access | None:
        """None for a fault, here or in the array's description."""
        before = len(self.problems)
        parts = self.read(place, notation.split_access, text, self.entry.arrays)
        if parts is None or not self.rules.array_name(parts[0], place) or parts[0] not in self.arrays:
            return None
        array = self.arrays[parts[0]]
        if len(self.arrays) < len(self.entry.arrays) and self.names_faulty_array(parts[1]):
            return None
        if access := self.read(place, notation.read_subset, parts[1], array, context.facts, self.arrays):
            self.rules.access(access, self.arrays, context.parameters, place)
        return access if len(self.problems) == before else None

    def names_faulty_array(self, subset: str) -> bool:
        return any(word in self.entry.arrays and word not in self.arrays for word in words(subset))

    def copy(self, raw: Mapping[str, object], context: _Context, place: Place) -> Copy | None:
        entry, faulty = read_entry(CopyEntry, raw, place, self.problems)
        src = None if "src" in faulty else self.access(entry.src, context, place / "src")
        dst = None if "dst" in faulty else self.access(entry.dst, context, place / "dst")
        if faulty or src is None or dst is None:
            return None
        before, axes = len(self.problems), None
        if entry.axes is not None:
            axes = self.read(place / "axes", notation.read_axes, entry.axes, entry.src, src, self.arrays)
        reshape, origin = cast(Order | None, entry.reshape), Origin(place.pointer)
        copy = Copy(
            entry.name,
            src,
            dst,
            reshape,
            entry.implementation,
            origin=origin,
            axes=axes,
            convert=entry.convert,
        )
        keys = (key for key in ("axes", "convert") if raw.get(key) is not None)
        if key := next(keys, None):
            self.needs_version_2(f"the key `{key}`", place.key(key))
        else:
            self.needs_version_2(node_feature(copy), place / ("src" if src.indices else "dst"))
        return copy if len(self.problems) == before else None

    def fill(self, raw: Mapping[str, object], context: _Context, place: Place) -> Fill | None:
        before = len(self.problems)
        self.needs_version_2("a fill", place.key("fill"))
        entry, faulty = read_entry(FillEntry, raw, place, self.problems)
        dst = None if "dst" in faulty else self.access(entry.dst, context, place / "dst")
        if len(self.problems) > before or dst is None:
            return None
        return Fill(entry.name, dst, entry.value, entry.implementation, origin=Origin(place.pointer))

    def tasklet(self, raw: Mapping[str, object], context: _Context, place: Place) -> Tasklet | None:
        before = len(self.problems)
        entry, _ = read_entry(TaskletEntry, raw, place, self.problems)
        self.rules.connectors(entry.inputs, entry.outputs, place)
        self.rules.code(entry.code, context.parameters, place)
        inputs = self.elements(entry.inputs, context, place / "inputs")
        outputs = self.elements(entry.outputs, context, place / "outputs")
        if len(self.problems) > before or len(inputs) + len(outputs) < len(entry.inputs) + len(entry.outputs):
            return None
        return Tasklet(entry.name, inputs, outputs, entry.code, Origin(place.pointer))

    def elements(self, texts: Mapping[str, str], context: _Context, place: Place) -> dict[str, Access]:
        elements = {}
        for name in sorted(texts):
            if access := self.access(texts[name], context, place / name):
                self.rules.element(access, self.arrays[access.array], place / name)
                elements[name] = access
        return elements

    def map(self, raw: Mapping[str, object], context: _Context, place: Place) -> Map | None:
        before = len(self.problems)
        entry, faulty = read_entry(MapEntry, raw, place, self.problems)
        # Without its parameters' names, the body would be full of unknown symbols.
        if "range" in faulty or not self.rules.parameters(entry.range, context.parameters, place):
            return None
        written = {
            name: self.read(place / "range" / name, notation.read_map_range, text) or Range.of(0, 1)
            for name, text in entry.range.items()
        }
        ranges = _in_dependency_order(written)
        self.rules.ranges(ranges, context.parameters, place)
        valid, facts = len(self.problems) == before, context.facts
        for name, values in ranges.items() if valid else ():
            with suppress(ExprError):
                facts = facts.inside(name, values)
        inner = _Context((*context.parameters, *ranges), facts)
        body = self.body(entry.body, inner, place / "body")
        return (
            Map(entry.name, Schedule(entry.schedule), ranges, body, Origin(place.pointer)) if valid else None
        )


def _in_dependency_order(ranges: Mapping[str, Range]) -> dict[str, Range]:
    """The ranges as written, except that each waits for the parameters that it uses."""
    waiting, ordered = dict(ranges), {}
    while waiting:
        ready = (name for name, values in waiting.items() if values.symbols.isdisjoint(waiting))
        name = next(ready, min(waiting))
        ordered[name] = waiting.pop(name)
    return ordered
