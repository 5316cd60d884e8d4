"""Small pieces of wording that every report needs."""

from collections.abc import Iterable

from copyplan.diagnostics import quoted


def printable(text: str) -> str:
    """`text` on one line, with nothing left that a terminal would obey."""
    return text if text.isprintable() else quoted(text)[1:-1]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 file`, `2 files`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The choice that `name` nearly is, or else all of them."""
    import difflib

    choices = list(choices)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    close = close or [choice for choice in choices if name and name.lower() in choice]
    if len(close) == 1:
        return f"did you mean {quoted(close[0])}?"
    return f"choose from {', '.join(map(quoted, choices))}"
