"""Running generated code on random data, and comparing every byte with a NumPy reference.

The reference states what a graph means without the layout algebra or the passes.
"""

from copyplan.verification.driver import verify
from copyplan.verification.report import Report, Run

__all__ = ["Report", "Run", "verify"]
