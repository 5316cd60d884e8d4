"""The support code as a program sees it that is linked against the compiled support."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from copyplan.codegen.support_files import marked, text_of, with_includes

_ROUTINE = re.compile(r"^CP_API [^(]*?(\w+)\(", re.MULTILINE)
_TOKEN = re.compile(r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[(){};]""")


class _Routine(NamedTuple):
    """A `CP_API` function. `body` is where its braces are, and is None for a prototype."""

    name: str
    body: slice | None


@cache
def _routines(file: str) -> list[_Routine]:
    text = text_of(file)
    return [_Routine(head[1], _body(text, head.end() - 1)) for head in _ROUTINE.finditer(text)]


def _body(text: str, parameters: int) -> slice | None:
    depth, start = 0, None
    for token in _TOKEN.finditer(text, parameters):
        if depth == 0 and token[0] == ";":
            return None
        if depth == 0 and token[0] == "{":
            start = token.start()
        depth += (token[0] in ("(", "{")) - (token[0] in (")", "}"))
        if depth == 0 and start is not None:
            return slice(start, token.end())
    raise ValueError("a function of the support code has no end")


def _declaring(file: str) -> Iterator[str]:
    """The files with the prototypes of all that `file` defines, if there are such; else `file` itself."""
    defined = {routine.name for routine in _routines(file) if routine.body}
    prototypes = {
        routine.name: other
        for other in with_includes([file])
        for routine in _routines(other)
        if not routine.body
    }
    if defined and defined <= prototypes.keys():
        yield from sorted({prototypes[name] for name in defined})
    else:
        yield file


@cache
def _without_bodies(file: str) -> str:
    text = text_of(file)
    for routine in reversed(_routines(file)):
        if routine.body:
            text = f"{text[: routine.body.start].rstrip(' ')};{text[routine.body.stop :]}"
    return text


def declarations(needed: Iterable[str]) -> str:
    """What `pasted` gives, with a prototype for each `CP_API` function and no file that only defines them."""
    files = with_includes(declaring for file in needed for declaring in _declaring(file))
    return "".join(marked(file, _without_bodies(file)) for file in files)


def linking(namespace: str) -> str:
    """The lines that precede the support code where it is compiled apart from the programs."""
    return f"#define CP_SUPPORT {namespace}\n#define CP_API\n"
