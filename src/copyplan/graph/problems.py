"""Structural faults of a native graph, before they are given a position in a file."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from copyplan.diagnostics import CopyPlanError, Diagnostic


@lru_cache(maxsize=1 << 10)
def pointer_step(key: str | int) -> str:
    """What a JSON pointer gains on entering `key`."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


class Place(NamedTuple):
    """The JSON pointer of a node or array, and the path from it to one of its parts.

    With `on_key` the part is an object's key, not the value that the path leads to.
    """

    owner: str = ""
    path: str = ""
    on_key: bool = False

    def __truediv__(self, key: str | int) -> Place:
        return Place(self.owner, self.path + pointer_step(key))

    def key(self, key: str) -> Place:
        """The key `key` of the object here."""
        return Place(self.owner, self.path + pointer_step(key), on_key=True)

    def child(self, key: str | int) -> Place:
        """The node or array that is the member `key` of what is here."""
        return Place(self.pointer + pointer_step(key))

    @property
    def pointer(self) -> str:
        """The JSON pointer of the part."""
        return self.owner + self.path


class Problem(NamedTuple):
    """An `invalid-graph` finding."""

    place: Place
    message: str
    help: str

    def diagnostic(self, file: str | None = None, position: tuple[int, int] | None = None) -> Diagnostic:
        """The finding. Its pointer names the node or array, and its position the faulty part."""
        line, column = position or (None, None)
        pointer = self.place.owner or self.place.path
        return Diagnostic("invalid-graph", self.message, self.help, file, pointer, line, column)


def refusal(message: str, help: str) -> CopyPlanError:
    """The `invalid-graph` error for a fault that has no place."""
    return CopyPlanError([Problem(Place(), message, help).diagnostic()])


class NotationError(ValueError):
    """A text is not in the native notation, or a value cannot be written in it."""

    def __init__(self, message: str, help: str) -> None:
        super().__init__(message, help)
        self.message, self.help = message, help
