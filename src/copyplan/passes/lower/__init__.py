"""From a plan to a module of steps: checks, loops and kernels."""

from copyplan.passes.lower.entries import Lower

__all__ = ["Lower"]
