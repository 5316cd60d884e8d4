"""Colours and widths on a terminal. The linter cannot afford rich's import time for so little."""

import unicodedata

_STYLES = {
    "error": "1;31",
    "warning": "1;33",
    "frame": "1;34",
    "help": "1;36",
    "good": "32",
    "strong": "1",
    "faint": "2",
}


def paint(text: str, style: str, colour: bool) -> str:
    """`text` in a style, if colours are wanted."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour else text


def cells(text: str) -> int:
    """How many columns `text` takes."""
    return sum(
        0 if unicodedata.category(char) in ("Mn", "Me") else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
