"""The context that a finding shows: the path of states and maps, and the line of Python."""

from __future__ import annotations

import re

from copyplan.model.nodes import Origin
from copyplan.readers.dace.fields import Json, whole

# A node that DaCe made itself points at DaCe's own source, which is of no use to the reader.
_INSIDE_DACE = re.compile(r"[/\\]dace[/\\](?:sdfg|frontend|transformation|libraries|codegen)[/\\]")


class Origins:
    """Builds the origins of one file's nodes and edges."""

    def __init__(self, root: Json) -> None:
        files = root.fields.get("source_files")
        self._files: dict[int | None, object] = dict(enumerate(files)) if isinstance(files, list) else {}

    def of(self, item: Json, path: tuple[str, ...], *attributes: Json) -> Origin:
        """The origin of `item`. The first of `attributes` with usable debug information gives the line."""
        notes = [f"in {' > '.join(path)}"] if path else []
        lines = (self._python_line(candidate.fields.get("debuginfo")) for candidate in attributes)
        if line := next(filter(None, lines), None):
            notes.append(f"from {line}")
        return Origin(item.pointer, tuple(notes))

    def _python_line(self, info: object) -> str | None:
        if not isinstance(info, dict):
            return None
        index, line = whole(info.get("file_index")), whole(info.get("start_line"))
        file = info.get("filename") or self._files.get(index)
        if not isinstance(file, str) or line is None or line < 1 or _INSIDE_DACE.search(file):
            return None
        return f"{file}:{line}"
