"""`copyplan verify`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from copyplan.cli import common

INCOMPLETE = 3


class Target(StrEnum):
    """The values of `--target`."""

    cuda = "cuda"
    sim = "sim"


def command(
    file: common.FileArgument,
    define: common.DefineOption = None,
    policy: common.PolicyOption = common.Policy.rules,
    target: Annotated[
        Target | None,
        typer.Option("--target", help="Where to run: by default the GPU, or the simulator if there is none."),
    ] = None,
    seed: Annotated[int, typer.Option("--seed", min=0, metavar="N", help="Seeds the random data.")] = 0,
    profile: common.ProfileOption = None,
    no_zero_copy: common.NoZeroCopyOption = False,
    no_optimize: common.NoOptimizeOption = False,
    streams: common.StreamsOption = None,
    capturable: common.CapturableOption = False,
) -> None:
    """Run the generated code on random data and compare every byte with NumPy.

    Values are picked for the symbols that -D leaves unbound. Exits with 3 if nothing differed, but
    results went unchecked or nothing moved.
    """
    from copyplan.runtime.build.nvrtc import planned_for
    from copyplan.verification import verify

    select = common.selector(
        policy,
        common.parse_symbols(define),
        profile,
        no_zero_copy,
        no_optimize,
        streams,
        capturable,
        planned_for(target or "cuda", None),
    )
    graph = common.checked_plan(file, select).graph
    try:
        report = verify(
            graph,
            select.symbols,
            policy=select.policy,
            target=target.value if target else None,
            seed=seed,
            profile=select.profile,
            zero_copy=select.zero_copy,
            optimize=select.optimize,
            streams=streams,
            capturable=capturable,
        )
    except MemoryError as error:
        raise common.CannotRun(f"{error}: bind smaller sizes with -D") from None
    if target is None and report.target == Target.sim:
        common.echo("No GPU was found, so the code ran in the simulator.", err=True)
    common.echo(str(report))
    if report.failed:
        raise typer.Exit(common.ERRORS_FOUND)
    if not report.complete:
        raise typer.Exit(INCOMPLETE)
