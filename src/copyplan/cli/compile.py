"""`copyplan compile`: write a graph's source, header, compiled kernels and bindings."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from copyplan.cli import common
from copyplan.cli.signals import uninterrupted
from copyplan.diagnostics import quoted
from copyplan.reports.words import printable, suggestion


def command(
    file: common.FileArgument,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write to; made if missing.")
    ],
    arch: Annotated[
        list[str] | None,
        typer.Option(
            "--arch",
            metavar="sm_90,...",
            help="Architectures. Several also give NAME.fatbin, with PTX as the fallback. "
            "Default: the present GPU's, else sm_90.",
        ),
    ] = None,
    bindings: Annotated[
        list[str] | None,
        typer.Option("--bindings", metavar="python,rust", help="Also write NAME_bindings.py or .rs."),
    ] = None,
    shared_support: Annotated[
        bool,
        typer.Option(
            "--shared-support",
            help="Write the support code as copyplan-support.*, once for all programs in DIR.",
        ),
    ] = False,
    define: common.DefineOption = None,
    policy: common.PolicyOption = common.Policy.rules,
    profile: common.ProfileOption = None,
    no_zero_copy: common.NoZeroCopyOption = False,
    no_optimize: common.NoOptimizeOption = False,
    streams: common.StreamsOption = None,
    capturable: common.CapturableOption = False,
    print_passes: Annotated[
        bool, typer.Option("--print-passes", help="Show the program after each pass, on standard error.")
    ] = False,
) -> None:
    """Write NAME.cu, NAME.cpp, NAME.h and NAME.cubin. Needs no GPU."""
    from copyplan.codegen.bindings import LANGUAGES
    from copyplan.codegen.emit import emit
    from copyplan.files import write_together
    from copyplan.passes import Lower, Pipeline
    from copyplan.passes.lowering import ORDERING
    from copyplan.passes.optimize.versions import can_optimize
    from copyplan.runtime.build import nvrtc
    from copyplan.runtime.build.tasklet_errors import TaskletError
    from copyplan.runtime.cuda import check_host

    languages = [name.strip().lower() for item in bindings or () for name in item.split(",")]
    for name in languages:
        if name not in LANGUAGES:
            raise common.CannotRun(f"there are no bindings for {quoted(name)}; {suggestion(name, LANGUAGES)}")
    if output.exists() and not output.is_dir():
        raise common.CannotRun(f"-o takes a folder, and {printable(str(output))} is a file")
    select = common.selector(
        policy,
        common.parse_symbols(define),
        profile,
        no_zero_copy,
        no_optimize,
        streams,
        capturable,
        nvrtc.architectures(arch),
    )
    plan = common.checked_plan(file, select)
    if print_passes:
        optimizations = select.optimizations if can_optimize(plan) else ()
        passes = [replace(select, optimize=False), *optimizations, Lower(), *ORDERING]
        Pipeline(passes, sys.stderr).apply(plan.graph)
    code = emit(plan)
    # Both units are built before the first write, so a failure leaves an earlier output as it was.
    try:
        build = nvrtc.build_device(code, arch)
        check_host(code)
    except TaskletError as error:
        common.report(error.diagnostics)
        raise typer.Exit(common.COULD_NOT_RUN) from None
    if shared_support:
        code = emit(plan, shared_support=True)
    products = {
        ".cu": code.device,
        ".cpp": code.host,
        ".h": code.header,
        ".cubin": build.cubin,
        ".fatbin": build.fatbin,
        **{
            f"_bindings{suffix}": text(plan.interface)
            for suffix, text in (LANGUAGES[name] for name in languages)
        },
    }
    output.mkdir(parents=True, exist_ok=True)
    written = {output / f"{code.name}{ending}": data for ending, data in products.items() if data is not None}
    shared = {output / name: text for name, text in code.shared_files.items()}
    # Files that are already right keep their dates, so that `make` does not build the support again.
    changed = {path: text for path, text in shared.items() if not _holds(path, text)}
    replaced = any(path.exists() for path in changed)
    with uninterrupted():
        write_together(written | changed)
    if replaced:
        common.complain(
            f"{output} had other support code: compile the programs that share it again", "warning"
        )
    common.echo("\n".join(printable(str(path)) for path in (*written, *shared)))
    optional = (".cubin", ".fatbin", *(f"_bindings{suffix}" for suffix, _ in LANGUAGES.values()))
    for stale in (output / f"{code.name}{ending}" for ending in optional):
        if stale not in written and stale.exists():
            common.complain(f"{stale} is from an earlier run, and may not fit the new host code", "warning")


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()
