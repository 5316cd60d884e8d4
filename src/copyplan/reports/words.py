"""Small pieces of wording that every report needs."""

from collections.abc import Collection

from copyplan.diagnostics import quoted
from copyplan.suggest import did_you_mean


def printable(text: str) -> str:
    """`text` on one line, with nothing left that a terminal would obey."""
    return text if text.isprintable() else quoted(text)[1:-1]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 file`, `2 files`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggestion(name: str, choices: Collection[str]) -> str:
    """The choice that `name` nearly is, or else all of them."""
    return did_you_mean(name, choices).rstrip() or f"choose from {', '.join(map(quoted, choices))}"
