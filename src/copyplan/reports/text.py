"""Findings for people, in the manner of rustc: place, source line, notes and help."""

import re
from collections.abc import Callable, Iterable

from copyplan.diagnostics import Diagnostic
from copyplan.reports.terminal import cells, paint
from copyplan.reports.words import printable

SourceLine = Callable[[Diagnostic], str]
"""Gives the line of the file that a finding points at, or "" if it is not worth showing."""

_WINDOW = 100
_LEAD_IN = 30
_CUT = "..."
_STRING = r'"(?:[^"\\]|\\.)*"?'
_TOKEN = re.compile(rf"{_STRING}|[-+.\w]+|\S")


def render_text(findings: Iterable[Diagnostic], source_line: SourceLine, colour: bool = False) -> str:
    """Each finding as a block that ends with an empty line."""
    return "\n".join(_block(finding, source_line(finding).rstrip(), colour) for finding in findings)


def render_concise(findings: Iterable[Diagnostic], colour: bool = False) -> str:
    """A line for each finding."""
    return "\n".join(
        f"{paint(_place(finding), 'strong', colour)}: {_label(finding, colour)}: {printable(finding.message)}"
        for finding in findings
    )


def _label(finding: Diagnostic, colour: bool) -> str:
    return paint(f"{finding.severity}[{finding.code}]", finding.severity, colour)


def _place(finding: Diagnostic) -> str:
    return printable(":".join(str(part) for part in (finding.file, finding.line, finding.column) if part))


def _block(finding: Diagnostic, line: str, colour: bool) -> str:
    margin = " " * len(str(finding.line or 0))
    rows = [_label(finding, colour) + paint(f": {printable(finding.message)}", "strong", colour)]
    if place := _place(finding):
        rows.append(f"{margin}{paint('-->', 'frame', colour)} {place}")
    if line and (finding.pointer or line != "{"):  # The brace that opens the file tells nothing.
        bar = paint(f"{margin} |", "frame", colour)
        shown, indent, length = _excerpt(line, (finding.column or 1) - 1)
        rows += [
            bar,
            f"{paint(f'{finding.line} |', 'frame', colour)} {shown}",
            f"{bar} {' ' * indent}{paint('^' * length, finding.severity, colour)}",
            bar,
        ]
    equals = paint(f"{margin} =", "frame", colour)
    rows += [f"{equals} {paint('note', 'strong', colour)}: {printable(note)}" for note in finding.notes]
    if finding.help:
        rows.append(f"{equals} {paint('help', 'help', colour)}: {printable(finding.help)}")
    return "\n".join(rows) + "\n"


def _excerpt(line: str, start: int) -> tuple[str, int, int]:
    """The part of `line` around `start`, then the indent and the length of its underline, in cells."""
    first = 0 if len(line) <= _WINDOW + len(_CUT) or start <= _LEAD_IN + len(_CUT) else start - _LEAD_IN
    last = first + _WINDOW if len(line) > first + _WINDOW + len(_CUT) else len(line)
    before = (_CUT if first else "") + _visible(line[first:start])
    rest = line[start:last]
    shown = before + _visible(rest) + (_CUT if last < len(line) else "")
    return shown, cells(before), max(1, cells(_visible(rest[: _value_length(rest)])))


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
