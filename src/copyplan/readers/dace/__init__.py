"""Reading the files of DaCe 1.0 and 2.0, without DaCe."""

from copyplan.readers.dace.reader import read_for_rewriting, read_sdfg

__all__ = ["read_for_rewriting", "read_sdfg"]
