"""Tasklets for the reference: each one's code compiled by itself into a host function."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from copyplan.graph.graph import Graph
from copyplan.model.nodes import Tasklet
from copyplan.model.scopes import accesses, walk
from copyplan.runtime.build.cxx import build_library, load_library
from copyplan.verification.contents import Certainty, Contents
from copyplan.verification.indexing import Batch, element_offsets

_HEADER = Path(__file__).with_name("tasklet_runner.h")
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*", re.ASCII)
# IEEE 754 leaves the rounding of these open, and a GPU's differs from the C library's.
_INEXACT_CALL = re.compile(
    r"\b(a?(sin|cos|tan)h?|atan2|sincos|exp(2|10|m1)?|log(2|10|1p)?|pow|cbrt|hypot|erfc?|[lt]gamma|[jy][01n])f?\s*\("
)


class Tasklets:
    """The tasklets of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._variables: dict[int, list[str]] = {}
        sources = {}
        for node, scope in walk(graph.body):
            if isinstance(node, Tasklet):
                visible = {*graph.symbols, *dict(scope.loops)} - node.inputs.keys() - node.outputs.keys()
                self._variables[id(node)] = sorted(visible.intersection(_IDENTIFIER.findall(node.code or "")))
                sources[id(node)] = _body(graph, node, self._variables[id(node)])
        names = {body: f"reference_{index}" for index, body in enumerate(dict.fromkeys(sources.values()))}
        self._names = {key: names[body] for key, body in sources.items()}
        if names:
            functions = (
                f'extern "C" void {name}(reference::Step& _Step) {body}' for body, name in names.items()
            )
            source = "\n".join([_HEADER.read_text(encoding="utf-8"), *functions])
            self._library = load_library(build_library({"reference.cpp": source}, ("-O0", "-w")))

    def run(self, tasklet: Tasklet, arrays: Mapping[str, Contents], batch: Batch, count: int) -> None:
        """Run the `count` iterations of a batch, one after the other."""
        ports: list[int | None] = []
        kept = []
        for access, _ in accesses(tasklet):
            contents = arrays[access.array]
            offsets = element_offsets(contents.array, access, batch, count)
            certainty = contents.certainty.ctypes.data - contents.layout.span.start
            ports += [contents.data.ctypes.data + contents.origin, certainty, offsets.ctypes.data]
            kept.append(offsets)
        for name in self._variables[id(tasklet)]:
            kept.append(np.zeros(count, np.int64) + batch[name])
            ports += [None, None, kept[-1].ctypes.data]
        best = Certainty.APPROXIMATE if _INEXACT_CALL.search(tasklet.code or "") else Certainty.COMPUTED
        function = self._library[self._names[id(tasklet)]]
        table = (ctypes.c_void_p * len(ports))(*ports)
        self._library.reference_run(function, table, ctypes.c_int64(count), ctypes.c_uint8(best))


def _body(graph: Graph, tasklet: Tasklet, variables: list[str]) -> str:
    """The function's body. `_Step` is a name that C++ reserves, so it hides none of the tasklet's."""
    before, after = [], []
    connectors = [*sorted(tasklet.inputs), *sorted(tasklet.outputs)]
    for port, (name, (access, written)) in enumerate(zip(connectors, accesses(tasklet), strict=True)):
        kind = f"::reference::{graph.arrays[access.array].dtype.name}_format"
        before.append(f"{kind}::Value {name} = {'{}' if written else f'_Step.read<{kind}>({port})'};")
        if written:
            after.append(f"_Step.write<{kind}>({port}, {name});")
    for port, name in enumerate(variables, len(connectors)):
        before.append(f"const ::int64_t {name} = _Step.variable({port});")
    code = ["if (_Step.certainty != ::reference::undefined) [&] {", tasklet.code or "", "}();"]
    return "\n".join(["{", *before, *code, *after, "}"])
