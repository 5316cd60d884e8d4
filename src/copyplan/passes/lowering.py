"""The passes that take a plan to what the emitters spell."""

from __future__ import annotations

from copyplan.ir.module import Module
from copyplan.passes.barriers import PlaceBarriers
from copyplan.passes.lower import Lower
from copyplan.passes.pipeline import Pipeline
from copyplan.passes.prefetch import PrefetchTiles
from copyplan.passes.shared_memory import PlaceSharedArrays
from copyplan.passes.waits import PlaceWaits
from copyplan.plan import Plan

ORDERING = (PrefetchTiles(), PlaceSharedArrays(), PlaceWaits(), PlaceBarriers())
"""These come last, whatever else has rewritten the module."""


def lowered(program: Plan | Module) -> Module:
    """The finished module of a plan, or of a module that other passes made."""
    module = Pipeline((Lower(), *ORDERING) if isinstance(program, Plan) else ORDERING).apply(program)
    assert isinstance(module, Module)
    return module
