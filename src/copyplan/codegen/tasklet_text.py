"""A tasklet's code amid generated text: keeping macros from its names, and remembering where it is."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from copyplan.model.data import GraphData
from copyplan.model.nodes import Tasklet

_LOWERCASE_MACRO = re.compile(
    r"_.+|errno|i386|linux|math_errhandling|pthread_create|sched_priority|unix|(?:si|sa|sigev)_\w+"
)


class TaskletSpan(NamedTuple):
    """Where a tasklet's code stands in a generated file. `line` is that of its first, from 1."""

    graph: GraphData
    node: Tasklet
    file: str
    line: int


def macro_guards(variables: Iterable[str]) -> tuple[list[str], list[str]]:
    """The lines before and after code with these variables, so that no macro replaces one."""
    hidden = [n for n in variables if _LOWERCASE_MACRO.fullmatch(n) or (len(n) > 1 and n != n.lower())]
    before = [line for name in hidden for line in (f'#pragma push_macro("{name}")', f"#undef {name}")]
    return before, [f'#pragma pop_macro("{name}")' for name in hidden]
