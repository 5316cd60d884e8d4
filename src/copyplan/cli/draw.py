"""`copyplan draw`."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from copyplan.cli import common
from copyplan.diagnostics import quoted
from copyplan.reports.words import printable

_PICTURE_ENDINGS = (".svg", ".png", ".pdf")
_DOT_ENDINGS = (".dot", ".gv")


def command(
    file: common.FileArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="An .svg, .png, .pdf or .dot file. Default: print DOT."
        ),
    ] = None,
    define: common.DefineOption = None,
    policy: common.PolicyOption = common.Policy.rules,
    profile: common.ProfileOption = None,
    no_zero_copy: common.NoZeroCopyOption = False,
    no_optimize: common.NoOptimizeOption = False,
    arch: common.ArchOption = None,
) -> None:
    """Draw a graph with the implementation of each copy.

    Pictures need Graphviz; without it, a .dot file is written instead. A graph with errors is drawn
    too, with the errors in red, and the exit status is 1.
    """
    from copyplan.reports.drawing import to_dot

    if output and output.suffix.lower() not in _PICTURE_ENDINGS + _DOT_ENDINGS:
        raise common.CannotRun(
            f"cannot tell what to write to {quoted(str(output))}: end it in .svg, .png, .pdf or .dot"
        )
    select = common.selector(
        policy, common.parse_symbols(define), profile, no_zero_copy, no_optimize, arch=arch
    )
    plan = select.analyze(common.load_graph(file))
    common.report(plan.diagnostics)
    if output:
        _write(to_dot(plan), output, file)
    else:
        common.echo(to_dot(plan).rstrip())
    common.exit_on_errors(plan.diagnostics)


def _write(dot: str, output: Path, source: Path) -> None:
    from copyplan.files import write_atomic

    content = dot.encode()
    if output.suffix.lower() in _PICTURE_ENDINGS:
        if program := shutil.which("dot"):
            content = _render(program, content, output.suffix.lower()[1:])
        else:
            output = output.with_suffix(".dot")
            common.complain(
                "Graphviz is not installed, so DOT is written; install `graphviz` for pictures", "warning"
            )
    if os.path.realpath(output) == os.path.realpath(source):
        raise common.CannotRun(f"{quoted(str(output))} is the graph itself; choose another name with -o")
    write_atomic(output, content)
    common.echo(f"Wrote {printable(str(output))}")


def _render(program: str, dot: bytes, kind: str) -> bytes:
    import subprocess

    done = subprocess.run([program, f"-T{kind}"], input=dot, capture_output=True, check=False)
    if done.returncode:
        log = done.stderr.decode(errors="replace").strip()
        raise common.CannotRun(
            f"Graphviz failed with status {done.returncode}; a .dot file needs no Graphviz\n{log}"
        )
    return done.stdout
