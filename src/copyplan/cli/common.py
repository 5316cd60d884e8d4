"""What the commands share: options, reading a graph, printing, and exit codes.

A command returns for exit 0. It raises `CopyPlanError` for findings (exit 1), and `CannotRun`,
`ToolchainError` or `OSError` when it cannot do its job (exit 2).
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from copyplan.cli.exit_codes import BROKEN_PIPE
from copyplan.diagnostics import (
    ADVICE_CODES,
    ERROR_CODES,
    WARNING_CODES,
    CopyPlanError,
    Diagnostic,
    Severity,
    has_error,
    quoted,
)
from copyplan.reports.terminal import paint
from copyplan.reports.text import render_text
from copyplan.reports.words import printable, suggestion

if TYPE_CHECKING:
    from copyplan.graph.graph import Graph
    from copyplan.passes.select import SelectCopies
    from copyplan.plan import Plan
    from copyplan.readers.source import JsonSource

ERRORS_FOUND = 1
COULD_NOT_RUN = 2
STDIN = Path("-")
STDIN_NAME = "<stdin>"
CODES = ERROR_CODES + WARNING_CODES + ADVICE_CODES
_WIDEST_TEXT = 120

_sources: dict[str, JsonSource] = {}
"""The files read so far whose lines are worth quoting. A node of an SDFG starts with a bare brace."""


class CannotRun(Exception):
    """The command cannot do its job. The message says why, and what to do."""


class Policy(StrEnum):
    """The values of `--policy`."""

    rules = "rules"
    tuned = "tuned"


FileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="A native graph or a DaCe SDFG; - reads standard input.")
]
DefineOption = Annotated[
    list[str] | None,
    typer.Option("-D", "--define", metavar="NAME=VALUE", help="Bind a symbol, as in -D N=256. Repeatable."),
]
PolicyOption = Annotated[Policy, typer.Option("--policy", help="How implementations are chosen.")]
ProfileOption = Annotated[
    Path | None,
    typer.Option(
        "--profile",
        metavar="FILE",
        help="A device profile from `copyplan calibrate`, in place of the H100's.",
    ),
]
NoZeroCopyOption = Annotated[
    bool, typer.Option("--no-zero-copy", help="Never copy with a kernel that addresses pinned memory.")
]
NoOptimizeOption = Annotated[
    bool, typer.Option("--no-optimize", help="Under `tuned`, batch, overlap and remove no copies.")
]
StreamsOption = Annotated[
    int | None,
    typer.Option("--streams", min=1, metavar="N", help="The most streams to use. 1 turns overlap off."),
]
CapturableOption = Annotated[
    bool, typer.Option("--capturable", help="Select only ways that a stream capture can record.")
]
ArchOption = Annotated[
    list[str] | None,
    typer.Option(
        "--arch",
        metavar="sm_90,...",
        help="Architectures to plan for, which may give kernels more shared memory. Default: any.",
    ),
]


def parse_symbols(defines: Iterable[str] | None) -> dict[str, int]:
    """The bindings of `-D NAME=VALUE` options."""
    symbols: dict[str, int] = {}
    for define in defines or ():
        match = re.fullmatch(r"\s*([^=\s]+)\s*=\s*([-+]?[0-9](?:_?[0-9]){0,30})\s*", define)
        if not match:
            raise CannotRun(f"-D takes a name and an integer, as in `-D N=256`, not {quoted(define)}")
        name, value = match[1], int(match[2])
        if not -(2**63) <= value < 2**63:
            raise CannotRun(f"-D {quoted(define)}: the value does not fit 64 bits")
        if symbols.setdefault(name, value) != value:
            raise CannotRun(f"-D gives {quoted(name)} two values, {symbols[name]} and {value}")
    return symbols


def known_code(text: str) -> str:
    """The diagnostic code that `text` spells."""
    code = text.strip().lower().replace("_", "-")
    if code not in CODES:
        raise CannotRun(f"there is no code {quoted(text.strip())}; {suggestion(code, CODES)}")
    return code


def selector(
    policy: Policy,
    symbols: Mapping[str, int],
    profile: Path | None = None,
    no_zero_copy: bool = False,
    no_optimize: bool = False,
    streams: int | None = None,
    capturable: bool = False,
    arch: Sequence[str] | None = None,
) -> SelectCopies:
    """The selection pass for the shared options."""
    from copyplan.cost.profile import DeviceProfile
    from copyplan.model.targets import Target
    from copyplan.passes.select import SelectCopies

    try:
        device = DeviceProfile.load(profile) if profile else None
        target = Target.of(arch)
    except ValueError as error:
        raise CannotRun(str(error)) from error
    return SelectCopies(
        policy.value,
        symbols,
        device,
        not no_zero_copy,
        optimize=not no_optimize,
        streams=streams,
        capturable=capturable,
        arch=target.names,
    )


def load_graph(path: Path, lenient: bool = False) -> Graph:
    """Read a graph from a file, or from standard input for `-`.

    With `lenient`, malformed nodes are dropped and become findings, so that the rest is checked too.
    """
    from copyplan.readers import ReadError, load, loads
    from copyplan.readers.loading import read_limited
    from copyplan.readers.source import JsonSource

    if path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
        raise CannotRun("`-` reads a graph from standard input, but nothing is piped in")
    try:
        if path == STDIN:
            graph = loads(read_limited(sys.stdin.buffer, STDIN_NAME), STDIN_NAME, lenient=lenient)
        else:
            graph = load(path, lenient=lenient)
    except ReadError as error:
        if error.source:
            _sources[error.source.file] = error.source
        raise
    if isinstance(graph.source, JsonSource) and graph.source.native:
        _sources[graph.source.file] = graph.source
    return graph


def checked_plan(path: Path, select: SelectCopies) -> Plan:
    """Read a graph and plan it. Warnings go to standard error; errors raise `CopyPlanError`."""
    plan = select.apply(load_graph(path))
    report(plan.diagnostics)
    return plan


def source_line(finding: Diagnostic) -> str:
    """The line that a finding points at, if `load_graph` kept its file."""
    source = _sources.get(finding.file or "")
    return source.line(finding.line) if source and finding.line else ""


def use_colour(err: bool = False) -> bool:
    """Whether standard output, or standard error, takes colours."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "0") not in ("", "0"):
        return True
    stream = sys.stderr if err else sys.stdout
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def terminal_width() -> int:
    """The width to wrap text to: the terminal's within reason, and 80 for a pipe."""
    return max(40, min(shutil.get_terminal_size().columns, _WIDEST_TEXT))


