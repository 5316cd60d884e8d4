"""Findings for people, in the manner of rustc: place, source line, notes and help."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from copyplan.diagnostics import Diagnostic
from copyplan.reports.words import printable

SourceText = Callable[[str], str | None]
"""Gives the text of a file by the name that findings use."""

_WINDOW = 100
_LEAD_IN = 30
_CUT = "..."
_STYLES = {"error": "1;31", "warning": "1;33", "frame": "1;34", "help": "1;36", "strong": "1"}
_DACE_POINTERS = ("/nodes/", "/edges/", "/attributes/")
_STRING = r'"(?:[^"\\]|\\.)*"?'
_TOKEN = re.compile(rf"{_STRING}|[-+.\w]+|\S")


def render_text(findings: Iterable[Diagnostic], source: SourceText, colour: bool = False) -> str:
    """Each finding as a block that ends with an empty line."""

    @lru_cache(maxsize=1)
    def lines(file: str) -> list[str]:
        return (source(file) or "").split("\n")

    def source_line(finding: Diagnostic) -> str:
        # A node of an SDFG starts with a bare brace, which tells nothing; its notes give the place.
        if not finding.file or not finding.line or finding.pointer.startswith(_DACE_POINTERS):
            return ""
        return "".join(lines(finding.file)[finding.line - 1 : finding.line]).rstrip()

    return "\n".join(_block(finding, source_line(finding), colour) for finding in findings)


def render_concise(findings: Iterable[Diagnostic], colour: bool = False) -> str:
    """A line for each finding."""
    return "\n".join(
        f"{_paint(_place(finding), 'strong', colour)}: {_label(finding, colour)}: {printable(finding.message)}"
        for finding in findings
    )


def _paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour else text


def _label(finding: Diagnostic, colour: bool) -> str:
    return _paint(f"{finding.severity}[{finding.code}]", finding.severity, colour)


def _place(finding: Diagnostic) -> str:
    return printable(":".join(str(part) for part in (finding.file, finding.line, finding.column) if part))


def _block(finding: Diagnostic, line: str, colour: bool) -> str:
    margin = " " * len(str(finding.line or 0))
    rows = [_label(finding, colour) + _paint(f": {printable(finding.message)}", "strong", colour)]
    if place := _place(finding):
        rows.append(f"{margin}{_paint('-->', 'frame', colour)} {place}")
    if line:
        bar = _paint(f"{margin} |", "frame", colour)
        shown, indent, length = _excerpt(line, (finding.column or 1) - 1)
        rows += [
            bar,
            f"{_paint(f'{finding.line} |', 'frame', colour)} {shown}",
            f"{bar} {' ' * indent}{_paint('^' * length, finding.severity, colour)}",
            bar,
        ]
    equals = _paint(f"{margin} =", "frame", colour)
    rows += [f"{equals} {_paint('note', 'strong', colour)}: {printable(note)}" for note in finding.notes]
    if finding.help:
        rows.append(f"{equals} {_paint('help', 'help', colour)}: {printable(finding.help)}")
    return "\n".join(rows) + "\n"


def _excerpt(line: str, start: int) -> tuple[str, int, int]:
    """The part of `line` around `start`, then the indent and the length of its underline, in cells."""
    first = 0 if len(line) <= _WINDOW + len(_CUT) or start <= _LEAD_IN + len(_CUT) else start - _LEAD_IN
    last = first + _WINDOW if len(line) > first + _WINDOW + len(_CUT) else len(line)
    before = (_CUT if first else "") + _visible(line[first:start])
    rest = line[start:last]
    shown = before + _visible(rest) + (_CUT if last < len(line) else "")
    return shown, _cells(before), max(1, _cells(_visible(rest[: _value_length(rest)])))


def _value_length(text: str) -> int:
    """How much of `text` the JSON value at its start takes; all of it if the value goes on."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth <= 0:
            return token.end()
    return len(text)


def _visible(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _cells(text: str) -> int:
    return sum(
        0 if unicodedata.category(char) in ("Mn", "Me") else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
