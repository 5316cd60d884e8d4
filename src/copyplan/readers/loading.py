"""Reading a graph file of either format."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from copyplan.graph.graph import Graph
from copyplan.readers import decoding, strict_json
from copyplan.readers.errors import FileFault, ForeignFile, NotAGraphError, ReadError
from copyplan.readers.source import JsonSource


def load(path: str | os.PathLike[str], *, lenient: bool = False) -> Graph:
    """Read a native graph or a DaCe SDFG. The content decides the format, not the name.

    Args:
        path: The file, which may be gzipped.
        lenient: Leave out a native graph's faulty arrays and nodes, and list their faults in
            `Graph.findings`, so that the rest can still be checked.

    Raises:
        CopyPlanError: The file is no valid graph; its `diagnostics` hold every fault found.
        OSError: The file cannot be read.
    """
    name = os.fspath(path)
    with open(name, "rb") as stream:
        data = read_limited(stream, name)
    return loads(data, name, lenient=lenient)


def read_limited(stream: BinaryIO, name: str) -> bytes:
    """All of a file or pipe. Raises `ReadError` as soon as it is known to exceed the size limit."""
    content = io.BytesIO()
    size = 0
    with contextlib.suppress(io.UnsupportedOperation):  # A stream in memory has no descriptor.
        size = os.fstat(stream.fileno()).st_size
    while max(size, content.tell()) <= decoding.MAX_BYTES:
        if not content.write(stream.read(decoding.CHUNK_BYTES)):
            return content.getvalue()
    raise ReadError([decoding.too_large().diagnostic(name)])


def loads(data: bytes | str, name: str = "<string>", *, lenient: bool = False) -> Graph:
    """Like `load`, from a file's content. `name` stands for the file in findings."""
    if not _is_content(data):
        ways = "Graph.from_dict takes a native graph's dict, and json.dumps makes text of an SDFG's"
        if not isinstance(data, Mapping):
            ways = "copyplan.load takes a path, and an open file gives its content by read()"
        raise TypeError(f"expected a file's content as str or bytes, not {type(data).__name__}: {ways}")
    source = None
    try:
        content = data.encode(errors="surrogatepass") if isinstance(data, str) else bytes(data)
        source = JsonSource(name, decoding.decode(content))
        document = _parse(source)
        if source.native:
            strict_json.refuse_half_characters(source)
    except FileFault as fault:
        if isinstance(data, str) and data.endswith((".json", ".sdfg", ".sdfgz")):
            fault.help = "this looks like a file's name: `loads` takes the content, and `load` a path"
        foreign = isinstance(fault, ForeignFile) and not name.endswith((".sdfg", ".sdfgz"))
        raise (NotAGraphError if foreign else ReadError)([fault.diagnostic(name)], source) from None
    if not source.native:
        from copyplan.readers.dace import read_sdfg

        return read_sdfg(document, source)
    graph = _read_native(document, source)
    if graph.findings and not lenient:
        raise ReadError(graph.findings, source)
    return graph


def _is_content(data: Any) -> bool:
    try:
        return isinstance(data, str) or memoryview(data) is not None
    except TypeError:
        return False


def _parse(source: JsonSource) -> dict[str, Any]:
    """The document, with `source.native` set to its format."""
    try:
        document = strict_json.parse(source)
    except FileFault as fault:
        if decoding.looks_like_graph(source.text):
            raise
        raise ForeignFile(fault.message, fault.help, fault.position, fault.pointer) from None
    if isinstance(document, dict):
        if document.get("type") == "SDFG" and "copyplan" not in document:
            source.native = False
            return document
        if "copyplan" in document or {"arrays", "body"} <= document.keys():
            return document
    raise ForeignFile(
        "the file is JSON, but neither a native graph nor a DaCe SDFG",
        'a native graph is an object with "copyplan": 1, "arrays" and "body"; save an SDFG with `sdfg.save`',
    )


def _read_native(document: dict[str, Any], source: JsonSource) -> Graph:
    from copyplan.graph.assemble import assemble  # Imports pydantic, which DaCe files do not need.

    graph, problems = assemble(document, Graph)
    findings = tuple(
        problem.diagnostic(source.file, source.locate(problem.place.pointer, problem.place.on_key))
        for problem in problems
    )
    return replace(graph, findings=findings, source=source)
