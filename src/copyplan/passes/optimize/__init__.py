"""Whole-program work: passes from a plan to a plan that moves the same bytes faster."""

from copyplan.passes.optimize.batch import BatchCopies
from copyplan.passes.optimize.collapse import CollapseLoops
from copyplan.passes.optimize.merge import MergeCopies
from copyplan.passes.optimize.overlap import OverlapCopies
from copyplan.passes.optimize.padding import PadTiles
from copyplan.passes.optimize.remove import RemoveCopies
from copyplan.passes.pipeline import Pass

OPTIMIZATIONS: tuple[Pass, ...] = (
    RemoveCopies(),
    PadTiles(),
    MergeCopies(),
    CollapseLoops(),
    BatchCopies(),
    OverlapCopies(),
)
"""What policy `tuned` runs after selection, in order."""
