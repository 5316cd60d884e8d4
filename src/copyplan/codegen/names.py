"""Turning users' text into identifiers, comments and literals that stay text."""

from __future__ import annotations

import hashlib
import re

_PLAIN = re.compile(r"[A-Za-z](?:_?[A-Za-z0-9])*")
_DIGEST_SUFFIX = re.compile(r".*_x[0-9a-f]{10}")
_LONGEST = 80


def stem(name: str) -> str:
    """A part of an identifier or file name that is distinct for distinct names.

    A plain name stays as it is; any other keeps its letters and digits and gains a digest.
    """
    if _PLAIN.fullmatch(name) and len(name) <= _LONGEST and not _DIGEST_SUFFIX.fullmatch(name):
        return name
    letters = re.sub(r"[^A-Za-z0-9]+", "_", name).lstrip("_0123456789")[:40].rstrip("_")
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:10]
    return f"{letters or 'n'}_x{digest}"


def variable(name: str) -> str:
    """The C, C++, Rust and Python variable of an array or symbol.

    No keyword and none of copyplan's own names ends in an underscore.
    """
    return stem(name) + "_"


def prefix(graph_name: str) -> str:
    """What every linker symbol of a program starts with."""
    return f"cp_{stem(graph_name)}"


def enumerator(name: str) -> str:
    """The support code's constant for one of copyplan's own words, such as `out-of-bounds`."""
    return "k" + re.sub("[-_]", "", name.title())


def comment(text: str) -> str:
    """`text` as one line of ASCII that cannot end, continue or nest a comment."""
    escaped = "".join(
        char if " " <= char <= "~" and char != "\\" else f"<U+{ord(char):04X}>" for char in text
    )
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)


def c_string(text: str) -> str:
    """A C string literal of `text` in UTF-8."""
    data = text.encode("utf-8", "backslashreplace")
    return (
        '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data) + '"'
    )
