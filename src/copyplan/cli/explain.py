"""`copyplan explain`."""

from __future__ import annotations

from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from copyplan.cli import common
from copyplan.diagnostics import quoted
from copyplan.reports.words import suggestion

if TYPE_CHECKING:
    from copyplan.codegen.abi import Status

# A Python call checks its arguments before the generated code sees them.
_FROM_PYTHON = {
    "invalid-argument": "Python also gives this code for an argument that is missing, unknown, no array, "
    "or read-only where it is written, and for a call of a closed program.",
}


def command(
    code: Annotated[str | None, typer.Argument(metavar="CODE", help="A code such as slow-copy.")] = None,
) -> None:
    """Explain a diagnostic code, or list them all."""
    from copyplan.codegen.abi import STATUSES
    from copyplan.reports.rules import overview, rules

    at_call_time = [status for status in STATUSES if status.value and status.code not in rules()]
    if code is None:
        common.echo("\n".join([overview(), *(_summary(status, indent="  ") for status in at_call_time)]))
        return
    pages = {name: rule.text() for name, rule in rules().items()}
    pages |= {status.code: _page(status) for status in at_call_time}
    wanted = code.strip().lower().replace("_", "-").removeprefix("copyplan-")
    if wanted not in pages:
        raise common.CannotRun(f"there is no code {quoted(code.strip())}; {suggestion(wanted, pages)}")
    common.echo(pages[wanted])


def _summary(status: Status, indent: str = "") -> str:
    return f"{status.code} (error at call time)\n{indent}{_sentence(status.meaning)}"


def _page(status: Status) -> str:
    effect = "The call has changed nothing." if status.is_refusal else "Part of the work may be done."
    meaning = (
        f"Generated code returns status {status.value}, {status.constant}; the linter cannot foresee it."
    )
    sections = {
        "What it means": f"{meaning} {effect} {_FROM_PYTHON.get(status.code, '')}",
        "What to do": _sentence(status.help),
    }
    blocks = (
        f"{title}\n{fill(body, 79, initial_indent='  ', subsequent_indent='  ', break_on_hyphens=False)}"
        for title, body in sections.items()
    )
    return "\n\n".join([_summary(status), *blocks])


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
