"""copyplan's contenders, and their builds."""

from __future__ import annotations

import json
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import copyplan
from benchmarks.programs.drafts import Case
from benchmarks.programs.memory import Workspace
from benchmarks.timing import Call, NotRun

if TYPE_CHECKING:
    from copyplan.runtime.program import Program


@dataclass(frozen=True)
class Variant:
    """A program and the options of `copyplan.compile`, with policy `tuned`."""

    case: Case
    options: dict[str, object]

    def compile(self) -> Program:
        """Plan it, and build it or find it in the build cache."""
        return copyplan.compile(copyplan.loads(json.dumps(self.case.graph)), "tuned", **self.options)

    def warm_cache(self) -> str | None:
        """Build in a worker process. Returns why copyplan refuses the graph, if it does."""
        try:
            self.compile()
        except copyplan.CopyPlanError as error:
            return str(error)
        return None


class Build:
    """A variant that a worker is building."""

    def __init__(self, variant: Variant, pool: Executor) -> None:
        self._variant = variant
        self.future: Future[str | None] = pool.submit(variant.warm_cache)

    @cached_property
    def program(self) -> Program:
        """The program in this process."""
        if refusal := self.future.result():
            raise NotRun("refused", refusal)
        return self._variant.compile()

    def bound(self, space: Workspace) -> Call:
        """A call made by `bind`."""
        return self.program.bind(space.arguments() | self._variant.case.symbols)

    def unbound(self, space: Workspace) -> Call:
        """A call that checks and converts its arguments each time."""
        return partial(self.program, space.arguments() | self._variant.case.symbols)

    def close(self) -> None:
        """Free its scratch and stop its threads."""
        if "program" in vars(self):
            self.program.close()


def copy_many(space: Workspace) -> Call:
    """`copyplan.copy_many` on views made beforehand."""
    image = space.image
    if not image.is_plain or not hasattr(copyplan, "copy_many"):
        raise NotRun("refused", "it takes only plain copies")
    return partial(
        copyplan.copy_many, [(space.real(s.dst.view), space.real(s.src.view)) for s in image.steps]
    )
