"""The ways to copy, and the policies that choose among them. These names are for adding one's own."""

from copyplan.analysis.site import CopySite
from copyplan.implementations.own_code import kernel, statement
from copyplan.implementations.record import Declined, Implementation, Match, Options

__all__ = ["CopySite", "Declined", "Implementation", "Match", "Options", "kernel", "statement"]
