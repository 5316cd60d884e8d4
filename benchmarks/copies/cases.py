"""What is measured: cases, routes, and the cells that pair them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from copyplan.model.nodes import Storage

PLACES = {Storage.CPU_Pinned: "pinned", Storage.CPU_Heap: "heap", Storage.GPU_Global: "gpu"}


class Route(NamedTuple):
    """Where a copy starts and ends."""

    src: Storage
    dst: Storage

    @property
    def on_device(self) -> bool:
        """Whether both ends are."""
        return self.src is self.dst is Storage.GPU_Global

    def __str__(self) -> str:
        return f"{PLACES[self.src]}-{PLACES[self.dst]}"


@dataclass(frozen=True)
class Operand:
    """One end of a case: a packed array, its axes from slowest to fastest, and a range of each axis."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    ranges: tuple[range, ...]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Operand:
        """Read `shape`, `subset` and `layout`, which is "C", "F" or the axes from slowest to fastest."""
        shape, layout = tuple(data["shape"]), data["layout"]
        axes = list(range(len(shape)))
        order = axes if layout == "C" else axes[::-1] if layout == "F" else layout
        if sorted(order) != axes:
            raise ValueError(f"the layout {layout!r} is no order of {len(shape)} axes")
        parts = zip(data["subset"].split(","), shape, strict=True)
        return cls(shape, tuple(order), tuple(_parse_range(text, size) for text, size in parts))

    def to_json(self) -> dict[str, Any]:
        """The form that `from_json` reads."""
        subset = ", ".join(f"{r.start}:{r.stop if r.stop >= 0 else ''}:{r.step}" for r in self.ranges)
        return {"shape": list(self.shape), "layout": list(self.order), "subset": subset}

    @property
    def extents(self) -> tuple[int, ...]:
        """The subset's shape, without its unit axes."""
        return tuple(len(axis) for axis in self.ranges if len(axis) != 1)

    @property
    def strides(self) -> tuple[int, ...]:
        """The array's strides in elements."""
        faster = (self.order[self.order.index(axis) + 1 :] for axis in range(len(self.shape)))
        return tuple(prod(self.shape[axis] for axis in axes) for axes in faster)

    def shaped(self, raw: Any, dtype: str) -> Any:
        """A NumPy or CuPy array of bytes, seen as this array."""
        packed = raw.view(dtype).reshape([self.shape[axis] for axis in self.order])
        return packed.transpose([self.order.index(axis) for axis in range(len(self.shape))])

    def subset(self, array: Any) -> Any:
        """The subset of a NumPy, CuPy or PyTorch array, as a view without unit axes."""
        index = [
            r.start if len(r) == 1 else slice(r.start, r.stop if r.stop >= 0 else None, r.step)
            for r in self.ranges
        ]
        return array[(*index, ...)]


def _parse_range(text: str, size: int) -> range:
    parts = [int(part) if part.strip() else None for part in text.split(":")]
    if len(parts) > 1:
        return range(size)[slice(*parts)]
    at = range(size)[int(text)]
    return range(at, at + 1)


@dataclass(frozen=True)
class Case:
    """A copy between two subsets of equal extents."""

    name: str
    why: str
    dtype: str
    src: Operand
    dst: Operand

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Case:
        """Read one entry of a case file."""
        src, dst = Operand.from_json(data["src"]), Operand.from_json(data["dst"])
        if src.extents != dst.extents or 0 in src.extents:
            raise ValueError(f"case {data['name']!r} copies {src.extents} elements to {dst.extents}")
        return cls(data["name"], data.get("why", ""), np.dtype(data["dtype"]).name, src, dst)

    def to_json(self) -> dict[str, Any]:
        """The form that `from_json` reads."""
        ends = {"src": self.src.to_json(), "dst": self.dst.to_json()}
        return {"name": self.name, "why": self.why, "dtype": self.dtype, **ends}

    def nbytes(self, shape: tuple[int, ...]) -> int:
        """The size of that many elements."""
        return prod(shape) * np.dtype(self.dtype).itemsize

    @property
    def moved_bytes(self) -> int:
        """The size of the subset."""
        return self.nbytes(self.src.extents)


class Cell(NamedTuple):
    """One case on one route."""

    case: Case
    route: Route


def load_cases(path: Path) -> tuple[list[Case], list[Route]]:
    """Read a case file."""
    data = json.loads(path.read_text(encoding="utf-8"))
    routes = [Route(Storage(src), Storage(dst)) for src, dst in data["routes"]]
    for route in routes:
        if Storage.GPU_Global not in route or not PLACES.keys() >= set(route):
            raise ValueError(f"a route joins GPU_Global with one of {', '.join(PLACES)}")
    return [Case.from_json(case) for case in data["cases"]], routes
