"""Kernels whose threads work together in their tasklets' own code, where no access declares it."""

from __future__ import annotations

import re

from copyplan.model.cpp_words import words
from copyplan.model.nodes import Map, Tasklet
from copyplan.model.scopes import walk

_BUILT_IN = re.compile(
    r"(thread|block)Idx|(block|grid)Dim|__shared__|cooperative_groups|asm|__asm(__)?|"
    r"__sync(threads\w*|warp)|__activemask|__\w+_sync"
)


def cooperates(kernel: Map) -> bool:
    """Whether a tasklet may rely on how iterations are dealt out, on barriers, or on spare shared memory."""
    tasklets = (node for node, _ in walk(kernel.body) if isinstance(node, Tasklet))
    return any(_BUILT_IN.fullmatch(word) for node in tasklets for word in words(node.code))
