"""Repairing accesses across the bus with mirrors: transient copies on the side that runs the code."""

from copyplan.passes.mirrors.insert import InsertMirrors

__all__ = ["InsertMirrors"]
