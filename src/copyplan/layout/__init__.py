"""The layout algebra: where the bytes of a subset lie, and how a copy pairs them."""

from copyplan.layout.copy_layout import Axis, CopyLayout, Knot
from copyplan.layout.pairing import pair
from copyplan.layout.view import Dim, View

__all__ = ["Axis", "CopyLayout", "Dim", "Knot", "View", "pair"]
