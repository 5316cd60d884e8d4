"""The structural rules of a native graph: names, ranks, connectors and limits.

What needs placement or a proof, such as bounds and overlap, is checked by selection.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import assert_never

from copyplan.diagnostics import Diagnostic
from copyplan.graph.notation import ONE_INDEX_ARRAY_HELP
from copyplan.graph.problems import Place, Problem
from copyplan.model.cpp_words import KEYWORD, NO_CONNECTOR, words
from copyplan.model.data import GraphData
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Access, Array, Copy, Fill, Map, Node, Region, Tasklet
from copyplan.model.scopes import body_accesses
from copyplan.suggest import did_you_mean, excerpt
from copyplan.symbolic import Expr, ExprError, Range

MAX_RANK = 32
MAX_PARAMETERS = 64
"""Of all the maps around a node together, so it bounds their nesting too."""

_INT64_MAX = 2**63 - 1
# Each suggestion compares a name with every candidate, so a large broken file gets only the first ones.
_NAME_COMPARISONS = 50_000
_CPP_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NAME_HELP = "use letters, digits and underscores, and do not start with a digit"


class Rules:
    """Checks the parts of one graph, and collects what is wrong in `problems`.

    `parameters` are always those of the enclosing maps.
    """

    def __init__(self, symbols: Sequence[str], array_names: Collection[str], problems: list[Problem]) -> None:
        self.symbols = frozenset(symbols)
        self.array_names = array_names
        self.problems = problems
        self._comparisons_left = _NAME_COMPARISONS
        seen: set[str] = set()
        for index, name in enumerate(symbols):
            self._new_name("symbol", name, seen, Place() / "symbols" / index)
            seen.add(name)

    def report(self, place: Place, message: str, help: str) -> None:
        """Record a fault."""
        self.problems.append(Problem(place, message, help))

    def _hint(self, name: str, *groups: Collection[str]) -> str:
        if self._comparisons_left < 0:
            return ""
        options = [option for group in groups for option in group]
        self._comparisons_left -= len(options)
        return did_you_mean(name, options)

    def _new_name(self, what: str, name: str, taken: Collection[str], place: Place) -> None:
        if not name.isidentifier():
            self.report(place, f"{excerpt(name)} cannot be the name of a {what}", _NAME_HELP)
        elif name in self.array_names:
            self.report(place, f"the {what} {excerpt(name)} has the name of an array", "rename one of them")
        elif name in taken:
            self.report(place, f"the {what} {excerpt(name)} is already declared", "give each its own name")

    def expressions(self, values: Sequence[Expr], parameters: Collection[str], place: Place) -> None:
        """Symbols are declared and numbers fit 64 bits."""
        if not all(map(fits_int64, values)):
            self.report(place, "a number does not fit a signed 64-bit integer", "keep numbers below 2**63")
        used = {name for value in values for name in value.symbols}
        for name in sorted(used.difference(self.symbols, parameters)):
            if name in self.array_names:
                self.report(
                    place,
                    f"{excerpt(name)} is an array, not a symbol",
                    "pass the value as a symbol; an index array stands by itself on its axis, as in `a[ids]`",
                )
            else:
                hint = self._hint(name, self.symbols, parameters)
                self.report(place, f"unknown symbol {excerpt(name)}", f'{hint}declare it in "symbols"')

    def rank(self, name: str, rank: int, place: Place) -> bool:
        """The rank is within the limit."""
        if rank > MAX_RANK:
            message = f"{excerpt(name)} has {rank} axes, and the limit is {MAX_RANK}"
            self.report(place / "shape", message, "merge neighbouring axes that are always copied whole")
        return rank <= MAX_RANK

    def shape(self, shape: Sequence[Expr], place: Place) -> None:
        """Extents use only symbols, and no literal one is negative."""
        self._sizes(shape, place / "shape")
        for axis, extent in enumerate(shape):
            if extent.value is not None and extent.value < 0:
                self.report(
                    place / "shape" / axis, f"the extent {extent} is negative", "give the axis's length"
                )

    def strides(self, strides: Sequence[Expr], rank: int, place: Place) -> None:
        """There is one stride for each axis, and they use only symbols."""
        if len(strides) != rank:
            message = f"the shape has length {rank}, but the strides have length {len(strides)}"
            self.report(place / "strides", message, "give one stride, in elements, for each axis")
        self._sizes(strides, place / "strides")

    def _sizes(self, values: Sequence[Expr], place: Place) -> None:
        for axis, value in enumerate(values):
            if not (value.symbols <= self.symbols and fits_int64(value)):
                self.expressions([value], (), place / axis)

    def array_name(self, name: str, place: Place) -> bool:
        """The array is declared."""
        if name not in self.array_names:
            hint = self._hint(name, self.array_names)
            self.report(place, f"unknown array {excerpt(name)}", f'{hint}declare it in "arrays"')
        return name in self.array_names

    def disjoint(self, pair: Sequence[str], arrays: Mapping[str, Array], place: Place) -> bool:
        """The pair is two different arguments. `arrays` lacks those whose description is faulty."""
        if len(pair) != 2 or pair[0] == pair[1]:
            self.report(
                place, "expected the names of two different arrays", 'write a pair such as ["a", "b"]'
            )
            return False
        arguments = 0
        for index, name in enumerate(pair):
            if self.array_name(name, place / index) and name in arrays:
                arguments += not arrays[name].transient
                if arrays[name].transient:
                    message = f"{excerpt(name)} is a transient, so it never shares memory"
                    self.report(place / index, message, "remove the pair")
        return arguments == 2

    def access(
        self, access: Access, arrays: Mapping[str, Array], parameters: Collection[str], place: Place
    ) -> None:
        """The subset has the array's rank and no tiles, and uses names that are in scope."""
        array = arrays[access.array]
        if len(access.ranges) != len(array.shape) or any(axis.tile.value != 1 for axis in access.ranges):
            message = f"{excerpt(str(access))} does not have one plain range for each axis"
            self.report(place, message, f"give {len(array.shape)} ranges without tiles")
        self.expressions([part for axis in access.ranges for part in axis[:3]], parameters, place)
        if access.indices and self.array_name(access.indices.entries.array, place):
            axis, entries = access.indices
            self._index_array(entries, arrays[entries.array], place)
            self.access(entries._replace(indices=None), arrays, parameters, place)
            if axis < 0 or access.ranges[axis:][:1] != (Access.whole(array).ranges[axis:][:1] or None):
                message = f"the index array of {excerpt(array.name)} is not on a whole axis"
                self.report(place, message, "give its axis the range that `Access.whole` has there")

    def _index_array(self, entries: Access, array: Array, place: Place) -> None:
        subject = f"the index array {excerpt(str(entries))}"
        if array.dtype.name not in ("int32", "int64"):
            self.report(place, f"{subject} holds {array.dtype.name}", "declare it int32 or int64")
        if entries.indices:
            self.report(place, f"{subject} has an index array of its own", ONE_INDEX_ARRAY_HELP)
        if sum(not _is_one_index(axis) for axis in entries.ranges) > 1:
            self.report(
                place, f"{subject} has more than one axis", "give a plain index for all its axes but one"
            )

    def element(self, access: Access, array: Array, place: Place) -> None:
        """A tasklet's access is one element that code can compute with."""
        if not array.dtype.has_values and array.dtype.name in DTYPES:
            message = (
                f"a tasklet cannot compute with the {array.dtype.name} elements of {excerpt(array.name)}"
            )
            self.report(place, message, "declare the array uint8, and decode its bits in the tasklet")
        if access.indices:
            message = f"a tasklet's connector takes no index array, as {excerpt(str(access))} has"
            self.report(place, message, "copy the element to or from a transient, and connect that")
        elif not all(map(_is_one_index, access.ranges)):
            self.report(
                place,
                f"a tasklet's connector holds one element, but {excerpt(str(access))} may be another number",
                "give an index for each axis, and put the tasklet in a map to cover a range",
            )

    def connectors(self, inputs: Collection[str], outputs: Collection[str], place: Place) -> None:
        """Connectors can be declared as variables of one C++ block."""
        for key, names in (("inputs", inputs), ("outputs", outputs)):
            for name in sorted(names):
                at = (place / key).key(name)
                if not _CPP_IDENTIFIER.fullmatch(name):
                    self.report(at, f"the connector {excerpt(name)} is no ASCII C++ identifier", _NAME_HELP)
                elif NO_CONNECTOR.fullmatch(name):
                    help = f"rename it, here and in the code, for example to `{name.strip('_')}_value`"
                    self.report(at, f"the connector `{name}` is a reserved word of CUDA C++", help)
                elif key == "outputs" and name in inputs:
                    help = "give the output its own name; both may refer to the same element"
                    self.report(at, f"the connector {excerpt(name)} is both an input and an output", help)

    def code(self, code: str | None, parameters: Collection[str], place: Place) -> None:
        """The symbols and map parameters that a tasklet's code names can be C++ variables."""
        for name in sorted(words(code)):
            if (name in self.symbols or name in parameters) and KEYWORD.fullmatch(name):
                what = "symbol" if name in self.symbols else "map parameter"
                message = f"the code names the {what} `{name}`, which is a reserved word of CUDA C++"
                self.report(place / "code", message, f"rename it, for example to `{name.strip('_')}_value`")

    def parameters(self, names: Collection[str], parameters: Collection[str], place: Place) -> bool:
        """A map's parameters are new names. Returns whether their number allows its body to be checked."""
        if not names:
            self.report(place / "range", "the map has no parameter", 'add one, as in "range": {"i": "0:N"}')
            return False
        if len(names) + len(parameters) > MAX_PARAMETERS:
            message = f"this map and those around it have more than {MAX_PARAMETERS} parameters"
            self.report(place / "range", message, "merge maps, or replace the inner ones by a copy")
            return False
        for name in sorted(names):
            taken = self.symbols if name in self.symbols else parameters
            self._new_name("map parameter", name, taken, (place / "range").key(name))
        return True

    def ranges(self, ranges: Mapping[str, Range], parameters: Collection[str], place: Place) -> None:
        """Each range uses only the parameters before it."""
        visible = [*parameters, *ranges]
        later = set(ranges).difference(parameters, self.symbols)
        for name, values in ranges.items():
            self.expressions(values[:3], visible, place / "range" / name)
            if values.tile != 1:
                self.report(
                    place / "range" / name, f"the range of {excerpt(name)} has tiles", "nest two maps"
                )
            if needed := sorted(values.symbols & later):
                self.report(
                    place / "range" / name,
                    f"the range of {excerpt(name)} depends on {excerpt(needed[0])}, which has no value yet",
                    "a range may use the map's other parameters, but not in a circle",
                )
            later.discard(name)


