"""Parsing JSON with a nesting limit and no duplicate keys, and naming the cause when it fails.

The standard parser does the work. The slower scans here run only to place a fault.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from copyplan.graph.problems import pointer_step
from copyplan.readers.errors import FileFault
from copyplan.readers.source import JsonSource
from copyplan.suggest import excerpt

MAX_DEPTH = 400
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TOKEN = re.compile(rf"{_STRING}|[{{}}\[\],:]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{}[]'))
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_UNICODE_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_CAUSES = (
    (r"//|/\*|#", "JSON has no comments", "remove the comment"),
    (r"<<<<<<<|=======|>>>>>>>", "the file has a merge conflict", "resolve it and remove the markers"),
    ("['\u2018\u2019\u201c\u201d]", "JSON text is in straight double quotes", 'replace these quotes by "'),
    (r"```", "this is a Markdown fence, not JSON", "remove the lines that start with backticks"),
    (r"True|False|None", "this is Python's spelling, not JSON's", "write true, false or null"),
    (
        r"[^\S \t\n]|[\ufeff\u200b]",
        "this invisible character is no JSON space",
        "replace it by a plain space",
    ),
    (r"\Z", "the file ends before its JSON does", "close the open brackets, or save the file again"),
)
_PARSER_CAUSES = {
    "Expecting value": ("expected a JSON value", 'write a number, "text", a list or an object'),
    "Expecting property name": ("expected a key in double quotes", 'write members as "key": value'),
    "Expecting ':'": ("expected `:` after the key", 'write members as "key": value'),
    "Expecting ','": (
        "expected `,` or a closing bracket",
        'add a comma before this, or quote it as in "N + 2"',
    ),
    "Unterminated string": ("this text has no closing quote", "close it, or save the file again"),
    "Invalid control": ("JSON text cannot hold a line break or tab", r"close the text, or write \n or \t"),
    "Invalid \\": ("this backslash starts no JSON escape", r"write a backslash as \\"),
    "Extra data": ("more follows the end of the JSON", "keep one graph in a file, and check the brackets"),
}


class _DuplicateKeyError(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _DuplicateKeyError
    return members


def parse(source: JsonSource) -> Any:
    """The value of the source's text. Raises `FileFault`."""
    if not source.text or source.text.isspace():
        raise FileFault("the file is empty", "save the graph again")
    try:
        value = json.loads(source.text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise _syntax_fault(source, error) from None
    except _DuplicateKeyError:
        raise next(_duplicate_keys(source)) from None
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError:
        longest = max(re.finditer(r"[0-9]+", source.text), key=lambda number: len(number[0]))
        position = source.position(longest.start())
        raise FileFault("a number has too many digits", "keep numbers below 2**63", position) from None
    if _nests_too_deep(source.text):
        raise _too_deep(source)
    return value


def refuse_half_characters(source: JsonSource) -> None:
    """Raise `FileFault` at an escape that is half a surrogate pair: no output could hold it."""
    for escape in _UNICODE_ESCAPE.finditer(source.text):
        if escape[1]:
            help = "write the character itself, or both halves of its escape"
            raise FileFault(f"`{escape[1]}` is half of a character", help, source.position(escape.start()))


def _nests_too_deep(text: str) -> bool:
    """Reduce valid JSON to its brackets, then strip the innermost pairs level by level."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_ONE_KIND_OF_BRACKET, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _too_deep(source: JsonSource) -> FileFault:
    depth = offset = 0
    for token in _TOKEN.finditer(source.text):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth > MAX_DEPTH:
            offset = token.start()
            break
    message = f"the JSON is nested more than {MAX_DEPTH} levels deep"
    return FileFault(
        message, "flatten the graph: inline nested SDFGs, or merge maps", source.position(offset)
    )


def _duplicate_keys(source: JsonSource) -> Iterator[FileFault]:
    path: list[str | int] = []
    keys: list[dict[str, int]] = []
    previous = None
    for token in _TOKEN.finditer(source.text):
        if token[0] in ("{", "["):
            path.append(0)
            keys.append({})
        elif token[0] in ("}", "]"):
            del path[-1], keys[-1]
        elif token[0] == "," and isinstance(path[-1], int):
            path[-1] += 1
        elif token[0] == ":" and previous:
            key = path[-1] = json.loads(previous[0])
            first = keys[-1].setdefault(key, previous.start())
            if first != previous.start():
                yield FileFault(
                    f"duplicate key {excerpt(key)}; it is also on line {source.position(first)[0]}",
                    "remove or rename one of the two",
                    source.position(previous.start()),
                    "".join(map(pointer_step, path)).encode(errors="replace").decode(),
                )
        previous = token


def _syntax_fault(source: JsonSource, error: json.JSONDecodeError) -> FileFault:
    text, offset = source.text, error.pos
    # Python 3.13 points at a trailing comma, earlier versions at the bracket after it.
    comma = offset if "trailing comma" in error.msg else len(text[:offset].rstrip()) - 1
    if comma >= 0 and re.compile(r",\s*[\]}]").match(text, comma):
        return FileFault("JSON allows no trailing comma", "remove this comma", source.position(comma))
    if not error.msg.startswith("Invalid"):
        for pattern, message, help in _CAUSES:
            if re.compile(pattern).match(text, offset):
                return FileFault(message, help, source.position(offset))
    known = (cause for start, cause in _PARSER_CAUSES.items() if error.msg.startswith(start))
    message, help = next(known, (error.msg, "correct the JSON here"))
    return FileFault(f"invalid JSON: {message}", help, source.position(offset))
