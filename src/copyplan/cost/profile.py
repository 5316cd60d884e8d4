"""Device profiles: the measured coefficients of the cost model."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from copyplan.files import write_atomic

FORMAT_VERSION = 3
_ADDED: dict[int, dict[str, tuple[str, ...]]] = {
    2: {"memcpy": ("crowded_row", "uneven_row")},
    3: {"batch": ("latency", "member", "byte", "word")},
}
"""Coefficients by version and method. An older profile gets them at 0, which leaves their terms out."""
_H100 = Path(__file__).with_name("h100.json")

Coefficients = Mapping[str, Mapping[str, Mapping[str, float]]]


@dataclass(frozen=True)
class DeviceProfile:
    """How fast one machine copies. `copyplan calibrate` measures one.

    Attributes:
        device: The name of the GPU.
        nanoseconds: The cost model's coefficients by route, method and name.
    """

    device: str
    nanoseconds: Coefficients

    def __post_init__(self) -> None:
        object.__setattr__(self, "nanoseconds", _completed(self.nanoseconds))

    @classmethod
    def default(cls) -> DeviceProfile:
        """The profile that ships with copyplan, of an H100 on PCIe 5."""
        return _shipped()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> DeviceProfile:
        """Read a profile. Raises `ValueError` with the cause if the file is none."""
        from copyplan.cost.profile_schema import check_profile  # Imports pydantic.

        try:
            document = json.loads(Path(path).read_bytes())
            check_profile(document, {version: _keys_of(version) for version in (1, *_ADDED)})
        except (ValueError, RecursionError) as error:
            cause = f"it is not valid JSON ({error})" if isinstance(error, json.JSONDecodeError) else error
            raise ValueError(f"{os.fspath(path)} is not a usable device profile: {cause}") from None
        return cls(document["device"], document["nanoseconds"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the profile as JSON, atomically."""
        document = {
            "copyplan_profile": FORMAT_VERSION,
            "device": self.device,
            "nanoseconds": self.nanoseconds,
        }
        write_atomic(Path(path), json.dumps(document, indent=2) + "\n")


@cache
def _shipped() -> DeviceProfile:
    document = json.loads(_H100.read_bytes())
    return DeviceProfile(document["device"], document["nanoseconds"])


def _added_after(version: int, method: str) -> list[str]:
    return [name for later, added in _ADDED.items() if later > version for name in added.get(method, ())]


def _completed(known: Coefficients) -> Coefficients:
    return {
        route: {
            method: {**own, **{name: 0.0 for name in _added_after(1, method) if name not in own}}
            for method, own in {**methods, "batch": methods.get("batch", {})}.items()
        }
        for route, methods in known.items()
    }


def _keys_of(version: int) -> Coefficients:
    def kept(method: str, own: Mapping[str, float]) -> Mapping[str, float]:
        return {name: value for name, value in own.items() if name not in _added_after(version, method)}

    return {
        route: {method: keys for method, own in methods.items() if (keys := kept(method, own))}
        for route, methods in _shipped().nanoseconds.items()
    }
