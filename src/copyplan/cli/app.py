"""The commands, and the one place where exceptions become exit codes."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from copyplan._version import VERSION
from copyplan.cli import cache, calibrate, common, compile, draw, explain, fix, lint, plan, schema, verify


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with common.exit_codes():  # `--help` and `--version` print from here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with common.exit_codes():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        common.echo(f"copyplan {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Plan, check and compile the copies of GPU dataflow graphs.

    A graph is a copyplan JSON file or a DaCe .sdfg or .sdfgz file.

    Exit status: 0 no error, 1 errors found, 2 could not run.
    """


app.command("plan")(plan.command)
app.command("lint")(lint.command)
app.command("compile")(compile.command)
app.command("verify", short_help="Run the generated code and compare it with NumPy.")(verify.command)
app.command("fix", short_help="Repair accesses from the wrong side of the bus.")(fix.command)
app.command("explain")(explain.command)
app.command("draw")(draw.command)
app.command("calibrate", short_help="Measure this GPU for the cost model.")(calibrate.command)
app.command("schema")(schema.command)
app.add_typer(cache.app, name="cache")
