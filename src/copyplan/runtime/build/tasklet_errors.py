"""Tracing a compiler's errors back to the tasklets that caused them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from copyplan.codegen.tasklet_text import TaskletSpan
from copyplan.diagnostics import CopyPlanError, Diagnostic, quoted
from copyplan.runtime.build.toolchain import ToolchainError
from copyplan.suggest import excerpt

# GCC and Clang write `file:line:column: error: ...`, and NVRTC `file(line): error: ...`.
_ERROR = re.compile(r"^([\w./+-]+)[:(](\d+)(?::\d+|\))?: (?:\w+ )?error(?: #[\w-]+)?: (.*)", re.MULTILINE)
# An error inside a template or a macro names the line that used it.
_USE = re.compile(
    r"^(?P<file>\w+\.\w+):(?P<line>\d+):.*(?:required from|requested here|in expansion of)"
    r"|at line (?P<number>\d+)",
    re.MULTILINE,
)
_NO_CODE = re.compile(r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""")
# What the code lacks at its end, such as a semicolon, is missed at the braces that follow it.
_CLOSING_LINES = 2


class TaskletError(CopyPlanError, ToolchainError):
    """A tasklet does not compile: a fault of the graph that only a compiler finds."""

    log = ""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.log}"


class _Error(NamedTuple):
    file: str
    line: int
    message: str


@contextmanager
def placed_at_tasklets(spans: Sequence[TaskletSpan]) -> Iterator[None]:
    """Raise `TaskletError` in the place of a compiler's failure that one of these tasklets caused."""
    try:
        yield
    except ToolchainError as failure:
        if not (findings := _findings(str(failure), spans)):
            raise
        error = TaskletError(findings)
        error.log = str(failure)
        raise error from None


def _findings(log: str, spans: Sequence[TaskletSpan]) -> list[Diagnostic]:
    """The first error of each tasklet. Those after a stray brace mean nothing."""
    errors = [_Error(file, int(line), message.strip()) for file, line, message in _ERROR.findall(log)]
    if not errors:
        return []
    uses = [
        _Error(use["file"] or errors[0].file, int(use["line"] or use["number"]), errors[0].message)
        for use in _USE.finditer(log)
    ]
    for candidates in (errors, uses):
        findings: list[Diagnostic] = []
        for span in spans:
            bare = _NO_CODE.sub("", span.node.code or "")
            stray = bare.count("{") != bare.count("}")
            end = span.line + len(_lines(span)) + _CLOSING_LINES
            later = [e for e in candidates if e.file == span.file and e.line >= span.line - _CLOSING_LINES]
            if stray and not later and not findings:
                later = [_Error(span.file, end, errors[0].message)]
            if error := next((e for e in later if stray or e.line < end), None):
                findings.append(_finding(span, error, stray))
                if stray:
                    break
        if findings:
            return findings
    return []


def _lines(span: TaskletSpan) -> list[str]:
    return (span.node.code or "").split("\n")


def _finding(span: TaskletSpan, error: _Error, stray_brace: bool) -> Diagnostic:
    lines = _lines(span)
    index = min(max(error.line - span.line, 0), len(lines) - 1)
    message = (
        f"tasklet {quoted(span.node.name)} does not compile: {error.message}, in line {index + 1} of its code"
    )
    help = "write C++ statements over the connectors, the symbols and the map parameters"
    if stray_brace:
        help = "pair the code's braces"
    elif error.line < span.line:
        help = "rename the connector or symbol that the compiler cannot declare"
    finding = span.graph.diagnostic("invalid-graph", span.node.origin, message, help)
    return replace(finding, notes=(*finding.notes, f"line {index + 1} is {excerpt(lines[index].strip())}"))
