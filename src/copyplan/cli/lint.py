"""`copyplan lint`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from copyplan.cli import common
from copyplan.cli.discovery import Target, find_targets
from copyplan.cli.progress import tracked
from copyplan.cli.settings import SettingsFinder
from copyplan.diagnostics import ADVICE_CODES, CopyPlanError, Diagnostic, quoted
from copyplan.reports import formats
from copyplan.reports.text import render_concise, render_text
from copyplan.reports.words import counted, printable, suggestion


class Format(StrEnum):
    """The values of `--format`."""

    text = "text"
    concise = "concise"
    json = "json"
    github = "github"
    sarif = "sarif"


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            readable=False,
            help="Files and folders, or - for standard input. Default: the current folder.",
        ),
    ] = None,
    output_format: Annotated[
        Format, typer.Option("--format", help="How findings are printed.")
    ] = Format.text,
    select: Annotated[
        list[str] | None, typer.Option(metavar="CODES", help="Report only these comma-separated codes.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="CODES", help="Leave out these codes.")] = None,
    advice: Annotated[
        bool | None,
        typer.Option("--advice/--no-advice", help="Also report copies that could go or be merged."),
    ] = None,
    strict: Annotated[
        bool | None, typer.Option("--strict/--no-strict", help="Exit 1 on warnings too.")
    ] = None,
    skip_unrelated: Annotated[
        bool,
        typer.Option(
            "--skip-unrelated",
            help="Treat named files like those in a folder: skip excluded ones, and JSON that is no graph.",
        ),
    ] = False,
    define: common.DefineOption = None,
    policy: Annotated[
        common.Policy | None, typer.Option(help="How implementations are chosen. Default: rules.")
    ] = None,
    profile: common.ProfileOption = None,
    no_zero_copy: common.NoZeroCopyOption = False,
    capturable: common.CapturableOption = False,
    arch: common.ArchOption = None,
) -> None:
    """Check graphs for illegal, wrong and slow copies.

    Nothing is compiled or run. Settings are read from [tool.copyplan] in the nearest pyproject.toml,
    and options override them.
    """
    paths = paths or [Path()]
    finder = SettingsFinder(
        select=_codes(select),
        ignore=_codes(ignore),
        advice=advice,
        strict=strict,
        policy=policy,
        profile=profile,
        zero_copy=False if no_zero_copy else None,
        arch=tuple(arch) if arch else None,
    )
    one_file = len(paths) == 1 and not paths[0].is_dir() and not skip_unrelated
    run = _Run(common.parse_symbols(define), demand_symbols=one_file, capturable=capturable)
    targets = find_targets(paths, finder, skip_unrelated, lambda e: run.failures.append(common.describe(e)))
    with closing(tracked(targets, lambda target: target.path.name)) as steps:
        for target in steps:
            run.lint(target)

    _print_findings(run, output_format)
    if run.graphs and not one_file and not skip_unrelated:
        for name in sorted(run.defines.keys() - run.symbols_seen):
            hint = f"; {suggestion(name, sorted(run.symbols_seen))}" if run.symbols_seen else ""
            common.complain(f"-D had no effect: no graph has a symbol {quoted(name)}{hint}", "warning")
    for failure in run.failures:
        common.complain(failure)
    if run.failures or run.rejected:
        raise typer.Exit(common.COULD_NOT_RUN if run.failures else common.ERRORS_FOUND)


def _codes(lists: list[str] | None) -> frozenset[str] | None:
    if not lists:
        return None
    return frozenset(common.known_code(code) for text in lists for code in text.strip(", ").split(","))


@dataclass
class _Run:
    """The outcome so far. With `demand_symbols`, a `-D` name that the graph lacks is a finding."""

    defines: Mapping[str, int]
    demand_symbols: bool
    capturable: bool
    findings: list[Diagnostic] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    symbols_seen: set[str] = field(default_factory=set)
    graphs: int = 0
    copies: int = 0
    skipped: int = 0
    rejected: bool = False

    def lint(self, target: Target) -> None:
        """Check one file. Only a fault of the settings, which would hit every file, ends the run."""
        from copyplan.readers import NotAGraphError

        settings = target.settings
        try:
            found = self._analyze(target)
        except CopyPlanError as error:
            if target.optional and isinstance(error, NotAGraphError):
                self.skipped += 1
                return
            found = error.diagnostics
        except common.CannotRun:
            raise
        except Exception as error:
            place = (
                "" if isinstance(error, OSError) and error.filename else f"{printable(str(target.path))}: "
            )
            self.failures.append(place + common.describe(error))
            return
        wanted = settings.reported
        findings = [finding for finding in found if finding.code in wanted]
        self.graphs += 1
        self.findings += findings
        self.rejected |= any(settings.strict or finding.severity == "error" for finding in findings)

    def _analyze(self, target: Target) -> tuple[Diagnostic, ...]:
        graph, settings = common.load_graph(target.path, lenient=True), target.settings
        self.symbols_seen.update(graph.symbols)
        symbols = {
            name: v for name, v in {**settings.symbols, **self.defines}.items() if name in graph.symbols
        }
        if self.demand_symbols:
            symbols.update(self.defines)
        plan = common.selector(
            settings.policy,
            symbols,
            settings.profile,
            not settings.zero_copy,
            no_optimize=True,
            capturable=self.capturable,
            arch=settings.arch,
        ).analyze(graph)
        self.copies += len(plan.copies)
        if settings.reported.isdisjoint(ADVICE_CODES):
            return plan.diagnostics
        from copyplan.lints.advice import with_advice

        return with_advice(plan, settings.reported)

    def summary(self) -> str:
        """What was checked, and what was found."""
        errors = sum(finding.severity == "error" for finding in self.findings)
        counts = {"error": errors, "warning": len(self.findings) - errors}
        found = ", ".join(counted(count, noun) for noun, count in counts.items() if count) or "no findings"
        checked = (
            f"Checked {counted(self.copies, 'copy', 'copies')} in {counted(self.graphs, 'file')}: {found}."
        )
        skipped = f" Skipped {counted(self.skipped, 'other JSON file')}." if self.skipped else ""
        return (checked if self.graphs else "No graphs were checked.") + skipped


def _print_findings(run: _Run, output_format: Format) -> None:
    match output_format:
        case Format.text:
            text = render_text(run.findings, common.source_line, common.use_colour())
        case Format.concise:
            text = render_concise(run.findings, common.use_colour())
        case Format.json:
            text = formats.render_json(run.findings)
        case Format.github:
            text = formats.render_github(run.findings)
        case Format.sarif:
            text = formats.render_sarif(run.findings, run.failures)
    if text:
        common.echo(text)
    if output_format is Format.text:
        common.echo(run.summary())
        if run.findings:
            worst = min(run.findings, key=lambda finding: finding.severity != "error")
            common.echo(f"For more about a code, run `copyplan explain {worst.code}`.")
