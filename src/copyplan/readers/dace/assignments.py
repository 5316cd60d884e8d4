"""Maps whose tasklet only assigns, casts or sets a constant, as the copies and fills that they are."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress

from copyplan.analysis.regions import boxes_apart, span_of
from copyplan.model.dtypes import DType
from copyplan.model.nodes import Access, Copy, Fill, Origin, Storage, Transfer
from copyplan.model.values import value_bytes
from copyplan.readers.dace.arrays import Data
from copyplan.readers.dace.containers import Containers
from copyplan.readers.dace.dtypes import casts_exactly
from copyplan.readers.dace.loops import bare
from copyplan.readers.dace.lowering import Hint
from copyplan.readers.dace.state import Edge, Vertex
from copyplan.readers.dace.tasklets import in_python
from copyplan.symbolic import ExprError, Range

_STATEMENT = re.compile(r"\s*(\w+)\s*=(?!=)([^;\n]+);?\s*")
_CAST = re.compile(r"(?:dace|numpy|np)\.(\w+)\((.*)\)")
_NUMBER = re.compile(r"(-?)\s*((?:0|[1-9]\d{0,18})|\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)")
_ON_HOST = (Storage.CPU_Heap, Storage.CPU_Pinned, Storage.CPU_ThreadLocal, Storage.Register)


class _NoTransfer(Exception):
    """The map does something else, or something that is not understood."""


def read_assignment(
    name: str, tasklet: Vertex, ranges: Mapping[str, Range], containers: Containers, origin: Origin
) -> Transfer | None:
    """What host-level maps over `ranges` do that hold just `tasklet`; None unless it is a copy or a fill."""
    statement = _STATEMENT.fullmatch(tasklet.attributes.code("code"))
    if statement and len(tasklet.outgoing) == 1 and len(tasklet.incoming) < 2:
        with suppress(_NoTransfer, ExprError):
            return _Assignment(tasklet, ranges, containers).read(name, statement[1], statement[2], origin)
    return None


def _require(holds: object) -> None:
    if not holds:
        raise _NoTransfer


class _Assignment:
    def __init__(self, tasklet: Vertex, ranges: Mapping[str, Range], containers: Containers) -> None:
        self.tasklet, self.containers, self.ranges = tasklet, containers, ranges
        self.place = containers.places[tasklet.parent]

    def read(self, name: str, target: str, text: str, origin: Origin) -> Transfer:
        tasklet, hints = self.tasklet, frozenset({Hint.FROM_MAP})
        _require(target in tasklet.outputs and not tasklet.attributes.flag("side_effects"))
        _require(all(values.symbols.isdisjoint(self.ranges) for values in self.ranges.values()))
        written, dst, order = self.end(tasklet.outgoing[0], is_source=False)
        value, to = bare(text), written.array.dtype
        if cast := _CAST.fullmatch(value):
            _require(cast[1].rstrip("_") == to.name and in_python(tasklet))
            value = bare(cast[2])
        if not tasklet.incoming:
            return Fill(name, dst, _constant(value, to), hints=hints, origin=origin)
        _require(value in tasklet.inputs)
        read, src, src_order = self.end(tasklet.incoming[0], is_source=True)
        converts = read.array.dtype != to
        _require(not converts or casts_exactly(read.array.dtype, to))
        _require(read.owner != written.owner or self.apart(read, src, dst))
        sources = {axis: src_order[name] for axis, name in zip(src_order.values(), order, strict=True)}
        axes = tuple(sources.get(axis, axis) for axis in range(len(src.ranges)))
        permuted = None if list(axes) == sorted(axes) else axes
        return Copy(name, src, dst, hints=hints, origin=origin, axes=permuted, convert=converts)

    def end(self, edge: Edge, is_source: bool) -> tuple[Data, Access, dict[str, int]]:
        """The data, what all iterations touch, and the axis of each parameter, in the order of the axes."""
        _require(edge.end(is_source).is_access and not self.containers.is_constant(edge.end(is_source).data))
        _require(not edge.memlet.fields.get("wcr") and not edge.memlet.flag("dynamic"))
        data = self.containers.at_end(edge, is_source)
        sides = (Storage.GPU_Global,) if self.place.defaults.in_kernel else _ON_HOST
        _require(not data.obstacle and data.array.storage in sides)
        connectors = self.tasklet.attributes.get("in_connectors" if is_source else "out_connectors", dict)
        declared = connectors.get(edge.dst_connector if is_source else edge.src_connector)
        _require(declared in (None, data.array.dtype.name))
        element = data.access(self.place.symbols.subset(edge.subset(is_source)).ranges)
        _require(all(axis.stop - axis.start == 1 == axis.tile for axis in element.ranges))
        fixed = {name: values.start for name, values in self.ranges.items() if values.extent == 1}
        ranges, axes = [], dict[str, int]()
        for at, index in enumerate(axis.start.subs(fixed) for axis in element.ranges):
            match sorted(index.symbols.intersection(self.ranges)):
                case []:
                    ranges.append(Range.at(index))
                case [name] if name not in axes and (line := index.linear_in(name)) and line[0].value:
                    (scale, rest), values, axes[name] = line, self.ranges[name], at
                    ranges.append(
                        Range(scale * values.start + rest, scale * values.stop + rest, scale * values.step)
                    )
                case _:
                    raise _NoTransfer
        _require(len(axes) + len(fixed) == len(self.ranges))
        return data, Access(element.array, tuple(ranges)), axes

    def apart(self, data: Data, src: Access, dst: Access) -> bool:
        """Whether two subsets of one memory provably share no element."""
        facts = self.place.symbols.names.facts()
        if src.array != dst.array:
            return False
        one, other = (
            tuple(span_of(*axis, (), facts) for axis in zip(end.ranges, data.array.shape, strict=True))
            for end in (src, dst)
        )
        return boxes_apart(one, other, facts)


def _constant(text: str, dtype: DType) -> bool | int | float:
    """A literal whose assignment in C++ gives the element that a fill does."""
    value: bool | int | float
    if text in ("True", "False", "true", "false"):
        value = text.lower() == "true"
    elif number := _NUMBER.fullmatch(text):
        value = int(number[1] + number[2]) if number[2].isdigit() else float(number[1] + number[2])
    else:
        raise _NoTransfer
    # DaCe's 16-bit types may round twice, which small integers do not show.
    exact = dtype.itemsize > 2 or "float" not in dtype.name or value in range(-256, 257)
    _require(dtype.has_values and exact and math.isfinite(value) and value_bytes(value, dtype) is not None)
    return value
