"""`copyplan plan`."""

from enum import StrEnum
from typing import Annotated

import typer

from copyplan.cli import common
from copyplan.diagnostics import CopyPlanError


class Format(StrEnum):
    """The values of `--format`."""

    text = "text"
    json = "json"


def command(
    file: common.FileArgument,
    output_format: Annotated[Format, typer.Option("--format", help="How the plan is printed.")] = Format.text,
    why: Annotated[
        bool,
        typer.Option(
            "--why", help="Add why each other implementation lost, and what kept a copy out of a batch."
        ),
    ] = False,
    every: Annotated[bool, typer.Option("--all", help="List every copy of a large batch.")] = False,
    define: common.DefineOption = None,
    policy: common.PolicyOption = common.Policy.rules,
    profile: common.ProfileOption = None,
    no_zero_copy: common.NoZeroCopyOption = False,
    no_optimize: common.NoOptimizeOption = False,
    streams: common.StreamsOption = None,
    capturable: common.CapturableOption = False,
    arch: common.ArchOption = None,
) -> None:
    """Show how each copy of a graph is done, and why.

    Times are predictions of the cost model. They need every size, so bind symbols with -D.
    """
    from copyplan.lints.advice import with_advice
    from copyplan.reports.plans import plan_json, plan_text

    select = common.selector(
        policy, common.parse_symbols(define), profile, no_zero_copy, no_optimize, streams, capturable, arch
    )
    try:
        plan = select.analyze(common.load_graph(file, lenient=True))
    except CopyPlanError as error:
        if output_format is Format.text:
            raise
        common.echo(plan_json(None, error.diagnostics))
        raise typer.Exit(common.ERRORS_FOUND) from None
    findings = with_advice(plan)
    if output_format is Format.json:
        common.echo(plan_json(plan, findings, why))
    else:
        if plan.copies or not plan.diagnostics:
            common.echo(plan_text(plan, why, common.terminal_width(), common.use_colour(), every))
        if plan.copies and findings:
            common.echo("", err=True)
        common.report(findings)
    common.exit_on_errors(findings)
