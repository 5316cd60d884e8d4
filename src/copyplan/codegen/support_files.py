"""Pasting the fixed C++ into generated units, which must compile with no include path."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from copyplan._version import VERSION
from copyplan.codegen.cost_formulas import formulas_text
from copyplan.codegen.cpp import Lines

_FOLDER = Path(__file__).parent / "support"
_INCLUDE = re.compile(r'^#include "([^"]+)"\n', re.MULTILINE)


@cache
def _read(name: str) -> str:
    if name == "copy/formulas.h":
        return formulas_text()
    return (_FOLDER / name).read_text(encoding="utf-8")


def _files(pattern: str) -> list[str]:
    return sorted(path.relative_to(_FOLDER).as_posix() for path in _FOLDER.rglob(pattern))


def host_files() -> list[str]:
    """All of the support that host code can use."""
    return _files("*.h")


def device_files() -> list[str]:
    """All of the support that device code can use."""
    return [*_files("common/*.h"), *_files("*.cuh")]


@cache
def digest() -> str:
    """What tells one support code from another."""
    return hashlib.sha256(pasted([*host_files(), *device_files()]).encode()).hexdigest()[:16]


def stamp() -> str:
    """The lines that name what wrote a file."""
    return marked("version", f"// copyplan {VERSION}, support code {digest()}\n")


@cache
def text_of(name: str) -> str:
    """A file without the lines that include others of the support."""
    return _INCLUDE.sub("", _read(name))


@cache
def _includes(name: str) -> list[str]:
    return _INCLUDE.findall(_read(name))


def with_includes(needed: Iterable[str]) -> list[str]:
    """The named files and all that they include, each once, includes first."""
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        if name not in ordered:
            for included in _includes(name):
                visit(included)
            ordered[name] = None

    for name in needed:
        visit(name)
    return list(ordered)


def pasted(needed: Iterable[str]) -> str:
    """The text of those files."""
    return "".join(marked(name, text_of(name)) for name in with_includes(needed))


def marked(name: str, text: str) -> str:
    """Lines that the graph does not decide, between the marks by which snapshots leave them out."""
    return f"// begin copyplan support: {name}\n{text}// end copyplan support: {name}\n"


@contextmanager
def folded(lines: Lines, name: str) -> Iterator[None]:
    """Put what is added inside between those marks."""
    begin, end = marked(name, "").splitlines()
    lines.flush_left(begin)
    yield
    lines.flush_left(end)


@contextmanager
def unless_linked(lines: Lines, name: str) -> Iterator[None]:
    """Fold what is added inside, and leave it out of a build that has the support's kernels already."""
    with folded(lines, name):
        lines.flush_left("#ifndef CP_KERNELS_LINKED")
        yield
        lines.flush_left("#endif")