def _is_one_index(axis: Range) -> bool:
    try:
        return axis.extent == 1
    except ExprError:
        return False


@lru_cache(maxsize=1 << 16)
def fits_int64(value: Expr) -> bool:
    """Whether every number written in `value` is a signed 64-bit integer."""
    return all(abs(coefficient) <= _INT64_MAX for _, coefficient in value.terms) and all(
        fits_int64(arg) for call in value.calls() for arg in call.args
    )


def validate(graph: GraphData) -> tuple[Diagnostic, ...]:
    """The structural faults of a native graph that a pass has made; readers check their own."""
    rules = Rules(graph.symbols, graph.arrays, [])
    for index, assumption in enumerate(graph.assumptions):
        rules.expressions(assumption.nonnegative, (), Place() / "assume" / index)
    for name, array in sorted(graph.arrays.items()):
        place = (Place() / "arrays").child(name)
        _validate_array(name, array, place, rules)
        rules.rank(name, len(array.shape), place)
        rules.shape(array.shape, place)
        rules.strides(array.strides, len(array.shape), place)
    for index, pair in enumerate(graph.disjoint):
        rules.disjoint(pair, graph.arrays, Place() / "disjoint" / index)
    _validate_body(graph, graph.body, (), Place() / "body", rules)
    return tuple(problem.diagnostic() for problem in rules.problems)


