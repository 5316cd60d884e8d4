"""Device profiles: the measured coefficients of the cost model."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from copyplan.files import write_atomic

FORMAT_VERSION = 2
_ADDED_IN_2 = {"memcpy": ("crowded_row", "uneven_row")}
"""Coefficients by method. A version 1 profile gets them at 0, which leaves their terms out."""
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
            check_profile(document, {version: _keys_of(version) for version in (1, FORMAT_VERSION)})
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


def _completed(known: Coefficients) -> Coefficients:
    return {
        route: {
            method: {**own, **{name: 0.0 for name in _ADDED_IN_2.get(method, ()) if name not in own}}
            for method, own in methods.items()
        }
        for route, methods in known.items()
    }


def _keys_of(version: int) -> Coefficients:
    absent = _ADDED_IN_2 if version == 1 else {}
    return {
        route: {
            method: {name: value for name, value in own.items() if name not in absent.get(method, ())}
            for method, own in methods.items()
        }
        for route, methods in _shipped().nanoseconds.items()
    }