def echo(text: str, err: bool = False) -> None:
    """Print a line as it is. Pass users' text through `quoted` or `printable` first."""
    stream = sys.stderr if err else sys.stdout
    if stream is not None:
        print(text, file=stream, flush=True)


def report(findings: Iterable[Diagnostic]) -> None:
    """Print findings to standard error."""
    if text := render_text(findings, source_line, use_colour(err=True)):
        echo(text, err=True)


def exit_on_errors(findings: Iterable[Diagnostic]) -> None:
    """End the command with status 1 if a finding, printed already, is an error."""
    if has_error(findings):
        raise typer.Exit(ERRORS_FOUND)


def complain(message: str, severity: Severity = "error") -> None:
    """Print a problem with the command itself, as opposed to a finding about a graph."""
    label = paint(severity, severity, use_colour(err=True))
    echo(f"{label}: " + "\n".join(printable(line.expandtabs(4)) for line in message.split("\n")), err=True)


def describe(error: Exception) -> str:
    """What went wrong, for an exception that is no finding."""
    if isinstance(error, CannotRun):
        return str(error)
    if isinstance(error, OSError):
        place = f"{printable(str(error.filename))}: " if error.filename else ""
        return place + (error.strerror or str(error))
    if isinstance(error, MemoryError):
        return "out of memory"
    import traceback

    from copyplan.runtime.build.toolchain import ToolchainError

    if isinstance(error, ToolchainError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"internal fault at {Path(frame.filename).name}:{frame.lineno}: {type(error).__name__}: {error}\n"
        "This is a bug in copyplan. Please report it with the command and the graph."
    )


@contextmanager
def exit_codes() -> Iterator[None]:
    """Turn whatever a command raises into a message and an exit code."""
    try:
        yield
    except (typer.Exit, typer.Abort, typer.TyperException):
        raise
    except BrokenPipeError:
        raise typer.Exit(BROKEN_PIPE) from None
    except CopyPlanError as error:
        report(error.diagnostics)
        raise typer.Exit(ERRORS_FOUND) from None
    except Exception as error:
        complain(describe(error))
        raise typer.Exit(COULD_NOT_RUN) from None
