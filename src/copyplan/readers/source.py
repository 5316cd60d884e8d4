"""Finding JSON pointers in a file's text, on demand."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

_SEPARATOR = re.compile(r"[ \t\n,:]*")
_BLOCK = 4096
# Values are parsed only to find where they end, so objects are thrown away as they are read.
_SKIPPER = json.JSONDecoder(object_pairs_hook=bool)


class _Member(NamedTuple):
    """Where an object's member or a list's item starts, and where its value does."""

    start: int
    value: int


class JsonSource:
    """The text of a graph file. Nothing is indexed until a finding asks, and then only up to it.

    Attributes:
        file: The name shown in findings.
        text: The decoded text, with `\\n` ending its lines.
        native: Whether it is a native graph, whose lines are worth showing.
    """

    def __init__(self, file: str, text: str, native: bool = True) -> None:
        self.file, self.text, self.native = file, text, native
        self._members: dict[int, tuple[dict[str, _Member], Iterator[tuple[str, _Member]]]] = {}

    def __reduce__(self) -> tuple[type[JsonSource], tuple[str, str, bool]]:
        return JsonSource, (self.file, self.text, self.native)

    def locate(self, pointer: str, on_key: bool = False) -> tuple[int, int] | None:
        """The line and column, from 1, of a JSON pointer's value, or of the key before it."""
        root = self._skip_separator(0)
        member = _Member(root, root)
        for step in pointer.split("/")[1:]:
            found = self._member(member.value, step.replace("~1", "/").replace("~0", "~"))
            if found is None:
                return None
            member = found
        return self.position(member.start if on_key else member.value)

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column, from 1, of a character."""
        block = offset - offset % _BLOCK
        line, line_start = self._blocks[offset // _BLOCK]
        line_start = self.text.rfind("\n", block, offset) + 1 or line_start
        return line + self.text.count("\n", block, offset), offset - line_start + 1

    def line(self, number: int) -> str:
        """The text of a line, counted from 1; empty beyond the last."""
        return self._lines[number - 1] if 1 <= number <= len(self._lines) else ""

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _blocks(self) -> list[tuple[int, int]]:
        """For each block of text, the number and the offset of the line that it starts in."""
        blocks = [(1, 0)]
        for start in range(0, len(self.text), _BLOCK):
            line, line_start = blocks[-1]
            line += self.text.count("\n", start, start + _BLOCK)
            blocks.append((line, self.text.rfind("\n", start, start + _BLOCK) + 1 or line_start))
        return blocks

    def _skip_separator(self, offset: int) -> int:
        separator = _SEPARATOR.match(self.text, offset)
        return separator.end() if separator else offset

    def _member(self, container: int, key: str) -> _Member | None:
        if container not in self._members:
            self._members[container] = {}, self._scan(container)
        known, unread = self._members[container]
        while key not in known and (following := next(unread, None)):
            known[following[0]] = following[1]
        return known.get(key)

    def _scan(self, container: int) -> Iterator[tuple[str, _Member]]:
        """The members of the value at `container`. Each is skipped only when the next is asked for."""
        opening = self.text[container]
        if opening not in "{[":
            return
        index, start = 0, self._skip_separator(container + 1)
        while self.text[start] not in "}]":
            key, value = str(index), start
            if opening == "{":
                key, key_end = _SKIPPER.raw_decode(self.text, start)
                value = self._skip_separator(key_end)
            yield key, _Member(start, value)
            index, start = index + 1, self._skip_separator(_SKIPPER.raw_decode(self.text, value)[1])
