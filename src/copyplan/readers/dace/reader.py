"""The walk over an SDFG that builds a graph's body."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from copyplan.diagnostics import CopyPlanError, quoted
from copyplan.graph.graph import Graph
from copyplan.model.data import Source
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import (
    Access,
    Array,
    Copy,
    Map,
    Node,
    Origin,
    Region,
    Schedule,
    Side,
    Storage,
    Transfer,
)
from copyplan.readers.dace.arrays import Arrays
from copyplan.readers.dace.assignments import read_assignment
from copyplan.readers.dace.containers import Argument, Containers, Place
from copyplan.readers.dace.control_flow import Block, check_depth, read_block
from copyplan.readers.dace.copies import Stated, read_copy
from copyplan.readers.dace.defaults import Defaults, known_schedule, schedules_wanted
from copyplan.readers.dace.fields import RESAVE, Json, Malformed, too_old
from copyplan.readers.dace.origins import Origins
from copyplan.readers.dace.state import Edge, State, Vertex
from copyplan.readers.dace.symbols import Names, Namespace, Symbols
from copyplan.readers.dace.tasklets import launch_access, read_tasklet
from copyplan.symbolic import Expr, ExprError, Range, as_expr, symbol


class Reader:
    """Reads what checks need: the copies, and of other nodes only what they are certain to touch."""

    whole = False

    def __init__(self, document: dict[str, Any], source: Source | None, substitute: bool) -> None:
        self.root = Json(document, "")
        self.source = source
        self.substitute = substitute
        self.version = 1 if str(document.get("dace_version")).startswith(("0.", "1.")) else 2
        self.origins = Origins(self.root)
        self.names = Namespace()
        self.copy_names, self.map_names = Names(), Names()
        self.arrays = Arrays(self.names, self.whole)
        self.headers: dict[Vertex, tuple[Map, frozenset[str]]] = {}
        self.faults: list[tuple[Origin, str, str]] = []

    def read(self) -> Graph:
        """The graph. Raises `CopyPlanError` if the file is malformed."""
        blank = Graph("", (), {}, (), source=self.source)
        try:
            name, body = self.root.attributes.get("name", str) or "sdfg", self.outermost()
        except Malformed as error:
            fault, saved_by = error, str(self.root.fields.get("dace_version"))
            if saved_by.startswith("0.") and fault.help == RESAVE:
                fault = too_old(fault.pointer, f"in this one of {quoted(saved_by)}, {fault.message}")
            finding = blank.diagnostic("invalid-graph", Origin(fault.pointer), fault.message, fault.help)
            raise CopyPlanError([finding]) from None
        return Graph(
            name,
            tuple(sorted(self.names.symbols)),
            self.arrays.by_name,
            body,
            signed=self.names.signed(),
            separate_copies=True,
            from_dace=True,
            complete=self.whole,
            findings=tuple(blank.diagnostic("invalid-graph", *fault) for fault in self.faults),
            source=self.source,
        )

    def outermost(self) -> tuple[Node, ...]:
        if "nodes" not in self.root.fields:
            raise Malformed("", "the SDFG has no `nodes`")
        descriptors = self.root.attributes.child("_arrays")
        for name in descriptors.fields:
            self.arrays.reserve(name)
        flow = read_block(self.root, 0)
        symbols = self.symbols_of(flow, {})
        self.declare(flow, symbols)
        containers = Containers(self.root, Place(symbols, Defaults()), self.arrays, None, self.version)
        for name in sorted(descriptors.fields):
            descriptor = descriptors.child(name)
            if not descriptor.attributes.flag("transient") and not descriptor.kind.endswith("View"):
                containers.named(name, None, descriptor.pointer)
        return self.sdfg(flow, containers)

    def declare(self, flow: Block, symbols: Symbols) -> None:
        """Let the outermost SDFG's symbols keep their names, by which users bind them."""
        maps = (node for state in flow.states() for node in state.vertices if node.is_entry)
        parameters = {str(name) for entry in maps for name in entry.attributes.get("params", list)}
        for name, dtype in sorted(self.root.attributes.get("symbols", dict).items()):
            if isinstance(dtype, str) and "int" in dtype and name not in parameters:
                value = symbols.lookup(name)
                symbols.note_nonnegative([value] if dtype.startswith("uint") else [])

    def symbols_of(self, flow: Block, mapped: dict[str, Expr]) -> Symbols:
        """An SDFG's symbols: its constants, what its parent maps, and its own variables."""
        values = {}
        for name, entry in flow.json.attributes.get("constants_prop", dict).items():
            if isinstance(entry, list | tuple) and len(entry) == 2 and _is_int64(entry[1]):
                values[name] = as_expr(entry[1])
        values |= mapped
        for name in sorted(flow.tested & values.keys()):
            # A branch may exist for other values than this one, and be wrong for this one without harm.
            if str(values[name]) not in self.names.spellings:
                values[name] = symbol(self.names.new_symbol(name))
        values |= {
            name: symbol(self.names.new_symbol(name, assigned=True)) for name in sorted(flow.variables)
        }
        return Symbols(self.names, values)

    def sdfg(self, flow: Block, containers: Containers) -> tuple[Node, ...]:
        for state in flow.states():
            self.settle(state, None, containers, containers.top.depth)
        return tuple(self.blocks(flow, containers, containers.top.path))

    def settle(self, state: State, entry: Vertex | None, containers: Containers, depth: int) -> None:
        """Resolve the defaults of a scope, and of those inside it."""
        inside = state.children.get(entry, [])
        for node in inside:
            if node.is_access:
                containers.settle(node)
        for node in inside:
            if node.is_entry:
                check_depth(depth, node.json.pointer)
                containers.places[node] = self.enter(state, node, containers)
                self.settle(state, node, containers, depth + 1)

    def enter(self, state: State, entry: Vertex, containers: Containers) -> Place:
        """The place inside a map. Its header is kept for when the body is read."""
        outer = containers.places[entry.parent]
        schedule = entry.attributes.member("schedule").lower()
        if schedule == "default":
            schedule = outer.defaults.schedule or self.top_level_schedule(entry, containers)
        if known_schedule(schedule) is Schedule.GPU_ThreadBlock and not outer.defaults.in_kernel:
            schedule = "gpu_device"  # DaCe takes what is inside for device code all the same.
        dynamic = sorted(name for name in entry.inputs if name and not name.startswith("IN_"))
        values = {name: symbol(self.names.new_symbol(name, assigned=True)) for name in dynamic}
        unknown = {str(value) for value in values.values()}
        parameters = entry.attributes.get("params", list) or entry.attributes.get("pe_index", str).split()
        if not all(isinstance(parameter, str) for parameter in parameters):
            raise Malformed(entry.json.pointer, "a map's parameters must be names")
        axes = entry.attributes.child("range").get("ranges", list)
        ranges: dict[str, Range] = {}
        for at, parameter in enumerate(parameters):
            if span := _map_range(outer.symbols.defining(values), axes[at : at + 1]):
                name = self.names.parameter(parameter, outer.parameters.union(ranges))
                ranges[name] = span
            else:
                name = self.names.new_symbol(parameter, assigned=True)
                unknown.add(name)
            values[parameter] = symbol(name)
        self.headers[entry] = Map(entry.json.label, known_schedule(schedule), ranges, ()), frozenset(unknown)
        defaults = outer.defaults.inside(schedule, state, entry)
        return Place(
            outer.symbols.defining(values),
            defaults,
            depth=outer.depth + 1,
            parameters=outer.parameters.union(ranges),
            kernel_parameters=outer.kernel_parameters.union(ranges if defaults.in_kernel else ()),
        )

    def top_level_schedule(self, entry: Vertex, containers: Containers) -> str:
        ends = [(edge, True) for edge in entry.incoming if edge.dst_connector.startswith("IN_")]
        ends += [(edge, False) for edge in (entry.exit.outgoing if entry.exit else ())]
        boundary = (containers.at_end(edge, is_source) for edge, is_source in ends)
        wanted = schedules_wanted(data.array.storage for data in boundary if data.kind != "Scalar")
        if len(wanted) > 1:
            message = f"map {quoted(entry.json.label)} has no schedule, and both host and device arrays"
            help = "set the map's schedule: `GPU_Device` for a kernel, `Sequential` for a loop of copies"
            self.faults.append((self.origins.of(entry.json, (), entry.attributes), message, help))
            return "sequential"
        return wanted.pop() if wanted else "cpu_multicore"

    def blocks(self, region: Block, containers: Containers, path: tuple[str, ...]) -> Iterator[Node]:
        for block in region.blocks:
            inner = path if block.implicit else (*path, f"{block.kind} {quoted(block.json.label)}")
            check_depth(len(inner), block.json.pointer)
            yield from self.block(block, containers, inner)

    def block(self, block: Block, containers: Containers, path: tuple[str, ...]) -> Iterator[Node]:
        if block.state:
            body = tuple(self.scope(block.state, None, containers, path))
        else:
            body = tuple(self.blocks(block, containers, path))
        if body:
            yield replace(self.region(block, body, containers), trips=self.trips(block, containers))

    def region(self, block: Block, body: tuple[Node, ...], containers: Containers) -> Region:
        variables = frozenset(str(containers.top.symbols.lookup(name)) for name in block.variables)
        origin = Origin(block.json.pointer)
        return Region(block.json.label, block.kind, body, variables, block.conditional, origin)

    def trips(self, block: Block, containers: Containers) -> tuple[str, Range] | None:
        """The variable of a counted loop, and its values."""
        symbols = containers.top.symbols
        values = block.header and block.header.values(symbols)
        return (str(symbols.lookup(block.header.test.variable)), values) if block.header and values else None

    def scope(
        self, state: State, entry: Vertex | None, containers: Containers, path: tuple[str, ...]
    ) -> Iterator[Node]:
        place = containers.places[entry]._replace(path=path)
        for node in state.children.get(entry, []):
            if node.is_access or node.is_exit:
                for edge in node.incoming:
                    if _is_innermost(edge) and not containers.is_binding(edge):
                        yield self.copy(edge, edge, None, containers, place)
            elif node.is_entry:
                yield from self.map(state, node, containers, path)
            elif node.kind == "NestedSDFG":
                yield from self.nested(node, containers, place)
            elif node.json.get("classpath", str).endswith("CopyLibraryNode"):
                reading, writing = node.inputs.get("_cpy_in"), node.outputs.get("_cpy_out")
                if reading and writing:
                    yield self.copy(reading, writing, node, containers, place)
                else:
                    yield self.unconnected_copy(node, place)
            else:
                yield from self.code(node, containers, place)

    def code(self, node: Vertex, containers: Containers, place: Place) -> Iterator[Node]:
        """A tasklet or a library node."""
        if node.kind == "Tasklet":
            yield read_tasklet(
                node, containers, place, self.origins.of(node.json, place.path, node.attributes)
            )

    def assignment(
        self, state: State, entry: Vertex, containers: Containers, origin: Origin
    ) -> Transfer | None:
        """A map at host level as a copy or fill, if it is one. Its name is no label that DaCe allows."""
        if containers.places[entry.parent].defaults.in_kernel:
            return None
        ranges, node, name = dict[str, Range](), entry, f"map {entry.json.label}"
        while node.is_entry:
            header, unknown = self.headers[node]
            inside = [child for child in state.children.get(node, []) if not child.is_exit]
            if unknown or len(inside) != 1:
                return None
            ranges, node = ranges | dict(header.ranges), inside[0]
        found = read_assignment(name, node, ranges, containers, origin) if node.kind == "Tasklet" else None
        return found and replace(found, name=self.map_names.fresh(name))

    def map(
        self, state: State, entry: Vertex, containers: Containers, path: tuple[str, ...]
    ) -> Iterator[Node]:
        origin = self.origins.of(entry.json, path, entry.attributes)
        if transfer := self.assignment(state, entry, containers, origin):
            yield transfer
            return
        header, unknown = self.headers[entry]
        inner = (*path, f"map {quoted(header.name)}")
        check_depth(len(inner), entry.json.pointer)
        body = tuple(self.scope(state, entry, containers, inner))
        if unknown:
            body = (Region(header.name, "dynamic range", body, unknown, conditional=True, origin=origin),)
        yield Map(header.name, header.schedule, header.ranges, body, origin)

    def nested(self, node: Vertex, containers: Containers, place: Place) -> Iterator[Node]:
        sdfg = node.attributes.child("sdfg")
        path = (*place.path, f"nested SDFG {quoted(node.json.label)}")
        flow = read_block(sdfg, len(path))
        known = len(self.names.symbols)
        mapping = node.attributes.get("symbol_mapping", dict)
        mapped = {
            name: self.mapped(name, mapping[name], place) for name in sorted(mapping.keys() - flow.variables)
        }
        symbols = self.symbols_of(flow, mapped)
        variables = frozenset(self.names.symbols[known:]) & self.names.assigned
        arguments = {
            connector: _argument(edge, is_source, containers, place)
            for edges, is_source in ((node.outputs, False), (node.inputs, True))
            for connector, edge in edges.items()
        }
        top = place._replace(symbols=symbols, path=path, depth=len(path))
        body = self.sdfg(flow, Containers(sdfg, top, self.arrays, arguments, self.version))
        origin = self.origins.of(node.json, place.path, node.attributes)
        yield Region(node.json.label, "nested SDFG", body, variables, origin=origin)

    def mapped(self, name: str, text: object, place: Place) -> Expr:
        """The value that a nested SDFG's symbol gets."""
        try:
            value = place.symbols.expr(text)
        except ExprError:
            return symbol(self.names.new_symbol(name, assigned=True))
        if self.substitute or value.value is not None or self.names.spellings.get(str(value)) == name:
            return value
        return symbol(self.names.new_symbol(name))

    def copy(
        self, reading: Edge, writing: Edge, node: Vertex | None, containers: Containers, place: Place
    ) -> Node:
        """A copy node with its two edges, or with no node, the one edge that is both."""
        first, last = reading.first().src, writing.last().dst
        src = Stated(containers.at_end(reading, True), reading.subset(True), reading.memlet)
        dst = Stated(containers.at_end(writing, False), writing.subset(False), writing.memlet)
        if place.defaults.in_kernel and containers.is_constant(reading.data if node else first.data):
            src = src._replace(data=containers.on_device(src.data))
        if node:
            name, origin = node.json.label, self.origins.of(node.json, place.path, node.attributes)
        else:
            name = f"{first.data}_to_{last.data}"
            origin = self.origins.of(
                reading.json, place.path, reading.memlet, last.attributes, first.attributes
            )
        name = self.copy_names.fresh(name)
        copy = read_copy(name, src, dst, node.attributes if node else None, place, self.version, origin)
        if not any(extent != 1 for axis in copy.src.ranges for extent in (axis.extent, axis.tile)):
            read = launch_access(src.data, copy.src, place)
            copy = copy if read is copy.src else replace(copy, src=read)
        if reading.memlet.flag("dynamic") or writing.memlet.flag("dynamic"):
            return Region(name, "dynamic memlet", (copy,), conditional=True, origin=origin)
        return copy

    def unconnected_copy(self, node: Vertex, place: Place) -> Copy:
        origin = self.origins.of(node.json, place.path, node.attributes)
        name = self.copy_names.fresh(node.json.label)
        help = "connect both `_cpy_in` and `_cpy_out`, or remove the node"
        self.faults.append((origin, f"copy {quoted(name)} lacks its source or its destination", help))
        side = Side.DEVICE if place.defaults.in_kernel else Side.HOST
        nothing = Array(self.names.fresh("unconnected"), DTYPES["uint8"], (), (), Storage.Register, side=side)
        self.arrays.by_name[nothing.name] = nothing
        end = Access.whole(nothing)
        return Copy(name, end, end, left_alone="it is not connected", origin=origin)


def _is_int64(value: object) -> bool:
    return type(value) is int and value.bit_length() < 64


def _is_innermost(edge: Edge) -> bool:
    """Whether an edge into an access node or a map exit describes a path between two access nodes."""
    return not edge.src.is_exit and edge.first().src.is_access and edge.last().dst.is_access


def _map_range(symbols: Symbols, axis: list[Any]) -> Range | None:
    try:
        ranges = symbols.subset({"ranges": axis}).ranges
    except ExprError:
        return None
    return ranges[0] if ranges and ranges[0].tile == 1 else None


def _argument(edge: Edge, is_source: bool, containers: Containers, place: Place) -> Argument:
    data = containers.at_end(edge, is_source)
    try:
        return Argument(data, data.access(place.symbols.subset(edge.subset(is_source)).ranges))
    except ExprError:
        return Argument(data, None)
