"""The data containers of one SDFG, and the memory behind each of its access nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from copyplan.diagnostics import quoted
from copyplan.model.nodes import Access, Array, Side, Storage
from copyplan.readers.dace.arrays import Arrays, Data, Home, describe, with_window_strides
from copyplan.readers.dace.control_flow import check_depth
from copyplan.readers.dace.defaults import Defaults, known_storage
from copyplan.readers.dace.fields import Json, Malformed
from copyplan.readers.dace.state import Edge, Vertex, view_binding
from copyplan.readers.dace.symbols import Symbols
from copyplan.suggest import did_you_mean
from copyplan.symbolic import ExprError

_SEEN_FROM_OUTSIDE = ("Global", "External")


class Place(NamedTuple):
    """One scope of a state: its symbols and defaults, and how a message leads to it."""

    symbols: Symbols
    defaults: Defaults
    path: tuple[str, ...] = ()
    depth: int = 0
    parameters: frozenset[str] = frozenset()
    kernel_parameters: frozenset[str] = frozenset()


class Argument(NamedTuple):
    """The outer data that a nested SDFG's connector stands for. `window` is None if not understood."""

    data: Data
    window: Access | None


class Containers:
    """Resolves the names of one SDFG's data.

    `places` must hold the scope of every access node, and `settle` must have seen it, before it is resolved.
    """

    def __init__(
        self, sdfg: Json, top: Place, arrays: Arrays, arguments: Mapping[str, Argument] | None, version: int
    ) -> None:
        self.top = top
        self.places: dict[Vertex | None, Place] = {None: top}
        self._descriptors = sdfg.attributes.child("_arrays")
        self._constants = sdfg.attributes.get("constants_prop", dict)
        self._nested_name = None if arguments is None else sdfg.attributes.get("name", str) or "nested"
        self._arrays = arrays
        self._arguments = arguments or {}
        self._version = version
        self._default_storages: dict[str, Storage] = {}
        self._on_host: set[str] = set()
        self._references: dict[str, Vertex] = {}
        self.names = frozenset(self._descriptors.fields)
        self.changing: set[str] = set()
        """The names of the data that no symbol can stand for: all but scalar arguments that are only read."""
        if arrays.whole:
            self.changing = {
                name for name in self.names if self.kind(name) != "Scalar" or not self._is_given(name)
            }
        self._resolved: dict[tuple[str, Vertex | None], Data] = {}

    def settle(self, node: Vertex) -> None:
        """Note an access node. The first one of an array decides what its `Default` storage is."""
        defaults = self.places[node.parent].defaults
        name = node.data.partition(".")[0]
        self._default_storages.setdefault(name, defaults.storage)
        if node.incoming:
            self.changing.add(name)
        if not defaults.in_kernel:
            self._on_host.add(name)
        if "set" in node.inputs and (target := node.inputs["set"].first().src).is_access:
            self._references.setdefault(name, target)

    def kind(self, name: str) -> str:
        """The class of a descriptor."""
        return self._descriptors.child(name).kind

    def _is_given(self, name: str) -> bool:
        return self._nested_name is None and not self._descriptors.child(name).attributes.flag("transient")

    def everything(self) -> list[Array]:
        """All the memory that code of this SDFG can reach."""
        own = (self.named(n, None, "").array for n in sorted(self.names) if not self.kind(n).endswith("View"))
        return [*own, *self.arguments_of_program()]

    def arguments_of_program(self) -> list[Array]:
        """The memory that code outside the program can reach too."""
        return [array for array in self._arrays.by_name.values() if not (array.transient or array.view_of)]

    def at_end(self, edge: Edge, is_source: bool, depth: int = 0) -> Data:
        """The data at one end of an edge's path."""
        node = edge.end(is_source)
        if not node.is_access:
            return self.named(edge.data, None, edge.json.pointer)
        name = edge.data if edge.names(node) else node.data
        if name != node.data or not self.descriptor(name, node.json.pointer).kind.endswith("View"):
            return self.named(name, node.parent, node.json.pointer, depth)
        if (name, node) not in self._resolved:
            check_depth(depth, node.json.pointer)
            self._resolved[name, node] = self._arrays.add(self._view(node, depth), self._nested_name)
        return self._resolved[name, node]

    def is_binding(self, edge: Edge) -> bool:
        """Whether an edge's path only points a View or a Reference at other data."""
        first, last = edge.first(), edge.last()
        return last.dst_connector == "set" or any(
            self.descriptor(node.data, node.json.pointer).kind.endswith("View") and view_binding(node) is end
            for node, end in ((first.src, first), (last.dst, last))
        )

    def is_constant(self, name: str) -> bool:
        """Whether data is known when the SDFG is compiled, and so is present on both sides."""
        return name in self._constants

    def on_device(self, constant: Data) -> Data:
        """The device's own instance of a constant."""
        array = replace(constant.array, storage=Storage.Register, side=Side.DEVICE)
        return self._arrays.add(replace(constant, array=array), self._nested_name)

    def descriptor(self, name: str, pointer: str) -> Json:
        """The descriptor of an array or of a structure's member."""
        if name in self._descriptors.fields:
            return self._descriptors.child(name)
        owner, *members = name.split(".")
        found = self._descriptors.child(owner) if owner in self._descriptors.fields else None
        for member in members:
            found = found and _member(found, member)
        if found is None:
            hint = did_you_mean(name, self._descriptors.fields)
            raise Malformed(
                pointer, f"the SDFG has no data called {quoted(name)}", f"{hint}add it to the SDFG"
            )
        return found

    def named(self, name: str, scope: Vertex | None, pointer: str, depth: int = 0) -> Data:
        """Data that is no View, as the scope `scope` sees it."""
        if (name, scope) not in self._resolved:
            check_depth(depth, pointer)
            descriptor = self.descriptor(name, pointer)
            if name in self._arguments:
                data = self._argument(name, descriptor)
            else:
                home = self._home(name, descriptor, scope, depth)
                data = self._arrays.add(
                    describe(name, descriptor, self.places.get(scope, self.top).symbols, home),
                    self._nested_name,
                )
            self._resolved[name, scope] = data
        return self._resolved[name, scope]

    def _home(self, name: str, descriptor: Json, scope: Vertex | None, depth: int) -> Home:
        owner = name.rpartition(".")[0] if name not in self._descriptors.fields else ""
        target = self._references.get(name)
        transient = descriptor.attributes.flag("transient")
        if owner:
            fallback = self.named(owner, scope, descriptor.pointer, depth + 1).home
        elif target and target.data != name:
            fallback = self.named(target.data, target.parent, target.json.pointer, depth + 1).home
        else:
            only_in_kernels = name in self._default_storages and name not in self._on_host
            # A kernel gets a Scalar by value, so an access node inside it is the thread's own.
            by_value = descriptor.kind == "Scalar" and self.places.get(scope, self.top).defaults.in_kernel
            in_kernel = self.top.defaults.in_kernel or (transient and (only_in_kernels or by_value))
            storage = self._default_storages.get(name, self.top.defaults.storage)
            if not transient and self._nested_name is None:
                storage = Storage.CPU_Heap
            if self._arrays.whole and descriptor.attributes.member("lifetime") in _SEEN_FROM_OUTSIDE:
                transient = False
            fallback = Home(storage, Side.DEVICE if in_kernel else Side.HOST, transient)
        return _stated_home(descriptor, fallback)

    def _argument(self, name: str, descriptor: Json) -> Data:
        outer, window = self._arguments[name]
        inner = describe(name, descriptor, self.top.symbols, outer.home)
        if self._version > 1 and inner.offset == outer.offset and inner.array == outer.array:
            return outer
        array = replace(inner.array, view_of=outer.owner)
        bound = (outer, window) if self._version == 1 and window else outer.window
        return self._arrays.add(replace(inner, array=array, window=bound), self._nested_name)

    def _view(self, node: Vertex, depth: int) -> Data:
        descriptor = self.descriptor(node.data, node.json.pointer)
        symbols = self.places.get(node.parent, self.top).symbols
        stated = partial(describe, node.data, descriptor, symbols)
        binding = view_binding(node)
        is_source = binding is not None and binding.dst is node
        if binding is None or not binding.end(is_source).is_access:
            view = stated(self._unbound_home(node))
            return replace(view, obstacle=f"no edge tells what the View {quoted(node.data)} views")
        viewed = self.at_end(binding, is_source, depth + 1)
        if viewed.kind.startswith(("Structure", "Container")):
            return stated(self._element_home(binding, is_source, viewed, descriptor))
        view = stated(viewed.home)
        view = replace(view, array=replace(view.array, view_of=viewed.owner))
        subset = binding.subset(is_source)
        try:
            window = viewed.access(symbols.subset(subset).ranges) if subset else Access.whole(viewed.array)
        except ExprError as error:
            reason = f"the subset that {quoted(node.data)} views is not understood: {error}"
            return replace(view, obstacle=reason) if self._version == 1 else view
        if self._version == 1 and (viewed.false_strides or any(axis.step != 1 for axis in window.ranges)):
            view = with_window_strides(view, viewed, window)
        return replace(view, window=(viewed, window))

    def _unbound_home(self, node: Vertex) -> Home:
        in_kernel = self.places.get(node.parent, self.top).defaults.in_kernel
        return Home(Storage.Register, Side.DEVICE if in_kernel else Side.HOST, transient=True)

    def _element_home(self, binding: Edge, is_source: bool, container: Data, view: Json) -> Home:
        """A container holds pointers, so what a View takes out of it may live anywhere."""
        node = binding.end(is_source)
        connector = binding.first().src_connector if is_source else binding.last().dst_connector
        descriptor = self.descriptor(binding.data if binding.names(node) else node.data, node.json.pointer)
        element = _member(descriptor, connector) or descriptor.attributes.child("stype")
        return _stated_home(element, _stated_home(view, container.home))


def _stated_home(descriptor: Json, fallback: Home) -> Home:
    name = descriptor.attributes.member("storage")
    storage = known_storage(name)
    if storage is None:
        return fallback._replace(storage=Storage.Register, foreign=name)
    return fallback if storage is Storage.Default else fallback._replace(storage=storage, foreign=None)


def _member(structure: Json, name: str) -> Json | None:
    attributes = structure.attributes
    if "members" not in attributes.fields:
        attributes = attributes.child("stype").attributes
    for at, pair in enumerate(attributes.get("members", list)):
        if isinstance(pair, list | tuple) and len(pair) == 2 and pair[0] == name:
            return Json.of(pair[1], f"{attributes.pointer}/members/{at}/1")
    return None
