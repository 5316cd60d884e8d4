"""`copyplan explain`."""

from typing import Annotated

import typer

from copyplan.cli import common


def command(
    code: Annotated[str | None, typer.Argument(metavar="CODE", help="A code such as slow-copy.")] = None,
) -> None:
    """Explain a diagnostic code, or list them all."""
    from copyplan.reports.rules import overview, rules

    common.echo(overview() if code is None else rules()[common.known_code(code)].text())
