"""The bound `tuned` calls of another checkout, in this process and on the same buffers."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.copies.cases import Cell

_PREFIX = "baseline_"
_IMPORT = re.compile(r"^(\s*)(?:from (?=copyplan\b|benchmarks\b)|(import copyplan)$)", re.MULTILINE)


def install(checkout: Path, folder: Path) -> None:
    """Make the checkout's packages importable under other names, also in processes that start later."""
    for source in (checkout / "src" / "copyplan", checkout / "benchmarks"):
        shutil.copytree(
            source, folder / (_PREFIX + source.name), ignore=shutil.ignore_patterns("__pycache__")
        )
    for path in folder.glob(f"{_PREFIX}*/**/*.py"):
        path.write_text(_IMPORT.sub(_renamed, path.read_text(encoding="utf-8")), encoding="utf-8")
    sys.path.append(str(folder))


def _renamed(found: re.Match[str]) -> str:
    return found[1] + (f"import {_PREFIX}copyplan as copyplan" if found[2] else f"from {_PREFIX}")


def _module(name: str) -> Any:
    return import_module(_PREFIX + name)


def _translated(cell: Cell) -> Any:
    cases = _module("benchmarks.copies.cases")
    route = cases.Route(*(cases.Storage(storage.value) for storage in cell.route))
    return cases.Cell(cases.Case.from_json(cell.case.to_json()), route)


@dataclass(frozen=True)
class BaselineVariant:
    """Stands for a `Variant`, and lets the checkout's own do the work."""

    target: str
    arch: str | None
    threads: int | None
    name = "baseline"

    @property
    def select(self) -> Any:
        return _module("copyplan").SelectCopies("tuned")

    def _own(self) -> Any:
        variant = _module("benchmarks.copies.ours").Variant
        return variant(self.name, self.select, self.target, self.arch, threads=self.threads)

    def choices(self, cells: Sequence[Cell]) -> dict[Cell, Any]:
        return dict(zip(cells, self._own().choices([*map(_translated, cells)]).values(), strict=True))

    def compile(self, cells: Mapping[str, Cell]) -> Any:
        return self._own().compile({key: _translated(cell) for key, cell in cells.items()})

    def warm_cache(self, cells: Mapping[str, Cell]) -> None:
        self.compile(cells)
