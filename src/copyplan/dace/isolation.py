"""Names of its own for the support code, as an SDFG may also hold that of another version of copyplan."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from pathlib import Path

from copyplan.codegen.support_files import digest

SESSION = Path(__file__).with_name("session.h").read_text(encoding="utf-8")

_TEXT = r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_NAME = r"cp|copyplan_dace|COPYPLAN_\w+_(?:H|CUH)|CP_\w+"
_TOKEN = re.compile(rf"{_TEXT}|\b(?P<name>{_NAME})\b")
_HOOK = re.compile(
    "CP_(ACCESS|FRESH|HOST_(ACCESS|ALLOC|FREE)|KERNEL_ADDRESS|DYNAMIC_SHARED|START_LOAD|AWAIT_LOADS)"
)
"""The macros that the simulator defines."""


@cache
def _tag() -> str:
    return hashlib.sha256((digest() + SESSION).encode()).hexdigest()[:8]


def isolated_name(name: str) -> str:
    """What `isolated` makes of a namespace or macro."""
    return name if _HOOK.fullmatch(name) else f"{name}_{_tag()}"


def isolated(code: str) -> str:
    """The code with the support's namespaces, include guards and macros renamed. Strings stay as they are."""
    return _TOKEN.sub(lambda token: isolated_name(token[0]) if token["name"] else token[0], code)
