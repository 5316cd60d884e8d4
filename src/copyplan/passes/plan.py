"""The import path under which the manual names what selection returns."""

from copyplan.plan import CopyChoice, Plan

__all__ = ["CopyChoice", "Plan"]
