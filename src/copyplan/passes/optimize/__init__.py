"""Whole-program work: passes from a plan to a plan that moves the same bytes faster."""

from copyplan.passes.pipeline import Pass

OPTIMIZATIONS: tuple[Pass, ...] = ()
"""What policy `tuned` runs after selection, in order."""
