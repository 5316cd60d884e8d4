"""Writing a native graph file: a line for each array, copy and tasklet, so that diffs are short."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from copyplan.files import write_atomic
from copyplan.graph.graph import Graph, require_graph


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write `graph` as a native file, which `load` reads back as an equal graph.

    The file is replaced in one step; on failure an existing one is left whole.

    Raises:
        CopyPlanError: The graph came from DaCe, or is not valid.
        OSError: The file cannot be written.
    """
    write_atomic(path, dumps(graph))


def dumps(graph: Graph) -> str:
    """The text that `save` writes."""
    require_graph(graph)
    document = graph.to_dict()
    arrays = [f"{_json(name)}: {_json(entry)}" for name, entry in document.pop("arrays").items()]
    body = _body_text(document.pop("body"), "  ")
    members = [f"{_json(key)}: {_json(value)}" for key, value in document.items()]
    return _block("{}", [*members, f'"arrays": {_block("{}", arrays, "  ")}', f'"body": {body}'], "") + "\n"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block(brackets: str, items: Sequence[str], indent: str) -> str:
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}" if items else brackets


def _body_text(nodes: Sequence[dict[str, Any]], indent: str) -> str:
    items = []
    for node in nodes:
        line = _json({key: value for key, value in node.items() if key != "body"})
        if "body" in node:
            line = f'{line[:-1]}, "body": {_body_text(node["body"], indent + "  ")}}}'
        items.append(line)
    return _block("[]", items, indent)
