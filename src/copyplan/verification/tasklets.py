"""Tasklets for the reference: each one's code compiled by itself into a host function."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from copyplan.codegen.tasklet_text import TaskletSpan, macro_guards
from copyplan.graph.graph import Graph
from copyplan.model.cpp_words import words
from copyplan.model.nodes import Tasklet
from copyplan.model.scopes import accesses, walk
from copyplan.runtime.build.cxx import build_library, load_library
from copyplan.runtime.build.tasklet_errors import placed_at_tasklets
from copyplan.verification.contents import Certainty, Contents
from copyplan.verification.indexing import Batch, element_offsets

_HEADER = Path(__file__).with_name("tasklet_runner.h")
_FIRST_LINE = 1000  # Of a tasklet's code, however many lines declare its variables.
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
                self._variables[id(node)] = sorted(visible.intersection(words(node.code)))
                sources[id(node)] = _body(graph, node, self._variables[id(node)])
        names = {body: f"reference_{index}" for index, body in enumerate(dict.fromkeys(sources.values()))}
        self._names = {key: names[body] for key, body in sources.items()}
        if names:
            source, spans = _HEADER.read_text(encoding="utf-8"), []
            nodes = {sources[id(n)]: n for n, _ in reversed(list(walk(graph.body))) if isinstance(n, Tasklet)}
            for body, name in names.items():
                # In the compiler's messages, each function is a file of its own.
                spans.append(TaskletSpan(graph, nodes[body], f"{name}.cpp", _FIRST_LINE))
                source += f'\n#line 1 "{name}.cpp"\nextern "C" void {name}{body}'
            with placed_at_tasklets(spans):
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
    """The function's parameter and body."""
    before, after = [], []
    connectors = [*sorted(tasklet.inputs), *sorted(tasklet.outputs)]
    step = "_Step"
    while step in (*connectors, *variables):
        step += "_"
    for port, (name, (access, written)) in enumerate(zip(connectors, accesses(tasklet), strict=True)):
        kind = f"::reference::{graph.arrays[access.array].dtype.name}_format"
        before.append(f"{kind}::Value {name} = {'{}' if written else f'{step}.read<{kind}>({port})'};")
        if written:
            after.append(f"{step}.write<{kind}>({port}, {name});")
    for port, name in enumerate(variables, len(connectors)):
        before.append(f"const ::int64_t {name} = {step}.variable({port});")
    code = [
        f"if ({step}.certainty != ::reference::undefined) [&] {{",
        f"#line {_FIRST_LINE}",
        tasklet.code or "",
        "",  # For a backslash at its end.
    ]
    hide, restore = macro_guards([*connectors, *variables])
    return "\n".join([f"(reference::Step& {step}) {{", *hide, *before, *code, "}();", *after, *restore, "}"])
