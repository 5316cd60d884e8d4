"""Graph files: the native format and DaCe's."""

from copyplan.readers.errors import NotAGraphError, ReadError
from copyplan.readers.loading import load, loads
from copyplan.readers.saving import dumps, save

__all__ = ["NotAGraphError", "ReadError", "dumps", "load", "loads", "save"]
