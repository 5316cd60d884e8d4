"""Suggestions for names that nearly match."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from copyplan.diagnostics import quoted

_LONGEST = 100


def nearest(name: str, options: Iterable[str]) -> str | None:
    """The option that `name` is most likely a slip for, whatever the options' order."""
    folded = {option.casefold()[:_LONGEST]: option for option in sorted(options, reverse=True)}
    matches = difflib.get_close_matches(name.casefold()[:_LONGEST], folded, n=1, cutoff=0.55)
    return folded[matches[0]] if matches else None


def did_you_mean(name: str, options: Iterable[str]) -> str:
    """A question that opens a `help` and names the nearest option, or nothing if none is near."""
    match = nearest(name, options)
    return "" if match is None else f"did you mean {quoted(match)}? "


def excerpt(text: str) -> str:
    """A user's text for a message: quoted, and cut short if it is long."""
    return quoted(text if len(text) <= _LONGEST else text[:_LONGEST] + "...")