def validate_references(graph: GraphData) -> tuple[Diagnostic, ...]:
    """The faults that no graph may have, whatever it was read from: subsets that fit no array."""
    rules = Rules((), graph.arrays, [])
    for access, _ in body_accesses(graph.body):
        if rules.array_name(access.array, Place()):
            rank = len(graph.arrays[access.array].shape)
            if len(access.ranges) != rank:
                message = f"{excerpt(str(access))} does not have one range for each axis"
                rules.report(Place(), message, f"give {rank} ranges")
    return tuple(problem.diagnostic() for problem in rules.problems)


def _validate_array(name: str, array: Array, place: Place, rules: Rules) -> None:
    if not name or name != array.name:
        message = f"the array {excerpt(array.name)} is listed as {excerpt(name)}"
        rules.report(place, message, "list each array under its own name, which must not be empty")
    if DTYPES.get(array.dtype.name) != array.dtype:
        message = f"unknown dtype {excerpt(array.dtype.name)} of {array.dtype.itemsize} bytes"
        rules.report(place / "dtype", message, "take one from `copyplan.graph.DTYPES`")
    if array.view_of is not None:
        rules.report(place, "a native graph has no views", "use a subset of the array itself")


def _validate_body(
    graph: GraphData, body: Sequence[Node], parameters: tuple[str, ...], at: Place, rules: Rules
) -> None:
    for index, node in enumerate(body):
        place = at.child(index)
        used: dict[Place, Access] = {}
        match node:
            case Copy():
                used = {place / "src": node.src, place / "dst": node.dst}
                if node.left_alone is not None:
                    rules.report(place, "a native graph leaves no copy alone", "remove the copy instead")
                if node.axes is not None and sorted(node.axes) != list(range(len(node.src.ranges))):
                    message = (
                        f"the axes {node.axes} are no permutation of the ranges of {excerpt(str(node.src))}"
                    )
                    rules.report(
                        place / "axes", message, f"list each number below {len(node.src.ranges)} once"
                    )
            case Fill():
                used = {place / "dst": node.dst}
                if node.left_alone is not None:
                    rules.report(place, "a native graph leaves no fill alone", "remove the fill instead")
            case Tasklet():
                rules.connectors(node.inputs, node.outputs, place)
                rules.code(node.code, parameters, place)
                if node.code is None:
                    rules.report(place / "code", "the tasklet has no code", "give it C++ statements")
                for key, connectors in (("inputs", node.inputs), ("outputs", node.outputs)):
                    for name, access in sorted(connectors.items()):
                        if access.array in graph.arrays:
                            rules.element(access, graph.arrays[access.array], place / key / name)
                        used[place / key / name] = access
            case Map():
                if rules.parameters(node.ranges, parameters, place):
                    rules.ranges(node.ranges, parameters, place)
                    _validate_body(graph, node.body, (*parameters, *node.ranges), place / "body", rules)
            case Region():
                rules.report(place, "a native graph has no control-flow regions", "use a Sequential map")
            case _:
                assert_never(node)
        for part, access in used.items():
            if rules.array_name(access.array, part):
                rules.access(access, graph.arrays, parameters, part)
