"""Pasting the fixed C++ into generated units, which must compile with no include path."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from copyplan.codegen.cost_formulas import formulas_text

_FOLDER = Path(__file__).parent / "support"
_INCLUDE = re.compile(r'^#include "([^"]+)"\n', re.MULTILINE)


@cache
def _read(name: str) -> str:
    if name == "copy/formulas.h":
        return formulas_text()
    return (_FOLDER / name).read_text(encoding="utf-8")


def pasted(needed: Iterable[str]) -> str:
    """The named files and all that they include, each once, includes first."""
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        if name not in ordered:
            for included in _INCLUDE.findall(_read(name)):
                visit(included)
            ordered[name] = None

    for name in needed:
        visit(name)
    return "".join(marked(name, _INCLUDE.sub("", _read(name))) for name in ordered)


def marked(name: str, text: str) -> str:
    """Lines that the graph does not decide, between the marks by which snapshots leave them out."""
    return f"// begin copyplan support: {name}\n{text}// end copyplan support: {name}\n"
