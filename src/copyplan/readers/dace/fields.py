"""Typed access to the JSON of an SDFG. DaCe omits whatever is at its default, so absence is no fault."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from copyplan.diagnostics import quoted

Value = TypeVar("Value")

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
RESAVE = "save the SDFG again from DaCe, after `sdfg.validate()`"


class Malformed(Exception):
    """The file is no SDFG that DaCe could have saved."""

    def __init__(self, pointer: str, message: str, help: str = RESAVE) -> None:
        super().__init__(message)
        self.pointer, self.message, self.help = pointer, message, help


def too_old(pointer: str, evidence: str) -> Malformed:
    """The fault of a file in a form that DaCe had given up by 1.0."""
    message = f"this file is too old: copyplan reads the files of DaCe 1.0 and later, and {evidence}"
    return Malformed(pointer, message, "build the SDFG again from its source with DaCe 1.0 or later")


def whole(value: object) -> int | None:
    """The integer that a JSON number is, also if a tool has rewritten it as `3.0`."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else None


class Json(NamedTuple):
    """A JSON object and its pointer."""

    fields: dict[str, Any]
    pointer: str

    @classmethod
    def of(cls, value: object, pointer: str) -> Json:
        """Wrap a value that must be an object."""
        if not isinstance(value, dict):
            raise Malformed(pointer, "expected an object here")
        return cls(value, pointer)

    def pointer_to(self, key: str) -> str:
        """The pointer of a field."""
        return f"{self.pointer}/{key.replace('~', '~0').replace('/', '~1')}"

    def get(self, key: str, kind: type[Value]) -> Value:
        """A field of the type `kind`; an empty one if the field is absent or null."""
        value = self.fields.get(key)
        if value is None:
            return kind()
        if not isinstance(value, kind):
            raise Malformed(self.pointer_to(key), f"{quoted(key)} must be {_KINDS[kind]}")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        """A Boolean field."""
        value = self.fields.get(key)
        if value is None:
            return default
        return value.lower() == "true" if isinstance(value, str) else bool(value)

    def child(self, key: str) -> Json:
        """A field that is an object."""
        return Json(self.get(key, dict), self.pointer_to(key))

    def children(self, key: str) -> Iterator[Json]:
        """The items of a field that is a list of objects."""
        pointer = self.pointer_to(key)
        return (Json.of(item, f"{pointer}/{at}") for at, item in enumerate(self.get(key, list)))

    def member(self, key: str) -> str:
        """The member's name in a field that holds an enumeration, with or without its type."""
        value = self.fields.get(key)
        text = self.child(key).get("type", str) if isinstance(value, dict) else self.get(key, str)
        return text.rpartition(".")[2].strip() or "Default"

    def code(self, key: str) -> str:
        """The text of a field that holds a code block."""
        value = self.fields.get(key)
        text = value.get("string_data") if isinstance(value, dict) else value
        return text if isinstance(text, str) else ""

    @property
    def attributes(self) -> Json:
        """The object that holds a DaCe value's properties."""
        return self.child("attributes")

    @property
    def kind(self) -> str:
        """The name of a DaCe value's class."""
        return self.get("type", str)

    @property
    def label(self) -> str:
        """The name that DaCe shows for a node or block."""
        return self.attributes.get("label", str) or self.get("label", str) or self.kind
