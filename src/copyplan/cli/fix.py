"""`copyplan fix`: insert the mirrors that repair accesses across the bus."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from copyplan.cli import common
from copyplan.diagnostics import CopyPlanError, Diagnostic, quoted
from copyplan.reports.words import printable

_REPAIRED = ("in-kernel-cross-boundary", "wrong-side-access")


def command(
    file: common.FileArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="The file to write: a new one, FILE itself, or -."
        ),
    ] = None,
    diff: Annotated[bool, typer.Option("--diff", help="Print the changes.")] = False,
    define: common.DefineOption = None,
    policy: common.PolicyOption = common.Policy.rules,
    arch: common.ArchOption = None,
) -> None:
    """Repair wrong-side-access and in-kernel-cross-boundary in a native graph with mirrors.

    Nothing is written while an error remains. -D only applies to that check: symbols stay symbols.
    """
    import difflib

    from copyplan.files import write_atomic
    from copyplan.passes.mirrors import InsertMirrors
    from copyplan.readers import dumps

    if output is None and not diff:
        raise common.CannotRun("give -o OUT to write the repaired graph, or --diff to see the changes")
    if output == common.STDIN and diff:
        raise common.CannotRun("the graph and its diff cannot share standard output; give -o a file")
    select = common.selector(policy, common.parse_symbols(define), arch=arch)
    graph = common.load_graph(file)
    if graph.from_dace:
        raise common.CannotRun(
            "fix rewrites native graphs only; `copyplan lint` says what to change in an SDFG"
        )
    errors = [finding for finding in select.analyze(graph).diagnostics if finding.severity == "error"]
    if others := [finding for finding in errors if finding.code not in _REPAIRED]:
        raise CopyPlanError(others)
    fixed = InsertMirrors(policy.value).apply(graph)
    findings = [_with_reason(finding) for finding in select.analyze(fixed).diagnostics]
    common.report(findings)
    common.exit_on_errors(findings)
    text = dumps(fixed)
    if output == common.STDIN:
        common.echo(text.rstrip("\n"))
    elif output is not None:
        write_atomic(output, text)
    if diff:
        # Both sides are in the form that is saved, so that only the repair shows.
        sides = dumps(graph).split("\n"), text.split("\n")
        for line in difflib.unified_diff(*sides, str(file), str(output or file), lineterm=""):
            common.echo(printable(line))
    added = ", ".join(quoted(name) for name in fixed.arrays if name not in graph.arrays)
    common.echo(f"added {added}" if added else "nothing to repair", err=True)


def _with_reason(finding: Diagnostic) -> Diagnostic:
    """Give the reason why a mirror is missing in place of the advice to run this command."""
    from copyplan.passes.mirrors.insert import NOT_MIRRORED

    reasons = [note for note in finding.notes if note.startswith(NOT_MIRRORED)]
    if not reasons or finding.code not in _REPAIRED:
        return finding
    return replace(
        finding, help="; ".join(reasons), notes=tuple(n for n in finding.notes if n not in reasons)
    )
