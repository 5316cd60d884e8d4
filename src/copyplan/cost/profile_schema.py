"""The file of a device profile, as pydantic models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from copyplan.suggest import excerpt

_LONGEST_NANOSECONDS = 1e9
_Nanoseconds = Annotated[float, Field(strict=True, ge=0, le=_LONGEST_NANOSECONDS, allow_inf_nan=False)]


def check_profile(document: Any, versions: Mapping[int, Mapping[str, Any]]) -> None:
    """Raise `ValueError` unless `document` is a profile. `versions` gives each format's nested keys."""
    version = document.get("copyplan_profile") if isinstance(document, dict) else None
    if isinstance(version, int) and version > max(versions):
        raise ValueError(f"its format version is {version}, newer than {max(versions)}: upgrade copyplan")
    keys = next((keys for number, keys in versions.items() if number == version), None)
    if keys is None or not isinstance(document.get("device"), str):
        known = " or ".join(map(str, versions))
        raise ValueError(
            f'it needs "copyplan_profile" (the number {known}) and "device" (text); '
            "`copyplan calibrate` writes a profile"
        )
    try:
        _model(keys).model_validate(document.get("nanoseconds"))
    except ValidationError as failure:
        raise ValueError(_message(failure.errors()[0], keys)) from None


def _model(keys: Mapping[str, Any]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        key: (_model(inner) if isinstance(inner, Mapping) else _Nanoseconds, ...)
        for key, inner in keys.items()
    }
    return create_model("Coefficients", __config__=ConfigDict(extra="forbid"), **fields)


def _message(error: Mapping[str, Any], keys: Any) -> str:
    path, detail = [*map(str, error["loc"])], ""
    if error["type"] in ("missing", "extra_forbidden"):
        detail = f": {excerpt(path.pop())} is {'missing' if error['type'] == 'missing' else 'unknown'}"
    for key in path:
        keys = keys[key]
    pointer = "/".join(["/nanoseconds", *path])
    if isinstance(keys, Mapping):
        return f"{pointer} must be an object with the keys {', '.join(keys)}{detail}"
    found = excerpt(repr(error["input"]))
    return f"{pointer} must be a number from 0 to {_LONGEST_NANOSECONDS:.0e}, not {found}"
